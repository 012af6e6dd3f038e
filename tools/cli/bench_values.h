/* The values that ranks contribute, and what must come of them. Any rank can compute any other's.
 * Floats hold whole numbers, small enough that every order of reduction gives the exact result. */
#pragma once

#include "bench_backend.h"

enum {
    ALL_RANKS = -1,
    PERIOD = 4093, /* a prime, so that no misplaced chunk lands on its own values */
};

typedef enum {
    DISTINCT, /* a hash of rank and index */
    PERIODIC, /* the same, repeating, which is quick to write and to check */
    STEADY,   /* a constant that the call maps to itself */
} variety_t;

typedef struct {
    variety_t variety;
    zcoll_type_t type;
    zcoll_op_t op;
    int ranks;
    uint64_t seed;
    int precision;
    uint64_t mask;
} pattern_t;

/* Consecutive elements of one rank's input, or of the reduction over ALL_RANKS. */
typedef struct {
    char *data;
    size_t count;
    int source;
    size_t first;
} piece_t;

pattern_t pattern_for(const bench_call_t *call, int ranks, int seed, variety_t variety);
void pattern_write(const pattern_t *pattern, const piece_t *piece);
size_t pattern_count_wrong(const pattern_t *pattern, const piece_t *piece);
