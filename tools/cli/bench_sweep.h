#pragma once

#include "bench_options.h"

/* As one rank, measure every chosen collective, type, op and size. Returns the exit status. */
int bench_sweep(const bench_options_t *options);
