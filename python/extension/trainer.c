/* A trainer's life, and its calls other than pushes and pulls. */
#include "trainer.h"

static zcoll_status_t start(guarded_t *self, const zcoll_config_t *config)
{
    zcoll_config_t own = *config;
    own.interrupted = trainer_interrupted;
    zcoll_ps_t *handle = NULL;
    const zcoll_status_t status = zcoll_ps_new(&handle, &own);
    self->handle = handle;
    return status;
}

static void destroy(guarded_t *guarded)
{
    trainer_t *self = (trainer_t *)guarded;
    trainer_end_requests(self);
    zcoll_ps_t *handle = guarded->handle;
    void (*const end)(zcoll_ps_t **) = self->failed ? zcoll_ps_abandon : zcoll_ps_destroy;
    PyThreadState *thread = PyEval_SaveThread();
    end(&handle);
    PyEval_RestoreThread(thread);
}

static PyObject *trainer_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    trainer_t *self = (trainer_t *)guarded_new(type, "trainer", destroy);
    if (!self)
        return NULL;
    self->failed = true; /* unless close() says otherwise */
    if (!role_start(&self->guarded, args, start))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *trainer_close(trainer_t *self, PyObject *failed)
{
    if (!self->guarded.closed)
        self->failed = failed == Py_True;
    return guarded_close(&self->guarded, NULL);
}

static PyObject *place(guarded_t *self, PyObject *Py_UNUSED(nothing))
{
    if (!guarded_enter(self))
        return NULL;
    PyObject *pair = Py_BuildValue("ii", zcoll_ps_rank(self->handle), zcoll_ps_size(self->handle));
    guarded_leave(self);
    return pair;
}

static PyObject *resume(guarded_t *self, PyObject *args)
{
    zcoll_ps_options_t options = {0};
    zcoll_epoch_t epoch;
    PyThreadState *thread;
    if (!PyArg_ParseTuple(args, "d", &options.timeout) || !guarded_begin(self, &thread) ||
        !guarded_end(self, thread, zcoll_ps_resume(self->handle, &epoch, &options)))
        return NULL;
    return Py_BuildValue("KKK", (unsigned long long)epoch.number,
                         (unsigned long long)epoch.checkpoint, (unsigned long long)epoch.step);
}

/* ---- Tensors ---- */

/* Of an array, or of zeros that are described as (type, shape). */
static bool read_form(zcoll_ps_tensor_t *tensor, view_t *view, PyObject *initial)
{
    zcoll_array_t form = {0};
    if (!PyTuple_Check(initial)) {
        if (!named_view_open(view, tensor->name, initial, false) ||
            !named_view_form(view, tensor->name, &form))
            return false;
    } else {
        const char *type;
        PyObject *shape;
        if (!PyArg_ParseTuple(initial, "sO!", &type, &PyTuple_Type, &shape))
            return false;
        while (form.type < ZCOLL_STRUCT && strcmp(type, zcoll_type_name(form.type)) != 0)
            form.type++;
        if (form.type == ZCOLL_STRUCT || PyTuple_Size(shape) > ZCOLL_MAX_DIMS)
            return refuse("zcoll has no tensors of type %s and shape %R", type, shape);
        while (form.dims < PyTuple_Size(shape)) {
            uint64_t length;
            if (!to_step(PyTuple_GetItem(shape, form.dims), &length))
                return false;
            form.shape[form.dims++] = length;
        }
    }
    tensor->type = form.type;
    tensor->dims = form.dims;
    memcpy(tensor->shape, form.shape, sizeof tensor->shape);
    return true;
}

static PyObject *create(guarded_t *self, PyObject *args)
{
    zcoll_ps_tensor_t tensor = {0};
    zcoll_optimizer_t *optimizer = &tensor.optimizer;
    zcoll_ps_options_t options = {0};
    PyObject *initial;
    int kind, mode;
    view_t view = {0};
    PyThreadState *thread;
    bool made =
        PyArg_ParseTuple(args, "sO(idddddd)id", &tensor.name, &initial, &kind, &optimizer->rate,
                         &optimizer->weight_decay, &optimizer->momentum, &optimizer->beta1,
                         &optimizer->beta2, &optimizer->epsilon, &mode, &options.timeout) &&
        read_form(&tensor, &view, initial) && guarded_begin(self, &thread);
    if (made) {
        optimizer->kind = (zcoll_optimizer_kind_t)kind;
        tensor.mode = (zcoll_ps_mode_t)mode;
        view_pack(&view);
        made =
            guarded_end(self, thread, zcoll_ps_create(self->handle, &tensor, view.data, &options));
    }
    view_close(&view);
    return made ? Py_NewRef(Py_None) : NULL;
}

