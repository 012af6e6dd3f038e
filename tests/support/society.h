/* The real memberships and the real registry in one thread, with a made-up clock and seeded faults.
 * Each member regroups whenever its generation has ended. The rules are checked at every commit. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct society society_t;

typedef struct {
    long commits, without_majority, evictions, with_open_proposals, ended, forks, reruns;
} society_tally_t;

/* With `blind`, the broker never has proof of an exit. */
society_t *society_new(uint64_t seed, bool blind, society_tally_t *tally);
void society_destroy(society_t *society);

/* A fault, and a little of what follows from it. */
void society_disturb(society_t *society);

/* End every fault, and run until nothing changes. Then all who live must be in one generation, or
 * have been told that the job has ended, forks, reruns; only a blind broker may leave a minority
 * waiting. */
void society_settle(society_t *society);
