/* What the tests use of the driver, beyond what the library does. */
#pragma once

#include "collectives/cuda/driver_api.h"

#define TEST_CU_CONSTANTS(X)                                                                       \
    X(CUDA_ERROR_INVALID_VALUE, 1)                                                                 \
    X(CUDA_ERROR_NOT_INITIALIZED, 3)                                                               \
    X(CUDA_ERROR_INVALID_DEVICE, 101)                                                              \
    X(CUDA_ERROR_INVALID_IMAGE, 200)                                                               \
    X(CUDA_ERROR_INVALID_CONTEXT, 201)                                                             \
    X(CUDA_ERROR_MAP_FAILED, 205)                                                                  \
    X(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, 217)                                                     \
    X(CUDA_ERROR_INVALID_HANDLE, 400)                                                              \
    X(CUDA_ERROR_NOT_FOUND, 500)                                                                   \
    X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                                                             \
    X(CU_MEMORYTYPE_HOST, 1)                                                                       \
    X(CU_MEM_ATTACH_GLOBAL, 1)                                                                     \
    X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)

enum { TEST_CU_CONSTANTS(ZCOLL_CU_CONSTANT) };

#define TEST_STREAM_LEGACY ((cu_stream_t)1)
#define TEST_STREAM_PER_THREAD ((cu_stream_t)2)

typedef struct CUgraph_st *cu_graph_t;

#define TEST_CU_FUNCTIONS(X)                                                                       \
    X(cuInit, unsigned)                                                                            \
    X(cuDeviceGetCount, int *)                                                                     \
    X(cuDeviceGetName, char *, int, int)                                                           \
    X(cuCtxSetCurrent, cu_context_t)                                                               \
    X(cuCtxGetCurrent, cu_context_t *)                                                             \
    X(cuStreamDestroy_v2, cu_stream_t)                                                             \
    X(cuMemAlloc_v2, cu_address_t *, size_t)                                                       \
    X(cuMemFree_v2, cu_address_t)                                                                  \
    X(cuMemAllocManaged, cu_address_t *, size_t, unsigned)                                         \
    X(cuMemAllocAsync, cu_address_t *, size_t, cu_stream_t)                                        \
    X(cuLaunchHostFunc, cu_stream_t, void (*)(void *), void *)                                     \
    X(cuStreamBeginCapture_v2, cu_stream_t, unsigned)                                              \
    X(cuStreamEndCapture, cu_stream_t, cu_graph_t *)

/* Only the stand-in has this, under the name stand_in_controls. It may be used from any thread. */
typedef struct {
    _Atomic int no_peer_access, no_ipc_export, no_ipc_import;
    _Atomic int no_memory;   /* every allocation fails */
    _Atomic int fault_after; /* this many copies and kernels from now, one faults for good */

    /* Counts for this process. */
    _Atomic size_t bytes_to_host, bytes_to_device; /* through pinned memory */
    _Atomic size_t bytes_from_peers;               /* from another GPU or process */
    _Atomic size_t kernels, most_inputs, pinned_bytes, ipc_opens, ipc_mappings;
    _Atomic size_t objects; /* made so far: allocations, mappings, streams, events and modules */
} stand_in_controls_t;

/* The same for NCCL's stand-in, as nccl_stand_in_controls. */
typedef struct {
    _Atomic int is_old, fails_to_connect, never_connects;
    _Atomic int stalls, fails, launches_late; /* in a call */
    _Atomic int aborts;                       /* that have begun */
    _Atomic int calls, communicators;
} nccl_controls_t;
