#include "checkpoints/arrays.h"

#include "checkpoints/writer.h"
#include "support/basics.h"

bool zcoll_array_is_valid(const zcoll_array_t *array)
{
    size_t size = zcoll_type_size(array->type);
    if (size == 0 || array->dims < 0 || array->dims > ZCOLL_MAX_DIMS)
        return false;
    for (int i = 0; i < array->dims; i++)
        if (__builtin_mul_overflow(size, MAX(array->shape[i], 1), &size))
            return false;
    return size <= PTRDIFF_MAX;
}

size_t zcoll_array_row_size(const zcoll_array_t *array)
{
    size_t size = zcoll_type_size(array->type);
    for (int i = 1; i < array->dims; i++)
        size *= array->shape[i];
    return size;
}

size_t zcoll_array_size(const zcoll_array_t *array)
{
    return zcoll_array_rows(array) * zcoll_array_row_size(array);
}

bool zcoll_arrays_match(const zcoll_array_t *left, const zcoll_array_t *right)
{
    return left->type == right->type && left->dims == right->dims &&
           memcmp(left->shape, right->shape, (size_t)left->dims * sizeof *left->shape) == 0;
}

zcoll_array_form_t zcoll_array_form(const zcoll_array_t *array)
{
    zcoll_array_form_t form = {""};
    zcoll_append(form.text, sizeof form.text, "%s[", zcoll_type_name(array->type));
    for (int i = 0; i < array->dims; i++)
        zcoll_append(form.text, sizeof form.text, "%s%zu", i ? ", " : "", array->shape[i]);
    zcoll_append(form.text, sizeof form.text, "]");
    return form;
}

zcoll_status_t zcoll_array_check(const zcoll_array_t *array, size_t row_count)
{
    if (!array->name)
        return zcoll_fail(ZCOLL_EINVAL, "an array has no name");
    if (!zcoll_array_is_valid(array))
        return zcoll_fail(ZCOLL_EINVAL,
                          "array \"%s\" needs a type other than struct, at most %d dims and fewer "
                          "than 2^63 bytes",
                          array->name, ZCOLL_MAX_DIMS);
    if (!array->data && row_count && zcoll_array_row_size(array))
        return zcoll_fail(ZCOLL_EINVAL, "the data of array \"%s\" is NULL", array->name);
    if (zcoll_on_gpu(array->data))
        return zcoll_fail(ZCOLL_EINVAL, "the data of array \"%s\" is on a GPU", array->name);
    return ZCOLL_OK;
}

zcoll_status_t zcoll_arrays_check(const zcoll_array_t *arrays, size_t count)
{
    if (count && !arrays)
        return zcoll_fail(ZCOLL_EINVAL, "the list of arrays is NULL");
    for (size_t i = 0; i < count; i++)
        ZCOLL_TRY(zcoll_array_check(&arrays[i], zcoll_array_rows(&arrays[i])));
    return ZCOLL_OK;
}

zcoll_piece_t zcoll_whole_piece(const zcoll_array_t *array)
{
    return (zcoll_piece_t){*array, 0, zcoll_array_rows(array)};
}
