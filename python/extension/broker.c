/* zcoll.Broker. */
#include "module.h"

#include <structmember.h>

typedef struct {
    PyObject ob_base;
    zcoll_broker_t *handle;
    PyObject *address, *token;
} broker_t;

static PyObject *broker_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"bind", "token", "linger", NULL};
    const char *bind = NULL, *token = NULL;
    double linger = 0;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|zz$d:Broker", names, &bind, &token, &linger))
        return NULL;
    if (!(linger >= 0))
        return PyErr_Format(error_class(ZCOLL_EINVAL), "linger must be a number of seconds");
    broker_t *self = (broker_t *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const zcoll_status_t status = zcoll_broker_new(&self->handle, bind, token);
    PyEval_RestoreThread(thread);
    if (status == ZCOLL_OK)
        zcoll_broker_set_linger(self->handle, linger);
    if (check(status) &&
        (self->address = PyUnicode_FromString(zcoll_broker_address(self->handle))) &&
        (self->token = PyUnicode_FromString(zcoll_broker_token(self->handle))))
        return (PyObject *)self;
    Py_DECREF(self);
    return NULL;
}

static void stop(broker_t *self)
{
    zcoll_broker_t *handle = self->handle;
    self->handle = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    zcoll_broker_destroy(&handle);
    PyEval_RestoreThread(thread);
}

static PyObject *broker_close(broker_t *self, PyObject *Py_UNUSED(ignored))
{
    stop(self);
    Py_RETURN_NONE;
}

static void broker_dealloc(broker_t *self)
{
    stop(self);
    Py_XDECREF(self->address);
    Py_XDECREF(self->token);
    free_object(self);
}

static PyObject *report_exit(broker_t *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"rank", "how", "job", NULL};
    int rank;
    const char *how, *job = NULL;
    if (PyArg_ParseTupleAndKeywords(args, keywords, "is|z:report_exit", names, &rank, &how, &job) &&
        (self->handle || refuse("the broker is closed")) &&
        check(zcoll_broker_report_exit(self->handle, job, rank, how)))
        Py_RETURN_NONE;
    return NULL;
}

static PyObject *enter(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    return Py_NewRef(self);
}

static PyMethodDef methods[] = {
    {"report_exit", METHOD(report_exit), METH_VARARGS | METH_KEYWORDS,
     "report_exit($self, rank, how, job=None)\n--\n\n"
     "For launchers: this rank's process has ended, so nobody should wait for it."},
    {"close", METHOD(broker_close), METH_NOARGS,
     "close($self)\n--\n\nStop the broker, once its ranks have left or `linger` has passed."},
    {"__enter__", enter, METH_NOARGS, NULL},
    {"__exit__", METHOD(broker_close), METH_VARARGS, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"address", T_OBJECT_EX, offsetof(broker_t, address), READONLY, "HOST:PORT, for devices."},
    {"token", T_OBJECT_EX, offsetof(broker_t, token), READONLY, "The token that devices need."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "A broker on a thread of this process: by default on a free loopback port, with a "
                "fresh token."},
    {Py_tp_new, broker_new},
    {Py_tp_dealloc, broker_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_members, members},
    {0},
};

PyType_Spec broker_spec = {"zcoll.Broker", sizeof(broker_t), 0, Py_TPFLAGS_IMMUTABLETYPE, slots};
