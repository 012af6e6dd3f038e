#include "elastic.h"

#include "arguments.h"
#include "views.h"

/* A commit or regroup on one thread would free the snapshot that another is reading. */
static bool claim_snapshot(device_t *device)
{
    if (device->snapshot_claimed)
        return refuse("the device is already in regroup(), commit(), restore() or snapshot()");
    return device->snapshot_claimed = device_enter(device);
}

static void release_snapshot(device_t *device)
{
    device->snapshot_claimed = false;
    device_leave(device);
}

PyObject *device_regroup(device_t *device, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"timeout", NULL};
    PyObject *timeout = NULL;
    zcoll_options_t options = {0};
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|$O:regroup", names, &timeout) ||
        !read_seconds(timeout, &options.timeout) || !claim_snapshot(device))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const zcoll_status_t status = zcoll_regroup(device->guarded.handle, &options);
    PyEval_RestoreThread(thread);
    PyObject *world = check(status) ? PyObject_GetAttrString((PyObject *)device, "world") : NULL;
    release_snapshot(device);
    return world;
}

PyObject *device_generation(device_t *device, void *Py_UNUSED(closure))
{
    if (!device_enter(device))
        return NULL;
    const int generation = zcoll_generation(device->guarded.handle);
    device_leave(device);
    return PyLong_FromLong(generation);
}

/* ---- Snapshots ---- */

typedef struct {
    view_t *views;
    zcoll_buffer_t *buffers;
    size_t count;
} arrays_t;

/* They must be closed even if this fails. */
static bool open_arrays(arrays_t *arrays, PyObject *list, bool written)
{
    const bool several = PyList_Check(list) || PyTuple_Check(list);
    PyObject *items = several ? PySequence_Tuple(list) : PyTuple_Pack(1, list);
    const size_t count = items ? (size_t)PyTuple_Size(items) : 0;
    bool opened = items && (arrays->views = allocate(count, sizeof(view_t))) &&
                  (arrays->buffers = allocate(count, sizeof(zcoll_buffer_t)));
    for (size_t i = 0; opened && i < count; arrays->count = ++i) {
        view_t *view = &arrays->views[i];
        opened = view_open(view, PyTuple_GetItem(items, (Py_ssize_t)i), written);
        arrays->buffers[i] =
            (zcoll_buffer_t){view->data, view->count * zcoll_type_size(view->item.type)};
    }
    Py_XDECREF(items);
    return opened;
}

static void close_arrays(const arrays_t *arrays)
{
    for (size_t i = 0; i < arrays->count; i++)
        view_close(&arrays->views[i]);
    free(arrays->views);
    free(arrays->buffers);
}

static zcoll_status_t copy(zcoll_device_t *device, const arrays_t *arrays, bool back,
                           uint64_t *step)
{
    for (size_t i = 0; !back && i < arrays->count; i++)
        view_pack(&arrays->views[i]);
    const zcoll_status_t status = back
                                      ? zcoll_restore(device, arrays->buffers, arrays->count, step)
                                      : zcoll_commit(device, arrays->buffers, arrays->count, *step);
    for (size_t i = 0; status == ZCOLL_OK && i < arrays->count; i++)
        view_unpack(&arrays->views[i]);
    return status;
}

static bool transfer(device_t *device, PyObject *list, bool back, uint64_t *step)
{
    arrays_t arrays = {0};
    bool done = open_arrays(&arrays, list, back) && claim_snapshot(device);
    if (done) {
        PyThreadState *thread = PyEval_SaveThread();
        const zcoll_status_t status = copy(device->guarded.handle, &arrays, back, step);
        PyEval_RestoreThread(thread);
        done = check(status);
        release_snapshot(device);
    }
    close_arrays(&arrays);
    return done;
}

PyObject *device_commit(device_t *device, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"arrays", "step", NULL};
    PyObject *arrays;
    long long number;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OL:commit", names, &arrays, &number) ||
        (number < 0 && !refuse("commit: the step is %lld; it must not be negative", number)))
        return NULL;
    uint64_t step = (uint64_t)number;
    return transfer(device, arrays, false, &step) ? Py_NewRef(Py_None) : NULL;
}

PyObject *device_restore(device_t *device, PyObject *arrays)
{
    uint64_t step = 0;
    return transfer(device, arrays, true, &step) ? PyLong_FromUnsignedLongLong(step) : NULL;
}

static PyObject *copy_snapshot(const zcoll_snapshot_t *snapshot)
{
    PyObject *buffers = PyList_New((Py_ssize_t)snapshot->count);
    for (size_t i = 0; buffers && i < snapshot->count; i++) {
        const zcoll_buffer_t *buffer = &snapshot->buffers[i];
        PyObject *bytes = PyByteArray_FromStringAndSize(buffer->data, (Py_ssize_t)buffer->size);
        if (!bytes || PyList_SetItem(buffers, (Py_ssize_t)i, bytes) != 0)
            Py_CLEAR(buffers);
    }
    return buffers ? Py_BuildValue("KN", (unsigned long long)snapshot->step, buffers) : NULL;
}

PyObject *device_snapshot(device_t *device, PyObject *Py_UNUSED(nothing))
{
    if (!claim_snapshot(device))
        return NULL;
    const zcoll_snapshot_t *snapshot = zcoll_snapshot(device->guarded.handle);
    PyObject *result = snapshot ? copy_snapshot(snapshot) : Py_NewRef(Py_None);
    release_snapshot(device);
    return result;
}
