#include "tests/support/values.h"

#include "collectives/kernels/kernels.h"
#include "support/basics.h"

static void keep_best(void *into, const void *next, size_t count, void *context)
{
    (void)context;
    best_t *best = into;
    const best_t *other = next;
    for (size_t i = 0; i < count; i++)
        if (other[i].score > best[i].score ||
            (other[i].score == best[i].score && other[i].owner < best[i].owner))
            best[i] = other[i];
}

const zcoll_reducer_t best_reducer = {sizeof(best_t), keep_best, NULL};

size_t element_size(zcoll_type_t type)
{
    return type == ZCOLL_STRUCT ? sizeof(best_t) : zcoll_type_size(type);
}

bool op_applies(zcoll_type_t type, zcoll_op_t op)
{
    if (type == ZCOLL_STRUCT || op == ZCOLL_CUSTOM)
        return type == ZCOLL_STRUCT && op == ZCOLL_CUSTOM;
    return type <= ZCOLL_F64 ? op <= ZCOLL_AVG : type != ZCOLL_BOOL || op != ZCOLL_AVG;
}

uint16_t narrowed(float value, zcoll_type_t type)
{
    uint16_t bits;
    zcoll_kernel_run(&(zcoll_pass_t){
        .left = &value, .out = &bits, .count = 1, .left_type = ZCOLL_F32, .out_type = type});
    return bits;
}

float widened(uint16_t bits, zcoll_type_t type)
{
    float value;
    zcoll_kernel_run(&(zcoll_pass_t){
        .left = &bits, .out = &value, .count = 1, .left_type = type, .out_type = ZCOLL_F32});
    return value;
}

static uint64_t draw(uint64_t seed, int member, size_t index)
{
    return scramble(seed * 0x100000001b3 + ((uint64_t)member << 40) + index + 1);
}

static double real_of(uint64_t bits, zcoll_op_t op)
{
    static const double factors[] = {1, -1, 2, 0.5};
    return op == ZCOLL_PROD ? factors[bits % 4] : (double)(bits % 201) - 100;
}

static void store_real(void *out, size_t i, zcoll_type_t type, double value, int divisor)
{
    if (type == ZCOLL_F64)
        ((double *)out)[i] = value / divisor;
    else if (type == ZCOLL_F32)
        ((float *)out)[i] = (float)value / (float)divisor;
    else
        ((uint16_t *)out)[i] = narrowed((float)value / (float)divisor, type);
}

static bool is_signed(zcoll_type_t type)
{
    return type == ZCOLL_I8 || type == ZCOLL_I16 || type == ZCOLL_I32 || type == ZCOLL_I64;
}

/* Cut to the type's width, and extended again. */
static uint64_t wrapped(uint64_t bits, zcoll_type_t type)
{
    const unsigned spare = 64 - 8 * (unsigned)zcoll_type_size(type);
    return is_signed(type) ? (uint64_t)((int64_t)(bits << spare) >> spare) : bits << spare >> spare;
}

static uint64_t integer_of(uint64_t bits, zcoll_type_t type, zcoll_op_t op)
{
    return type == ZCOLL_BOOL ? bits % 3 == 0 : wrapped(op == ZCOLL_PROD ? bits | 1 : bits, type);
}

static uint64_t combine_integers(uint64_t a, uint64_t b, zcoll_type_t type, zcoll_op_t op)
{
    const bool less = is_signed(type) ? (int64_t)a < (int64_t)b : a < b;
    const uint64_t results[] = {[ZCOLL_SUM] = type == ZCOLL_BOOL ? a | b : a + b,
                                [ZCOLL_PROD] = a * b,
                                [ZCOLL_MIN] = less ? a : b,
                                [ZCOLL_MAX] = less ? b : a,
                                [ZCOLL_AVG] = a + b,
                                [ZCOLL_AND] = a & b,
                                [ZCOLL_OR] = a | b,
                                [ZCOLL_XOR] = a ^ b};
    return wrapped(results[op], type);
}

static double combine_reals(double a, double b, zcoll_op_t op)
{
    return op == ZCOLL_PROD  ? a * b
           : op == ZCOLL_MIN ? MIN(a, b)
           : op == ZCOLL_MAX ? MAX(a, b)
                             : a + b;
}

static best_t best_of(uint64_t bits, int member)
{
    return (best_t){(int32_t)(bits % 5), member, (int32_t)(bits >> 40)};
}

/* The reduction over the members from `low` to below `high`. */
static void fill(void *out, zcoll_type_t type, zcoll_op_t op, uint64_t seed, int low, int high,
                 size_t first, size_t count)
{
    const int divisor = op == ZCOLL_AVG ? high - low : 1;
    for (size_t i = 0, width = element_size(type); i < count; i++) {
        const size_t index = first + i;
        if (type == ZCOLL_STRUCT) {
            best_t best = best_of(draw(seed, low, index), low);
            for (int member = low + 1; member < high; member++) {
                const best_t next = best_of(draw(seed, member, index), member);
                keep_best(&best, &next, 1, NULL);
            }
            ((best_t *)out)[i] = best;
        } else if (type <= ZCOLL_F64) {
            double value = real_of(draw(seed, low, index), op);
            for (int member = low + 1; member < high; member++)
                value = combine_reals(value, real_of(draw(seed, member, index), op), op);
            store_real(out, i, type, value, divisor);
        } else {
            uint64_t value = integer_of(draw(seed, low, index), type, op);
            for (int member = low + 1; member < high; member++)
                value = combine_integers(value, integer_of(draw(seed, member, index), type, op),
                                         type, op);
            if (divisor > 1)
                value = is_signed(type) ? (uint64_t)((int64_t)value / divisor)
                                        : value / (uint64_t)divisor;
            memcpy((char *)out + i * width, &value, width);
        }
    }
}

void values_make(void *out, zcoll_type_t type, zcoll_op_t op, uint64_t seed, int member,
                 size_t first, size_t count)
{
    fill(out, type, op, seed, member, member + 1, first, count);
}

void values_reduce(void *out, zcoll_type_t type, zcoll_op_t op, uint64_t seed, int size,
                   size_t first, size_t count)
{
    fill(out, type, op, seed, 0, size, first, count);
}
