/* For each collective: its Python signature, the lengths that its arrays need, and its C call. */
#include "collectives.h"

#include "operands.h"

enum {
    ANY_CALL = BIT(ARG_TIMEOUT) | BIT(ARG_ASYNC_OP),
    COLLECTIVE = ANY_CALL | BIT(ARG_KEY) | BIT(ARG_HINT),
    REDUCTION = COLLECTIVE | BIT(ARG_REPRODUCIBLE),
};

/* ---- Reductions and broadcast ---- */

static bool prepare_allreduce(call_t *call, PyObject *const *values)
{
    return open_pair_or_lists(call, values[ARG_ARRAY], values[ARG_OUT], true) &&
           check_reducible(call);
}

static zcoll_status_t run_allreduce(call_t *call)
{
    if (call->tensors)
        return zcoll_allreduce_grouped(call->set, call->tensors, call->tensor_count,
                                       call->item.type, call->op, &call->options);
    return zcoll_allreduce(call->set, call->send, call->recv, call->count, call->item.type,
                           call->op, &call->options);
}

const collective_t allreduce_call = {{"allreduce",
                                      1,
                                      2,
                                      {ARG_ARRAY, ARG_OP},
                                      REDUCTION | BIT(ARG_OUT) | BIT(ARG_BF16_WIRE) |
                                          BIT(ARG_SUBDIV_OFFSETS) | BIT(ARG_MAX_SUBDIVS)},
                                     prepare_allreduce,
                                     run_allreduce,
                                     NULL};

static bool prepare_reduce(call_t *call, PyObject *const *values)
{
    return open_pair(call, values[ARG_ARRAY], values[ARG_OUT], is_root(call)) &&
           check_reducible(call);
}

static zcoll_status_t run_reduce(call_t *call)
{
    return zcoll_reduce(call->set, call->send, call->recv, call->count, call->item.type, call->op,
                        call->peer, &call->options);
}

const collective_t reduce_call = {
    {"reduce", 1, 3, {ARG_ARRAY, ARG_OP, ARG_ROOT}, REDUCTION | BIT(ARG_OUT)},
    prepare_reduce,
    run_reduce,
    NULL};

static bool prepare_broadcast(call_t *call, PyObject *const *values)
{
    return open_pair_or_lists(call, values[ARG_ARRAY], NULL, !is_root(call));
}

static zcoll_status_t run_broadcast(call_t *call)
{
    if (call->tensors)
        return zcoll_broadcast_grouped(call->set, call->tensors, call->tensor_count,
                                       call->item.type, call->peer, &call->options);
    return zcoll_broadcast(call->set, call->recv, call->count, call->item.type, call->peer,
                           &call->options);
}

const collective_t broadcast_call = {
    {"broadcast", 1, 2, {ARG_ARRAY, ARG_ROOT}, COLLECTIVE}, prepare_broadcast, run_broadcast, NULL};

static zcoll_status_t run_barrier(call_t *call)
{
    return zcoll_barrier(call->set, &call->options);
}

const collective_t barrier_call = {
    {"barrier", .keyword_only = COLLECTIVE}, NULL, run_barrier, NULL};

/* ---- Blocks ---- */

static bool prepare_allgather(call_t *call, PyObject *const *values)
{
    return open_block_and_whole(call, values, true, true);
}

static zcoll_status_t run_allgather(call_t *call)
{
    if (call->counts)
        return zcoll_allgatherv(call->set, call->send, call->recv, call->counts, call->item.type,
                                &call->options);
    return zcoll_allgather(call->set, call->send, call->recv, call->count, call->item.type,
                           &call->options);
}

const collective_t allgather_call = {
    {"allgather", 2, 2, {ARG_ARRAY, ARG_OUT}, COLLECTIVE | BIT(ARG_COUNTS)},
    prepare_allgather,
    run_allgather,
    NULL};

static bool prepare_discovery(call_t *call, PyObject *const *values)
{
    return open_pair(call, values[ARG_ARRAY], NULL, false) &&
           (call->counts = allocate((size_t)call->size, sizeof *call->counts));
}

static zcoll_status_t run_discovery(call_t *call)
{
    return zcoll_allgather_discover(call->set, call->send, call->count, &call->discovered,
                                    call->counts, call->item.type, &call->options);
}

static PyObject *discovered_blocks(const call_t *call)
{
    PyObject *blocks = PyList_New(call->size);
    const char *start = call->discovered;
    for (int i = 0; blocks && i < call->size; i++) {
        const size_t size = call->counts[i] * zcoll_type_size(call->item.type);
        PyObject *block = PyByteArray_FromStringAndSize(start, (Py_ssize_t)size);
        if (!block || PyList_SetItem(blocks, i, block) != 0)
            Py_CLEAR(blocks);
        start += size;
    }
    return blocks;
}

const collective_t allgather_discover_call = {{"allgather_discover", 1, 1, {ARG_ARRAY}, COLLECTIVE},
                                              prepare_discovery,
                                              run_discovery,
                                              discovered_blocks};

static bool prepare_reduce_scatter(call_t *call, PyObject *const *values)
{
    return open_block_and_whole(call, values, false, true) && check_reducible(call);
}

