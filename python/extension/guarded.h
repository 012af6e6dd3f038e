/* An object around one of the library's handles, which any thread may close while others use it. */
#ifndef ZCOLL_PYTHON_GUARDED_H
#define ZCOLL_PYTHON_GUARDED_H

#include "module.h"

#include <stdatomic.h>

typedef struct guarded guarded_t;

/* The GIL guards everything but `closed`. */
struct guarded {
    PyObject ob_base;
    void *handle; /* NULL once it is destroyed */
    const char *noun;
    void (*destroy)(guarded_t *self);
    atomic_bool closed;
    int users; /* calls in progress; once it is closed, the last one destroys the handle */
    pid_t pid;
};

guarded_t *guarded_new(PyTypeObject *type, const char *noun, void (*destroy)(guarded_t *self));
void guarded_dealloc(guarded_t *self);

/* Between the two, the handle stays valid. */
bool guarded_enter(guarded_t *self);
void guarded_leave(guarded_t *self);

/* Enter and release the GIL; take it again, leave, and check the status. */
bool guarded_begin(guarded_t *self, PyThreadState **thread);
bool guarded_end(guarded_t *self, PyThreadState *thread, zcoll_status_t status);

/* A method. Waits until other threads' calls have noticed. */
PyObject *guarded_close(guarded_t *self, PyObject *ignored);

/* For a config whose context is the object. Does not need the GIL. */
bool guarded_interrupted(void *self);

#endif
