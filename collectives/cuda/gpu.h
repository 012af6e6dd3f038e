/* What zcoll keeps for one CUDA context. Making and freeing these things is slow, and may wait for
 * the whole GPU, so they are reused, and end with the context. */
#pragma once

#include "collectives/cuda/driver.h"
#include "support/basics.h"
#include "support/error.h"

#include <pthread.h>
#include <stdatomic.h>

typedef enum {
    ZCOLL_STREAM,
    ZCOLL_EVENT,
    ZCOLL_PINNED,
    ZCOLL_RESOURCE_KINDS
} zcoll_resource_kind_t;

typedef struct zcoll_resource {
    struct zcoll_resource *next;
    zcoll_resource_kind_t kind;
    size_t size; /* of pinned memory */
    union {
        cu_stream_t stream;
        cu_event_t event;
        void *pinned;
    };
} zcoll_resource_t;

/* What can keep ranks from reading each other's buffers. */
typedef enum {
    ZCOLL_NO_KERNELS,
    ZCOLL_NO_PEER_ACCESS,
    ZCOLL_NO_EXPORT,
    ZCOLL_NO_IMPORT,
    ZCOLL_HINDRANCES
} zcoll_hindrance_t;

typedef struct zcoll_gpu {
    struct zcoll_gpu *next;
    cu_context_t context;
    unsigned long long id; /* a new context may have an old one's address, but not its id */
    int device;
    cu_uuid_t uuid;
    atomic_bool warned[ZCOLL_HINDRANCES];

    pthread_mutex_t lock; /* for the rest */
    zcoll_resource_t *spare[ZCOLL_RESOURCE_KINDS];
    size_t spare_pinned;
    bool tried_kernels;
    cu_result_t kernels_result;
    cu_function_t kernels[ZCOLL_STRUCT];
    struct zcoll_neighbour *neighbours;
} zcoll_gpu_t;

/* On the caller's thread: the context in which to work on this buffer, after this stream. */
zcoll_status_t zcoll_gpu_for(zcoll_gpu_t **gpu, const void *buffer, cu_stream_t stream);

/* Make the context current on this thread, and undo that. */
typedef struct {
    cu_result_t result;
    unsigned capture_mode;
} zcoll_visit_t;

zcoll_visit_t zcoll_gpu_enter(const zcoll_gpu_t *gpu);
void zcoll_gpu_leave(const zcoll_visit_t *visit);

/* Until the end of the block. If it fails, the context is gone, and nothing may be done in it. */
#define ZCOLL_VISIT(visit, gpu)                                                                    \
    const zcoll_visit_t visit __attribute__((cleanup(zcoll_gpu_leave), unused)) =                  \
        zcoll_gpu_enter(gpu)

/* ---- During a visit ---- */

/* Puts it at the head of `taken`. */
cu_result_t zcoll_gpu_take(zcoll_gpu_t *gpu, zcoll_resource_kind_t kind, size_t size,
                           zcoll_resource_t **taken);
void zcoll_gpu_give_back(zcoll_gpu_t *gpu, zcoll_resource_t *taken);

/* Needs an image. It tries once, and then repeats its answer, as does the next. */
cu_result_t zcoll_gpu_load_kernels(zcoll_gpu_t *gpu);

/* Let kernels here read plain allocations of another context of this process. */
cu_result_t zcoll_gpu_reach(zcoll_gpu_t *gpu, const zcoll_gpu_t *other);

/* Whether kernels here can use this allocation without that. */
bool zcoll_gpu_holds(const zcoll_gpu_t *gpu, const zcoll_allocation_t *allocation);

/* Whether it is the context that the runtime API uses. */
bool zcoll_gpu_is_primary(const zcoll_gpu_t *gpu);

/* The fatbin, or NULL. */
extern const void *zcoll_cuda_image;
