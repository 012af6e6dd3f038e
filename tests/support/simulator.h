/* The real engines and the real registry in one thread, with a made-up clock, and links whose
 * capacity and delivery order come from a seed. */
#pragma once

#include "collectives/engine.h"
#include "tests/support/trial.h"

typedef struct simulator simulator_t;

/* Where the ranks' buffers are. In a mix, each call of each rank draws one of the others. */
typedef enum { ORDINARY_MEMORY, SHARED_MEMORY, DEVICE_MEMORY, MIXED_MEMORY } simulated_memory_t;

typedef struct {
    uint64_t seed;
    int size;
    int nodes, tasks; /* ranks are dealt out among so many; 0: one node, and a task for each rank */
    bool basic;
    bool crowded; /* all ranks share two cores */
    simulated_memory_t memory;
    int fail_after; /* that transfer, counted over all ranks, aborts its rank's world; 0: none */
} simulation_t;

/* A call in flight. It must stay where it is until it is done. */
typedef struct {
    trial_t trial;
    zcoll_outcome_t outcome;
} simulated_call_t;

simulator_t *simulator_new(const simulation_t *simulation);
void simulator_destroy(simulator_t *simulator);

void simulator_start(simulator_t *simulator, int rank, const trial_spec_t *spec,
                     simulated_call_t *call);

/* Run until no live rank has a pending call, or nothing is left to happen in the next `seconds`. */
void simulator_run(simulator_t *simulator, double seconds);

/* A few turns of some ranks. */
void simulator_run_briefly(simulator_t *simulator);

/* One turn of some ranks, or with `surely` a thorough one of all. Whether anything moved. */
bool simulator_play_round(simulator_t *simulator, bool surely);

/* As kill -9 would. */
void simulator_kill(simulator_t *simulator, int rank);
void simulator_kill_broker(simulator_t *simulator);

double simulator_now(const simulator_t *simulator);
int simulator_most_links(const simulator_t *simulator); /* of any rank */
size_t simulator_bytes_sent(const simulator_t *simulator);
size_t simulator_bytes_between_nodes(const simulator_t *simulator);
const char *simulator_last_warning(const simulator_t *simulator);

/* No time passes in a run that needs no timer, and hardly any while a device is polled. */
static const double NO_TIME = 0.01;

/* How many seeds to try: as many as usual, times ZCOLL_TEST_SEED_FACTOR. */
uint64_t seeds(uint64_t usual);

/* Each frees the call's trial. */
void assert_right(simulated_call_t *call, uint64_t seed);
void assert_failed(simulated_call_t *call, zcoll_status_t status, const char *phrase,
                   uint64_t seed);
