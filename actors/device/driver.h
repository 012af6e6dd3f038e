/* Who runs the engine. One lock guards it, and its holder advances every pending call: a thread
 * that waits for a call does so itself, since a trip to the actor would cost far more than a small
 * call; the actor steps in when calls are pending and nobody waits. News comes by letter, so
 * aborts and link set-up never need the lock. */
#pragma once

#include "actors/device/cores.h"
#include "actors/device/switchboard.h"
#include "actors/mailbox.h"
#include "collectives/engine.h"
#include "messages/activity.h"
#include "support/condition.h"

typedef enum {
    ZCOLL_NEWS_RECORD,   /* bytes: from the broker */
    ZCOLL_NEWS_ROSTER,   /* number: this rank; pointer */
    ZCOLL_NEWS_LINK,     /* number: the rank; pointer */
    ZCOLL_NEWS_LINK_END, /* number: the rank; bytes: why, or none */
    ZCOLL_NEWS_TROUBLE,  /* bytes: why the broker cannot be reached, or none */
    ZCOLL_NEWS_ABORT,    /* bytes: a zcoll_abort_t */
    ZCOLL_NEWS_FAILURE,  /* bytes: a cause, for the whole device */
} zcoll_news_t;

typedef struct {
    int generation;
    uint32_t channel;
    zcoll_cause_t cause;
} zcoll_abort_t;

/* What heartbeats tell of the calls. The lock's holder writes it, and the actor reads it. */
typedef struct {
    _Atomic uint64_t calls, latest; /* the latter is the channel << 8 | the collective */
    atomic_bool busy;
    _Atomic double waited, asleep_since;    /* seconds without progress; 0 if awake */
    double waited_before, looked_at, share; /* the actor's own */
} zcoll_gauges_t;

typedef struct {
    pthread_mutex_t lock;
    atomic_int contenders; /* threads that want the lock, for which a spinning one gives it up */
    zcoll_engine_t *engine;
    atomic_int generation; /* of that engine */
    zcoll_mailbox_t news;  /* its bell is the one that links ring */
    double last_start;

    /* Of the threads that wait, one steers: it runs the engine and sleeps on the links. */
    int waiters;
    bool steered;
    pthread_cond_t changed;
    zcoll_pollset_t pollset;
    zcoll_core_watch_t core;

    int actor_bell;
    atomic_bool actor_summoned;         /* it will look soon, so nobody need ring */
    atomic_bool left_calls, has_waited; /* since it last looked */

    zcoll_gauges_t gauges;
    bool traces;

    bool (*interrupted)(void *context);
    void *context;
    atomic_uint interruptions;
} zcoll_driver_t;

/* The engine is set afterwards. False, with errno, on failure; it can be freed even then. */
bool zcoll_driver_init(zcoll_driver_t *driver, int actor_bell, const zcoll_config_t *config);
void zcoll_driver_free(zcoll_driver_t *driver);

/* From any thread. A NULL text is none. */
void zcoll_driver_post_text(zcoll_driver_t *driver, zcoll_news_t kind, int rank, const char *text);
void zcoll_driver_post_failure(zcoll_driver_t *driver, const zcoll_cause_t *cause);
void zcoll_driver_post_abort(zcoll_driver_t *driver, const zcoll_abort_t *abort);

/* Has a switchboard's news posted to the driver. */
zcoll_switchboard_host_t zcoll_driver_switchboard_host(zcoll_driver_t *driver);

/* Under the lock. */
void zcoll_driver_read_letters(zcoll_driver_t *driver);

/* Around every use of the engine. Leaving hands pending work to whoever should go on with it. */
void zcoll_driver_enter(zcoll_driver_t *driver);
void zcoll_driver_leave(zcoll_driver_t *driver);

/* Between those two. */
void zcoll_driver_start(zcoll_driver_t *driver, zcoll_group_t *group, uint32_t channel,
                        zcoll_args_t *args, bool will_wait, zcoll_outcome_t *outcome);
void zcoll_driver_wait(zcoll_driver_t *driver, zcoll_outcome_t *outcome);

/* One pass over the calls, unless someone else is at it. */
void zcoll_driver_nudge(zcoll_driver_t *driver);

/* Have the actor take up pending calls at once, for a caller that will not wait for them here. */
void zcoll_driver_summon(zcoll_driver_t *driver);

/* The actor's turn. It never waits for the lock. */
void zcoll_driver_assist(zcoll_driver_t *driver, zcoll_pollset_t *set);

/* For the actor; without the links. */
zcoll_activity_t zcoll_driver_activity(zcoll_driver_t *driver);
