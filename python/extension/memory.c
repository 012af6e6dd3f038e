/* zcoll.Memory: a buffer from zcoll_alloc(), which lives as long as any array made over it. */
#include "module.h"

typedef struct {
    PyObject ob_base;
    void *bytes;
    Py_ssize_t size;
} memory_t;

static PyObject *memory_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"size", NULL};
    Py_ssize_t size;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "n:Memory", names, &size))
        return NULL;
    if (size < 0)
        return PyErr_Format(error_class(ZCOLL_EINVAL), "the size, %zd, is negative", size);
    memory_t *self = (memory_t *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->size = size;
    if (check(zcoll_alloc(&self->bytes, (size_t)size)))
        return (PyObject *)self;
    Py_DECREF(self);
    return NULL;
}

static void memory_dealloc(memory_t *self)
{
    zcoll_free(self->bytes);
    free_object(self);
}

static int memory_buffer(memory_t *self, Py_buffer *view, int flags)
{
    return PyBuffer_FillInfo(view, (PyObject *)self, self->bytes, self->size, false, flags);
}

static PyType_Slot slots[] = {
    {Py_tp_doc, "Memory(size): zeroed bytes that the ranks of a host read where they lie."},
    {Py_tp_new, memory_new},
    {Py_tp_dealloc, memory_dealloc},
    {Py_bf_getbuffer, memory_buffer},
    {0},
};

PyType_Spec memory_spec = {"zcoll.Memory", sizeof(memory_t), 0, Py_TPFLAGS_IMMUTABLETYPE, slots};
