#include "bench_values.h"

#include <math.h>
#include <string.h>

enum { HALF_EXPONENT_SHIFT = (127 - 15) << 10 };

typedef union {
    float number;
    uint32_t bits;
} float_bits_t;

/* ---- Values, held in 64 bits with the sign extended ---- */

static uint64_t hash(uint64_t seed, int rank, size_t index)
{
    static const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    uint64_t mixed = (seed + ((uint64_t)rank << 44) + index + 1) * golden_ratio;
    mixed = (mixed ^ mixed >> 32) * golden_ratio;
    return mixed ^ mixed >> 29;
}

static uint64_t wrap(uint64_t value, const type_info_t *type)
{
    const int unused = 64 - 8 * (int)type->size;
    return type->is_signed ? (uint64_t)((int64_t)(value << unused) >> unused)
                           : value << unused >> unused;
}

/* Where many random inputs would overflow or saturate, two ranks speak and the rest are neutral. */
static bool speaks(const pattern_t *pattern, int rank, size_t index)
{
    return ((size_t)rank + index) % (size_t)pattern->ranks < 2;
}

static uint64_t input_value(const pattern_t *pattern, int rank, size_t index)
{
    const zcoll_op_t op = pattern->op;
    if (pattern->variety == STEADY)
        return op != ZCOLL_SUM && op != ZCOLL_XOR;

    const uint64_t random = hash(pattern->seed, rank, index);
    const uint64_t bits = random & pattern->mask;
    const bool negative = random >> 63;
    if (pattern->precision) {
        const uint64_t magnitude = op != ZCOLL_PROD || speaks(pattern, rank, index) ? bits + 1 : 1;
        return negative ? -magnitude : magnitude;
    }
    const type_info_t *type = &type_infos[pattern->type];
    if (op == ZCOLL_AVG)
        return negative && type->is_signed ? -bits : bits;
    if ((op == ZCOLL_AND || op == ZCOLL_OR) && !speaks(pattern, rank, index))
        return op == ZCOLL_AND ? wrap(pattern->mask, type) : 0;
    return wrap(op == ZCOLL_PROD ? bits | 1 : bits, type);
}

static uint64_t combine(const pattern_t *pattern, uint64_t left, uint64_t right)
{
    const bool less =
        type_infos[pattern->type].is_signed ? (int64_t)left < (int64_t)right : left < right;
    switch (pattern->op) {
    case ZCOLL_PROD:
        return left * right;
    case ZCOLL_MIN:
        return less ? left : right;
    case ZCOLL_MAX:
        return less ? right : left;
    case ZCOLL_AND:
        return left & right;
    case ZCOLL_OR:
        return left | right;
    case ZCOLL_XOR:
        return left ^ right;
    default:
        return left + right;
    }
}

/* An average is not yet divided. */
static uint64_t value_at(const pattern_t *pattern, const piece_t *piece, size_t position)
{
    size_t index = piece->first + position;
    if (pattern->variety != DISTINCT)
        index %= PERIOD;
    if (piece->source != ALL_RANKS)
        return input_value(pattern, piece->source, index);

    uint64_t result = input_value(pattern, 0, index);
    for (int rank = 1; rank < pattern->ranks; rank++)
        result = combine(pattern, result, input_value(pattern, rank, index));
    return result;
}

/* ---- Elements in memory. Only exact, normal floats need to be right. ---- */

static void store(zcoll_type_t type, void *data, size_t position, uint64_t value)
{
    const float_bits_t single = {.number = (float)(int64_t)value};
    const uint32_t sign = single.bits >> 16 & 0x8000;
    if (type == ZCOLL_F32)
        ((float *)data)[position] = single.number;
    else if (type == ZCOLL_F64)
        ((double *)data)[position] = (double)(int64_t)value;
    else if (type == ZCOLL_BF16)
        ((uint16_t *)data)[position] = single.bits >> 16;
    else if (type == ZCOLL_F16)
        ((uint16_t *)data)[position] =
            sign | (value ? (single.bits << 1 >> 14) - HALF_EXPONENT_SHIFT : 0);
    else if (type_infos[type].size == 1)
        ((uint8_t *)data)[position] = (uint8_t)value;
    else if (type_infos[type].size == 2)
        ((uint16_t *)data)[position] = (uint16_t)value;
    else if (type_infos[type].size == 4)
        ((uint32_t *)data)[position] = (uint32_t)value;
    else
        ((uint64_t *)data)[position] = value;
}

