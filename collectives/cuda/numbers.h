/* Arithmetic on one element. Each type has NAME_value, in which it is accumulated, NAME_read() and
 * NAME_write() between that and its bits, NAME_combine() and NAME_divide().
 *
 * Whoever includes this defines DEVICE, f16_widen() and f16_round(). */
#pragma once

#include "zcoll.h"

#include <string.h>

DEVICE float f16_widen(uint16_t bits);
DEVICE uint16_t f16_round(float value); /* to nearest even; never given a NaN */

/* Merging the bits of operands that are equal or unordered lets NaN win, and -0 count as less than
 * +0. A GPU's own NaN differs from the CPU's, so writing replaces it. */
#define DEFINE_FLOAT(name, element, bits, quiet_nan)                                               \
    typedef element name##_value;                                                                  \
                                                                                                   \
    DEVICE element name##_read(uint64_t lane)                                                      \
    {                                                                                              \
        const bits narrow = (bits)lane;                                                            \
        element value;                                                                             \
        memcpy(&value, &narrow, sizeof value);                                                     \
        return value;                                                                              \
    }                                                                                              \
                                                                                                   \
    DEVICE bits name##_write(element value)                                                        \
    {                                                                                              \
        bits written;                                                                              \
        memcpy(&written, &value, sizeof written);                                                  \
        return value != value ? (quiet_nan) : written;                                             \
    }                                                                                              \
                                                                                                   \
    DEVICE element name##_combine(zcoll_op_t op, element a, element b)                             \
    {                                                                                              \
        if (op != ZCOLL_MIN && op != ZCOLL_MAX)                                                    \
            return op == ZCOLL_PROD ? a * b : a + b;                                               \
        if (a < b || b < a)                                                                        \
            return (a < b) == (op == ZCOLL_MIN) ? a : b;                                           \
        return name##_read(op == ZCOLL_MAX && a == b ? name##_write(a) & name##_write(b)           \
                                                     : name##_write(a) | name##_write(b));         \
    }                                                                                              \
                                                                                                   \
    DEVICE element name##_divide(element value, int divisor)                                       \
    {                                                                                              \
        return value / (element)divisor;                                                           \
    }

DEFINE_FLOAT(f32, float, uint32_t, 0x7fc00000U)
DEFINE_FLOAT(f64, double, uint64_t, 0x7ff8000000000000U)

DEVICE float f16_read(uint64_t lane)
{
    return f16_widen((uint16_t)lane);
}

DEVICE uint16_t f16_write(float value)
{
    return value != value ? 0x7e00 : f16_round(value);
}

DEVICE float bf16_read(uint64_t lane)
{
    return f32_read(lane << 16);
}

DEVICE uint16_t bf16_write(float value)
{
    const uint32_t bits = f32_write(value);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* Sums and products are unsigned, so that they wrap. `quotient` holds any divisor. */
#define DEFINE_INTEGER(name, element, bits, quotient)                                              \
    typedef element name##_value;                                                                  \
                                                                                                   \
    DEVICE element name##_read(uint64_t lane)                                                      \
    {                                                                                              \
        return (element)lane;                                                                      \
    }                                                                                              \
                                                                                                   \
    DEVICE bits name##_write(element value)                                                        \
    {                                                                                              \
        return (bits)value;                                                                        \
    }                                                                                              \
                                                                                                   \
    DEVICE element name##_combine(zcoll_op_t op, element a, element b)                             \
    {                                                                                              \
        switch (op) {                                                                              \
        case ZCOLL_PROD:                                                                           \
            return (element)(name##_write(a) * name##_write(b));                                   \
        case ZCOLL_MIN:                                                                            \
            return a < b ? a : b;                                                                  \
        case ZCOLL_MAX:                                                                            \
            return a > b ? a : b;                                                                  \
        case ZCOLL_AND:                                                                            \
            return (element)(a & b);                                                               \
        case ZCOLL_OR:                                                                             \
            return (element)(a | b);                                                               \
        case ZCOLL_XOR:                                                                            \
            return (element)(a ^ b);                                                               \
        default:                                                                                   \
            return (element)(name##_write(a) + name##_write(b));                                   \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    DEVICE element name##_divide(element value, int divisor)                                       \
    {                                                                                              \
        return (element)((quotient)value / (quotient)divisor);                                     \
    }

DEFINE_INTEGER(i8, int8_t, uint32_t, int32_t)
DEFINE_INTEGER(u8, uint8_t, uint32_t, uint32_t)
DEFINE_INTEGER(i16, int16_t, uint32_t, int32_t)
DEFINE_INTEGER(u16, uint16_t, uint32_t, uint32_t)
DEFINE_INTEGER(i32, int32_t, uint32_t, int32_t)
DEFINE_INTEGER(u32, uint32_t, uint32_t, uint32_t)
DEFINE_INTEGER(i64, int64_t, uint64_t, int64_t)
DEFINE_INTEGER(u64, uint64_t, uint64_t, uint64_t)

typedef uint8_t boolean_value;

DEVICE uint8_t boolean_read(uint64_t lane)
{
    return lane != 0;
}

DEVICE uint8_t boolean_write(uint8_t value)
{
    return value;
}

DEVICE uint8_t boolean_combine(zcoll_op_t op, uint8_t a, uint8_t b)
{
    return u8_combine(op == ZCOLL_SUM ? ZCOLL_OR : op, a, b);
}

/* There is no average of BOOL. */
#define boolean_divide u8_divide
