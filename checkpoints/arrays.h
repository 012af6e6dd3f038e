/* Sizes and checks of named arrays. */
#pragma once

#include "support/error.h"

static inline size_t zcoll_array_rows(const zcoll_array_t *array)
{
    return array->dims ? array->shape[0] : 1;
}

/* Whether the type is a plain one, the dims are in range and the bytes can be counted. */
bool zcoll_array_is_valid(const zcoll_array_t *array);

/* In bytes, for a valid array. */
size_t zcoll_array_row_size(const zcoll_array_t *array);
size_t zcoll_array_size(const zcoll_array_t *array);

/* Type and shape alike. */
bool zcoll_arrays_match(const zcoll_array_t *left, const zcoll_array_t *right);

/* Such as "float32[3, 4]". */
typedef struct {
    char text[16 + 22 * ZCOLL_MAX_DIMS];
} zcoll_array_form_t;

zcoll_array_form_t zcoll_array_form(const zcoll_array_t *array);

/* A caller's array, of which `row_count` rows are in memory. */
zcoll_status_t zcoll_array_check(const zcoll_array_t *array, size_t row_count);
zcoll_status_t zcoll_arrays_check(const zcoll_array_t *arrays, size_t count);
