/* One rank's buffers for one call: where its input goes, and what its output must hold. */
#pragma once

#include "bench_values.h"

typedef struct {
    piece_t *items;
    size_t count;
} pieces_t;

typedef struct {
    bench_call_t call;
    const backend_t *backend;
    size_t block; /* elements for each rank, on average */
    pieces_t buffers, inputs, outputs;
    char **twins; /* of the buffers, on the GPU; or NULL */
    pattern_t pattern;
    char *two_periods; /* of this rank's input */
} work_t;

/* A call as the options describe it, still without buffers. */
bench_call_t work_call_for(const bench_options_t *options, int collective, int type, int op);

/* The elements in a block, when `bytes` is the size asked for. Only 0 bytes give an empty one. */
size_t work_block_for(const bench_call_t *call, int ranks, size_t bytes);
size_t work_bytes(const work_t *work);

/* `call` says what to do, and gets its buffers and counts here. */
void work_init(work_t *work, const bench_call_t *call, const backend_t *backend, int tensors,
               size_t block);
void work_free(work_t *work);

/* Whether one call changes the input of the next. */
bool work_overwrites_input(const work_t *work);

/* Write the input, and spoil everything else. */
void work_fill(work_t *work, int seed, variety_t variety);

/* Write a PERIODIC input again, without reading more than a few KiB. */
void work_refresh(const work_t *work);

/* In the output, in the input unless in place, and just past each buffer. */
size_t work_count_wrong(const work_t *work);
