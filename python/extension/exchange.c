/* One round trip of pushes and pulls, with the arrays that it holds. If the caller does not wait,
 * this is its request. */
#include "trainer.h"

#include <utlist.h>

struct exchange {
    PyObject ob_base;
    exchange_t *prev, *next;
    trainer_t *trainer; /* borrowed, while there is a handle */
    zcoll_ps_request_t *handle;
    int waiters;
    atomic_bool cancelled;
    zcoll_status_t status;
    PyObject *failure;

    zcoll_ps_item_t *items; /* the pushes, then the pulls */
    view_t *views;
    size_t count, push_count;
};

static _Thread_local const exchange_t *awaited;

bool trainer_interrupted(void *self)
{
    return (awaited && awaited->cancelled) || guarded_interrupted(self);
}

/* ---- Items ---- */

/* A buffer need not be aligned. */
static int64_t row_at(const view_t *view, size_t i)
{
    int32_t narrow;
    int64_t wide;
    if (view->item.type == ZCOLL_I64) {
        memcpy(&wide, view->data + i * sizeof wide, sizeof wide);
        return wide;
    }
    memcpy(&narrow, view->data + i * sizeof narrow, sizeof narrow);
    return narrow;
}

static bool read_rows(zcoll_ps_item_t *item, PyObject *rows)
{
    view_t view = {0};
    int64_t *numbers = NULL;
    if (named_view_open(&view, item->name, rows, false) &&
        (view.item.type == ZCOLL_I64 || view.item.type == ZCOLL_I32 ||
         refuse("the rows of \"%s\" must be int64 or int32", item->name)) &&
        (item->rows = numbers = allocate(view.count, sizeof *numbers))) {
        view_pack(&view);
        item->row_count = view.count;
        for (size_t i = 0; i < view.count; i++)
            numbers[i] = row_at(&view, i);
    }
    view_close(&view);
    return numbers;
}

/* From (name, array, rows, kind, rate), where rows is None, (first, count) or an array. */
static bool read_item(exchange_t *self, PyObject *fields)
{
    zcoll_ps_item_t *item = &self->items[self->count];
    view_t *view = &self->views[self->count];
    const bool pulls = self->count++ >= self->push_count;
    PyObject *array, *rows;
    int kind;
    if (!PyArg_ParseTuple(fields, "sOOid", &item->name, &array, &rows, &kind, &item->rate) ||
        !named_view_open(view, item->name, array, pulls))
        return false;
    item->kind = (zcoll_push_kind_t)kind;
    item->data = view->data;
    item->count = view->count;
    item->type = view->item.type;
    item->by_rows = rows != Py_None;
    if (PyTuple_Check(rows))
        return PyArg_ParseTuple(rows, "nn", &item->first_row, &item->row_count);
    return !item->by_rows || read_rows(item, rows);
}

static bool read_items(exchange_t *self, PyObject *items)
{
    const size_t count = (size_t)PyTuple_Size(items);
    bool read = (self->items = allocate(count, sizeof *self->items)) &&
                (self->views = allocate(count, sizeof *self->views));
    while (read && self->count < count)
        read = read_item(self, PyTuple_GetItem(items, (Py_ssize_t)self->count));
    return read;
}

static void unpack(const exchange_t *self)
{
    for (size_t i = self->push_count; i < self->count; i++)
        view_unpack(&self->views[i]);
}

static void release_items(exchange_t *self)
{
    const size_t count = self->count;
    self->count = 0;
    for (size_t i = 0; i < count; i++) {
        free((void *)self->items[i].rows);
        view_close(&self->views[i]);
    }
}

static void exchange_dealloc(exchange_t *self)
{
    release_items(self);
    free(self->items);
    free(self->views);
    Py_XDECREF(self->failure);
    free_object(self);
}

/* ---- Requests ---- */

/* Keep the outcome, cancelling the call if it is not done, and give up the handle and the arrays.
 * Nobody is waiting on the handle. Raises nothing. */
