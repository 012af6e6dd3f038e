#include "guarded.h"

#include <unistd.h>

enum { CLOSE_POLL_MICROSECONDS = 1000 };

/* A signal handler that closes an object must not wait for the call that it has interrupted. */
static _Thread_local int calls_on_this_thread;

guarded_t *guarded_new(PyTypeObject *type, const char *noun, void (*destroy)(guarded_t *self))
{
    guarded_t *self = (guarded_t *)PyType_GenericAlloc(type, 0);
    if (self) {
        self->noun = noun;
        self->destroy = destroy;
        self->pid = getpid();
    }
    return self;
}

static void release(guarded_t *self)
{
    self->closed = true;
    if (self->handle)
        self->destroy(self);
    self->handle = NULL;
}

void guarded_dealloc(guarded_t *self)
{
    release(self);
    free_object(self);
}

bool guarded_enter(guarded_t *self)
{
    if (self->closed)
        return refuse("the %s is closed", self->noun);
    Py_INCREF((PyObject *)self);
    self->users++;
    calls_on_this_thread++;
    return true;
}

void guarded_leave(guarded_t *self)
{
    if (--self->users == 0 && self->closed)
        release(self);
    calls_on_this_thread--;
    Py_DECREF(self);
}

bool guarded_begin(guarded_t *self, PyThreadState **thread)
{
    if (!guarded_enter(self))
        return false;
    *thread = PyEval_SaveThread();
    return true;
}

bool guarded_end(guarded_t *self, PyThreadState *thread, zcoll_status_t status)
{
    PyEval_RestoreThread(thread);
    const bool done = check(status);
    guarded_leave(self);
    return done;
}

PyObject *guarded_close(guarded_t *self, PyObject *Py_UNUSED(ignored))
{
    if (guarded_enter(self)) {
        self->closed = true;
        guarded_leave(self);
    } else {
        PyErr_Clear();
    }
    /* After a fork, the threads that were in calls do not exist. */
    while (self->handle && calls_on_this_thread == 0 && self->pid == getpid()) {
        PyThreadState *thread = PyEval_SaveThread();
        usleep(CLOSE_POLL_MICROSECONDS);
        PyEval_RestoreThread(thread);
    }
    Py_RETURN_NONE;
}

bool guarded_interrupted(void *self)
{
    return ((guarded_t *)self)->closed || signal_handler_raised();
}
