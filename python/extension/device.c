#include "device.h"

#include "arguments.h"
#include "elastic.h"
#include "request.h"

static void destroy(guarded_t *self)
{
    requests_end_all((device_t *)self);
    zcoll_device_t *handle = self->handle;
    PyThreadState *thread = PyEval_SaveThread();
    zcoll_device_destroy(&handle);
    PyEval_RestoreThread(thread);
}

static PyObject *device_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    device_t *self = (device_t *)guarded_new(type, "device", destroy);
    if (!self)
        return NULL;
    if (device_configure(self, args, keywords) &&
        (self->initial_sets = allocate((size_t)self->initial_count, sizeof(set_t *))))
        return (PyObject *)self;
    Py_DECREF(self);
    return NULL;
}

static void device_dealloc(device_t *self)
{
    free(self->initial_sets);
    guarded_dealloc(&self->guarded);
}

static PyObject *initial_set(device_t *self, int id)
{
    if (!device_enter(self))
        return NULL;
    /* A regroup makes a new world. The old one's handle lives as long as the device. */
    zcoll_set_t *handle = zcoll_initial_set(self->guarded.handle, id);
    set_t *set = self->initial_sets[id];
    if (set && set->handle == handle)
        Py_INCREF((PyObject *)set);
    else
        set = self->initial_sets[id] = (set_t *)set_wrap(self, handle, id);
    device_leave(self);
    return (PyObject *)set;
}

static PyObject *get_world(device_t *self, void *Py_UNUSED(closure))
{
    return initial_set(self, 0);
}

static PyObject *get_sets(device_t *self, void *Py_UNUSED(closure))
{
    PyObject *sets = PyTuple_New(self->initial_count - 1);
    for (int id = 1; sets && id < self->initial_count; id++) {
        PyObject *set = initial_set(self, id);
        if (!set || PyTuple_SetItem(sets, id - 1, set) != 0)
            Py_CLEAR(sets);
    }
    return sets;
}

static PyObject *get_closed(device_t *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(self->guarded.closed);
}

static PyObject *new_set(device_t *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"ranks", "name", NULL};
    PyObject *rank_list, *set = NULL;
    zcoll_set_spec_t spec = {0};
    int *ranks = NULL;
    if (PyArg_ParseTupleAndKeywords(args, keywords, "O|s:new_set", names, &rank_list, &spec.name) &&
        read_ints(rank_list, &ranks, &spec.size) && device_enter(self)) {
        zcoll_set_t *handle;
        spec.ranks = ranks;
        if (check(zcoll_set_new(&handle, self->guarded.handle, &spec)))
            set = set_wrap(self, handle, -1);
        device_leave(self);
    }
    free(ranks);
    return set;
}

static PyObject *enter(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    return Py_NewRef(self);
}

static PyMethodDef methods[] = {
    {"new_set", METHOD(new_set), METH_VARARGS | METH_KEYWORDS,
     "new_set($self, ranks, name='')\n--\n\nA set of these world ranks, not yet added."},
    {"regroup", METHOD(device_regroup), METH_VARARGS | METH_KEYWORDS,
     "regroup($self, *, timeout=None)\n--\n\nForm the next generation, and return its world."},
    {"commit", METHOD(device_commit), METH_VARARGS | METH_KEYWORDS,
     "commit($self, arrays, step)\n--\n\nCopy the arrays as this device's snapshot."},
    {"restore", METHOD(device_restore), METH_O,
     "restore($self, arrays, /)\n--\n\nCopy the snapshot into the arrays, and return its step."},
    {"snapshot", METHOD(device_snapshot), METH_NOARGS,
     "snapshot($self)\n--\n\nThe snapshot's step and a copy of its buffers, or None."},
    {"close", METHOD(guarded_close), METH_NOARGS,
     "close($self)\n--\n\nLeave the job. Pending calls, on any thread, raise AbortedError."},
    {"__enter__", enter, METH_NOARGS, NULL},
    {"__exit__", METHOD(guarded_close), METH_VARARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"world", (getter)get_world, NULL, "The set of all ranks.", NULL},
    {"sets", (getter)get_sets, NULL, "The sets that were given to Device().", NULL},
    {"generation", (getter)device_generation, NULL, "0, and higher after each regroup.", NULL},
    {"closed", (getter)get_closed, NULL, NULL, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "One rank of a job. Settings that are not given come from the environment."},
    {Py_tp_new, device_new},
    {Py_tp_dealloc, device_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {0},
};

PyType_Spec device_spec = {"zcoll.Device", sizeof(device_t), 0, Py_TPFLAGS_IMMUTABLETYPE, slots};
