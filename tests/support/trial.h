/* One collective call with made-up data, and a plain reference for its result. */
#pragma once

#include "collectives/arguments.h"

enum { TRIAL_GUARD_SIZE = 64 }; /* bytes behind each buffer, which must not change */

/* The same on every rank. */
typedef struct {
    uint64_t seed; /* decides the data, and the uneven counts */
    zcoll_collective_t collective;
    zcoll_type_t type;
    zcoll_op_t op;
    size_t count; /* of the vector or of a block; the most, for uneven ones */
    int root;     /* a position in the set */
    bool in_place;
    bool shared;    /* buffers from zcoll_alloc(); ranks may differ in this */
    size_t tensors; /* cut the vector into so many, for a grouped call */
    int offsets[3];
    zcoll_options_t options;
} trial_spec_t;

typedef struct {
    trial_spec_t spec;
    zcoll_members_t members;
    zcoll_order_t order;
    zcoll_options_t options;
    char *input, *output;
    size_t input_count, output_count;
    size_t *counts, *recv_counts;
    zcoll_tensor_t *tensors;
    void *discovered;
} trial_t;

uint64_t random_next(uint64_t *state);
static inline size_t random_below(uint64_t *state, size_t limit)
{
    return random_next(state) % limit;
}

/* Any collective, type, op, root and option, with up to about `max_bytes` in its larger buffer. */
trial_spec_t trial_random(uint64_t seed, int set_size, size_t max_bytes);

/* The trial must stay where it is until it is freed. */
void trial_init(trial_t *trial, const trial_spec_t *spec, const zcoll_members_t *members);
void trial_free(trial_t *trial);

/* NULL, or what is wrong with the output, the input or the bytes behind them. */
const char *trial_check(const trial_t *trial);

/* Make the call through the public API. */
zcoll_status_t trial_call(trial_t *trial, zcoll_set_t *set);

/* In a real rank: all of the above. */
void trial_init_on(trial_t *trial, const trial_spec_t *spec, zcoll_set_t *set);
void trial_expect_right(trial_t *trial);
void trial_run(const trial_spec_t *spec, zcoll_set_t *set);
