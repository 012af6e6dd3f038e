/* Named arrays, steps and paths, as checkpoints and parameter servers take them. */
#include "roles.h"

bool named_view_open(view_t *view, const char *name, PyObject *object, bool written)
{
    if (!view_open(view, object, written))
        return false;
    if (view->on_gpu)
        return refuse("\"%s\" is on a GPU; copy it to the CPU first", name);
    return (!view->item.opaque && view->item.parts == 1) ||
           refuse("\"%s\" must hold plain floats, integers or bools in this machine's byte order",
                  name);
}

bool named_view_form(const view_t *view, const char *name, zcoll_array_t *array)
{
    if (view->ndim > ZCOLL_MAX_DIMS)
        return refuse("\"%s\" has more than %d dimensions", name, ZCOLL_MAX_DIMS);
    *array = (zcoll_array_t){name, view->item.type, view->ndim, .data = view->data};
    for (int i = 0; i < view->ndim; i++)
        array->shape[i] = (size_t)view->shape[i];
    return true;
}

PyObject *shape_tuple(const size_t *shape, int dims)
{
    PyObject *tuple = PyTuple_New(dims);
    for (int i = 0; tuple && i < dims; i++) {
        PyObject *length = PyLong_FromSize_t(shape[i]);
        if (!length || PyTuple_SetItem(tuple, i, length) != 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

int to_path(PyObject *value, const char **path)
{
    return value == Py_None || PyArg_Parse(value, "y", path);
}

int to_step(PyObject *value, uint64_t *step)
{
    int overflow;
    const long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
    *step = (uint64_t)number;
    return number >= 0 || (!PyErr_Occurred() && refuse("%R is not in 0 to 2**63 - 1", value));
}
