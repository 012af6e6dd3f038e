#include "views.h"

#include "cuda_arrays.h"

static PyObject *dlpack_name, *exchange_name, *is_neg_name;

bool views_init(void)
{
    return (dlpack_name = PyUnicode_InternFromString("__dlpack__")) &&
           (exchange_name = PyUnicode_InternFromString("__dlpack_c_exchange_api__")) &&
           (is_neg_name = PyUnicode_InternFromString("is_neg"));
}

/* ---- Items ---- */

item_t item_of(int dl_code, int64_t size)
{
    static const struct {
        int code, size;
        zcoll_type_t type;
    } known[] = {{DL_FLOAT, 4, ZCOLL_F32},   {DL_FLOAT, 8, ZCOLL_F64},   {DL_INT, 8, ZCOLL_I64},
                 {DL_INT, 4, ZCOLL_I32},     {DL_FLOAT, 2, ZCOLL_F16},   {DL_BFLOAT, 2, ZCOLL_BF16},
                 {DL_UINT, 1, ZCOLL_U8},     {DL_INT, 1, ZCOLL_I8},      {DL_INT, 2, ZCOLL_I16},
                 {DL_UINT, 2, ZCOLL_U16},    {DL_UINT, 4, ZCOLL_U32},    {DL_UINT, 8, ZCOLL_U64},
                 {DL_BOOL, 1, ZCOLL_BOOL},   {DL_COMPLEX, 4, ZCOLL_F16}, {DL_COMPLEX, 8, ZCOLL_F32},
                 {DL_COMPLEX, 16, ZCOLL_F64}};
    for (size_t i = 0; i < COUNT(known); i++)
        if (known[i].code == dl_code && known[i].size == size)
            return (item_t){known[i].type, dl_code == DL_COMPLEX ? 2 : 1, false};
    return (item_t){ZCOLL_U8, (size_t)size, true};
}

/* The DLPack code for a format of the struct module, or -1. */
static int code_of_format(const char *format)
{
    if (*format == '@' || *format == '=' || *format == (PY_LITTLE_ENDIAN ? '<' : '>'))
        format++;
    if (*format == 'Z')
        return DL_COMPLEX;
    if (!format[0] || format[1])
        return -1;
    if (*format == 'f' || *format == 'd' || *format == 'e')
        return DL_FLOAT;
    if (strchr("bhilqn", *format))
        return DL_INT;
    if (strchr("BHILQN", *format))
        return DL_UINT;
    return *format == '?' ? DL_BOOL : -1;
}

/* The names of a struct's fields stand between colons. */
static bool holds_objects(const char *format)
{
    for (bool in_name = false; *format; format++) {
        in_name ^= *format == ':';
        if (*format == 'O' && !in_name)
            return true;
    }
    return false;
}

/* ---- Layout ---- */

/* torch lends a tensor's own shape and strides, which t_() or squeeze_() changes during a call. */
static bool keep_layout(view_t *view)
{
    const size_t ndim = (size_t)view->ndim, size = ndim * sizeof(int64_t);
    if (!(view->kept_layout = allocate(2, size)))
        return false;
    view->shape = memcpy(view->kept_layout, view->shape, size);
    view->strides = memcpy(view->kept_layout + ndim, view->strides, size);
    return true;
}

bool view_lay_out(view_t *view, bool read_only)
{
    if (view->on_gpu && !view->may_be_on_gpu)
        return refuse("the array is not in CPU memory");
    if (view->item_size == 0)
        return refuse("the array's elements have no bytes");
    if (view->written && read_only)
        return refuse("the output is read-only");
    int64_t items = 1;
    bool flat = true, repeats = false;
    for (int axis = view->ndim - 1; axis >= 0; items *= view->shape[axis--]) {
        if (view->strides && view->shape[axis] > 1) {
            flat &= view->strides[axis] * view->stride_unit == items * view->item_size;
            repeats |= view->strides[axis] == 0;
        }
    }
    view->count = (size_t)items * view->item.parts;
    if (view->on_gpu && view->count && !zcoll_on_gpu(view->data))
        return refuse("the array says that it is on a GPU, but this process's CUDA driver does "
                      "not know its address");
    if (flat || view->count == 0)
        return true;
    if (view->on_gpu)
        return refuse("an array on a GPU must be contiguous, in row-major order");
    if (view->written && repeats)
        return refuse("the output has several elements in one place; it was broadcast or expanded");
    view->strided = view->data;
    return (view->data = allocate((size_t)items, (size_t)view->item_size)) && keep_layout(view);
}

