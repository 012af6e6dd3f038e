/* Saving, resuming and reading checkpoints. */
#include "device.h"
#include "roles.h"

typedef struct {
    zcoll_array_t *arrays;
    view_t *views;
    size_t count;
} arrays_t;

/* From a tuple of (name, array). Close them even if this fails. */
static bool arrays_open(arrays_t *self, PyObject *pairs, bool written)
{
    const size_t count = (size_t)PyTuple_Size(pairs);
    if (!(self->arrays = allocate(count, sizeof *self->arrays)) ||
        !(self->views = allocate(count, sizeof *self->views)))
        return false;
    while (self->count < count) {
        const size_t i = self->count++;
        const char *name;
        PyObject *array;
        if (!PyArg_ParseTuple(PyTuple_GetItem(pairs, (Py_ssize_t)i), "sO;names must be texts",
                              &name, &array) ||
            !named_view_open(&self->views[i], name, array, written) ||
            !named_view_form(&self->views[i], name, &self->arrays[i]))
            return false;
    }
    return true;
}

static void arrays_each(const arrays_t *self, void (*copy)(const view_t *view))
{
    for (size_t i = 0; i < self->count; i++)
        copy(&self->views[i]);
}

static void arrays_close(arrays_t *self)
{
    for (size_t i = 0; i < self->count; i++)
        view_close(&self->views[i]);
    free(self->views);
    free(self->arrays);
}

static PyObject *info_tuple(const zcoll_checkpoint_info_t *info)
{
    return Py_BuildValue("KKNsN", (unsigned long long)info->number, (unsigned long long)info->step,
                         PyBool_FromLong(info->final), info->name,
                         PyUnicode_FromFormat("%s", info->skipped));
}

/* ---- Whole jobs ---- */

/* Resumes if there are no options. */
static bool transfer(const set_t *set, const char *folder, const arrays_t *arrays,
                     const zcoll_save_options_t *options, zcoll_checkpoint_info_t *info)
{
    if (set && !device_enter(set->device))
        return false;
    zcoll_set_t *handle = set ? set->handle : NULL;
    PyThreadState *thread = PyEval_SaveThread();
    if (options)
        arrays_each(arrays, view_pack);
    const zcoll_status_t status =
        options
            ? zcoll_checkpoint_save(handle, folder, arrays->arrays, arrays->count, options, info)
            : zcoll_checkpoint_resume(handle, folder, arrays->arrays, arrays->count, info);
    if (status == ZCOLL_OK && info->number)
        arrays_each(arrays, view_unpack);
    PyEval_RestoreThread(thread);
    const bool done = check(status);
    if (set)
        device_leave(set->device);
    return done;
}

static PyObject *save_or_resume(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *set, *pairs;
    const char *folder = NULL;
    zcoll_save_options_t options = {0};
    int final = -1;
    if (!PyArg_ParseTuple(args, "OO&O!|O&pi", &set, to_path, &folder, &PyTuple_Type, &pairs,
                          to_step, &options.step, &final, &options.keep))
        return NULL;
    if (set != Py_None && !PyObject_TypeCheck(set, set_type))
        return PyErr_Format(PyExc_TypeError, "expected a ProcessSet or None, not %R", set);
    const bool resumes = final < 0;
    options.final = final > 0;
    arrays_t arrays = {0};
    zcoll_checkpoint_info_t info;
    const bool done = arrays_open(&arrays, pairs, resumes) &&
                      transfer(set == Py_None ? NULL : (set_t *)set, folder, &arrays,
                               resumes ? NULL : &options, &info);
    arrays_close(&arrays);
    return done ? info_tuple(&info) : NULL;
}

/* ---- Reading ---- */

static void destroy(guarded_t *self)
{
    zcoll_checkpoint_t *handle = self->handle;
    zcoll_checkpoint_destroy(&handle);
}

PyObject *checkpoint_wrap(zcoll_checkpoint_t *handle)
{
    if (!handle)
        Py_RETURN_NONE;
    guarded_t *self = guarded_new(checkpoint_type, "checkpoint", destroy);
    if (self)
        self->handle = handle;
    else
        zcoll_checkpoint_destroy(&handle);
    return (PyObject *)self;
}

static PyObject *open_checkpoint(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *folder;
    uint64_t number;
    int newest;
    if (!PyArg_ParseTuple(args, "yO&p", &folder, to_step, &number, &newest))
        return NULL;
    zcoll_checkpoint_t *handle;
    PyThreadState *thread = PyEval_SaveThread();
    const zcoll_status_t status =
        (newest ? zcoll_checkpoint_open_newest : zcoll_checkpoint_open)(&handle, folder, number);
    PyEval_RestoreThread(thread);
    return check(status) ? checkpoint_wrap(handle) : NULL;
}

static PyObject *describe(guarded_t *self, PyObject *Py_UNUSED(nothing))
{
    if (!guarded_enter(self))
        return NULL;
    size_t count;
    const zcoll_array_t *array = zcoll_checkpoint_arrays(self->handle, &count);
    PyObject *forms = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; forms && i < count; i++, array++) {
        PyObject *form = Py_BuildValue("ssNz", array->name, zcoll_type_name(array->type),
                                       shape_tuple(array->shape, array->dims), array->note);
        if (!form || PyList_SetItem(forms, (Py_ssize_t)i, form) != 0)
            Py_CLEAR(forms);
    }
    PyObject *description =
        forms ? Py_BuildValue("NN", info_tuple(zcoll_checkpoint_info(self->handle)), forms) : NULL;
    guarded_leave(self);
    return description;
}

static PyObject *read_arrays(guarded_t *self, PyObject *args)
{
    PyObject *pairs;
    arrays_t arrays = {0};
    PyThreadState *thread;
    bool done = PyArg_ParseTuple(args, "O!", &PyTuple_Type, &pairs) &&
                arrays_open(&arrays, pairs, true) && guarded_begin(self, &thread);
    if (done) {
        const zcoll_status_t status =
            zcoll_checkpoint_read(self->handle, arrays.arrays, arrays.count);
        if (status == ZCOLL_OK)
            arrays_each(&arrays, view_unpack);
        done = guarded_end(self, thread, status);
    }
    arrays_close(&arrays);
    return done ? Py_NewRef(Py_None) : NULL;
}

/* The caller has made `out` for these rows: contiguous, and of the stored type. */
static PyObject *read_rows(guarded_t *self, PyObject *args)
{
    const char *name;
    Py_ssize_t first, count;
    PyObject *out;
    view_t view = {0};
    PyThreadState *thread;
    const bool done = PyArg_ParseTuple(args, "snnO", &name, &first, &count, &out) &&
                      named_view_open(&view, name, out, true) && guarded_begin(self, &thread) &&
                      guarded_end(self, thread,
                                  zcoll_checkpoint_read_rows(self->handle, name, (size_t)first,
                                                             (size_t)count, view.data));
    view_close(&view);
    return done ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef checkpoint_functions[] = {
    {"save_checkpoint", save_or_resume, METH_VARARGS, NULL},
    {"resume_checkpoint", save_or_resume, METH_VARARGS, NULL},
    {"open_checkpoint", open_checkpoint, METH_VARARGS, NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"describe", METHOD(describe), METH_NOARGS, NULL},
    {"read", METHOD(read_arrays), METH_VARARGS, NULL},
    {"read_rows", METHOD(read_rows), METH_VARARGS, NULL},
    {"close", METHOD(guarded_close), METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, guarded_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec checkpoint_spec = {"zcoll._native.CheckpointHandle", sizeof(guarded_t), 0,
                               Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