static void settle(exchange_t *self)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    const bool done = zcoll_ps_request_test(self->handle);
    self->status = done ? zcoll_ps_request_wait(self->handle) : ZCOLL_EABORTED;
    if (self->status == ZCOLL_OK)
        unpack(self);
    else
        self->failure = PyUnicode_FromFormat(
            "%s", done ? zcoll_last_error() : "cancelled; its pushes may have been applied");
    zcoll_ps_request_destroy(&self->handle);
    DL_DELETE(self->trainer->pending, self);
    release_items(self);
    Py_DECREF(self);
    PyErr_Restore(type, value, traceback);
}

static bool can_settle(exchange_t *self)
{
    return self->handle && self->waiters == 0 && zcoll_ps_request_test(self->handle);
}

void trainer_end_requests(trainer_t *self)
{
    while (self->pending)
        settle(self->pending);
}

/* Returns when the request is settled, or has ended and another waiter is about to settle it. */
static bool await_end(exchange_t *self)
{
    guarded_t *trainer = &self->trainer->guarded;
    if (!guarded_enter(trainer))
        return false;
    const exchange_t *outer = awaited;
    awaited = self;
    self->waiters++;
    PyThreadState *thread = PyEval_SaveThread();
    zcoll_ps_request_wait(self->handle);
    PyEval_RestoreThread(thread);
    awaited = outer;
    if (--self->waiters == 0)
        settle(self);
    guarded_leave(trainer);
    return !PyErr_Occurred();
}

static PyObject *request_wait(exchange_t *self, PyObject *Py_UNUSED(nothing))
{
    while (self->handle)
        if (!await_end(self))
            return NULL;
    if (self->status == ZCOLL_OK)
        Py_RETURN_NONE;
    PyErr_SetObject(error_class(self->status), self->failure);
    return NULL;
}

static PyObject *request_done(exchange_t *self, PyObject *Py_UNUSED(nothing))
{
    if (can_settle(self))
        settle(self);
    return PyBool_FromLong(!self->handle);
}

static PyObject *request_cancel(exchange_t *self, PyObject *Py_UNUSED(nothing))
{
    self->cancelled = true;
    if (self->handle && self->waiters == 0)
        settle(self);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"wait", METHOD(request_wait), METH_NOARGS, NULL},
    {"done", METHOD(request_done), METH_NOARGS, NULL},
    {"cancel", METHOD(request_cancel), METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, exchange_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec ps_request_spec = {"zcoll._native.RequestHandle", sizeof(exchange_t), 0,
                               Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};

/* ---- Calls ---- */

static bool run(exchange_t *self, const zcoll_ps_options_t *options)
{
    PyThreadState *thread = PyEval_SaveThread();
    for (size_t i = 0; i < self->push_count; i++)
        view_pack(&self->views[i]);
    const zcoll_status_t status =
        zcoll_ps_push_pull(self->trainer->guarded.handle, self->items, self->push_count,
                           self->items + self->push_count, self->count - self->push_count, options);
    if (status == ZCOLL_OK && !options->request)
        unpack(self);
    PyEval_RestoreThread(thread);
    if (self->handle) {
        Py_INCREF((PyObject *)self);
        DL_APPEND(self->trainer->pending, self);
    }
    return check(status);
}

PyObject *trainer_push_pull(trainer_t *trainer, PyObject *args)
{
    PyObject *items, *result = NULL;
    Py_ssize_t push_count;
    zcoll_ps_options_t options = {0};
    int asynchronous;
    if (!PyArg_ParseTuple(args, "O!ndp", &PyTuple_Type, &items, &push_count, &options.timeout,
                          &asynchronous) ||
        !guarded_enter(&trainer->guarded))
        return NULL;
    while (trainer->pending && can_settle(trainer->pending))
        settle(trainer->pending);
    exchange_t *self = (exchange_t *)PyType_GenericAlloc(ps_request_type, 0);
    if (self) {
        self->trainer = trainer;
        self->push_count = (size_t)push_count;
        options.request = asynchronous ? &self->handle : NULL;
        if (read_items(self, items) && run(self, &options))
            result = Py_NewRef(asynchronous ? (PyObject *)self : Py_None);
        Py_DECREF(self);
    }
    guarded_leave(&trainer->guarded);
    return result;
}