static inline void copy_row(char *packed, char *row, int64_t length, int64_t stride, size_t size,
                            bool packing)
{
    for (int64_t i = 0; i < length; i++, packed += size, row += stride)
        memcpy(packing ? packed : row, packing ? row : packed, size);
}

/* Returns where the next packed item goes. */
static char *copy_axis(const view_t *view, int axis, char *packed, char *start, bool packing)
{
    const int64_t length = view->shape[axis], stride = view->strides[axis] * view->stride_unit;
    const size_t size = (size_t)view->item_size;
    if (axis < view->ndim - 1) {
        for (int64_t i = 0; i < length; i++)
            packed = copy_axis(view, axis + 1, packed, start + i * stride, packing);
        return packed;
    }
    /* A constant size turns each memcpy() into one move. */
    if (stride == view->item_size)
        copy_row(packed, start, 1, 0, length * size, packing);
    else if (size == 4)
        copy_row(packed, start, length, stride, 4, packing);
    else if (size == 8)
        copy_row(packed, start, length, stride, 8, packing);
    else
        copy_row(packed, start, length, stride, size, packing);
    return packed + length * size;
}

void view_pack(const view_t *view)
{
    if (view->strided)
        copy_axis(view, 0, view->data, view->strided, true);
}

void view_unpack(const view_t *view)
{
    if (view->strided && view->written)
        copy_axis(view, 0, view->data, view->strided, false);
}

/* ---- The buffer protocol ---- */

/* NumPy gives no format for types from other packages, bfloat16 among them, nor for dates. */
static bool open_without_format(view_t *view, PyObject *object, int *code)
{
    PyErr_Clear();
    if (PyObject_GetBuffer(object, &view->buffer, PyBUF_STRIDES) != 0)
        return false;
    PyObject *dtype = PyObject_GetAttrString(object, "dtype");
    PyObject *name = dtype ? PyObject_GetAttrString(dtype, "name") : NULL;
    PyObject *has_objects = name ? PyObject_GetAttrString(dtype, "hasobject") : NULL;
    const bool plain = has_objects == Py_False;
    if (plain && PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, "bfloat16") == 0)
        *code = DL_BFLOAT;
    Py_XDECREF(has_objects);
    Py_XDECREF(name);
    Py_XDECREF(dtype);
    return plain || (!PyErr_Occurred() && refuse("an array of Python objects cannot be sent"));
}

static bool open_buffer(view_t *view, PyObject *object)
{
    _Static_assert(sizeof(Py_ssize_t) == sizeof(int64_t), "shapes are read as 64-bit integers");
    Py_buffer *buffer = &view->buffer;
    int code = -1;
    if (PyObject_GetBuffer(object, buffer, PyBUF_RECORDS_RO) == 0) {
        code = buffer->format ? code_of_format(buffer->format) : DL_UINT;
        if (code < 0 && holds_objects(buffer->format))
            return refuse("an array of Python objects cannot be sent");
    } else if (!open_without_format(view, object, &code)) {
        return false;
    }
    view->data = buffer->buf;
    view->item = item_of(code, buffer->itemsize);
    view->item_size = buffer->itemsize;
    view->ndim = buffer->ndim;
    view->shape = (const int64_t *)buffer->shape;
    view->strides = (const int64_t *)buffer->strides;
    view->stride_unit = 1;
    return view_lay_out(view, buffer->readonly);
}

/* ---- DLPack ---- */

static const dl_tensor_t *tensor_of(const view_t *view)
{
    return view->versioned ? &view->versioned->tensor : &view->legacy->tensor;
}

static bool is_on_gpu(const view_t *view)
{
    return (!view->versioned || view->versioned->major == DL_MAJOR) &&
           (tensor_of(view)->device_type == DL_CUDA ||
            tensor_of(view)->device_type == DL_CUDA_MANAGED);
}

static void put_back(view_t *view)
{
    if (view->versioned && view->versioned->release)
        view->versioned->release(view->versioned);
    if (view->legacy && view->legacy->release)
        view->legacy->release(view->legacy);
    view->versioned = NULL;
    view->legacy = NULL;
}

