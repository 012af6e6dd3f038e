/* The directory's insides, shared by the files of this folder. */
#pragma once

#include "messages/task.h"
#include "roles/directory.h"
#include "roles/registry.h"
#include "support/basics.h"

typedef struct zcoll_listing zcoll_listing_t;

/* A place in a job, and the task that holds it or last did. */
typedef struct {
    UT_hash_handle hh, by_client;
    uint32_t key; /* of the two below */
    zcoll_duty_t duty;
    int index;
    zcoll_listing_t *job;
    void *client; /* NULL unless it is present */
    zcoll_task_state_t state;
    bool finished;
    char how[ZCOLL_MAX_NAME + 1]; /* it went */

    /* Another incarnation wants the place, and the holder has been asked whether it lives. */
    uint64_t challenger;
    bool has_answered;
} zcoll_post_t;

struct zcoll_listing {
    UT_hash_handle hh;
    char name[ZCOLL_MAX_JOB + 1];
    int ps_count, trainer_count;
    zcoll_post_t *posts;
    int present, visitors;
    uint64_t replaced_epoch; /* the highest that an earlier holder of any place was in */
    bool ended;
    bool supervised; /* a launcher has reported exits, which nobody would tell again */
    zcoll_metrics_t metrics;
};

struct zcoll_directory {
    zcoll_directory_host_t host;
    zcoll_listing_t *jobs;
    zcoll_post_t *clients;
};

/* ---- listings.c ---- */

zcoll_post_t *zcoll_post_find(const zcoll_listing_t *job, zcoll_duty_t duty, int index);

/* A post, made with its job if need be; NULL without memory. */
zcoll_post_t *zcoll_post_get(zcoll_directory_t *self, const char *job, zcoll_duty_t duty,
                             int index);
void zcoll_post_vacate(zcoll_directory_t *self, zcoll_post_t *post, const char *how);

zcoll_status_t zcoll_handle_enlist(zcoll_directory_t *self, void *client, zcoll_post_t *post,
                                   zcoll_reader_t *record);

/* ---- views.c ---- */

/* Consumes the record. */
void zcoll_directory_send(zcoll_directory_t *self, void *client, zcoll_record_t *record);

/* Send the view to those whom a change of this post concerns. */
void zcoll_post_announce(zcoll_directory_t *self, const zcoll_post_t *post);
