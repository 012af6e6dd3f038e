/* The one source of the kernels, included by a file for each instruction set. */
#pragma once

#include "collectives/kernels/arithmetic.h"
#include "collectives/kernels/halves.h"
#include "collectives/kernels/instruction_sets.h"
#include "collectives/kernels/streaming.h"

/* ---- How each type is read into a vector, and written from one ---- */

#define READ_PLAIN(name, array, type) name##_load(array, at, lanes)
#define WRITE_PLAIN(name, array, type, value) name##_store(array, at, lanes, value)

/* Any operand of a 16-bit float kernel may be float32 instead. */
#define READ_HALF(name, array, type)                                                               \
    ((type) == ZCOLL_F32 ? f32_load(array, at, lanes) : name##_widen(half_load(array, at, lanes)))
#define WRITE_HALF(name, array, type, value)                                                       \
    ((type) == ZCOLL_F32 ? f32_store(array, at, lanes, value)                                      \
                         : half_store(array, at, lanes, name##_narrow(value)))

#define READ_BOOL(name, array, type) ((u8_vector)(u8_load(array, at, lanes) != 0) & 1)
#define WRITE_BOOL(name, array, type, value) u8_store(array, at, lanes, value)

/* ---- A kernel for each type and op ---- */

/* Whole vectors, then single elements: a partial vector would stall on the stores around it. The
 * pass is copied because, for all that the compiler knows, an output could overwrite it. */
#define DEFINE_KERNEL(kernel, name, FORMAT, math, expression)                                      \
    INLINE void kernel##_step(const zcoll_pass_t *pass, size_t at, size_t lanes)                   \
    {                                                                                              \
        const math##_vector result = math##_finish(expression, pass->divisor);                     \
        WRITE_##FORMAT(name, pass->out, pass->out_type, result);                                   \
    }                                                                                              \
                                                                                                   \
    static void kernel(const zcoll_pass_t *original)                                               \
    {                                                                                              \
        const zcoll_pass_t pass = *original;                                                       \
        const size_t lanes = VECTOR_BYTES / sizeof((math##_vector){0}[0]);                         \
        size_t at = 0;                                                                             \
        for (; at < pass.count / lanes * lanes; at += lanes)                                       \
            kernel##_step(&pass, at, lanes);                                                       \
        for (; at < pass.count; at++)                                                              \
            kernel##_step(&pass, at, 1);                                                           \
    }

#define DEFINE_UNARY(name, FORMAT, math)                                                           \
    DEFINE_KERNEL(convert_##name, name, FORMAT, math,                                              \
                  READ_##FORMAT(name, pass->left, pass->left_type))

#define DEFINE_BINARY(op, name, FORMAT, math)                                                      \
    DEFINE_KERNEL(op##_##name, name, FORMAT, math,                                                 \
                  math##_##op(READ_##FORMAT(name, pass->left, pass->left_type),                    \
                              READ_##FORMAT(name, pass->right, pass->right_type)))

#define DEFINE_ARITHMETIC(name, FORMAT, math)                                                      \
    DEFINE_UNARY(name, FORMAT, math)                                                               \
    DEFINE_BINARY(sum, name, FORMAT, math)                                                         \
    DEFINE_BINARY(prod, name, FORMAT, math)                                                        \
    DEFINE_BINARY(min, name, FORMAT, math)                                                         \
    DEFINE_BINARY(max, name, FORMAT, math)

#define DEFINE_BITWISE(name, FORMAT, math)                                                         \
    DEFINE_BINARY(and, name, FORMAT, math)                                                         \
    DEFINE_BINARY(or, name, FORMAT, math)                                                          \
    DEFINE_BINARY(xor, name, FORMAT, math)

#define DEFINE_INTEGER(name) DEFINE_ARITHMETIC(name, PLAIN, name) DEFINE_BITWISE(name, PLAIN, name)

DEFINE_ARITHMETIC(f16, HALF, f32)
DEFINE_ARITHMETIC(bf16, HALF, f32)
DEFINE_ARITHMETIC(f32, PLAIN, f32)
DEFINE_ARITHMETIC(f64, PLAIN, f64)
DEFINE_INTEGER(i8)
DEFINE_INTEGER(u8)
DEFINE_INTEGER(i16)
DEFINE_INTEGER(u16)
DEFINE_INTEGER(i32)
DEFINE_INTEGER(u32)
DEFINE_INTEGER(i64)
DEFINE_INTEGER(u64)
DEFINE_UNARY(boolean, BOOL, u8)
DEFINE_BITWISE(boolean, BOOL, u8)

/* ---- Choosing the kernel for a pass ---- */

enum { CONVERT = ZCOLL_XOR + 1 }; /* the op of a pass without a right operand */

#define ARITHMETIC(name)                                                                           \
    [CONVERT] = convert_##name, [ZCOLL_SUM] = sum_##name, [ZCOLL_AVG] = sum_##name,                \
    [ZCOLL_PROD] = prod_##name, [ZCOLL_MIN] = min_##name, [ZCOLL_MAX] = max_##name
#define BITWISE(name) [ZCOLL_AND] = and_##name, [ZCOLL_OR] = or_##name, [ZCOLL_XOR] = xor_##name

static kernel_t *const kernels[ZCOLL_BOOL + 1][CONVERT + 1] = {
    [ZCOLL_F16] = {ARITHMETIC(f16)},
    [ZCOLL_BF16] = {ARITHMETIC(bf16)},
    [ZCOLL_F32] = {ARITHMETIC(f32)},
    [ZCOLL_F64] = {ARITHMETIC(f64)},
    [ZCOLL_I8] = {ARITHMETIC(i8), BITWISE(i8)},
    [ZCOLL_U8] = {ARITHMETIC(u8), BITWISE(u8)},
    [ZCOLL_I16] = {ARITHMETIC(i16), BITWISE(i16)},
    [ZCOLL_U16] = {ARITHMETIC(u16), BITWISE(u16)},
    [ZCOLL_I32] = {ARITHMETIC(i32), BITWISE(i32)},
    [ZCOLL_U32] = {ARITHMETIC(u32), BITWISE(u32)},
    [ZCOLL_I64] = {ARITHMETIC(i64), BITWISE(i64)},
    [ZCOLL_U64] = {ARITHMETIC(u64), BITWISE(u64)},
    [ZCOLL_BOOL] = {[CONVERT] = convert_boolean,
                    [ZCOLL_SUM] = or_boolean,
                    [ZCOLL_MAX] = or_boolean,
                    [ZCOLL_PROD] = and_boolean,
                    [ZCOLL_MIN] = and_boolean,
                    BITWISE(boolean)},
};

static zcoll_type_t kernel_type(const zcoll_pass_t *pass)
{
    static const zcoll_type_t same_width[] = {[ZCOLL_F16] = ZCOLL_U16,
                                              [ZCOLL_BF16] = ZCOLL_U16,
                                              [ZCOLL_F32] = ZCOLL_U32,
                                              [ZCOLL_F64] = ZCOLL_U64};
    const zcoll_type_t type = pass->left_type;
    if (type != pass->out_type)
        return type == ZCOLL_F32 ? pass->out_type : type;
    if (pass->right)
        return type == ZCOLL_F32 ? pass->right_type : type;
    /* A mere copy keeps the bits of every NaN. */
    return type <= ZCOLL_F64 && !pass->divisor ? same_width[type] : type;
}

static void run_pass(const zcoll_pass_t *pass)
{
    kernel_t *const kernel = kernels[kernel_type(pass)][pass->right ? (int)pass->op : CONVERT];
    if (CAN_STREAM && pass->streams)
        run_streaming(kernel, pass);
    else
        kernel(pass);
}
