/* The registry's insides, shared by the files of this folder. */
#pragma once

#include "messages/member.h"
#include "messages/signature.h"
#include "roles/registry.h"
#include "support/basics.h"

typedef struct zcoll_job zcoll_job_t;
typedef struct zcoll_formation zcoll_formation_t;
typedef struct zcoll_family zcoll_family_t;
typedef struct zcoll_stall zcoll_stall_t;

/* A rank's place in a formation: empty, taken (it has a client), or vacated (it has a `how`). */
typedef struct {
    zcoll_formation_t *formation;
    int rank;
    void *client, **client_state;
    zcoll_member_t member;
    uint64_t machine;
    uint8_t cores[128]; /* a bit for each that it may use */
    char *how;
    bool lost;
} zcoll_seat_t;

enum { ZCOLL_HAS_ADDED = 1, ZCOLL_HAS_ENTERED = 2, ZCOLL_HAS_REMOVED = 4 };

typedef struct zcoll_entry {
    UT_hash_handle hh; /* by channel */
    uint32_t channel;
    int id;
    bool initial;           /* the job starts with it */
    zcoll_family_t *family; /* while ranks may still add it */
    struct zcoll_entry *prev, *next;
    int *ranks, size;
    zcoll_cause_t *failure;
    uint8_t marks[]; /* by world rank */
} zcoll_entry_t;

typedef struct zcoll_free_id {
    struct zcoll_free_id *prev, *next;
    int id;
} zcoll_free_id_t;

/* One run of a job. A rank that leaves a formed one and joins again begins the next. */
struct zcoll_formation {
    zcoll_formation_t *prev, *next;
    zcoll_registry_t *registry;
    zcoll_job_t *job;
    int size;
    int present, accounted; /* seats that are taken; and taken or vacated */
    bool formed;
    zcoll_cause_t *refusal; /* why it will never form */
    uint64_t initial_sets;  /* their digest */
    int founder;            /* the rank that gave the size and those sets */

    zcoll_entry_t *entries;
    zcoll_family_t *families;
    zcoll_free_id_t *free_ids;
    uint32_t next_channel;
    int next_id;
    zcoll_stall_t *stalls;
    zcoll_seat_t seats[];
};

struct zcoll_job {
    UT_hash_handle hh;
    zcoll_formation_t *formations; /* only the last may be still forming */
    struct exit_report *exits;     /* ranks that their launcher says will not come */
    char name[];
};

struct zcoll_registry {
    zcoll_registry_host_t host;
    zcoll_job_t *jobs;
    int formed_members;
    void *recipients[ZCOLL_MAX_RANKS];
};

/* ---- registry.c ---- */

/* These consume the record. */
void zcoll_reply(zcoll_registry_t *registry, void *client, zcoll_record_t *record);
void zcoll_send_to_recipients(zcoll_registry_t *registry, int count, zcoll_record_t *record);

static inline zcoll_rank_name_t zcoll_seat_name(const zcoll_seat_t *seat)
{
    return zcoll_rank_name(seat->rank, &seat->member);
}

/* A handler's failure, with the last error, is the client's answer. So is a reader's problem. */

/* ---- membership.c ---- */

zcoll_status_t zcoll_handle_join(zcoll_registry_t *registry, void *client, void **state,
                                 zcoll_reader_t *record);

/* The formation may be gone afterwards. */
void zcoll_vacate(zcoll_seat_t *seat, const char *how, bool lost);
void zcoll_jobs_free(zcoll_registry_t *registry);

/* ---- sets.c ---- */

uint64_t zcoll_initial_sets_digest(zcoll_reader_t *record, int size);
bool zcoll_initial_sets_create(zcoll_formation_t *formation, zcoll_reader_t *record);
void zcoll_sets_greet(zcoll_seat_t *seat);
void zcoll_sets_forget(zcoll_seat_t *seat);
void zcoll_sets_free(zcoll_formation_t *formation);

/* NULL for a set that has been freed. */
zcoll_entry_t *zcoll_read_entry(zcoll_seat_t *seat, zcoll_reader_t *record);
void zcoll_entry_fail(zcoll_formation_t *formation, zcoll_entry_t *entry,
                      const zcoll_cause_t *cause);

zcoll_status_t zcoll_handle_add(zcoll_seat_t *seat, zcoll_reader_t *record);
zcoll_status_t zcoll_handle_remove(zcoll_seat_t *seat, zcoll_reader_t *record);
zcoll_status_t zcoll_handle_enter(zcoll_seat_t *seat, zcoll_reader_t *record);
zcoll_status_t zcoll_handle_fail(zcoll_seat_t *seat, zcoll_reader_t *record);

/* ---- stalls.c ---- */

zcoll_status_t zcoll_handle_waiting(zcoll_seat_t *seat, zcoll_reader_t *record);
zcoll_status_t zcoll_handle_resumed(zcoll_seat_t *seat, zcoll_reader_t *record);
zcoll_status_t zcoll_handle_blame(zcoll_seat_t *seat, zcoll_reader_t *record);
void zcoll_stalls_forget(zcoll_seat_t *seat);

/* Add the list "stalls": each stalled rank's call, and whom it waits for. */
void zcoll_stalls_write(zcoll_record_t *record, const zcoll_formation_t *formation);

/* ---- status.c ---- */

zcoll_record_t zcoll_status_record(const zcoll_registry_t *registry, zcoll_reader_t *request);
