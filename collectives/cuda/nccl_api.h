/* The part of NCCL that zcoll uses. tests/cuda/check_headers.c holds it against nccl.h. */
#pragma once

#include "collectives/cuda/driver_api.h"

typedef unsigned nccl_result_t;
typedef struct ncclComm *nccl_comm_t;

#ifdef NCCL_VERSION_CODE
typedef ncclUniqueId nccl_id_t;
typedef ncclConfig_t nccl_any_config_t;
#else
typedef struct {
    char internal[128];
} nccl_id_t;
typedef void nccl_any_config_t;
#endif

/* As of version 2.17. Later ones read `size` bytes of it, and take their defaults for the rest. */
typedef struct {
    size_t size;
    unsigned magic, version;
    int blocking, cgaClusterSize, minCTAs, maxCTAs;
    const char *netName;
} nccl_config_t;

#define ZCOLL_NCCL_MAGIC 0xcafebeefU
enum { ZCOLL_NCCL_CONFIG_VERSION = 21700, ZCOLL_NCCL_OLDEST = 21800 };

#define ZCOLL_NCCL_CONSTANTS(X)                                                                    \
    X(NCCL_CONFIG_UNDEF_INT, INT32_MIN)                                                            \
    X(ncclInProgress, 7)                                                                           \
    X(ncclSum, 0)                                                                                  \
    X(ncclProd, 1)                                                                                 \
    X(ncclMax, 2)                                                                                  \
    X(ncclMin, 3)                                                                                  \
    X(ncclInt8, 0)                                                                                 \
    X(ncclUint8, 1)                                                                                \
    X(ncclInt32, 2)                                                                                \
    X(ncclUint32, 3)                                                                               \
    X(ncclInt64, 4)                                                                                \
    X(ncclUint64, 5)                                                                               \
    X(ncclFloat32, 7)                                                                              \
    X(ncclFloat64, 8)

enum { ZCOLL_NCCL_CONSTANTS(ZCOLL_CU_CONSTANT) };

/* All return nccl_result_t. */
#define ZCOLL_NCCL_FUNCTIONS(X)                                                                    \
    X(ncclGetVersion, int *)                                                                       \
    X(ncclGetUniqueId, nccl_id_t *)                                                                \
    X(ncclCommInitRankConfig, nccl_comm_t *, int, nccl_id_t, int, nccl_any_config_t *)             \
    X(ncclCommGetAsyncError, nccl_comm_t, nccl_result_t *)                                         \
    X(ncclCommAbort, nccl_comm_t)                                                                  \
    X(ncclAllReduce, const void *, void *, size_t, unsigned, unsigned, nccl_comm_t, cu_stream_t)   \
    X(ncclReduce, const void *, void *, size_t, unsigned, unsigned, int, nccl_comm_t, cu_stream_t) \
    X(ncclReduceScatter, const void *, void *, size_t, unsigned, unsigned, nccl_comm_t,            \
      cu_stream_t)                                                                                 \
    X(ncclBroadcast, const void *, void *, size_t, unsigned, int, nccl_comm_t, cu_stream_t)        \
    X(ncclAllGather, const void *, void *, size_t, unsigned, nccl_comm_t, cu_stream_t)

typedef const char *nccl_error_string_t(nccl_result_t); /* ncclGetErrorString */
