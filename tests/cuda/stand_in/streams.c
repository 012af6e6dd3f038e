#include "tests/cuda/stand_in/state.h"

#include <sched.h>

typedef struct item {
    struct item *prev, *next;
    work_t *work; /* or NULL, for an event */
    cu_event_t event;
    _Alignas(16) char data[];
} item_t;

struct CUstream_st {
    cu_context_t context;
    item_t *items; /* the first may be running */
    pthread_cond_t filled;
    bool capturing, destroyed;
};

struct CUevent_st {
    cu_context_t context;
    int records; /* that are still queued */
};

static int running;

static bool call_host(cu_context_t context, void *data);

void await_running_work(void)
{
    while (running)
        pthread_cond_wait(&changed, &big_lock);
}

static void run_item(cu_stream_t stream, item_t *item)
{
    if (item->event) {
        item->event->records--;
        return;
    }
    const bool on_gpu = item->work != call_host;
    if (on_gpu && stand_in_controls.fault_after && --stand_in_controls.fault_after == 0)
        stream->context->fault = ZCOLL_CUDA_ERROR_ILLEGAL_ADDRESS;
    if (!stream->context->fault) {
        running += on_gpu;
        pthread_mutex_unlock(&big_lock);
        sched_yield(); /* whoever does not wait for this work gets there first */
        const bool ran = item->work(stream->context, item->data);
        pthread_mutex_lock(&big_lock);
        running -= on_gpu;
        if (!ran)
            stream->context->fault = ZCOLL_CUDA_ERROR_ILLEGAL_ADDRESS;
    }
}

static void *serve(void *argument)
{
    LOCKED;
    cu_stream_t stream = argument;
    while (stream->items || !stream->destroyed) {
        item_t *item = stream->items;
        if (!item) {
            pthread_cond_wait(&stream->filled, &big_lock);
            continue;
        }
        run_item(stream, item);
        DL_DELETE(stream->items, item);
        free(item);
        pthread_cond_broadcast(&changed);
    }
    free(stream);
    return NULL;
}

static cu_stream_t new_stream(void)
{
    cu_stream_t stream = new_object(sizeof *stream);
    stream->context = current_context();
    pthread_cond_init(&stream->filled, NULL);
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve, stream) != 0)
        misuse("no thread for a stream");
    pthread_detach(thread);
    return stream;
}

/* No stream waits for the legacy one, or it for them. */
static cu_stream_t resolve(cu_stream_t stream)
{
    static _Thread_local cu_stream_t per_thread[GPUS];
    if (stream && stream != TEST_STREAM_LEGACY && stream != TEST_STREAM_PER_THREAD)
        return stream;
    cu_context_t context = current_context();
    if (!context)
        return NULL;
    cu_stream_t *place =
        stream == TEST_STREAM_PER_THREAD ? &per_thread[context->gpu] : &context->legacy_stream;
    if (!*place)
        *place = new_stream();
    return *place;
}

#define RESOLVE(stream) REQUIRE(((stream) = resolve(stream)), INVALID_CONTEXT)

static item_t *append(cu_stream_t stream, size_t size)
{
    item_t *item = calloc(1, sizeof *item + size);
    if (!item || stream->capturing)
        misuse(item ? "work was put on a stream that is being captured" : "out of memory");
    DL_APPEND(stream->items, item);
    pthread_cond_signal(&stream->filled);
    return item;
}

cu_result_t enqueue(cu_stream_t stream, work_t *work, const void *data, size_t size)
{
    RESOLVE(stream);
    REQUIRE(stream->context == current_context(), INVALID_HANDLE);
    if (stream->context->fault)
        return stream->context->fault;
    item_t *item = append(stream, size);
    item->work = work;
    memcpy(item->data, data, size);
    return 0;
}

/* ---- Streams ---- */

cu_result_t cuStreamCreate(cu_stream_t *stream, unsigned flags)
{
    LOCKED_IN_CONTEXT;
    REQUIRE(flags == ZCOLL_CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    *stream = new_stream();
    return 0;
}

cu_result_t cuStreamDestroy_v2(cu_stream_t stream)
{
    LOCKED;
    stream->destroyed = true;
    pthread_cond_signal(&stream->filled);
    return 0;
}

cu_result_t cuStreamGetCtx(cu_stream_t stream, cu_context_t *context)
{
    LOCKED;
    RESOLVE(stream);
    *context = stream->context;
    return 0;
}

cu_result_t cuStreamSynchronize(cu_stream_t stream)
{
    LOCKED;
    RESOLVE(stream);
    while (stream->items)
        pthread_cond_wait(&changed, &big_lock);
    return stream->context->fault;
}

typedef struct {
    void (*function)(void *);
    void *argument;
} host_call_t;

static bool call_host(cu_context_t context, void *data)
{
    (void)context;
    const host_call_t *call = data;
    call->function(call->argument);
    return true;
}

cu_result_t cuLaunchHostFunc(cu_stream_t stream, void (*function)(void *), void *argument)
{
    LOCKED;
    return enqueue(stream, call_host, &(host_call_t){function, argument}, sizeof(host_call_t));
}

/* ---- Capture, as far as being seen to go on ---- */

static cu_result_t set_capturing(cu_stream_t stream, bool capturing)
{
    LOCKED;
    RESOLVE(stream);
    stream->capturing = capturing;
    return 0;
}

cu_result_t cuStreamBeginCapture_v2(cu_stream_t stream, unsigned mode)
{
    (void)mode;
    return set_capturing(stream, true);
}

cu_result_t cuStreamEndCapture(cu_stream_t stream, cu_graph_t *graph)
{
    *graph = NULL;
    return set_capturing(stream, false);
}

cu_result_t cuStreamIsCapturing(cu_stream_t stream, unsigned *status)
{
    LOCKED;
    RESOLVE(stream);
    *status = stream->capturing;
    return 0;
}

/* ---- Events ---- */

cu_result_t cuEventCreate(cu_event_t *event, unsigned flags)
{
    LOCKED_IN_CONTEXT;
    REQUIRE(flags == ZCOLL_CU_EVENT_DISABLE_TIMING, INVALID_VALUE);
    *event = new_object(sizeof **event);
    (*event)->context = current_context();
    return 0;
}

cu_result_t cuEventRecord(cu_event_t event, cu_stream_t stream)
{
    LOCKED;
    RESOLVE(stream);
    REQUIRE(event->context == stream->context, INVALID_HANDLE);
    append(stream, 0)->event = event;
    event->records++;
    return stream->context->fault;
}

cu_result_t cuEventQuery(cu_event_t event)
{
    sched_yield(); /* streams need a core here, which a GPU's do not */
    LOCKED;
    return event->records ? ZCOLL_CUDA_ERROR_NOT_READY : event->context->fault;
}
