/* Timing and checking one call. All ranks do so together, and get the same answer. */
#ifndef ZCOLL_CLI_BENCH_TIMING_H
#define ZCOLL_CLI_BENCH_TIMING_H

#include "bench_work.h"

typedef struct {
    double seconds; /* a call: the median over rounds of the slowest rank's mean */
    int iterations; /* in a round */
    uint64_t wrong; /* elements, on all ranks */
} measurement_t;

measurement_t measure(work_t *work, const bench_options_t *options);

#endif
