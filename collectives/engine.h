/* The engine runs one device's calls over its links. It has no socket, clock, lock or thread of
 * its own: whoever drives it brings the time and the news, one caller at a time. */
#pragma once

#include "collectives/arguments.h"
#include "messages/link.h"
#include "messages/member.h"

#include <stdatomic.h>

typedef struct zcoll_engine zcoll_engine_t;
typedef struct zcoll_group zcoll_group_t; /* a set, as the engine sees it */
typedef struct zcoll_call zcoll_call_t;

typedef struct {
    void *context;
    /* The answer is zcoll_engine_add_link() or zcoll_engine_end_link(). */
    void (*need_link)(void *context, int rank);
    void (*tell_broker)(void *context, zcoll_record_t *record); /* consumes the record */
    void (*warn)(void *context, const char *line);
    /* NULL, or told of each call as it ends. The cause is NULL for success. */
    void (*observe)(void *context, uint32_t channel, const zcoll_args_t *args,
                    const zcoll_cause_t *cause);
    zcoll_encrypt_t encrypt; /* links see to that themselves, but it may rule out NCCL */
} zcoll_engine_host_t;

/* Where a call's owner learns how it ended. */
typedef struct {
    zcoll_call_t *call; /* until it is done */
    int bell;           /* rung when it is, unless -1 */
    atomic_bool done;
    zcoll_cause_t cause; /* the text is set only for a failure */
} zcoll_outcome_t;

zcoll_engine_t *zcoll_engine_new(int rank, int size, const zcoll_engine_host_t *host);

/* Its groups must have been closed. It owns neither the links nor the roster. */
void zcoll_engine_destroy(zcoll_engine_t *engine);

/* ---- Sets and calls ---- */

/* The members must outlive the group. NULL without memory. */
zcoll_group_t *zcoll_engine_open_group(zcoll_engine_t *engine, uint32_t channel,
                                       const zcoll_members_t *members);

/* Cancels its calls; whatever still comes for it is dropped. */
void zcoll_engine_close_group(zcoll_engine_t *engine, zcoll_group_t *group);

/* For `polls`, from a caller that has other things to do first. */
enum { ZCOLL_WAITS_LATER = -1 };

/* Consume the arguments, and take the call as far as it goes at once, or, if it is small, by
 * looking up to `polls` more times for chunks. `deadline` may be never. */
void zcoll_engine_start(zcoll_engine_t *engine, zcoll_group_t *group, zcoll_args_t *args,
                        double deadline, int polls, zcoll_outcome_t *outcome);

/* `why` completes "rank 3 ... its allreduce", as in "cancelled". */
void zcoll_engine_cancel(zcoll_engine_t *engine, zcoll_outcome_t *outcome, const char *why);

/* Fail a set with "rank 3 aborted: " and the cause's text. */
void zcoll_engine_abort(zcoll_engine_t *engine, uint32_t channel, const zcoll_cause_t *cause);

/* Fail every set, present and future. */
void zcoll_engine_fail(zcoll_engine_t *engine, const zcoll_cause_t *cause);

/* ---- Driving ---- */

/* Whether any call, or any message of the engine's own, is still on its way. */
bool zcoll_engine_busy(const zcoll_engine_t *engine);

/* Whether all that was sent has left this rank. */
bool zcoll_engine_flushed(const zcoll_engine_t *engine);

/* Whether this rank shares cores with others, and so should yield where it would spin. */
bool zcoll_engine_crowded(const zcoll_engine_t *engine);

/* Whether it also has a quota of CPU time, which even yielding uses up. */
bool zcoll_engine_rationed(const zcoll_engine_t *engine);

/* A bounded amount of work on every call. Returns whether anything moved. */
bool zcoll_engine_progress(zcoll_engine_t *engine);

/* Empty every link, setting aside what no call can take yet. This is what notices failures and
 * mismatches on links that no call is reading. Returns whether anything moved. */
bool zcoll_engine_sweep(zcoll_engine_t *engine);

/* After a progress: check deadlines, stalls and lost peers. Returns when to do so next. */
double zcoll_engine_tick(zcoll_engine_t *engine, double now);

/* Get ready to sleep on `set` and the device's bell. False if there is work after all. */
bool zcoll_engine_arm(zcoll_engine_t *engine, zcoll_pollset_t *set);

/* ---- News ---- */

void zcoll_engine_set_roster(zcoll_engine_t *engine, const zcoll_roster_t *roster);

/* Adding a link a second time opens it again, for a peer that has answered after all. */
void zcoll_engine_add_link(zcoll_engine_t *engine, int rank, zcoll_link_t *link);

/* Nothing more will come from this rank. `why` says why no link could be made, or is NULL. */
void zcoll_engine_end_link(zcoll_engine_t *engine, int rank, const char *why);

/* NULL once the broker can be reached; else why it cannot. */
void zcoll_engine_set_broker_trouble(zcoll_engine_t *engine, const char *trouble);

/* A record from the broker. Those of other types than the engine's are ignored. */
void zcoll_engine_hear(zcoll_engine_t *engine, zcoll_reader_t *record);
