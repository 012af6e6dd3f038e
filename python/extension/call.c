#include "call.h"

#include "request.h"

static const char *describe(const item_t *item)
{
    if (item->opaque)
        return "a type that zcoll lacks";
    return item->parts == 2 ? "complex numbers" : zcoll_type_name(item->type);
}

static bool follow_stream(call_t *call, const view_t *view)
{
    if (call->on_gpu && call->options.stream != view->stream)
        return refuse("%s: the arrays are on different CUDA streams",
                      call->collective->signature.name);
    call->on_gpu = true;
    call->options.stream = view->stream;
    return true;
}

const view_t *call_open(call_t *call, PyObject *array, bool written)
{
    view_t *view = memset(&call->views[call->view_count++], 0, sizeof *view);
    view->may_be_on_gpu = true;
    if (!view_open(view, array, written))
        return NULL;
    if (view->on_gpu && !follow_stream(call, view))
        return NULL;
    if (call->view_count == 1)
        call->item = view->item;
    if (view->item.type == call->item.type && view->item.parts == call->item.parts &&
        view->item.opaque == call->item.opaque)
        return view;
    (void)refuse("%s: the arrays differ in type: %s and %s", call->collective->signature.name,
                 describe(&call->item), describe(&view->item));
    return NULL;
}

static bool read_options(call_t *call, PyObject *const *values)
{
    static const char *const hints[] = {"auto", "ring", "nccl", NULL};
    zcoll_options_t *options = &call->options;
    int hint = ZCOLL_HINT_AUTO;
    const bool read =
        read_seconds(values[ARG_TIMEOUT], &options->timeout) &&
        read_text(values[ARG_KEY], &options->key) &&
        read_word(values[ARG_HINT], "hint", hints, &hint) &&
        read_flag(values[ARG_REPRODUCIBLE], &options->reproducible) &&
        read_flag(values[ARG_BF16_WIRE], &options->bf16_wire) &&
        read_ints(values[ARG_SUBDIV_OFFSETS], &call->subdiv_offsets, &options->subdiv_count) &&
        read_int(values[ARG_MAX_SUBDIVS], &options->max_subdivs_per_device);
    options->hint = (zcoll_hint_t)hint;
    options->subdiv_offsets = call->subdiv_offsets;
    return read;
}

static bool check_member(const collective_t *collective, const set_t *set)
{
    if (zcoll_included(set->handle))
        return true;
    /* The library refuses any call on such a set at once, and knows if a regroup has ended it. */
    if (zcoll_barrier(set->handle, NULL) == ZCOLL_EABORTED)
        return check(ZCOLL_EABORTED);
    return refuse("%s: %s", collective->signature.name,
                  zcoll_set_id(set->handle) < 0
                      ? "the set is not registered; it was removed, or never added"
                      : "this rank is not in the set");
}

static bool prepare(call_t *call, const collective_t *collective, const set_t *set,
                    PyObject *const *values)
{
    memset(call, 0, offsetof(call_t, pair));
    call->collective = collective;
    call->set = set->handle;
    call->size = zcoll_set_spec(set->handle).size;
    call->item = (item_t){ZCOLL_U8, 1, false};
    call->views = call->pair;
    return check_member(collective, set) && read_options(call, values) &&
           read_op(values[ARG_OP], &call->op) && read_int(values[ARG_ROOT], &call->peer) &&
           (!collective->prepare || collective->prepare(call, values));
}

static zcoll_status_t run(call_t *call)
{
    PyThreadState *thread = PyEval_SaveThread();
    for (size_t i = 0; i < call->view_count; i++)
        view_pack(&call->views[i]);
    const zcoll_status_t status = call->collective->run(call);
    if (status == ZCOLL_OK && !call->options.request)
        call_unpack(call);
    PyEval_RestoreThread(thread);
    return status;
}

static PyObject *perform_now(const collective_t *collective, set_t *set, PyObject *const *values)
{
    call_t call;
    const bool done = prepare(&call, collective, set, values) && check(run(&call));
    PyObject *result = done ? call_result(&call) : NULL;
    call_release(&call);
    return result;
}

static PyObject *start(const collective_t *collective, set_t *set, PyObject *const *values)
{
    pending_t *pending;
    PyObject *request = request_new(set->device, &pending);
    if (!request)
        return NULL;
    if (prepare(&pending->call, collective, set, values)) {
        pending->call.options.request = &pending->handle;
        if (check(run(&pending->call)))
            return request;
    }
    Py_DECREF(request);
    return NULL;
}

PyObject *call_perform(const collective_t *collective, set_t *set, PyObject *const *args,
                       Py_ssize_t count, PyObject *keywords)
{
    PyObject *values[ARG_END] = {0};
    bool asynchronous = false;
    if (!arguments_sort(&collective->signature, args, count, keywords, values) ||
        !read_flag(values[ARG_ASYNC_OP], &asynchronous) || !device_enter(set->device))
        return NULL;
    PyObject *result = (asynchronous ? start : perform_now)(collective, set, values);
    device_leave(set->device);
    return result;
}

void call_unpack(const call_t *call)
{
    for (size_t i = 0; i < call->view_count; i++)
        view_unpack(&call->views[i]);
}

PyObject *call_result(const call_t *call)
{
    return call->collective->result ? call->collective->result(call) : Py_NewRef(Py_None);
}

void call_release(call_t *call)
{
    for (size_t i = 0; i < call->view_count; i++)
        view_close(&call->views[i]);
    if (call->views != call->pair)
        free(call->views);
    free(call->counts);
    free(call->recv_counts);
    free(call->tensors);
    free(call->discovered);
    free(call->subdiv_offsets);
}
