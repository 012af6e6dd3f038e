/* Made-up elements, different at each rank and index, whose reductions are exact in any order. */
#pragma once

#include "zcoll.h"

/* The ZCOLL_STRUCT of the tests: an arg-max, in an awkward 12 bytes. */
typedef struct {
    int32_t score, owner, salt;
} best_t;

extern const zcoll_reducer_t best_reducer;

static inline uint64_t scramble(uint64_t value)
{
    value = (value ^ value >> 31) * 0x9e3779b97f4a7c15;
    value = (value ^ value >> 29) * 0xd1342543de82ef95;
    return value ^ value >> 32;
}

size_t element_size(zcoll_type_t type);
bool op_applies(zcoll_type_t type, zcoll_op_t op);

/* One member's elements from index `first`; and their reduction over `size` members. */
void values_make(void *out, zcoll_type_t type, zcoll_op_t op, uint64_t seed, int member,
                 size_t first, size_t count);
void values_reduce(void *out, zcoll_type_t type, zcoll_op_t op, uint64_t seed, int size,
                   size_t first, size_t count);

/* Between float and a 16-bit type, by the kernels, which have their own tests. */
uint16_t narrowed(float value, zcoll_type_t type);
float widened(uint16_t bits, zcoll_type_t type);