static PyObject *tensor_tuple(const zcoll_ps_tensor_t *tensor)
{
    const zcoll_optimizer_t *optimizer = &tensor->optimizer;
    return Py_BuildValue("ssN(idddddd)i", tensor->name, zcoll_type_name(tensor->type),
                         shape_tuple(tensor->shape, tensor->dims), (int)optimizer->kind,
                         optimizer->rate, optimizer->weight_decay, optimizer->momentum,
                         optimizer->beta1, optimizer->beta2, optimizer->epsilon, (int)tensor->mode);
}

static PyObject *wait_for(guarded_t *self, PyObject *args)
{
    const char *name;
    zcoll_ps_options_t options = {0};
    zcoll_ps_tensor_t tensor;
    PyThreadState *thread;
    if (!PyArg_ParseTuple(args, "sd", &name, &options.timeout) || !guarded_begin(self, &thread) ||
        !guarded_end(self, thread, zcoll_ps_await(self->handle, name, &tensor, &options)))
        return NULL;
    return tensor_tuple(&tensor);
}

static PyObject *list(guarded_t *self, PyObject *args)
{
    zcoll_ps_options_t options = {0};
    zcoll_ps_tensor_t *tensors = NULL;
    size_t count;
    PyThreadState *thread;
    const bool listed =
        PyArg_ParseTuple(args, "d", &options.timeout) && guarded_begin(self, &thread) &&
        guarded_end(self, thread, zcoll_ps_list(self->handle, &tensors, &count, &options));
    PyObject *all = listed ? PyList_New((Py_ssize_t)count) : NULL;
    for (size_t i = 0; all && i < count; i++) {
        PyObject *tensor = tensor_tuple(&tensors[i]);
        if (!tensor || PyList_SetItem(all, (Py_ssize_t)i, tensor) != 0)
            Py_CLEAR(all);
    }
    free(tensors);
    return all;
}

/* ---- The job ---- */

static PyObject *wait_in(zcoll_status_t (*call)(zcoll_ps_t *, const zcoll_ps_options_t *),
                         guarded_t *self, PyObject *args)
{
    zcoll_ps_options_t options = {0};
    PyThreadState *thread;
    if (PyArg_ParseTuple(args, "d", &options.timeout) && guarded_begin(self, &thread) &&
        guarded_end(self, thread, call(self->handle, &options)))
        Py_RETURN_NONE;
    return NULL;
}

static PyObject *barrier(guarded_t *self, PyObject *args)
{
    return wait_in(zcoll_ps_barrier, self, args);
}

static PyObject *flush(guarded_t *self, PyObject *args)
{
    return wait_in(zcoll_ps_flush, self, args);
}

static PyObject *checkpoint(guarded_t *self, PyObject *args)
{
    zcoll_ps_save_t save = {0};
    zcoll_ps_options_t options = {0};
    int final;
    uint64_t number;
    PyThreadState *thread;
    if (!PyArg_ParseTuple(args, "O&pid", to_step, &save.step, &final, &save.keep,
                          &options.timeout) ||
        !guarded_begin(self, &thread))
        return NULL;
    save.final = final;
    return guarded_end(self, thread, zcoll_ps_checkpoint(self->handle, &save, &number, &options))
               ? PyLong_FromUnsignedLongLong(number)
               : NULL;
}

static PyObject *metric(guarded_t *self, PyObject *args)
{
    const char *name;
    uint64_t step;
    double value;
    PyThreadState *thread;
    if (!PyArg_ParseTuple(args, "s", &name) || !guarded_begin(self, &thread))
        return NULL;
    const bool reported = zcoll_ps_metric(self->handle, name, &step, &value);
    if (!guarded_end(self, thread, ZCOLL_OK))
        return NULL;
    return reported ? Py_BuildValue("Kd", (unsigned long long)step, value) : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"place", METHOD(place), METH_NOARGS, NULL},
    {"resume", METHOD(resume), METH_VARARGS, NULL},
    {"create", METHOD(create), METH_VARARGS, NULL},
    {"wait_for", METHOD(wait_for), METH_VARARGS, NULL},
    {"tensors", METHOD(list), METH_VARARGS, NULL},
    {"push_pull", METHOD(trainer_push_pull), METH_VARARGS, NULL},
    {"barrier", METHOD(barrier), METH_VARARGS, NULL},
    {"flush", METHOD(flush), METH_VARARGS, NULL},
    {"checkpoint", METHOD(checkpoint), METH_VARARGS, NULL},
    {"metric", METHOD(metric), METH_VARARGS, NULL},
    {"close", METHOD(trainer_close), METH_O, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, trainer_new},
    {Py_tp_dealloc, guarded_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec trainer_spec = {"zcoll._native.TrainerHandle", sizeof(trainer_t), 0,
                            Py_TPFLAGS_IMMUTABLETYPE, slots};
