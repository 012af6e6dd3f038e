/* The part of CUDA's driver API that zcoll uses, declared here so that no toolkit is needed to
 * build. tests/cuda/check_headers.c holds every line of it against cuda.h. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef unsigned cu_result_t;
typedef unsigned long long cu_address_t;
typedef struct CUctx_st *cu_context_t;
typedef struct CUstream_st *cu_stream_t;
typedef struct CUevent_st *cu_event_t;
typedef struct CUmod_st *cu_module_t;
typedef struct CUfunc_st *cu_function_t;

#ifndef CUDA_VERSION
struct CUipcMemHandle_st {
    char reserved[64];
};
struct CUuuid_st {
    char bytes[16];
};
#endif
typedef struct CUipcMemHandle_st cu_ipc_handle_t;
typedef struct CUuuid_st cu_uuid_t;

/* Each is ZCOLL_ and the name that CUDA gives it. */
#define ZCOLL_CU_CONSTANTS(X)                                                                      \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                 \
    X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)                                                     \
    X(CUDA_ERROR_NOT_READY, 600)                                                                   \
    X(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, 704)                                                 \
    X(CU_POINTER_ATTRIBUTE_CONTEXT, 1)                                                             \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                                         \
    X(CU_POINTER_ATTRIBUTE_BUFFER_ID, 7)                                                           \
    X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                                                          \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                                      \
    X(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, 10)                                         \
    X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                                                   \
    X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)                                                         \
    X(CU_MEMORYTYPE_DEVICE, 2)                                                                     \
    X(CU_STREAM_NON_BLOCKING, 1)                                                                   \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                           \
    X(CU_EVENT_DISABLE_TIMING, 2)                                                                  \
    X(CU_MEMHOSTALLOC_PORTABLE, 1)                                                                 \
    X(CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1)

#define ZCOLL_CU_CONSTANT(name, value) ZCOLL_##name = (value),
enum { ZCOLL_CU_CONSTANTS(ZCOLL_CU_CONSTANT) };

/* By the names that libcuda exports. All exist from CUDA 12.0 on, and return cu_result_t. */
#define ZCOLL_CU_FUNCTIONS(X)                                                                      \
    X(cuPointerGetAttributes, unsigned, unsigned *, void **, cu_address_t)                         \
    X(cuGetErrorName, cu_result_t, const char **)                                                  \
    X(cuDeviceGet, int *, int)                                                                     \
    X(cuDeviceGetUuid_v2, cu_uuid_t *, int)                                                        \
    X(cuDevicePrimaryCtxRetain, cu_context_t *, int)                                               \
    X(cuCtxPushCurrent_v2, cu_context_t)                                                           \
    X(cuCtxPopCurrent_v2, cu_context_t *)                                                          \
    X(cuCtxGetDevice, int *)                                                                       \
    X(cuCtxGetId, cu_context_t, unsigned long long *)                                              \
    X(cuCtxEnablePeerAccess, cu_context_t, unsigned)                                               \
    X(cuThreadExchangeStreamCaptureMode, unsigned *)                                               \
    X(cuStreamCreate, cu_stream_t *, unsigned)                                                     \
    X(cuStreamGetCtx, cu_stream_t, cu_context_t *)                                                 \
    X(cuStreamIsCapturing, cu_stream_t, unsigned *)                                                \
    X(cuStreamSynchronize, cu_stream_t)                                                            \
    X(cuEventCreate, cu_event_t *, unsigned)                                                       \
    X(cuEventRecord, cu_event_t, cu_stream_t)                                                      \
    X(cuEventQuery, cu_event_t)                                                                    \
    X(cuMemHostAlloc, void **, size_t, unsigned)                                                   \
    X(cuMemFreeHost, void *)                                                                       \
    X(cuMemcpyAsync, cu_address_t, cu_address_t, size_t, cu_stream_t)                              \
    X(cuIpcGetMemHandle, cu_ipc_handle_t *, cu_address_t)                                          \
    X(cuIpcOpenMemHandle_v2, cu_address_t *, cu_ipc_handle_t, unsigned)                            \
    X(cuIpcCloseMemHandle, cu_address_t)                                                           \
    X(cuModuleLoadData, cu_module_t *, const void *)                                               \
    X(cuModuleGetFunction, cu_function_t *, cu_module_t, const char *)                             \
    X(cuLaunchKernel, cu_function_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,   \
      unsigned, cu_stream_t, void **, void **)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator */
#define ZCOLL_CU_POINTER(name, ...) cu_result_t (*name)(__VA_ARGS__);

static inline cu_address_t zcoll_cu_address(const void *pointer)
{
    return (uintptr_t)pointer;
}

static inline char *zcoll_cu_pointer(cu_address_t address)
{
    return (char *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}
