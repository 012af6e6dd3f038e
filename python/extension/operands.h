/* Opening a call's arrays, and checking their lengths. */
#ifndef ZCOLL_PYTHON_OPERANDS_H
#define ZCOLL_PYTHON_OPERANDS_H

#include "call.h"

/* Arrays of one length. With no `out`, the array is its own output if this rank `writes` one. */
bool open_pair(call_t *call, PyObject *array, PyObject *out, bool writes);
bool open_pair_or_lists(call_t *call, PyObject *array, PyObject *out, bool writes);

/* One array is this rank's block; the other, where this rank needs it, holds all blocks. */
bool open_block_and_whole(call_t *call, PyObject *const *values, bool gathers, bool has_whole);

/* One count of items for each member, turned into elements. */
bool read_counts(const call_t *call, PyObject *value, size_t **counts, size_t *total);

bool check_length(const call_t *call, const char *name, const view_t *view, size_t needed);
bool check_reducible(const call_t *call);

/* Raises nothing. */
bool is_root(const call_t *call);

#endif
