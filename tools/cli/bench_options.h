/* The benchmark's command line. */
#pragma once

#include "bench_names.h"

enum { MAX_SIZES = 256, MAX_ROUNDS = 1000 };

typedef struct {
    int ranks; /* to start; 0 if not given */
    bool join;

    unsigned collectives, types, ops; /* bit sets */
    size_t sizes[MAX_SIZES];
    int size_count;
    int root;
    int tensors;
    bool in_place, async, fresh, alloc;
    bool cuda;
    int seed;

    int link; /* -1: as the environment says */
    zcoll_options_t call;

    double seconds; /* for all rounds of one size */
    int rounds;
    int iterations; /* 0: calibrate */
    bool json;
    const char *serve; /* the socket that gives the work, in place of these options */
} bench_options_t;

/* Exits after --help, or with a message if anything is wrong. */
void bench_options_parse(bench_options_t *options, int argc, char **argv);
void bench_options_check_root(const bench_options_t *options, int size);

static inline bool is_chosen(unsigned set, int member)
{
    return (set >> member & 1U) != 0;
}
