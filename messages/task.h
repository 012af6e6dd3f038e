/* What a task with a role tells the broker's directory about itself, and the view of the job that
 * it gets back. Both are whole states, so a restarted broker needs only to be told again. */
#pragma once

#include "messages/member.h"

typedef enum { ZCOLL_TRAINS, ZCOLL_SERVES, ZCOLL_EVALUATES, ZCOLL_VISITS } zcoll_duty_t;

typedef enum { ZCOLL_UNSEEN, ZCOLL_PRESENT, ZCOLL_LOST, ZCOLL_FINISHED } zcoll_presence_t;

typedef struct {
    zcoll_member_t member;
    uint64_t incarnation; /* random; 0 for a ps that is not in the view */

    /* An epoch's number is for people. What tells epochs apart is the random lineage. */
    zcoll_epoch_t epoch;
    uint64_t lineage;

    /* A ps's epoch holds for one incarnation of the chief, and for a hash of those of all ps. */
    uint64_t chief, peers;
    uint64_t newest;  /* ps 0: the number of the newest checkpoint */
    char scripts[64]; /* ps 0: where it listens for scripts */
} zcoll_task_state_t;

void zcoll_task_state_write(zcoll_record_t *record, const zcoll_task_state_t *state);
void zcoll_task_state_read(zcoll_reader_t *reader, zcoll_task_state_t *state);

typedef struct {
    char name[ZCOLL_MAX_NAME + 1];
    uint64_t step;
    double value;
} zcoll_metric_t;

typedef struct {
    zcoll_metric_t *items; /* to free() */
    size_t count;
} zcoll_metrics_t;

void zcoll_metric_write(zcoll_record_t *record, const zcoll_metric_t *metric);
void zcoll_metric_read(zcoll_reader_t *reader, zcoll_metric_t *metric);
zcoll_metric_t *zcoll_metrics_find(const zcoll_metrics_t *metrics, const char *name);
zcoll_status_t zcoll_metrics_set(zcoll_metrics_t *metrics, const zcoll_metric_t *metric);

typedef struct {
    int ps_count, trainer_count;
    zcoll_task_state_t *ps; /* [ps_count] */
    uint8_t *trainers;      /* [trainer_count] of zcoll_presence_t */
    uint64_t chief;         /* the latest incarnation of rank 0, or 0 */
    uint64_t past_epoch;    /* the highest number of any epoch but ps 0's */
    bool ended;
    zcoll_metrics_t metrics;
} zcoll_view_t;

/* Replace the view, which is all zero at first. False, leaving it alone, for a bad record. */
bool zcoll_view_read(zcoll_reader_t *reader, zcoll_view_t *view);
void zcoll_view_free(zcoll_view_t *view);

/* A hash of the incarnations of all ps tasks; 0 unless all are present. */
uint64_t zcoll_view_peers(const zcoll_view_t *view);

/* The first ps that is missing, or not in the epoch that is due; ps_count if there is none. */
int zcoll_view_first_unready(const zcoll_view_t *view);

/* "ps 1 (on node7, pid 412)", or "ps 1" for one that was never seen. */
zcoll_rank_name_t zcoll_ps_name(int index, const zcoll_member_t *member);

/* "epoch 2 began from checkpoint 5 (step 100)", or "epoch 1 began empty". */
zcoll_rank_name_t zcoll_epoch_origin(const zcoll_epoch_t *epoch);
