/* zcoll.ProcessSet. */
#include "collectives.h"

PyObject *set_wrap(device_t *device, zcoll_set_t *handle, int initial_id)
{
    set_t *self = (set_t *)PyType_GenericAlloc(set_type, 0);
    if (self) {
        self->device = (device_t *)Py_NewRef((PyObject *)device);
        self->handle = handle;
        self->initial_id = initial_id;
    }
    return (PyObject *)self;
}

/* A registered set stays until the device closes: other ranks must not notice a collection. */
static void set_dealloc(set_t *self)
{
    if (self->initial_id >= 0 && self->device->initial_sets[self->initial_id] == self)
        self->device->initial_sets[self->initial_id] = NULL;
    else if (self->initial_id < 0 && !self->device->guarded.closed &&
             zcoll_set_id(self->handle) < 0)
        zcoll_set_destroy(&self->handle);
    Py_DECREF(self->device);
    free_object(self);
}

/* ---- Queries ---- */

typedef PyObject *query_t(const zcoll_set_t *handle);

static PyObject *get(set_t *self, void *query)
{
    if (!device_enter(self->device))
        return NULL;
    PyObject *answer = ((query_t *)query)(self->handle);
    device_leave(self->device);
    return answer;
}

static PyObject *number_or_none(int number)
{
    return number < 0 ? Py_NewRef(Py_None) : PyLong_FromLong(number);
}

static PyObject *query_rank(const zcoll_set_t *handle)
{
    return number_or_none(zcoll_rank(handle));
}

static PyObject *query_size(const zcoll_set_t *handle)
{
    return number_or_none(zcoll_size(handle));
}

static PyObject *query_id(const zcoll_set_t *handle)
{
    return number_or_none(zcoll_set_id(handle));
}

static PyObject *query_included(const zcoll_set_t *handle)
{
    return PyBool_FromLong(zcoll_included(handle));
}

static PyObject *query_name(const zcoll_set_t *handle)
{
    return PyUnicode_FromString(zcoll_set_spec(handle).name);
}

static PyObject *query_ranks(const zcoll_set_t *handle)
{
    const zcoll_set_spec_t spec = zcoll_set_spec(handle);
    PyObject *ranks = PyTuple_New(spec.size);
    for (int i = 0; ranks && i < spec.size; i++) {
        PyObject *rank = PyLong_FromLong(spec.ranks[i]);
        if (!rank || PyTuple_SetItem(ranks, i, rank) != 0)
            Py_CLEAR(ranks);
    }
    return ranks;
}

/* ---- Registration and abort ---- */

static PyObject *set_add(set_t *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"timeout", NULL};
    PyObject *timeout = NULL;
    zcoll_options_t options = {0};
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|$O:add", names, &timeout) ||
        !read_seconds(timeout, &options.timeout) || !device_enter(self->device))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const zcoll_status_t status = zcoll_set_add(self->handle, &options);
    PyEval_RestoreThread(thread);
    const bool added = check(status);
    device_leave(self->device);
    return added ? Py_NewRef((PyObject *)self) : NULL;
}

static PyObject *set_remove(set_t *self, PyObject *Py_UNUSED(nothing))
{
    if (!device_enter(self->device))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const zcoll_status_t status = zcoll_set_remove(self->handle);
    PyEval_RestoreThread(thread);
    device_leave(self->device);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(status == ZCOLL_OK);
}

static PyObject *set_abort(set_t *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"reason", "error", NULL};
    const char *reason = NULL;
    PyObject *error = error_class(ZCOLL_EABORTED);
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|zO:abort", names, &reason, &error))
        return NULL;
    zcoll_status_t status = ZCOLL_EINVAL;
    while (zcoll_status_name(status) && error_class(status) != error)
        status++;
    if (!zcoll_status_name(status))
        return PyErr_Format(PyExc_TypeError, "%R is not one of zcoll's kinds of error", error);
    if (!device_enter(self->device))
        return NULL;
    const bool aborted = check(zcoll_abort(self->handle, status, reason));
    device_leave(self->device);
    return aborted ? Py_NewRef(Py_None) : NULL;
}

