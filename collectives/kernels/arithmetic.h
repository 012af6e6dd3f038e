/* The ops on vectors of each type: NAME_OP(a, b), and NAME_finish(result, divisor), which makes
 * a result what is stored. */
#pragma once

#include "collectives/kernels/vectors.h"

#include <math.h>

#define DEFINE_OP(name, op, expression)                                                            \
    INLINE name##_vector name##_##op(name##_vector a, name##_vector b)                             \
    {                                                                                              \
        return (name##_vector)(expression);                                                        \
    }

/* MIN merges the bits of operands that are equal or unordered, which lets -0 and NaN win. */
#define DEFINE_FLOAT_OPS(name, element, bits)                                                      \
    DEFINE_OP(name, sum, a + b)                                                                    \
    DEFINE_OP(name, prod, (a) * (b))                                                               \
    DEFINE_OP(name, min, ((bits)a & ~(bits)(b < a)) | ((bits)b & ~(bits)(a < b)))                  \
    DEFINE_OP(name, max, -name##_min(-a, -b))                                                      \
                                                                                                   \
    INLINE name##_vector name##_finish(name##_vector result, int divisor)                          \
    {                                                                                              \
        if (divisor)                                                                               \
            result /= (element)divisor;                                                            \
        const name##_vector quiet_nan = (element)NAN - (name##_vector){0};                         \
        return SELECT(result != result, quiet_nan, result);                                        \
    }

DEFINE_FLOAT_OPS(f32, float, u32_vector)
DEFINE_FLOAT_OPS(f64, double, u64_vector)

/* Sums and products are unsigned, so that they wrap. CPUs divide no integer vectors, so `quotient`
 * is a float type where one is exact after truncation: one with more bits than the element. */
#define DEFINE_INTEGER_OPS(name, element, bits, quotient)                                          \
    DEFINE_OP(name, sum, (bits)a + (bits)b)                                                        \
    DEFINE_OP(name, prod, (bits)a *(bits)b)                                                        \
    DEFINE_OP(name, min, SELECT(a < b, a, b))                                                      \
    DEFINE_OP(name, max, SELECT(a > b, a, b))                                                      \
    DEFINE_OP(name, and, (a) & (b))                                                                \
    DEFINE_OP(name, or, a | b)                                                                     \
    DEFINE_OP(name, xor, a ^ b)                                                                    \
                                                                                                   \
    __attribute__((noinline)) static name##_vector name##_divide(name##_vector value, int divisor) \
    {                                                                                              \
        union {                                                                                    \
            name##_vector vector;                                                                  \
            element lanes[VECTOR_BYTES / sizeof(element)];                                         \
        } view = {value};                                                                          \
        for (size_t i = 0; i < VECTOR_BYTES / sizeof(element); i++)                                \
            view.lanes[i] = (element)((quotient)view.lanes[i] / (quotient)divisor);                \
        return view.vector;                                                                        \
    }                                                                                              \
                                                                                                   \
    INLINE name##_vector name##_finish(name##_vector result, int divisor)                          \
    {                                                                                              \
        return divisor ? name##_divide(result, divisor) : result;                                  \
    }

DEFINE_INTEGER_OPS(i8, int8_t, u8_vector, float)
DEFINE_INTEGER_OPS(u8, uint8_t, u8_vector, float)
DEFINE_INTEGER_OPS(i16, int16_t, u16_vector, float)
DEFINE_INTEGER_OPS(u16, uint16_t, u16_vector, float)
DEFINE_INTEGER_OPS(i32, int32_t, u32_vector, double)
DEFINE_INTEGER_OPS(u32, uint32_t, u32_vector, double)
DEFINE_INTEGER_OPS(i64, int64_t, u64_vector, int64_t)
DEFINE_INTEGER_OPS(u64, uint64_t, u64_vector, uint64_t)
