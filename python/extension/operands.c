#include "operands.h"

static const char *name_of(const call_t *call)
{
    return call->collective->signature.name;
}

bool check_length(const call_t *call, const char *name, const view_t *view, size_t needed)
{
    return view->count == needed ||
           refuse("%s: %s has %zu elements, but needs %zu", name_of(call), name,
                  view->count / view->item.parts, needed / view->item.parts);
}

bool check_reducible(const call_t *call)
{
    if (call->item.opaque)
        return refuse("%s: the array's type cannot be reduced", name_of(call));
    return call->item.parts == 1 || call->op == ZCOLL_SUM || call->op == ZCOLL_AVG ||
           refuse("%s: complex numbers have only the ops sum and avg", name_of(call));
}

bool open_pair(call_t *call, PyObject *array, PyObject *out, bool writes)
{
    const bool in_place = !out || out == array;
    const view_t *input = call_open(call, array, writes && in_place);
    const view_t *output = input && writes && !in_place ? call_open(call, out, true) : input;
    if (!output)
        return false;
    call->send = input->data;
    call->recv = output->data;
    call->count = input->count;
    return check_length(call, "out", output, input->count);
}

static bool is_list(PyObject *value)
{
    return PyList_Check(value) || PyTuple_Check(value);
}

static bool open_tuples(call_t *call, PyObject *arrays, PyObject *outs, bool writes)
{
    const size_t length = call->tensor_count = (size_t)PyTuple_Size(arrays);
    if (PyTuple_Size(outs) != PyTuple_Size(arrays))
        return refuse("%s: array and out are lists of different lengths", name_of(call));
    if (!(call->tensors = allocate(length, sizeof *call->tensors)) ||
        !(call->views = allocate(outs == arrays ? length : 2 * length, sizeof *call->views)))
        return false;
    for (Py_ssize_t i = 0; i < (Py_ssize_t)length; i++) {
        if (!open_pair(call, PyTuple_GetItem(arrays, i), PyTuple_GetItem(outs, i), writes))
            return false;
        call->tensors[i] = (zcoll_tensor_t){call->send, call->recv, call->count};
    }
    return true;
}

bool open_pair_or_lists(call_t *call, PyObject *array, PyObject *out, bool writes)
{
    if (!is_list(array))
        return open_pair(call, array, out, writes);
    if (out && !is_list(out))
        return refuse("%s: array is a list, so out must be one", name_of(call));
    PyObject *arrays = PySequence_Tuple(array);
    PyObject *outs = arrays && out ? PySequence_Tuple(out) : Py_XNewRef(arrays);
    const bool opened = outs && open_tuples(call, arrays, outs, writes);
    Py_XDECREF(outs);
    Py_XDECREF(arrays);
    return opened;
}

bool read_counts(const call_t *call, PyObject *value, size_t **counts, size_t *total)
{
    PyObject *items = PySequence_Tuple(value);
    bool read = items &&
                (PyTuple_Size(items) == call->size ||
                 refuse("%s: there are %zd counts for %d ranks", name_of(call), PyTuple_Size(items),
                        call->size)) &&
                (*counts = allocate((size_t)call->size, sizeof **counts));
    *total = 0;
    for (int i = 0; read && i < call->size; i++) {
        const Py_ssize_t count = PyNumber_AsSsize_t(PyTuple_GetItem(items, i), NULL);
        if (count < 0 || __builtin_mul_overflow(count, call->item.parts, &(*counts)[i]) ||
            __builtin_add_overflow(*total, (*counts)[i], total))
            read = !PyErr_Occurred() && refuse("%s: count %d is out of range", name_of(call), i);
    }
    Py_XDECREF(items);
    return read;
}

bool is_root(const call_t *call)
{
    const int position = zcoll_rank(call->set);
    return position >= 0 && zcoll_set_spec(call->set).ranks[position] == call->peer;
}

static size_t block_start(const call_t *call, int position)
{
    size_t start = 0;
    for (int i = 0; i < position; i++)
        start += call->counts ? call->counts[i] : call->count;
    return start;
}

bool open_block_and_whole(call_t *call, PyObject *const *values, bool gathers, bool has_whole)
{
    const char *block_name = gathers ? "array" : "out", *whole_name = gathers ? "out" : "array";
    PyObject *block_array = values[gathers ? ARG_ARRAY : ARG_OUT];
    PyObject *whole_array = values[gathers ? ARG_OUT : ARG_ARRAY];
    const int position = Py_MAX(zcoll_rank(call->set), 0);
    if (!block_array || (has_whole && !whole_array))
        return refuse("%s: this rank needs %s", name_of(call),
                      block_array ? whole_name : block_name);
    const view_t *block = call_open(call, block_array, !gathers);
    const view_t *whole = block && has_whole ? call_open(call, whole_array, gathers) : block;
    if (!whole)
        return false;
    char *whole_data = has_whole ? whole->data : NULL;
    call->send = gathers ? block->data : whole_data;
    call->recv = gathers ? whole_data : block->data;
    call->count = block->count;
    size_t total = block->count * (size_t)call->size;
    if (values[ARG_COUNTS] && !(read_counts(call, values[ARG_COUNTS], &call->counts, &total) &&
                                check_length(call, block_name, block, call->counts[position])))
        return false;
    /* The library would take equal addresses to mean this rank's block, wherever that lies. */
    if (call->send == call->recv && block->count > 0 && block_start(call, position) > 0)
        return refuse("%s: %s overlaps %s, but is not this rank's block of it", name_of(call),
                      block_name, whole_name);
    return !has_whole || check_length(call, whole_name, whole, total);
}
