/* A GPU thread's access to memory, 16 bytes at a time, at any alignment.
 *
 * Whoever includes this defines DEVICE, UNROLLED, load_aligned() and store_aligned(). */
#pragma once

#include "collectives/cuda/kernels.h"

enum { PIECE_SIZE = ZCOLL_CUDA_PIECE_SIZE, PIECE_WORDS = PIECE_SIZE / 4 };

typedef struct {
    uint32_t words[PIECE_WORDS];
} piece_t;

DEVICE piece_t load_aligned(const char *address);
DEVICE void store_aligned(char *address, piece_t piece);

/* Touches only the first `size` bytes. Every index is a constant once the loops are unrolled, which
 * keeps a piece in registers. */
DEVICE piece_t load_piece(const char *address, int size)
{
    piece_t piece = {{0}};
    if (size == PIECE_SIZE && (uintptr_t)address % PIECE_SIZE == 0) {
        piece = load_aligned(address);
    } else if (size == PIECE_SIZE && (uintptr_t)address % 4 == 0) {
        UNROLLED(i, PIECE_WORDS)
            piece.words[i] = ((const uint32_t *)address)[i];
    } else {
        UNROLLED(i, PIECE_SIZE)
            if (i < size)
                piece.words[i / 4] |= (uint32_t)(uint8_t)address[i] << i % 4 * 8;
    }
    return piece;
}

DEVICE void store_piece(char *address, int size, piece_t piece)
{
    if (size == PIECE_SIZE && (uintptr_t)address % PIECE_SIZE == 0) {
        store_aligned(address, piece);
    } else {
        UNROLLED(i, PIECE_SIZE)
            if (i < size)
                address[i] = (char)(piece.words[i / 4] >> i % 4 * 8);
    }
}

/* Lanes of `width` bytes. */
DEVICE uint64_t lane_of(const piece_t *piece, int lane, int width)
{
    const int byte = lane * width;
    if (width == 8)
        return piece->words[byte / 4] | (uint64_t)piece->words[byte / 4 + 1] << 32;
    return piece->words[byte / 4] >> byte % 4 * 8 & UINT32_MAX >> (32 - width * 8);
}

/* The lane must be zero. */
DEVICE void set_lane(piece_t *piece, int lane, int width, uint64_t bits)
{
    const int byte = lane * width;
    if (width == 8) {
        piece->words[byte / 4] = (uint32_t)bits;
        piece->words[byte / 4 + 1] = (uint32_t)(bits >> 32);
    } else {
        piece->words[byte / 4] |= ((uint32_t)bits & UINT32_MAX >> (32 - width * 8)) << byte % 4 * 8;
    }
}
