/* The library under test. bench_zcoll.c implements this, and so does each peer in tools/compare;
 * everything that measures or checks is shared. A function that fails ends the program. */
#pragma once

#include "bench_options.h"

/* Values are made and checked on the host, and the calls get twins of those buffers. */
typedef struct {
    const char *name;
    size_t copy_size;
    double copy_rate; /* bytes a second within the GPU, each counted once; known on rank 0 */
    void *(*allocate)(size_t size);
    void (*free)(void *buffer);
    void (*copy)(void *to, const void *from, size_t size);
} bench_gpu_t;

typedef struct {
    const char *library; /* name and version */
    int rank, size;
    const char *link;       /* NULL if it has no such setting */
    bool reduces_to_front;  /* where an in-place reduce-scatter leaves its output */
    const bench_gpu_t *gpu; /* NULL for buffers on the host */
} backend_t;

/* One call, in zcoll's terms. In place, the smaller buffer is this rank's block of the larger. */
typedef struct {
    collective_t collective;
    zcoll_type_t type;
    zcoll_op_t op;
    int root;
    bool in_place, async;
    bool alloc; /* its buffers come from backend_alloc() */
    zcoll_options_t options;

    void *send, *recv;
    size_t count;   /* of this rank's block, or of all tensors */
    size_t *counts; /* of each rank's block; an all-to-all receives what it sends */
    zcoll_tensor_t *tensors;
    size_t tensor_count;
} bench_call_t;

backend_t backend_open(const bench_options_t *options);
void backend_close(void);

/* Memory of the kind that the library is fastest on. */
void *backend_alloc(size_t size);
void backend_free(void *buffer);

/* Whatever need not be repeated for each call. Returns NULL, or why the library cannot make this
 * call, which must be the same on all ranks. */
const char *backend_prepare(const bench_call_t *call);

/* Makes the prepared call, and waits for it. */
void backend_call(const bench_call_t *call);

/* Copies to `recv` what the last call left in memory of its own. */
void backend_collect(const bench_call_t *call);

void backend_barrier(void);

/* Over all ranks, with ZCOLL_SUM or ZCOLL_MAX. */
double backend_combine(double value, zcoll_op_t op);
