/* The settings of a role, and the two roles that need little else: the ps task and the evaluator.
 */
#include "roles.h"

#include "arguments.h"

PyTypeObject *checkpoint_type, *ps_request_type;

typedef struct {
    guarded_t *self;
    zcoll_status_t (*start)(guarded_t *self, const zcoll_config_t *config);
    PyObject *keywords, *ps_count, *trainers;
    const char *checkpoints;
} starting_t;

static bool server_interrupted(void *Py_UNUSED(context))
{
    return signal_handler_raised();
}

static bool start_configured(void *context, zcoll_config_t *config)
{
    const starting_t *starting = context;
    if (!read_int(starting->ps_count, &config->ps_count) ||
        !read_int(starting->trainers, &config->trainers))
        return false;
    if (starting->checkpoints)
        config->checkpoints = starting->checkpoints;
    if (PyDict_GetItemString(starting->keywords, "broker")) {
        config->coordinator = NULL;
        config->embed_coordinator = false;
    }
    config->interrupted = starting->self ? guarded_interrupted : server_interrupted;
    config->context = starting->self;
    PyThreadState *thread = PyEval_SaveThread();
    const zcoll_status_t status = starting->start(starting->self, config);
    PyEval_RestoreThread(thread);
    return check(status);
}

bool role_start(guarded_t *self, PyObject *args,
                zcoll_status_t (*start)(guarded_t *self, const zcoll_config_t *config))
{
    starting_t starting = {.self = self, .start = start};
    PyObject *none = PyTuple_New(0);
    const bool started =
        none &&
        PyArg_ParseTuple(args, "O!OOO&", &PyDict_Type, &starting.keywords, &starting.ps_count,
                         &starting.trainers, to_path, &starting.checkpoints) &&
        with_config(none, starting.keywords, start_configured, &starting);
    Py_XDECREF(none);
    return started;
}

/* ---- The ps task ---- */

static zcoll_status_t run_server(guarded_t *Py_UNUSED(self), const zcoll_config_t *config)
{
    return zcoll_ps_serve(config);
}

static PyObject *serve(PyObject *Py_UNUSED(module), PyObject *args)
{
    return role_start(NULL, args, run_server) ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef server_functions[] = {{"serve", serve, METH_VARARGS, NULL}, {0}};

/* ---- The evaluator ---- */

static zcoll_status_t start_evaluator(guarded_t *self, const zcoll_config_t *config)
{
    zcoll_evaluator_t *handle = NULL;
    const zcoll_status_t status = zcoll_evaluator_new(&handle, config);
    self->handle = handle;
    return status;
}

static void destroy_evaluator(guarded_t *self)
{
    zcoll_evaluator_t *handle = self->handle;
    PyThreadState *thread = PyEval_SaveThread();
    zcoll_evaluator_destroy(&handle);
    PyEval_RestoreThread(thread);
}

static PyObject *evaluator_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    guarded_t *self = guarded_new(type, "evaluator", destroy_evaluator);
    if (self && !role_start(self, args, start_evaluator))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *evaluator_next(guarded_t *self, PyObject *args)
{
    double timeout;
    PyThreadState *thread;
    if (!PyArg_ParseTuple(args, "d", &timeout) || !guarded_begin(self, &thread))
        return NULL;
    zcoll_checkpoint_t *checkpoint = NULL;
    if (guarded_end(self, thread, zcoll_evaluator_next(self->handle, &checkpoint, timeout)))
        return checkpoint_wrap(checkpoint);
    zcoll_checkpoint_destroy(&checkpoint);
    return NULL;
}

static PyObject *evaluator_report(guarded_t *self, PyObject *args)
{
    const char *name;
    uint64_t step;
    double value;
    PyThreadState *thread;
    if (PyArg_ParseTuple(args, "sO&d", &name, to_step, &step, &value) &&
        guarded_begin(self, &thread) &&
        guarded_end(self, thread, zcoll_evaluator_report(self->handle, name, step, value)))
        Py_RETURN_NONE;
    return NULL;
}

static PyMethodDef methods[] = {
    {"next", METHOD(evaluator_next), METH_VARARGS, NULL},
    {"report", METHOD(evaluator_report), METH_VARARGS, NULL},
    {"close", METHOD(guarded_close), METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, evaluator_new},
    {Py_tp_dealloc, guarded_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec evaluator_spec = {"zcoll._native.EvaluatorHandle", sizeof(guarded_t), 0,
                              Py_TPFLAGS_IMMUTABLETYPE, slots};

bool roles_init(PyObject *module)
{
    return (checkpoint_type = add_type(module, &checkpoint_spec)) &&
           (ps_request_type = add_type(module, &ps_request_spec)) &&
           add_type(module, &trainer_spec) && add_type(module, &evaluator_spec) &&
           PyModule_AddFunctions(module, cluster_functions) == 0 &&
           PyModule_AddFunctions(module, checkpoint_functions) == 0 &&
           PyModule_AddFunctions(module, server_functions) == 0;
}