static double load_float(zcoll_type_t type, const void *data, size_t position)
{
    if (type == ZCOLL_F32)
        return ((const float *)data)[position];
    if (type == ZCOLL_F64)
        return ((const double *)data)[position];

    const uint32_t half = ((const uint16_t *)data)[position];
    const uint32_t magnitude = half & 0x7fff;
    if (type == ZCOLL_BF16 || magnitude == 0)
        return (float_bits_t){.bits = half << 16}.number;
    const uint32_t sign = (half & 0x8000) << 16;
    return (float_bits_t){.bits = sign | (magnitude + HALF_EXPONENT_SHIFT) << 13}.number;
}

static uint64_t load_integer(size_t size, const void *data, size_t position)
{
    if (size == 1)
        return ((const uint8_t *)data)[position];
    if (size == 2)
        return ((const uint16_t *)data)[position];
    return size == 4 ? ((const uint32_t *)data)[position] : ((const uint64_t *)data)[position];
}

static bool is_right(const pattern_t *pattern, const piece_t *piece, size_t position)
{
    const type_info_t *type = &type_infos[pattern->type];
    const bool averaged = pattern->op == ZCOLL_AVG && piece->source == ALL_RANKS;
    int64_t expected = (int64_t)value_at(pattern, piece, position);
    if (!pattern->precision) {
        expected = averaged ? expected / pattern->ranks : expected;
        return wrap(load_integer(type->size, piece->data, position) ^ (uint64_t)expected, type) ==
               0;
    }
    const double found = load_float(pattern->type, piece->data, position);
    if (!averaged)
        return found == (double)expected;
    const double mean = (double)expected / pattern->ranks;
    return fabs(found - mean) <= ldexp(fabs(mean), 1 - pattern->precision);
}

/* ---- Patterns ---- */

static zcoll_op_t effective_op(const bench_call_t *call)
{
    if (!has_trait(call->collective, REDUCES))
        return ZCOLL_MAX; /* which puts no limit on the values */
    if (call->type != ZCOLL_BOOL || call->op >= ZCOLL_AND)
        return call->op;
    return call->op == ZCOLL_SUM || call->op == ZCOLL_MAX ? ZCOLL_OR : ZCOLL_AND;
}

static int magnitude_bits(const pattern_t *pattern)
{
    const int carries = (int)ceil(log2(pattern->ranks));
    const int width = 8 * (int)type_infos[pattern->type].size;
    if (pattern->type == ZCOLL_BOOL)
        return 1;
    if (!pattern->precision)
        return pattern->op == ZCOLL_AVG ? width - 1 - carries : width;
    if (pattern->op == ZCOLL_SUM || pattern->op == ZCOLL_AVG)
        return pattern->precision - carries;
    return pattern->op == ZCOLL_PROD ? pattern->precision / 2 : pattern->precision;
}

pattern_t pattern_for(const bench_call_t *call, int ranks, int seed, variety_t variety)
{
    pattern_t pattern = {
        .variety = variety,
        .type = call->type,
        .op = effective_op(call),
        .ranks = ranks,
        .seed = hash(0, (int)variety, (size_t)seed),
        .precision = type_infos[call->options.bf16_wire ? ZCOLL_BF16 : call->type].precision,
    };
    const int bits = magnitude_bits(&pattern);
    pattern.mask = bits > 0 ? UINT64_MAX >> (64 - bits) : 0;
    return pattern;
}

/* How many elements come before the pattern repeats. */
static size_t unique_count(const pattern_t *pattern, const piece_t *piece)
{
    return pattern->variety == DISTINCT || piece->count < PERIOD ? piece->count : PERIOD;
}

void pattern_write(const pattern_t *pattern, const piece_t *piece)
{
    const size_t size = type_infos[pattern->type].size;
    const size_t unique = unique_count(pattern, piece);
    for (size_t i = 0; i < unique; i++)
        store(pattern->type, piece->data, i, value_at(pattern, piece, i));
    for (size_t done = unique; done < piece->count; done += unique) {
        const size_t left = piece->count - done;
        memcpy(piece->data + done * size, piece->data, (left < unique ? left : unique) * size);
    }
}

static size_t count_wrong_before(const pattern_t *pattern, const piece_t *piece, size_t end)
{
    size_t wrong = 0;
    for (size_t i = 0; i < end; i++)
        wrong += !is_right(pattern, piece, i);
    return wrong;
}

size_t pattern_count_wrong(const pattern_t *pattern, const piece_t *piece)
{
    const size_t size = type_infos[pattern->type].size;
    const size_t unique = unique_count(pattern, piece);
    if (unique < piece->count && count_wrong_before(pattern, piece, unique) == 0 &&
        memcmp(piece->data, piece->data + unique * size, (piece->count - unique) * size) == 0)
        return 0;
    return count_wrong_before(pattern, piece, piece->count);
}