/* Given a stream, the producer makes that wait for its own. 1 is CUDA's legacy default stream. */
static bool ask_for_capsule(view_t *view, PyObject *object, bool with_stream)
{
    PyObject *method = PyObject_GetAttr(object, dlpack_name);
    if (!method)
        return false;
    PyObject *none = PyTuple_New(0);
    PyObject *keywords = with_stream ? Py_BuildValue("{s(ii)si}", "max_version", 1, 0, "stream", 1)
                                     : Py_BuildValue("{s(ii)}", "max_version", 1, 0);
    PyObject *capsule = none && keywords ? PyObject_Call(method, none, keywords) : NULL;
    if (!capsule && keywords && PyErr_ExceptionMatches(PyExc_TypeError)) {
        PyErr_Clear(); /* the standard's way to meet a producer from before version 1 */
        if (PyDict_DelItemString(keywords, "max_version") == 0)
            capsule = PyObject_Call(method, none, keywords);
    }
    if (capsule && PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        view->versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        PyCapsule_SetName(capsule, "used_dltensor_versioned");
    } else if (capsule && (view->legacy = PyCapsule_GetPointer(capsule, "dltensor"))) {
        PyCapsule_SetName(capsule, "used_dltensor");
    }
    Py_XDECREF(capsule);
    Py_XDECREF(keywords);
    Py_XDECREF(none);
    Py_DECREF(method);
    return view->versioned || view->legacy;
}

/* An array in CPU memory would refuse a stream. */
static bool take_capsule(view_t *view, PyObject *object)
{
    if (!ask_for_capsule(view, object, false))
        return false;
    if (!is_on_gpu(view))
        return true;
    put_back(view);
    return ask_for_capsule(view, object, true);
}

/* A table of C functions, where the type has one, saves the microseconds of __dlpack__(). */
static bool take_tensor(view_t *view, PyObject *object)
{
    PyObject *capsule = PyObject_GetAttr((PyObject *)Py_TYPE(object), exchange_name);
    const dl_exchange_t *api =
        capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    if (!api || api->major != DL_MAJOR) {
        PyErr_Clear();
        return take_capsule(view, object);
    }
    if (api->export_tensor(object, &view->versioned) != 0)
        return false;
    const dl_tensor_t *tensor = tensor_of(view);
    if (tensor->code != DL_COMPLEX)
        return !is_on_gpu(view) ||
               api->current_stream(tensor->device_type, tensor->device_id, &view->stream) == 0;
    /* Only __dlpack__() notices that torch has conjugated a tensor lazily. */
    put_back(view);
    return take_capsule(view, object);
}

/* torch exports x.conj().imag as the memory of x.imag, and does not say that the signs differ. */
static bool check_sign(PyObject *object)
{
    PyObject *answer = PyObject_CallMethodObjArgs(object, is_neg_name, NULL);
    if (!answer && !PyErr_ExceptionMatches(PyExc_AttributeError))
        return false;
    PyErr_Clear();
    const bool negated = answer == Py_True;
    Py_XDECREF(answer);
    return !negated || refuse("the tensor is negated lazily; use its resolve_neg()");
}

static bool open_tensor(view_t *view, PyObject *object)
{
    if (!check_sign(object) || !take_tensor(view, object))
        return false;
    if (view->versioned && view->versioned->major != DL_MAJOR)
        return refuse("the array speaks DLPack %u, not 1", view->versioned->major);
    const dl_tensor_t *tensor = tensor_of(view);
    view->on_gpu = is_on_gpu(view);
    if (!view->on_gpu && tensor->device_type != DL_CPU && tensor->device_type != DL_CUDA_HOST)
        return refuse("the array is in neither CPU nor CUDA memory");
    if (tensor->bits * tensor->lanes % 8 != 0)
        return refuse("the array's elements are not whole bytes");
    view->data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    view->item_size = view->stride_unit = tensor->bits * tensor->lanes / 8;
    view->item = item_of(tensor->lanes == 1 ? tensor->code : -1, view->item_size);
    view->ndim = tensor->ndim;
    view->shape = tensor->shape;
    view->strides = tensor->strides;
    if (!view_lay_out(view,
                      view->versioned && (view->versioned->flags & (DL_READ_ONLY | DL_COPIED))))
        return false;
    return tensor->data || view->count == 0 || refuse("the array has no memory of its own");
}

bool view_open(view_t *view, PyObject *object, bool written)
{
    view->written = written;
    if (PyObject_CheckBuffer(object)) {
        const bool opened = open_buffer(view, object);
        /* Some types have the protocol, but only for those of their arrays that are on the CPU. */
        if (opened || view->buffer.obj || !cuda_array_excuses_error(object))
            return opened;
    }
    if (PyObject_HasAttr(object, dlpack_name))
        return open_tensor(view, object);
    return cuda_array_open(view, object);
}

void view_close(view_t *view)
{
    if (view->strided)
        free(view->data);
    free(view->kept_layout);
    Py_XDECREF(view->owner);
    if (view->buffer.obj)
        PyBuffer_Release(&view->buffer);
    put_back(view);
}
