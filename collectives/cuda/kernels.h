/* What the host and the reduction kernels agree on. In the common subset of C and CUDA C++. */
#pragma once

#include "collectives/fold.h"

enum { ZCOLL_CUDA_BLOCK_THREADS = 256, ZCOLL_CUDA_PIECE_SIZE = 16 };

/* A kernel for each type, called zcoll_fold_NAME, whose one parameter is a zcoll_fold_t.
 * X(type, NAME, what it is accumulated in, bytes) */
#define ZCOLL_CUDA_KERNELS(X)                                                                      \
    X(ZCOLL_F16, f16, f32, 2)                                                                      \
    X(ZCOLL_BF16, bf16, f32, 2)                                                                    \
    X(ZCOLL_F32, f32, f32, 4)                                                                      \
    X(ZCOLL_F64, f64, f64, 8)                                                                      \
    X(ZCOLL_I8, i8, i8, 1)                                                                         \
    X(ZCOLL_U8, u8, u8, 1)                                                                         \
    X(ZCOLL_I16, i16, i16, 2)                                                                      \
    X(ZCOLL_U16, u16, u16, 2)                                                                      \
    X(ZCOLL_I32, i32, i32, 4)                                                                      \
    X(ZCOLL_U32, u32, u32, 4)                                                                      \
    X(ZCOLL_I64, i64, i64, 8)                                                                      \
    X(ZCOLL_U64, u64, u64, 8)                                                                      \
    X(ZCOLL_BOOL, boolean, boolean, 1)
