/* Each public collective, as an order for the one entry point. */
#include "actors/device/device.h"

#define CALL(collective_, ...)                                                                     \
    zcoll_call(set, &(zcoll_order_t){.collective = (collective_), __VA_ARGS__}, options)
#define MOVE(collective_, ...)                                                                     \
    CALL(collective_, .type = type, .send = send, .recv = recv, __VA_ARGS__)

zcoll_status_t zcoll_allreduce(zcoll_set_t *set, const void *send, void *recv, size_t count,
                               zcoll_type_t type, zcoll_op_t op, const zcoll_options_t *options)
{
    return MOVE(ZCOLL_ALLREDUCE, .count = count, .op = op);
}

zcoll_status_t zcoll_reduce(zcoll_set_t *set, const void *send, void *recv, size_t count,
                            zcoll_type_t type, zcoll_op_t op, int root,
                            const zcoll_options_t *options)
{
    return MOVE(ZCOLL_REDUCE, .count = count, .op = op, .peer = root);
}

zcoll_status_t zcoll_broadcast(zcoll_set_t *set, void *buffer, size_t count, zcoll_type_t type,
                               int root, const zcoll_options_t *options)
{
    return CALL(ZCOLL_BROADCAST, .type = type, .send = buffer, .recv = buffer, .count = count,
                .peer = root);
}

zcoll_status_t zcoll_barrier(zcoll_set_t *set, const zcoll_options_t *options)
{
    return CALL(ZCOLL_BARRIER, .type = ZCOLL_U8);
}

zcoll_status_t zcoll_allgather(zcoll_set_t *set, const void *send, void *recv,
                               size_t count_per_rank, zcoll_type_t type,
                               const zcoll_options_t *options)
{
    return MOVE(ZCOLL_ALLGATHER, .count = count_per_rank);
}

zcoll_status_t zcoll_allgatherv(zcoll_set_t *set, const void *send, void *recv,
                                const size_t *counts, zcoll_type_t type,
                                const zcoll_options_t *options)
{
    return MOVE(ZCOLL_ALLGATHERV, .counts = counts);
}

zcoll_status_t zcoll_allgather_discover(zcoll_set_t *set, const void *send, size_t count,
                                        void **recv, size_t *counts, zcoll_type_t type,
                                        const zcoll_options_t *options)
{
    return CALL(ZCOLL_ALLGATHER_DISCOVER, .type = type, .send = send, .recv = counts,
                .count = count, .allocated = recv);
}

zcoll_status_t zcoll_reduce_scatter(zcoll_set_t *set, const void *send, void *recv,
                                    size_t count_per_rank, zcoll_type_t type, zcoll_op_t op,
                                    const zcoll_options_t *options)
{
    return MOVE(ZCOLL_REDUCE_SCATTER, .count = count_per_rank, .op = op);
}

zcoll_status_t zcoll_reduce_scatterv(zcoll_set_t *set, const void *send, void *recv,
                                     const size_t *counts, zcoll_type_t type, zcoll_op_t op,
                                     const zcoll_options_t *options)
{
    return MOVE(ZCOLL_REDUCE_SCATTERV, .counts = counts, .op = op);
}

zcoll_status_t zcoll_gather(zcoll_set_t *set, const void *send, void *recv, size_t count_per_rank,
                            zcoll_type_t type, int root, const zcoll_options_t *options)
{
    return MOVE(ZCOLL_GATHER, .count = count_per_rank, .peer = root);
}

zcoll_status_t zcoll_gatherv(zcoll_set_t *set, const void *send, size_t send_count, void *recv,
                             const size_t *recv_counts, zcoll_type_t type, int root,
                             const zcoll_options_t *options)
{
    return MOVE(ZCOLL_GATHERV, .count = send_count, .counts = recv_counts, .peer = root);
}

zcoll_status_t zcoll_scatter(zcoll_set_t *set, const void *send, void *recv, size_t count_per_rank,
                             zcoll_type_t type, int root, const zcoll_options_t *options)
{
    return MOVE(ZCOLL_SCATTER, .count = count_per_rank, .peer = root);
}

zcoll_status_t zcoll_scatterv(zcoll_set_t *set, const void *send, const size_t *send_counts,
                              void *recv, size_t recv_count, zcoll_type_t type, int root,
                              const zcoll_options_t *options)
{
    return MOVE(ZCOLL_SCATTERV, .count = recv_count, .counts = send_counts, .peer = root);
}

zcoll_status_t zcoll_alltoall(zcoll_set_t *set, const void *send, void *recv, size_t count_per_rank,
                              zcoll_type_t type, const zcoll_options_t *options)
{
    return MOVE(ZCOLL_ALLTOALL, .count = count_per_rank);
}

zcoll_status_t zcoll_alltoallv(zcoll_set_t *set, const void *send, const size_t *send_counts,
                               void *recv, const size_t *recv_counts, zcoll_type_t type,
                               const zcoll_options_t *options)
{
    return MOVE(ZCOLL_ALLTOALLV, .counts = send_counts, .recv_counts = recv_counts);
}

zcoll_status_t zcoll_allreduce_grouped(zcoll_set_t *set, const zcoll_tensor_t *tensors,
                                       size_t tensor_count, zcoll_type_t type, zcoll_op_t op,
                                       const zcoll_options_t *options)
{
    return CALL(ZCOLL_ALLREDUCE, .type = type, .op = op, .tensors = tensors,
                .tensor_count = tensor_count);
}

zcoll_status_t zcoll_broadcast_grouped(zcoll_set_t *set, const zcoll_tensor_t *tensors,
                                       size_t tensor_count, zcoll_type_t type, int root,
                                       const zcoll_options_t *options)
{
    return CALL(ZCOLL_BROADCAST, .type = type, .peer = root, .tensors = tensors,
                .tensor_count = tensor_count);
}

zcoll_status_t zcoll_send(zcoll_set_t *set, const void *buffer, size_t count, zcoll_type_t type,
                          int destination, uint64_t tag, const zcoll_options_t *options)
{
    return CALL(ZCOLL_SEND, .type = type, .send = buffer, .count = count, .peer = destination,
                .tag = tag);
}

zcoll_status_t zcoll_recv(zcoll_set_t *set, void *buffer, size_t count, zcoll_type_t type,
                          int source, uint64_t tag, int *sender, const zcoll_options_t *options)
{
    return CALL(ZCOLL_RECV, .type = type, .recv = buffer, .count = count, .peer = source,
                .tag = tag, .sender = sender);
}
