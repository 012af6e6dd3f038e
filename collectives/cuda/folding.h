/* One thread's share of a reduction: NAME_fold(fold, thread, threads). Threads share nothing and
 * wait for nothing. nvcc compiles this for the GPU, and the tests compile it for the host. */
#pragma once

#include "collectives/cuda/kernels.h"
#include "collectives/cuda/numbers.h"
#include "collectives/cuda/pieces.h"

#define LANES(width) (PIECE_SIZE / (width))

/* A constant op leaves one loop for each, and no branch within a piece. */
#define COMBINE_CASE(op, name, math, width)                                                        \
    case op:                                                                                       \
        UNROLLED(i, LANES(width))                                                                  \
            total[i] = math##_combine(op, total[i], name##_read(lane_of(&piece, i, width)));       \
        break;

#define DEFINE_FOLD(type, name, math, width)                                                       \
    DEVICE void name##_fold_piece(const zcoll_fold_t *fold, size_t at, int size)                   \
    {                                                                                              \
        math##_value total[LANES(width)];                                                          \
        piece_t piece = load_piece((const char *)fold->inputs[0] + at, size), result = {{0}};      \
        UNROLLED(i, LANES(width))                                                                  \
            total[i] = name##_read(lane_of(&piece, i, width));                                     \
        ROLLED(input, 1, fold->input_count) {                                                      \
            piece = load_piece((const char *)fold->inputs[input] + at, size);                      \
            switch (fold->op) {                                                                    \
                COMBINE_CASE(ZCOLL_PROD, name, math, width)                                        \
                COMBINE_CASE(ZCOLL_MIN, name, math, width)                                         \
                COMBINE_CASE(ZCOLL_MAX, name, math, width)                                         \
                COMBINE_CASE(ZCOLL_AND, name, math, width)                                         \
                COMBINE_CASE(ZCOLL_OR, name, math, width)                                          \
                COMBINE_CASE(ZCOLL_XOR, name, math, width)                                         \
            default:                                                                               \
                COMBINE_CASE(ZCOLL_SUM, name, math, width)                                         \
            }                                                                                      \
        }                                                                                          \
        if (fold->divisor) {                                                                       \
            UNROLLED(i, LANES(width))                                                              \
                total[i] = math##_divide(total[i], fold->divisor);                                 \
        }                                                                                          \
        UNROLLED(i, LANES(width))                                                                  \
            set_lane(&result, i, width, name##_write(total[i]));                                   \
        store_piece((char *)fold->out + at, size, result);                                         \
    }                                                                                              \
                                                                                                   \
    /* The first piece is short by as many elements as align the output's others. */               \
    DEVICE void name##_fold(const zcoll_fold_t *fold, size_t thread, size_t threads)               \
    {                                                                                              \
        const size_t size = fold->count * (width);                                                 \
        const size_t lead = (uintptr_t)fold->out % PIECE_SIZE / (width) * (width);                 \
        for (size_t at = thread * PIECE_SIZE; at < lead + size; at += threads * PIECE_SIZE) {      \
            const size_t start = at ? at - lead : 0, end = at + PIECE_SIZE - lead;                 \
            name##_fold_piece(fold, start, (int)((end < size ? end : size) - start));              \
        }                                                                                          \
    }

ZCOLL_CUDA_KERNELS(DEFINE_FOLD)