/* ---- Collectives ---- */

#define DEFINE(name)                                                                               \
    static PyObject *set_##name(set_t *self, PyObject *const *args, Py_ssize_t count,              \
                                PyObject *keywords)                                                \
    {                                                                                              \
        return call_perform(&name##_call, self, args, count, keywords);                            \
    }
DEFINE(allreduce)
DEFINE(reduce)
DEFINE(broadcast)
DEFINE(barrier)
DEFINE(allgather)
DEFINE(allgather_discover)
DEFINE(reduce_scatter)
DEFINE(gather)
DEFINE(scatter)
DEFINE(alltoall)
DEFINE(send)
DEFINE(recv)

#define LIST(name, parameters, text)                                                               \
    {                                                                                              \
#name, METHOD(set_##name), METH_FASTCALL | METH_KEYWORDS,                                  \
            #name "($self, " parameters "**options)\n--\n\n" text                                  \
    }

static PyMethodDef methods[] = {
    LIST(allreduce, "array, op='sum', *, out=None, ",
         "Combine all members' arrays, or lists of them, in place or into out."),
    LIST(reduce, "array, op='sum', root=0, *, out=None, ",
         "Combine all members' arrays on the root, in place or into out."),
    LIST(broadcast, "array, root=0, ", "Copy the root's array, or list of them, to all members."),
    LIST(barrier, "", "Wait until all members have called."),
    LIST(allgather, "array, out, *, counts=None, ", "Put each member's array into out, in order."),
    LIST(allgather_discover, "array, ",
         "Return the bytes of each member's array, whose lengths may differ."),
    LIST(reduce_scatter, "array, out, op='sum', *, counts=None, ",
         "Combine all members' arrays, and put this rank's block into out."),
    LIST(gather, "array, out=None, root=0, *, counts=None, ",
         "Put each member's array into the root's out, in order."),
    LIST(scatter, "array, out, root=0, *, counts=None, ",
         "Put this rank's block of the root's array into out."),
    LIST(alltoall, "array, out=None, *, counts=None, out_counts=None, ",
         "Send block i to member i, and receive block i from it, in place or into out."),
    LIST(send, "array, destination, tag=0, ", "Send a message to one member."),
    LIST(recv, "array, source=None, tag=0, ",
         "Receive a message, from any member by default. Returns the sender."),
    {"add", METHOD(set_add), METH_VARARGS | METH_KEYWORDS,
     "add($self, *, timeout=None)\n--\n\nRegister the set, as each member must, and return it."},
    {"remove", METHOD(set_remove), METH_NOARGS,
     "remove($self)\n--\n\nUnregister the set. False for the world, or if it is not registered."},
    {"abort", METHOD(set_abort), METH_VARARGS | METH_KEYWORDS,
     "Fail the set on every member with this reason, as `error` (by default AbortedError)."},
    {0},
};

static PyGetSetDef properties[] = {
    {"rank", (getter)get, NULL, "This rank's position, or None if not included.", query_rank},
    {"size", (getter)get, NULL, "The number of members, or None if not registered.", query_size},
    {"id", (getter)get, NULL, "0 for the world, or None if not registered.", query_id},
    {"included", (getter)get, NULL, "Whether it is registered with this rank.", query_included},
    {"ranks", (getter)get, NULL, "The members' world ranks, ascending.", query_ranks},
    {"name", (getter)get, NULL, "What tells apart sets of the same ranks.", query_name},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "Ranks that make collective calls together. Roots and peers are world ranks."},
    {Py_tp_dealloc, set_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {0},
};

PyType_Spec set_spec = {"zcoll.ProcessSet", sizeof(set_t), 0,
                        Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