static zcoll_status_t run_reduce_scatter(call_t *call)
{
    if (call->counts)
        return zcoll_reduce_scatterv(call->set, call->send, call->recv, call->counts,
                                     call->item.type, call->op, &call->options);
    return zcoll_reduce_scatter(call->set, call->send, call->recv, call->count, call->item.type,
                                call->op, &call->options);
}

const collective_t reduce_scatter_call = {
    {"reduce_scatter", 2, 3, {ARG_ARRAY, ARG_OUT, ARG_OP}, REDUCTION | BIT(ARG_COUNTS)},
    prepare_reduce_scatter,
    run_reduce_scatter,
    NULL};

static bool prepare_gather(call_t *call, PyObject *const *values)
{
    return open_block_and_whole(call, values, true, is_root(call));
}

static zcoll_status_t run_gather(call_t *call)
{
    if (call->counts)
        return zcoll_gatherv(call->set, call->send, call->count, call->recv, call->counts,
                             call->item.type, call->peer, &call->options);
    return zcoll_gather(call->set, call->send, call->recv, call->count, call->item.type, call->peer,
                        &call->options);
}

const collective_t gather_call = {
    {"gather", 1, 3, {ARG_ARRAY, ARG_OUT, ARG_ROOT}, COLLECTIVE | BIT(ARG_COUNTS)},
    prepare_gather,
    run_gather,
    NULL};

static bool prepare_scatter(call_t *call, PyObject *const *values)
{
    return open_block_and_whole(call, values, false, is_root(call));
}

static zcoll_status_t run_scatter(call_t *call)
{
    if (call->counts)
        return zcoll_scatterv(call->set, call->send, call->counts, call->recv, call->count,
                              call->item.type, call->peer, &call->options);
    return zcoll_scatter(call->set, call->send, call->recv, call->count, call->item.type,
                         call->peer, &call->options);
}

const collective_t scatter_call = {
    {"scatter", 0, 3, {ARG_ARRAY, ARG_OUT, ARG_ROOT}, COLLECTIVE | BIT(ARG_COUNTS)},
    prepare_scatter,
    run_scatter,
    NULL};

static bool prepare_alltoall(call_t *call, PyObject *const *values)
{
    if (!values[ARG_COUNTS] && !values[ARG_OUT_COUNTS]) {
        if (!open_pair(call, values[ARG_ARRAY], values[ARG_OUT], true))
            return false;
        return call->count % (call->item.parts * (size_t)call->size) == 0 ||
               refuse("alltoall: %zu elements do not divide among %d ranks",
                      call->count / call->item.parts, call->size);
    }
    if (!values[ARG_COUNTS] || !values[ARG_OUT_COUNTS] || !values[ARG_OUT])
        return refuse("alltoall: uneven blocks need out, counts and out_counts");
    const view_t *input = call_open(call, values[ARG_ARRAY], false);
    const view_t *output = input ? call_open(call, values[ARG_OUT], true) : NULL;
    if (!output)
        return false;
    call->send = input->data;
    call->recv = output->data;
    size_t sent, received;
    return read_counts(call, values[ARG_COUNTS], &call->counts, &sent) &&
           read_counts(call, values[ARG_OUT_COUNTS], &call->recv_counts, &received) &&
           check_length(call, "array", input, sent) && check_length(call, "out", output, received);
}

static zcoll_status_t run_alltoall(call_t *call)
{
    if (call->counts)
        return zcoll_alltoallv(call->set, call->send, call->counts, call->recv, call->recv_counts,
                               call->item.type, &call->options);
    return zcoll_alltoall(call->set, call->send, call->recv, call->count / (size_t)call->size,
                          call->item.type, &call->options);
}

const collective_t alltoall_call = {
    {"alltoall", 1, 2, {ARG_ARRAY, ARG_OUT}, COLLECTIVE | BIT(ARG_COUNTS) | BIT(ARG_OUT_COUNTS)},
    prepare_alltoall,
    run_alltoall,
    NULL};

/* ---- Messages ---- */

static bool prepare_send(call_t *call, PyObject *const *values)
{
    return read_int(values[ARG_DESTINATION], &call->peer) &&
           read_tag(values[ARG_TAG], &call->tag) && open_pair(call, values[ARG_ARRAY], NULL, false);
}

static zcoll_status_t run_send(call_t *call)
{
    return zcoll_send(call->set, call->send, call->count, call->item.type, call->peer, call->tag,
                      &call->options);
}

const collective_t send_call = {
    {"send", 2, 3, {ARG_ARRAY, ARG_DESTINATION, ARG_TAG}, ANY_CALL}, prepare_send, run_send, NULL};

static bool prepare_recv(call_t *call, PyObject *const *values)
{
    call->peer = ZCOLL_ANY_RANK;
    return read_int(values[ARG_SOURCE], &call->peer) && read_tag(values[ARG_TAG], &call->tag) &&
           open_pair(call, values[ARG_ARRAY], NULL, true);
}

static zcoll_status_t run_recv(call_t *call)
{
    return zcoll_recv(call->set, call->recv, call->count, call->item.type, call->peer, call->tag,
                      &call->peer, &call->options);
}

static PyObject *sender(const call_t *call)
{
    return PyLong_FromLong(call->peer);
}

const collective_t recv_call = {
    {"recv", 1, 3, {ARG_ARRAY, ARG_SOURCE, ARG_TAG}, ANY_CALL}, prepare_recv, run_recv, sender};
