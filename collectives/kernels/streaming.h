/* Stores that bypass the caches (non-temporal), for a copy and for any kernel. */
#pragma once

#include "collectives/kernels/kernels.h"
#include "collectives/kernels/vectors.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum { LINE_BYTES = 64, BATCH_BYTES = 8 * LINE_BYTES };

#ifdef __x86_64__
enum { CAN_STREAM = true };

INLINE void stream_vector(char *aligned, u8_vector value)
{
#if VECTOR_BYTES == 64
    _mm512_stream_si512((void *)aligned, (__m512i)value);
#elif VECTOR_BYTES == 32
    _mm256_stream_si256((void *)aligned, (__m256i)value);
#else
    _mm_stream_si128((void *)aligned, (__m128i)value);
#endif
}

/* Without it, a later store that announces the data could be seen before the data. */
INLINE void finish_streaming(void)
{
    _mm_sfence();
}
#else
enum { CAN_STREAM = false };

INLINE void stream_vector(char *aligned, u8_vector value)
{
    memcpy(aligned, &value, sizeof value);
}

INLINE void finish_streaming(void)
{
}
#endif

INLINE size_t bytes_to_next_line(const void *address)
{
    return -(uintptr_t)address % LINE_BYTES;
}

/* Only whole lines are streamed: a part of one would cost a trip to memory. */
INLINE void stream_lines(char *out, const char *from, size_t size)
{
    size_t at = bytes_to_next_line(out) < size ? bytes_to_next_line(out) : size;
    if (at > 0)
        memcpy(out, from, at);
    for (const size_t end = size - (size - at) % LINE_BYTES; at < end; at += VECTOR_BYTES)
        stream_vector(out + at, u8_load(from, at, VECTOR_BYTES));
    if (at < size)
        memcpy(out + at, from + at, size - at);
}

static void stream(void *out, const void *from, size_t size)
{
    if (CAN_STREAM)
        stream_lines(out, from, size);
    else
        memcpy(out, from, size);
    finish_streaming();
}

INLINE size_t width_of(zcoll_type_t type)
{
    static const uint8_t widths[] = {
        [ZCOLL_F16] = 2, [ZCOLL_BF16] = 2, [ZCOLL_F32] = 4, [ZCOLL_F64] = 8, [ZCOLL_I8] = 1,
        [ZCOLL_U8] = 1,  [ZCOLL_I16] = 2,  [ZCOLL_U16] = 2, [ZCOLL_I32] = 4, [ZCOLL_U32] = 4,
        [ZCOLL_I64] = 8, [ZCOLL_U64] = 8,  [ZCOLL_BOOL] = 1};
    return widths[type];
}

typedef void kernel_t(const zcoll_pass_t *pass);

/* A few lines at a time go through the stack, so no kernel needs a second form. */
__attribute__((noinline)) static void run_streaming(kernel_t *kernel, const zcoll_pass_t *whole)
{
    _Alignas(LINE_BYTES) char batch[BATCH_BYTES];
    const size_t width = width_of(whole->out_type), full = sizeof batch / width;
    const size_t first = bytes_to_next_line(whole->out) / width;
    zcoll_pass_t part = *whole;
    part.out = batch;
    for (size_t done = 0; done < whole->count; done += part.count) {
        const size_t wanted = done == 0 && first > 0 ? first : full;
        part.count = wanted < whole->count - done ? wanted : whole->count - done;
        part.left = (const char *)whole->left + done * width_of(whole->left_type);
        if (whole->right)
            part.right = (const char *)whole->right + done * width_of(whole->right_type);
        kernel(&part);
        stream_lines((char *)whole->out + done * width, batch, part.count * width);
    }
    finish_streaming();
}
