/* What a ps, a trainer and the evaluator share: an actor that keeps the task listed at the broker
 * and holds its latest view of the job, under one lock with the thread that waits for it. */
#pragma once

#include "actors/actor.h"
#include "actors/connections.h"
#include "actors/mailbox.h"
#include "actors/settings/joining.h"
#include "messages/task.h"
#include "roles/registry.h"
#include "support/condition.h"

#include <pthread.h>

/* Seconds that a wait without a timeout lasts before it warns, and before it gives up on a task
 * that is not there. */
#define ZCOLL_WARN_AFTER 60.0
#define ZCOLL_GIVE_UP_AFTER 300.0

/* These run on the actor, under the lock. All but `turn` may be NULL. */
typedef struct {
    void *context;
    /* False once the actor may stop. */
    bool (*turn)(void *context, zcoll_pollset_t *set, bool stopping);
    /* A new connection to the broker stands, and the task listens for links. */
    zcoll_status_t (*connected)(void *context);
    void (*enlist)(void *context, zcoll_record_t *record); /* to add fields */
    void (*hear)(void *context, zcoll_reader_t *record);   /* also each view, once it is read */
    void (*linked)(void *context, int peer, zcoll_link_t *link); /* NULL: it needs no links */
    void (*ended)(void *context, int peer, const char *why);
    int guests;
} zcoll_attendant_t;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;  /* for the attendant to broadcast */
    atomic_bool actor_waits; /* for the lock */
    int bell;                /* wakes the actor */

    zcoll_duty_t duty;
    int index, ps_count, trainer_count;
    char job[ZCOLL_MAX_JOB + 1];
    double peer_timeout;
    zcoll_task_state_t state; /* with `finished`, what it tells the broker */
    bool finished;
    bool has_news; /* either has changed */

    zcoll_view_t view;
    bool listed;                  /* a view has come since it last connected */
    char trouble[ZCOLL_MAX_TEXT]; /* why it is not listed, if that is known */
    zcoll_cause_t failure;        /* why it never will be */
    double taken_since, ask_again_at;

    void (*log)(void *context, const char *line);
    bool (*interrupted)(void *context);
    void *user;

    zcoll_attendant_t attendant;
    unsigned fork_depth;
    zcoll_connections_t connections;
    zcoll_route_t route;
    zcoll_roster_t *roster; /* the ps tasks, and then one rank for all their clients */
    bool has_routed_links;  /* which move only when the actor takes a turn, so nobody should spin */
    zcoll_actor_t *actor;
} zcoll_attendance_t;

/* Whatever either returns, it can be stopped and freed. Without a broker there is no actor. */
zcoll_status_t zcoll_attendance_init(zcoll_attendance_t *self, const zcoll_config_t *config,
                                     zcoll_duty_t duty, const zcoll_attendant_t *attendant);
zcoll_status_t zcoll_attendance_start(zcoll_attendance_t *self);

/* False as zcoll_actor_stop() is: then nothing may be freed. */
bool zcoll_attendance_stop(zcoll_attendance_t *self);
void zcoll_attendance_free(zcoll_attendance_t *self);

/* Take the lock, unless this is a forked child. */
zcoll_status_t zcoll_attendance_enter(zcoll_attendance_t *self);

/* Under the lock: sleep until `changed`, or `until`. ZCOLL_EABORTED if the config's
 * `interrupted`, which is asked when `next_check` has come, says so. */
zcoll_status_t zcoll_attendance_wait(zcoll_attendance_t *self, double until, double *next_check);

/* On the actor. Sending consumes the record. */
void zcoll_attendance_send(zcoll_attendance_t *self, zcoll_record_t *record);
zcoll_status_t zcoll_attendance_open_links(zcoll_attendance_t *self, int ps_count);

/* The task cannot go on, because of this thread's last error. The first cause stays. */
void zcoll_attendance_fail(zcoll_attendance_t *self, zcoll_status_t status);

ZCOLL_PRINTF(2) void zcoll_attendance_warn(const zcoll_attendance_t *self, const char *format, ...);
