/* Vectors of float16 and bfloat16, to and from float32. Narrowing rounds to nearest even, and
 * takes no NaN but the positive quiet one. */
#pragma once

#include "collectives/kernels/vectors.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

/* Between 16-bit lanes and the upper halves of 32-bit lanes. GCC 12 makes several times as many
 * instructions of the portable form. */
#if VECTOR_BYTES == 64
INLINE u32_vector to_upper_halves(half_vector bits)
{
    const u32_vector sources = (u32_vector){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (u32_vector)_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, (__m512i)(sources << 16),
                                                      _mm512_castsi256_si512((__m256i)bits));
}

INLINE half_vector from_upper_halves(u32_vector bits)
{
    const half_vector sources = {1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
    return (half_vector)_mm512_castsi512_si256(
        _mm512_permutexvar_epi16(_mm512_zextsi256_si512((__m256i)sources), (__m512i)bits));
}
#elif VECTOR_BYTES == 32
INLINE u32_vector to_upper_halves(half_vector bits)
{
    return (u32_vector)_mm256_cvtepu16_epi32((__m128i)bits) << 16;
}

INLINE half_vector from_upper_halves(u32_vector bits)
{
    const __m256i upper = (__m256i)(bits >> 16);
    return (half_vector)_mm_packus_epi32(_mm256_castsi256_si128(upper),
                                         _mm256_extracti128_si256(upper, 1));
}
#else
INLINE u32_vector to_upper_halves(half_vector bits)
{
    return __builtin_convertvector(bits, u32_vector) << 16;
}

INLINE half_vector from_upper_halves(u32_vector bits)
{
    return __builtin_convertvector(bits >> 16, half_vector);
}
#endif

INLINE f32_vector bf16_widen(half_vector bits)
{
    return (f32_vector)to_upper_halves(bits);
}

INLINE half_vector bf16_narrow(f32_vector value)
{
    const u32_vector bits = (u32_vector)value;
    return from_upper_halves(bits + 0x7fff + (bits >> 16 & 1));
}

#if VECTOR_BYTES == 64
INLINE f32_vector f16_widen(half_vector bits)
{
    return _mm512_cvtph_ps((__m256i)bits);
}

INLINE half_vector f16_narrow(f32_vector value)
{
    return (half_vector)_mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT);
}
#elif VECTOR_BYTES == 32 && defined(__F16C__)
INLINE f32_vector f16_widen(half_vector bits)
{
    return _mm256_cvtph_ps((__m128i)bits);
}

INLINE half_vector f16_narrow(f32_vector value)
{
    return (half_vector)_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
}
#elif defined(__aarch64__)
#include <arm_neon.h>

INLINE f32_vector f16_widen(half_vector bits)
{
    return (f32_vector)vcvt_f32_f16((float16x4_t)bits);
}

INLINE half_vector f16_narrow(f32_vector value)
{
    return (half_vector)vcvt_f16_f32((float32x4_t)value);
}
#else
enum {
    F16_DROPPED_BITS = 23 - 10,    /* float32 has this many more in its fraction */
    F16_REBIAS = (127 - 15) << 23, /* turns a float16 exponent into a float32 one */
    F16_MIN_NORMAL = 0x0400,
    F16_INFINITY = 0x7c00,
    F16_QUIET_NAN = 0x7e00,
    F32_INFINITY = 0x7f800000,
    F32_ONE_HALF = 0x3f000000,
};

INLINE f32_vector f16_widen(half_vector bits)
{
    const u32_vector upper = to_upper_halves(bits);
    const i32_vector magnitude = (i32_vector)(upper >> 16 & 0x7fff);
    const f32_vector subnormal = __builtin_convertvector(magnitude, f32_vector) * 0x1p-24F;
    const i32_vector normal = ((magnitude << F16_DROPPED_BITS) + F16_REBIAS) |
                              ((magnitude >= F16_INFINITY) & F32_INFINITY);
    const u32_vector wide = (u32_vector)SELECT(magnitude < F16_MIN_NORMAL, subnormal, normal);
    return (f32_vector)(wide | (upper & 0x80000000));
}

INLINE half_vector f16_narrow(f32_vector value)
{
    const i32_vector bits = (i32_vector)value & 0x7fffffff;
    const f32_vector magnitude = (f32_vector)bits;
    /* Floats just above 0.5 are 2^-24 apart, as float16 subnormals are: the adder rounds. */
    const i32_vector subnormal = (i32_vector)(magnitude + 0.5F) - F32_ONE_HALF;
    const i32_vector normal =
        (bits - F16_REBIAS + 0xfff + (bits >> F16_DROPPED_BITS & 1)) >> F16_DROPPED_BITS;
    const i32_vector beyond = F16_INFINITY | ((bits > F32_INFINITY) & F16_QUIET_NAN);
    const i32_vector finite = SELECT(magnitude < 0x1p-14F, subnormal, normal);
    const u32_vector narrow = (u32_vector)SELECT(magnitude < 0x1p16F, finite, beyond);
    return from_upper_halves(narrow << 16 | ((u32_vector)value & 0x80000000));
}
#endif
