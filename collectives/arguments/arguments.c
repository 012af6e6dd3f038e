/* From an order to arguments: the type, the op and the peer. */
#include "collectives/arguments/parts.h"
#include "collectives/cuda/driver.h"
#include "collectives/cuda/nccl.h"

int zcoll_position_of(const zcoll_members_t *members, int rank)
{
    if (rank >= 0 && rank < members->size && members->ranks[rank] == rank)
        return rank;
    const int *found =
        bsearch(&rank, members->ranks, (size_t)members->size, sizeof rank, zcoll_compare_ints);
    return found ? (int)(found - members->ranks) : -1;
}

zcoll_status_t zcoll_args_need_extras(zcoll_args_t *args)
{
    if (args->extras)
        return ZCOLL_OK;
    /* calloc() would pass by the per-thread cache. */
    if (!(args->extras = malloc(sizeof *args->extras)))
        return zcoll_out_of_memory();
    memset(args->extras, 0, offsetof(zcoll_extras_t, offsets));
    args->extras->key_name[0] = '\0';
    return ZCOLL_OK;
}

void zcoll_args_free(zcoll_args_t *args)
{
    if (args->lane)
        args->lane->memory->close(args->lane, true);
    if (args->blocks.starts)
        free(args->blocks.starts);
    if (args->extras) {
        free(args->extras->tensors);
        free(args->extras->recv_blocks.starts);
        free(args->extras->discovery.allocated);
        free(args->extras);
    }
}

void zcoll_args_digest(zcoll_args_t *args, const void *bytes, size_t size)
{
    args->signature.digest = zcoll_hash(bytes, size, args->signature.digest);
}

static zcoll_status_t read_struct(zcoll_args_t *args, const zcoll_reducer_t *reducer, bool reduces)
{
    if (!reducer || (reduces && !reducer->combine))
        return zcoll_fail(ZCOLL_EINVAL, "ZCOLL_STRUCT needs a reducer in the options");
    if (reducer->element_size == 0 || reducer->element_size > ZCOLL_MAX_ELEMENT_SIZE)
        return zcoll_fail(ZCOLL_EINVAL, "the reducer's element_size is %zu; it must be 1 to %d",
                          reducer->element_size, ZCOLL_MAX_ELEMENT_SIZE);
    ZCOLL_TRY(zcoll_args_need_extras(args));
    args->extras->reducer = *reducer;
    args->element_size = reducer->element_size;
    zcoll_args_digest(args, &args->element_size, sizeof args->element_size);
    return ZCOLL_OK;
}

static zcoll_status_t check_op(zcoll_type_t type, zcoll_op_t op)
{
    if (!zcoll_op_name(op))
        return zcoll_fail(ZCOLL_EINVAL, "%d is not a zcoll_op_t", (int)op);
    const bool bitwise = op == ZCOLL_AND || op == ZCOLL_OR || op == ZCOLL_XOR;
    if ((bitwise && type <= ZCOLL_F64) || (op == ZCOLL_AVG && type == ZCOLL_BOOL) ||
        (op == ZCOLL_CUSTOM) != (type == ZCOLL_STRUCT))
        return zcoll_fail(ZCOLL_EINVAL, "the op %s does not apply to the type %s",
                          zcoll_op_name(op), zcoll_type_name(type));
    return ZCOLL_OK;
}

static zcoll_status_t read_peer(zcoll_args_t *args, const zcoll_order_t *order,
                                const zcoll_members_t *members)
{
    const bool rooted = order->collective < ZCOLL_SEND;
    args->peer = zcoll_position_of(members, order->peer);
    args->signature.root = rooted ? order->peer : 0;
    if (order->collective == ZCOLL_RECV && order->peer == ZCOLL_ANY_RANK)
        return members->size > 1 ? ZCOLL_OK
                                 : zcoll_fail(ZCOLL_EINVAL, "the set has no other rank to send");
    if (args->peer < 0)
        return zcoll_fail(ZCOLL_EINVAL, "the %s, world rank %d, is not among the set's %d ranks",
                          rooted ? "root" : "peer", order->peer, members->size);
    if (!rooted && args->peer == members->self)
        return zcoll_fail(ZCOLL_EINVAL, "rank %d cannot exchange messages with itself",
                          order->peer);
    return ZCOLL_OK;
}

static zcoll_status_t read_order(zcoll_args_t *args, const zcoll_order_t *order,
                                 const zcoll_members_t *members, const zcoll_options_t *options)
{
    const zcoll_traits_t *traits = &zcoll_traits[order->collective];
    if (order->type == ZCOLL_STRUCT)
        ZCOLL_TRY(read_struct(args, options ? options->reducer : NULL, traits->reduces));
    else if (args->element_size == 0)
        return zcoll_fail(ZCOLL_EINVAL, "%d is not a zcoll_type_t", (int)order->type);
    if (traits->reduces)
        ZCOLL_TRY(check_op(order->type, order->op));
    if (traits->rooted || order->collective >= ZCOLL_SEND)
        ZCOLL_TRY(read_peer(args, order, members));
    if (options)
        ZCOLL_TRY(zcoll_args_read_options(args, options));
    ZCOLL_TRY(zcoll_args_read_buffers(args, order, members));
    if (options && options->hint == ZCOLL_HINT_NCCL && !args->key &&
        zcoll_nccl_has(&args->signature))
        args->signature.flags |= ZCOLL_FLAG_NCCL;
    zcoll_cuda_notice();
    return atomic_load_explicit(&zcoll_device_memory, memory_order_relaxed)
               ? zcoll_args_open_lane(args, order, options ? options->stream : NULL)
               : ZCOLL_OK;
}

zcoll_status_t zcoll_args_init(zcoll_args_t *args, const zcoll_order_t *order,
                               const zcoll_members_t *members, const zcoll_options_t *options)
{
    args->signature = (zcoll_signature_t){
        .collective = order->collective,
        .type = order->type,
        .op = order->op,
        .count = zcoll_traits[order->collective].pairwise_counts ? 0 : order->count};
    args->type = order->type;
    args->peer = 0;
    args->element_size = zcoll_type_size(order->type);
    args->send = order->send;
    args->recv = order->recv;
    args->count = order->count;
    args->blocks = (zcoll_blocks_t){0};
    args->pairs_digest = 0;
    args->key = order->tag;
    args->timeout = 0;
    args->sender = order->sender;
    args->extras = NULL;
    args->lane = NULL;

    const zcoll_status_t status = read_order(args, order, members, options);
    if (status == ZCOLL_OK)
        return ZCOLL_OK;
    zcoll_args_free(args);
    return zcoll_fail(status, "%s: %s", zcoll_traits[order->collective].name, zcoll_last_error());
}
