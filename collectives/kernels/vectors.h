/* Vectors as wide as the registers that this file is compiled for.
 * A cast between vector types keeps the bits; a comparison sets all bits of each true lane. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512BW__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#define INLINE static inline __attribute__((always_inline))

/* Defines NAME_vector, and access to the `lanes` elements from index `at` of an array of any
 * alignment. `lanes` is 1 or a whole vector. */
#define DEFINE_VECTOR(name, element, bytes)                                                        \
    typedef element name##_vector __attribute__((vector_size(bytes)));                             \
                                                                                                   \
    INLINE name##_vector name##_load(const char *array, size_t at, size_t lanes)                   \
    {                                                                                              \
        if (lanes == 1) {                                                                          \
            element first;                                                                         \
            memcpy(&first, array + at * sizeof first, sizeof first);                               \
            return (name##_vector){first};                                                         \
        }                                                                                          \
        name##_vector value;                                                                       \
        memcpy(&value, array + at * sizeof(element), sizeof value);                                \
        return value;                                                                              \
    }                                                                                              \
                                                                                                   \
    INLINE void name##_store(char *array, size_t at, size_t lanes, name##_vector value)            \
    {                                                                                              \
        const element first = value[0];                                                            \
        if (lanes == 1)                                                                            \
            memcpy(array + at * sizeof first, &first, sizeof first);                               \
        else                                                                                       \
            memcpy(array + at * sizeof first, &value, sizeof value);                               \
    }

DEFINE_VECTOR(i8, int8_t, VECTOR_BYTES)
DEFINE_VECTOR(u8, uint8_t, VECTOR_BYTES)
DEFINE_VECTOR(i16, int16_t, VECTOR_BYTES)
DEFINE_VECTOR(u16, uint16_t, VECTOR_BYTES)
DEFINE_VECTOR(i32, int32_t, VECTOR_BYTES)
DEFINE_VECTOR(u32, uint32_t, VECTOR_BYTES)
DEFINE_VECTOR(i64, int64_t, VECTOR_BYTES)
DEFINE_VECTOR(u64, uint64_t, VECTOR_BYTES)
DEFINE_VECTOR(f32, float, VECTOR_BYTES)
DEFINE_VECTOR(f64, double, VECTOR_BYTES)
/* The bits of as many 16-bit floats as an f32_vector has lanes. */
DEFINE_VECTOR(half, uint16_t, VECTOR_BYTES / 2)

/* Lane by lane, mask ? yes : no. C has no ?: for vectors. */
#define SELECT(mask, yes, no)                                                                      \
    ((__typeof__(no))(((mask) & (__typeof__(mask))(yes)) | (~(mask) & (__typeof__(mask))(no))))
