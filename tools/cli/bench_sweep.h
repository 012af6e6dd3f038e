#ifndef ZCOLL_CLI_BENCH_SWEEP_H
#define ZCOLL_CLI_BENCH_SWEEP_H

#include "bench_options.h"

/* As one rank, measure every chosen collective, type, op and size. Returns the exit status. */
int bench_sweep(const bench_options_t *options);

#endif
