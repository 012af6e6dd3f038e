/* Timing and checking one call. All ranks do so together, and get the same answer. */
#pragma once

#include "bench_work.h"

typedef struct {
    double seconds; /* a call: the median over rounds of the slowest rank's mean */
    int iterations; /* in a round */
    uint64_t wrong; /* elements, on all ranks */
} measurement_t;

measurement_t measure(work_t *work, const bench_options_t *options);

/* ---- Its parts, which answer for this rank alone ---- */

/* Makes one call on such values, and counts wrong elements. Leaves the buffers ready for timing. */
size_t check_first_call(work_t *work, const bench_options_t *options, variety_t variety);

/* The seconds that these calls took together. */
double time_calls(const work_t *work, const bench_options_t *options, int iterations);

size_t check_last_call(const work_t *work);
