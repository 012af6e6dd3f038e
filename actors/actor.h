/* A CZMQ actor that is a good guest: it leaves the host's signals and random() alone, reports a
 * lack of descriptors where ZeroMQ would abort, and stops by itself when the process exits. */
#pragma once

#include "support/pollset.h"
#include "zcoll.h"

typedef struct zcoll_actor zcoll_actor_t;

typedef struct {
    /* Do what is due, and say in `set` what to sleep on. `stopping` is true from the moment the
     * actor is told to stop; it ends when a turn then returns false. */
    bool (*turn)(void *self, zcoll_pollset_t *set, bool stopping);
    void *self;
    bool serves_others; /* at exit it stops after those that do not */
} zcoll_behaviour_t;

/* A private ZeroMQ context with its threads running, or NULL and a last error. */
void *zcoll_actor_context_new(void);

zcoll_status_t zcoll_actor_start(zcoll_actor_t **actor, const zcoll_behaviour_t *behaviour);

/* Wait for its thread to end, and free it. False if the process is exiting, or is a forked child:
 * then the caller should leave alone all that the actor used. */
bool zcoll_actor_stop(zcoll_actor_t *actor);
