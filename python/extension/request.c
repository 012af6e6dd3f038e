#include "request.h"

#include <utlist.h>

typedef struct {
    PyObject ob_base;
    device_t *device;
    pending_t *pending;
} request_t;

/* Keep the outcome of a call that is done, and let go of its arrays. Raises nothing. */
static void settle(pending_t *pending)
{
    if (pending->settled)
        return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    pending->status = zcoll_request_wait(pending->handle);
    if (pending->status == ZCOLL_OK) {
        call_unpack(&pending->call);
        pending->outcome = call_result(&pending->call);
    } else {
        pending->outcome = PyUnicode_FromFormat("%s", zcoll_last_error());
    }
    pending->settled = true;
    call_release(&pending->call);
    PyErr_Restore(type, value, traceback);
}

static void discard(pending_t *pending)
{
    zcoll_request_destroy(&pending->handle);
    if (!pending->settled)
        call_release(&pending->call);
    Py_XDECREF(pending->outcome);
    free(pending);
}

/* Releasing an array can run any Python code, so the list is first taken out of its reach. */
static void discard_abandoned(device_t *device, bool all)
{
    pending_t *abandoned = device->abandoned, *pending, *later;
    device->abandoned = NULL;
    DL_FOREACH_SAFE(abandoned, pending, later) {
        if (all || zcoll_request_test(pending->handle))
            discard(pending);
        else
            DL_APPEND(device->abandoned, pending);
    }
}

PyObject *request_new(device_t *device, pending_t **pending)
{
    discard_abandoned(device, false);
    *pending = allocate(1, sizeof **pending);
    request_t *self = *pending ? (request_t *)PyType_GenericAlloc(request_type, 0) : NULL;
    if (!self) {
        free(*pending);
        return NULL;
    }
    self->device = (device_t *)Py_NewRef((PyObject *)device);
    self->pending = *pending;
    (*pending)->owner = (PyObject *)self;
    DL_APPEND(device->requests, *pending);
    return (PyObject *)self;
}

void requests_end_all(device_t *device)
{
    while (device->requests) {
        pending_t *pending = device->requests;
        PyObject *owner = Py_NewRef(pending->owner);
        DL_DELETE(device->requests, pending);
        pending->prev = NULL;
        if (pending->handle) {
            zcoll_request_cancel(pending->handle);
            settle(pending);
            zcoll_request_destroy(&pending->handle);
        }
        Py_DECREF(owner);
    }
    discard_abandoned(device, true);
}

static void request_dealloc(request_t *self)
{
    pending_t *pending = self->pending;
    if (pending->prev)
        DL_DELETE(self->device->requests, pending);
    if (pending->handle && !zcoll_request_test(pending->handle))
        DL_APPEND(self->device->abandoned, pending);
    else
        discard(pending);
    Py_DECREF(self->device);
    free_object(self);
}

static PyObject *request_wait(request_t *self, PyObject *Py_UNUSED(nothing))
{
    pending_t *pending = self->pending;
    if (!pending->settled && self->device->guarded.closed) {
        zcoll_request_cancel(pending->handle);
    } else if (!pending->settled && !zcoll_request_test(pending->handle)) {
        device_enter(self->device);
        PyThreadState *thread = PyEval_SaveThread();
        zcoll_request_wait(pending->handle);
        PyEval_RestoreThread(thread);
        device_leave(self->device);
    }
    settle(pending);
    if (PyErr_Occurred())
        return NULL;
    if (!pending->outcome)
        return PyErr_NoMemory();
    if (pending->status == ZCOLL_OK)
        return Py_NewRef(pending->outcome);
    PyErr_SetObject(error_class(pending->status), pending->outcome);
    return NULL;
}

static PyObject *request_done(request_t *self, PyObject *Py_UNUSED(nothing))
{
    if (!self->pending->settled && zcoll_request_test(self->pending->handle))
        settle(self->pending);
    return PyBool_FromLong(self->pending->settled);
}

static PyObject *request_cancel(request_t *self, PyObject *Py_UNUSED(nothing))
{
    if (!self->pending->settled) {
        zcoll_request_cancel(self->pending->handle);
        settle(self->pending);
    }
    Py_RETURN_NONE;
}

static PyObject *request_fileno(request_t *self, PyObject *Py_UNUSED(nothing))
{
    if (!device_enter(self->device))
        return NULL;
    const int descriptor = zcoll_request_fd(self->pending->handle);
    const bool made = check(descriptor < 0 ? ZCOLL_ESYSTEM : ZCOLL_OK);
    device_leave(self->device);
    return made ? PyLong_FromLong(descriptor) : NULL;
}

static PyObject *request_await(PyObject *self)
{
    PyObject *module = PyImport_ImportModule("zcoll._awaiting");
    PyObject *iterator = module ? PyObject_CallMethod(module, "outcome", "O", self) : NULL;
    Py_XDECREF(module);
    return iterator;
}

static PyMethodDef methods[] = {
    {"wait", METHOD(request_wait), METH_NOARGS,
     "wait($self)\n--\n\nWait, then return or raise as the blocking call would. May be repeated."},
    {"done", METHOD(request_done), METH_NOARGS,
     "done($self)\n--\n\nWhether the call has ended, well or not."},
    {"cancel", METHOD(request_cancel), METH_NOARGS,
     "cancel($self)\n--\n\nEnd the call now. Fails the set, unless it is an unmatched receive."},
    {"fileno", METHOD(request_fileno), METH_NOARGS,
     "fileno($self)\n--\n\nA descriptor that is readable once the call has ended. Only poll it."},
    {"__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "A call that goes on in the background. It can be awaited."},
    {Py_tp_dealloc, request_dealloc},
    {Py_tp_methods, methods},
    {Py_am_await, request_await},
    {0},
};

PyType_Spec request_spec = {"zcoll.Request", sizeof(request_t), 0,
                            Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
