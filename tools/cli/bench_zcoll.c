/* The benchmark's backend for zcoll. */
#include "bench_backend.h"

#include "arguments.h"
#include "bench_cuda.h"

#include <stdlib.h>
#include <string.h>

static zcoll_device_t *device;
static zcoll_set_t *world;
static int rank, ranks;
static const bench_gpu_t *gpu;

static zcoll_options_t own_options;  /* for the benchmark's barriers and totals */
static zcoll_options_t call_options; /* for the prepared call */
static zcoll_request_t *request;

static void *discovered;
static size_t *discovered_counts;

static void must(zcoll_status_t status)
{
    if (status != ZCOLL_OK)
        fail("%s", zcoll_last_error());
}

backend_t backend_open(const bench_options_t *options)
{
    zcoll_config_t *config;
    must(zcoll_config_from_env(&config));
    if (options->link >= 0)
        config->link = options->link;
    const char *link = link_names[config->link];
    must(zcoll_device_new(&device, config));
    zcoll_config_destroy(&config);

    world = zcoll_world(device);
    rank = zcoll_rank(world);
    ranks = zcoll_size(world);
    own_options.timeout = options->call.timeout;
    discovered_counts = allocate((size_t)ranks, sizeof *discovered_counts);
    gpu = options->cuda ? bench_cuda_open(options, rank) : NULL;
    return (backend_t){
        .library = "zcoll " ZCOLL_VERSION, .rank = rank, .size = ranks, .link = link, .gpu = gpu};
}

void backend_close(void)
{
    zcoll_device_destroy(&device);
    free(discovered);
    free(discovered_counts);
}

void *backend_alloc(size_t size)
{
    void *buffer;
    must(zcoll_alloc(&buffer, size));
    return buffer;
}

void backend_free(void *buffer)
{
    must(zcoll_free(buffer));
}

const char *backend_prepare(const bench_call_t *call)
{
    call_options = call->options;
    call_options.request = call->async ? &request : NULL;
    return call->collective == SENDRECV && ranks == 1 ? "it takes two ranks" : NULL;
}

static void await(zcoll_request_t **started)
{
    must(zcoll_request_wait(*started));
    zcoll_request_destroy(started);
}

/* The receive is always a request: with all ranks sending first, large messages would deadlock. */
static zcoll_status_t pass_to_next(const bench_call_t *call)
{
    zcoll_request_t *receive;
    const zcoll_options_t later = {.timeout = call_options.timeout, .request = &receive};
    const int previous = rank > 0 ? rank - 1 : ranks - 1;
    const int next = rank + 1 < ranks ? rank + 1 : 0;
    must(zcoll_recv(world, call->recv, call->count, call->type, previous, 0, NULL, &later));
    must(zcoll_send(world, call->send, call->count, call->type, next, 0, &call_options));
    await(&receive);
    return ZCOLL_OK;
}

static zcoll_status_t start(const bench_call_t *call)
{
    const zcoll_options_t *options = &call_options;
    const void *send = call->send;
    void *recv = call->recv;
    const size_t count = call->count;
    const size_t *counts = call->counts;
    const zcoll_type_t type = call->type;

    switch (call->collective) {
    case ALLREDUCE:
        return zcoll_allreduce(world, send, recv, count, type, call->op, options);
    case REDUCE:
        return zcoll_reduce(world, send, recv, count, type, call->op, call->root, options);
    case BROADCAST:
        return zcoll_broadcast(world, recv, count, type, call->root, options);
    case ALLGATHER:
        return zcoll_allgather(world, send, recv, count, type, options);
    case ALLGATHERV:
        return zcoll_allgatherv(world, send, recv, counts, type, options);
    case ALLGATHER_DISCOVER:
        free(discovered);
        return zcoll_allgather_discover(world, send, count, &discovered, discovered_counts, type,
                                        options);
    case REDUCE_SCATTER:
        return zcoll_reduce_scatter(world, send, recv, count, type, call->op, options);
    case REDUCE_SCATTERV:
        return zcoll_reduce_scatterv(world, send, recv, counts, type, call->op, options);
    case GATHER:
        return zcoll_gather(world, send, recv, count, type, call->root, options);
    case GATHERV:
        return zcoll_gatherv(world, send, count, recv, counts, type, call->root, options);
    case SCATTER:
        return zcoll_scatter(world, send, recv, count, type, call->root, options);
    case SCATTERV:
        return zcoll_scatterv(world, send, counts, recv, count, type, call->root, options);
    case ALLTOALL:
        return zcoll_alltoall(world, send, recv, count, type, options);
    case ALLTOALLV:
        return zcoll_alltoallv(world, send, counts, recv, counts, type, options);
    case SENDRECV:
        return pass_to_next(call);
    case ALLREDUCE_GROUPED:
        return zcoll_allreduce_grouped(world, call->tensors, call->tensor_count, type, call->op,
                                       options);
    case BROADCAST_GROUPED:
        return zcoll_broadcast_grouped(world, call->tensors, call->tensor_count, type, call->root,
                                       options);
    default:
        return zcoll_barrier(world, options);
    }
}

void backend_call(const bench_call_t *call)
{
    must(start(call));
    if (call->async)
        await(&request);
}

/* With wrong counts nothing is copied, so every element counts as wrong. */
void backend_collect(const bench_call_t *call)
{
    if (call->collective != ALLGATHER_DISCOVER ||
        memcmp(discovered_counts, call->counts, (size_t)ranks * sizeof *call->counts) != 0)
        return;
    size_t total = 0;
    for (int i = 0; i < ranks; i++)
        total += call->counts[i];
    if (total > 0 && gpu)
        gpu->copy(call->recv, discovered, total * type_infos[call->type].size);
    else if (total > 0)
        memcpy(call->recv, discovered, total * type_infos[call->type].size);
}

void backend_barrier(void)
{
    must(zcoll_barrier(world, &own_options));
}

double backend_combine(double value, zcoll_op_t op)
{
    must(zcoll_allreduce(world, &value, &value, 1, ZCOLL_F64, op, &own_options));
    return value;
}
