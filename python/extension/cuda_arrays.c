#include "cuda_arrays.h"

static const char attribute[] = "__cuda_array_interface__";

#define malformed(what) refuse("the array's %s has no valid '%s'", attribute, what)

bool cuda_array_excuses_error(PyObject *object)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    const bool excuses = PyObject_HasAttrString(object, attribute);
    PyErr_Restore(type, value, traceback);
    if (excuses)
        PyErr_Clear();
    return excuses;
}

/* NULL also for None. */
static PyObject *field(PyObject *interface, const char *name)
{
    PyObject *value = PyDict_GetItemString(interface, name);
    return value == Py_None ? NULL : value;
}

/* As in "<f4". */
static bool read_item(view_t *view, PyObject *typestr)
{
    static const char letters[] = "iufcb";
    static const int codes[] = {DL_INT, DL_UINT, DL_FLOAT, DL_COMPLEX, DL_BOOL};
    const char *text = typestr ? PyUnicode_AsUTF8AndSize(typestr, NULL) : NULL;
    if (!text || strlen(text) < 3 || !strchr("iufcbmMSV", text[1]) ||
        (view->item_size = strtol(text + 2, NULL, 10)) <= 0)
        return malformed("typestr");
    const char *letter =
        text[0] == (PY_LITTLE_ENDIAN ? '>' : '<') ? NULL : strchr(letters, text[1]);
    view->item = item_of(letter ? codes[letter - letters] : -1, view->item_size);
    return true;
}

static bool read_numbers(PyObject *tuple, int count, int64_t *numbers)
{
    if (!PyTuple_Check(tuple) || PyTuple_Size(tuple) != count)
        return false;
    for (int i = 0; i < count && !PyErr_Occurred(); i++)
        numbers[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
    return !PyErr_Occurred();
}

static bool read_layout(view_t *view, PyObject *shape, PyObject *strides)
{
    if (!shape || !PyTuple_Check(shape))
        return malformed("shape");
    const int ndim = view->ndim = (int)PyTuple_Size(shape);
    if (!(view->shape = view->kept_layout = allocate(2 * (size_t)ndim, sizeof(int64_t))))
        return false;
    bool valid = read_numbers(shape, ndim, view->kept_layout);
    for (int64_t i = 0, size = view->item_size; valid && i < ndim; i++)
        valid = view->shape[i] >= 0 && !__builtin_mul_overflow(size, view->shape[i], &size);
    if (!valid)
        return malformed("shape");
    view->stride_unit = 1;
    view->strides = strides ? view->kept_layout + ndim : NULL;
    return !strides || read_numbers(strides, ndim, view->kept_layout + ndim) ||
           malformed("strides");
}

/* The interface's 1 and 2 are CUDA's own handles for the two default streams. */
static bool read_stream(view_t *view, PyObject *stream)
{
    void *handle = stream ? PyLong_AsVoidPtr(stream) : NULL;
    view->stream = (uintptr_t)handle == 1 ? NULL : handle;
    return !PyErr_Occurred() || malformed("stream");
}

static bool read_interface(view_t *view, PyObject *interface)
{
    PyObject *data = PyDict_Check(interface) ? field(interface, "data") : NULL, *address;
    int read_only;
    if (!data || !PyTuple_Check(data) || !PyArg_ParseTuple(data, "Op", &address, &read_only))
        return malformed("data");
    view->data = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred())
        return malformed("data");
    if (field(interface, "mask"))
        return refuse("the array has a mask");
    return read_item(view, field(interface, "typestr")) &&
           read_layout(view, field(interface, "shape"), field(interface, "strides")) &&
           read_stream(view, field(interface, "stream")) && view_lay_out(view, read_only);
}

bool cuda_array_open(view_t *view, PyObject *object)
{
    PyObject *interface = PyObject_GetAttrString(object, attribute);
    if (!interface && PyErr_ExceptionMatches(PyExc_AttributeError))
        PyErr_Format(PyExc_TypeError,
                     "expected an array (a buffer, DLPack object or CUDA array), not %R",
                     (PyObject *)Py_TYPE(object));
    view->owner = Py_NewRef(object);
    view->on_gpu = true;
    const bool opened = interface && read_interface(view, interface);
    Py_XDECREF(interface);
    return opened;
}
