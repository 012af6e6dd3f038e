/* A society's insides. */
#pragma once

#include "roles/membership.h"
#include "roles/registry.h"
#include "tests/support/job.h"
#include "tests/support/society.h"

enum { MAX_PEOPLE = 12, MAX_COMMITS = 256, TIMEOUT_MS = 500 };

typedef struct letter {
    struct letter *prev, *next;
    size_t size;
    char bytes[];
} letter_t;

/* Each end may let go of a connection long before the other notices. */
typedef struct connection {
    struct connection *next;
    struct person *person; /* NULL once it has let go */
    bool at_broker;
    void *state;
    letter_t *up, *down;
} connection_t;

typedef struct person {
    society_t *society;
    zcoll_member_t member;
    zcoll_membership_t *membership;
    connection_t *connection;
    bool dead, frozen, cut_off;
    bool must_regroup, regrouping;
    int rank; /* that it was launched with, or -1 */
    zcoll_roster_t *roster;
    uint64_t standing;
    bool is_outside; /* it has been told that the job runs without it */
} person_t;

/* A generation, as the ids of its members. */
typedef struct {
    uint8_t formation[ZCOLL_FORMATION_ID_SIZE];
    uint64_t run;
    int generation;
    unsigned people;
    uint64_t standing; /* the best that any of them had */
} commit_t;

struct society {
    uint64_t seed, random;
    bool blind, has_forked, is_settling;
    unsigned have_met_the_job;
    society_tally_t *tally;
    double now;
    zcoll_registry_t *registry;
    connection_t *connections;
    int first_size, count, commit_count;
    person_t people[MAX_PEOPLE];
    commit_t proposed, commits[MAX_COMMITS];
};

#define require(self, condition)                                                                   \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_msg("seed %ju: %s", (uintmax_t)(self)->seed, #condition);                         \
    } while (0)

void society_watch_broker(society_t *self, const zcoll_record_t *sent);
void society_check_order(society_t *self, const zcoll_roster_t *roster,
                         const zcoll_roster_t *before);
bool society_has_settled(const society_t *self);
void society_check_outcome(society_t *self);
