/* A CUDA driver on host memory. It is strict where the real one may forgive: streams run late, on
 * threads of their own; device memory faults when the host touches it; kernels fault outside what
 * their context may reach; and a call with the wrong context is refused. */
#pragma once

#include "support/basics.h"
#include "tests/cuda/api.h"

#include <pthread.h>
#include <stdbool.h>

#define EXPORTED __attribute__((visibility("default")))
#define DECLARE(name, ...) EXPORTED cu_result_t name(__VA_ARGS__);
ZCOLL_CU_FUNCTIONS(DECLARE)
TEST_CU_FUNCTIONS(DECLARE)

EXPORTED extern stand_in_controls_t stand_in_controls;

enum { GPUS = 4 };

/* The primary context of a GPU; there are no others. */
struct CUctx_st {
    int gpu;
    bool retained, reads_peer[GPUS];
    cu_result_t fault;
    cu_stream_t legacy_stream;
};

/* One lock guards everything but the bytes of the buffers. */
extern pthread_mutex_t big_lock;
extern pthread_cond_t changed;

static inline void unlock_at_return(const int *unused)
{
    (void)unused;
    pthread_mutex_unlock(&big_lock);
}

#define LOCKED                                                                                     \
    const int locked __attribute__((cleanup(unlock_at_return), unused)) =                          \
        pthread_mutex_lock(&big_lock)

#define REQUIRE(condition, error)                                                                  \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return ZCOLL_CUDA_ERROR_##error;                                                       \
    } while (0)

#define LOCKED_IN_CONTEXT                                                                          \
    LOCKED;                                                                                        \
    REQUIRE(current_context(), INVALID_CONTEXT)

bool is_initialised(void);
cu_context_t current_context(void);

/* Zeroed. Ends the process without memory. */
void *new_object(size_t size);

/* For what the real driver leaves undefined. */
__attribute__((noreturn)) void misuse(const char *what);

/* ---- memory.c; with the lock ---- */

typedef enum { PAGEABLE, PINNED, DEVICE_MEMORY, POOLED, MANAGED, IMPORTED } memory_kind_t;
memory_kind_t kind_of(const void *address);

/* Where the bytes really are; NULL if the context's work would fault there. */
char *reach(cu_context_t context, const char *address, size_t size, bool by_kernel, bool writes);

/* The same for NCCL's stand-in, without the lock. */
EXPORTED char *stand_in_reach(cu_context_t context, const char *address, size_t size);

/* ---- streams.c ---- */

/* Runs on the stream's thread, without the lock. False is a fault. */
typedef bool work_t(cu_context_t context, void *data);

/* With the lock. The data is copied. */
cu_result_t enqueue(cu_stream_t stream, work_t *work, const void *data, size_t size);
void await_running_work(void);
