/* A reduction of many inputs in one pass. GPU kernels take this very struct, so it is also C++. */
#pragma once

#include "zcoll.h"

/* Buffers are lent within sets of up to this many ranks. */
enum { ZCOLL_MAX_LENDERS = 16 };

/* out = (inputs[0] op inputs[1] op ...) / divisor, from left to right, by the rules of
 * zcoll_pass_t. 16-bit floats are rounded once, at the end. There may be just one input, and the
 * output may be exactly one of them. The type is never ZCOLL_STRUCT. */
typedef struct {
    const void *inputs[ZCOLL_MAX_LENDERS];
    int input_count;
    void *out;
    size_t count;
    zcoll_type_t type;
    zcoll_op_t op;
    int divisor; /* 0: none */
} zcoll_fold_t;

/* The type of partial results. */
static inline zcoll_type_t zcoll_accumulator_of(zcoll_type_t type)
{
    return type == ZCOLL_F16 || type == ZCOLL_BF16 ? ZCOLL_F32 : type;
}
