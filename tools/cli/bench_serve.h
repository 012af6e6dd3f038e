/* A rank that measures on request, so that tools/compare can let libraries take turns within
 * milliseconds. Each rank connects to a Unix socket, and sleeps between requests. Lines:
 *
 *   request                     answer
 *   (on connecting)             the library's name and version
 *   prepare OPTION...           wrong N, after one call; or refused REASON
 *   time CALLS REPEATS          for each repeat, the seconds that passed and those in the calls
 *   finish                      wrong N, after the last call
 *
 * The options are those of `zcoll bench`, for one collective, type, op and size. */
#pragma once

#include "bench_options.h"

/* Until the other end closes. Returns the exit status. */
int bench_serve(const bench_options_t *options);
