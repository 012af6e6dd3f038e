/* A kind of memory for the simulator. Its pointers cannot be followed, and its work is done late,
 * when a seed says so. */
#pragma once

#include "tests/support/trial.h"

typedef struct {
    uint64_t random;
    int refusals;    /* one in so many loans cannot be made or borrowed; 0: none */
    int fails_after; /* so many pieces of work, the next one faults; 0: never */
    int open_lanes, folds;
    size_t most_pinned;  /* by one lane */
    bool has_overlapped; /* a copy was on its way while the engine was free to go on */
} simulated_device_t;

extern simulated_device_t simulated_device;

/* Make the trial's buffers look like the device's. Its stream, unless NULL, points at a bool that
 * says whether the earlier work is done. */
void simulated_device_adopt(trial_t *trial);
