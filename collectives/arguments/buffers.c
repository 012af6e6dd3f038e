/* The counts and buffers of a call. */
#include "collectives/arguments/parts.h"

/* Beyond any real buffer, yet small enough that offsets of widened elements cannot overflow. */
static const size_t MAX_BYTES = SIZE_MAX / 4;

static zcoll_status_t check_size(const zcoll_args_t *args, size_t count, size_t times)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, times * args->element_size, &bytes) || bytes > MAX_BYTES)
        return zcoll_fail(ZCOLL_EINVAL, "a count of %zu is more than memory can hold", count);
    return ZCOLL_OK;
}

/* `counts` has `length` entries, `stride` bytes apart. */
static zcoll_status_t read_blocks(const zcoll_args_t *args, zcoll_blocks_t *blocks,
                                  const size_t *counts, size_t length, size_t stride)
{
    if (!counts)
        return zcoll_fail(ZCOLL_EINVAL, "a list of counts is NULL");
    *blocks = (zcoll_blocks_t){.starts = malloc((length + 1) * sizeof(size_t))};
    if (!blocks->starts)
        return zcoll_out_of_memory();
    const size_t max_count = MAX_BYTES / args->element_size;
    size_t total = blocks->starts[0] = 0;
    for (size_t i = 0; i < length; i++) {
        const size_t count = *(const size_t *)((const char *)counts + i * stride);
        if (count > max_count - total)
            return zcoll_fail(ZCOLL_EINVAL,
                              "with %zu at index %zu, the counts are more than "
                              "memory can hold",
                              count, i);
        blocks->starts[i + 1] = total += count;
        blocks->longest = MAX(blocks->longest, count);
    }
    return ZCOLL_OK;
}

static bool overlap(const void *one, size_t one_size, const void *other, size_t other_size)
{
    return one_size && other_size && (uintptr_t)one < (uintptr_t)other + other_size &&
           (uintptr_t)other < (uintptr_t)one + one_size;
}

static zcoll_status_t check_buffers(const void *send, size_t send_size, const void *recv,
                                    size_t recv_size, bool in_place)
{
    if ((send_size && !send) || (recv_size && !recv))
        return zcoll_fail(ZCOLL_EINVAL, "the %s buffer is NULL",
                          recv_size && !recv ? "output" : "input");
    if (!in_place && overlap(send, send_size, recv, recv_size))
        return zcoll_fail(ZCOLL_EINVAL, "the input and the output overlap, and not in place");
    return ZCOLL_OK;
}

typedef struct {
    uintptr_t start, end;
    bool written;
} span_t;

static int compare_spans(const void *left, const void *right)
{
    const uintptr_t a = ((const span_t *)left)->start, b = ((const span_t *)right)->start;
    return (a > b) - (a < b);
}

/* No output may overlap another buffer of the group. */
static zcoll_status_t check_tensors_apart(const zcoll_args_t *args)
{
    const zcoll_extras_t *extras = args->extras;
    /* A training loop passes the same list at every step; sorting it costs as much as the call. */
    static _Thread_local uint64_t last_checked;
    const uint64_t list =
        zcoll_hash(extras->tensors, extras->tensor_count * sizeof(zcoll_tensor_t), 0) +
        args->element_size;
    if (list == last_checked)
        return ZCOLL_OK;

    span_t *spans = malloc(2 * extras->tensor_count * sizeof *spans);
    if (!spans)
        return zcoll_out_of_memory();
    size_t count = 0;
    for (size_t i = 0; i < extras->tensor_count; i++) {
        const zcoll_tensor_t *tensor = &extras->tensors[i];
        const uintptr_t send = (uintptr_t)tensor->send, recv = (uintptr_t)tensor->recv;
        const size_t size = tensor->count * args->element_size;
        if (size && (!send || !recv)) {
            free(spans);
            return zcoll_fail(ZCOLL_EINVAL, "a buffer of tensor %zu is NULL", i);
        }
        if (size)
            spans[count++] = (span_t){recv, recv + size, true};
        if (size && send != recv)
            spans[count++] = (span_t){send, send + size, false};
    }
    qsort(spans, count, sizeof *spans, compare_spans);
    bool apart = true;
    uintptr_t used_end = 0, written_end = 0;
    for (size_t i = 0; i < count && apart; i++) {
        apart = spans[i].start >= (spans[i].written ? used_end : written_end);
        used_end = MAX(used_end, spans[i].end);
        written_end = spans[i].written ? spans[i].end : written_end;
    }
    free(spans);
    if (!apart)
        return zcoll_fail(ZCOLL_EINVAL, "an output overlaps another buffer of the group");
    last_checked = list;
    return ZCOLL_OK;
}

static zcoll_status_t read_tensors(zcoll_args_t *args, const zcoll_order_t *order)
{
    const size_t length = order->tensor_count;
    if (!order->tensors || length > MAX_BYTES / sizeof(span_t) / 2)
        return zcoll_fail(ZCOLL_EINVAL, "the list of %zu tensors is NULL or too long", length);
    ZCOLL_TRY(zcoll_args_need_extras(args));
    zcoll_tensor_t *tensors = zcoll_duplicate(order->tensors, length * sizeof *tensors);
    if (!tensors)
        return zcoll_out_of_memory();
    args->extras->tensors = tensors;
    args->extras->tensor_count = length;
    for (size_t i = 0; i < length && order->collective == ZCOLL_BROADCAST; i++)
        tensors[i].send = tensors[i].recv;
    ZCOLL_TRY(read_blocks(args, &args->blocks, &tensors->count, length, sizeof *tensors));
    zcoll_args_digest(args, args->blocks.starts, (length + 1) * sizeof(size_t));
    args->signature.count = args->count = zcoll_block_start(&args->blocks, length);
    return check_tensors_apart(args);
}

/* A call with one buffer of all blocks, and one of this rank's. */
static zcoll_status_t read_whole_and_block(zcoll_args_t *args, const zcoll_order_t *order,
                                           const zcoll_members_t *members, bool gathers,
                                           bool uneven)
{
    const size_t size = (size_t)members->size, self = (size_t)members->self;
    const zcoll_traits_t *traits = &zcoll_traits[order->collective];
    const bool has_whole = !traits->rooted || args->peer == members->self;
    args->blocks = (zcoll_blocks_t){.each = order->count, .longest = order->count};
    if (uneven && has_whole) {
        ZCOLL_TRY(read_blocks(args, &args->blocks, order->counts, size, sizeof(size_t)));
        if (traits->pairwise_counts && order->counts[self] != order->count)
            return zcoll_fail(ZCOLL_EINVAL, "the root's own count is %zu, but its list says %zu",
                              order->count, order->counts[self]);
        args->count = order->counts[self];
        if (traits->pairwise_counts)
            args->pairs_digest = zcoll_hash(order->counts, size * sizeof(size_t), 0);
    } else {
        ZCOLL_TRY(check_size(args, order->count, uneven ? 1 : size));
    }
    if (uneven && !traits->pairwise_counts) {
        zcoll_args_digest(args, args->blocks.starts, (size + 1) * sizeof(size_t));
        args->signature.count = zcoll_block_start(&args->blocks, size);
    }

    const size_t block = args->count * args->element_size;
    const size_t whole =
        has_whole ? zcoll_block_start(&args->blocks, size) * args->element_size : 0;
    const size_t offset = whole ? zcoll_block_start(&args->blocks, self) * args->element_size : 0;
    if (offset && args->send && args->send == args->recv) {
        if (gathers)
            args->send += offset;
        else
            args->recv += offset;
    }
    const uintptr_t send = (uintptr_t)args->send, recv = (uintptr_t)args->recv;
    return gathers ? check_buffers(args->send, block, args->recv, whole, send == recv + offset)
                   : check_buffers(args->send, whole, args->recv, block, recv == send + offset);
}

static zcoll_status_t read_alltoallv(zcoll_args_t *args, const zcoll_order_t *order,
                                     const zcoll_members_t *members)
{
    const size_t size = (size_t)members->size;
    ZCOLL_TRY(zcoll_args_need_extras(args));
    zcoll_blocks_t *sent = &args->blocks, *received = &args->extras->recv_blocks;
    ZCOLL_TRY(read_blocks(args, sent, order->counts, size, sizeof(size_t)));
    ZCOLL_TRY(read_blocks(args, received, order->recv_counts, size, sizeof(size_t)));
    if (order->counts[members->self] != order->recv_counts[members->self])
        return zcoll_fail(ZCOLL_EINVAL, "this rank sends itself %zu elements, but expects %zu",
                          order->counts[members->self], order->recv_counts[members->self]);
    args->pairs_digest = zcoll_hash(order->recv_counts, size * sizeof(size_t),
                                    zcoll_hash(order->counts, size * sizeof(size_t), 0));
    const bool in_place = args->send == args->recv &&
                          memcmp(order->counts, order->recv_counts, size * sizeof(size_t)) == 0;
    return check_buffers(args->send, zcoll_block_start(sent, size) * args->element_size, args->recv,
                         zcoll_block_start(received, size) * args->element_size, in_place);
}

static zcoll_status_t begin_discovery(zcoll_args_t *args, const zcoll_order_t *order)
{
    if (!order->allocated || !order->recv)
        return zcoll_fail(ZCOLL_EINVAL, "the place for the result or for the counts is NULL");
    ZCOLL_TRY(check_size(args, order->count, 1));
    ZCOLL_TRY(check_buffers(order->send, order->count, NULL, 0, false));
    ZCOLL_TRY(zcoll_args_need_extras(args));
    zcoll_extras_t *extras = args->extras;
    extras->discovery.pending = true;
    extras->discovery.count = order->count;
    extras->discovery.send = order->send;
    extras->discovery.recv = order->allocated;
    *order->allocated = NULL;

    _Static_assert(sizeof(size_t) == sizeof(uint64_t), "counts travel as 64-bit integers");
    args->type = ZCOLL_U64;
    args->element_size = sizeof(uint64_t);
    args->send = (const char *)&extras->discovery.count;
    args->count = args->blocks.each = args->blocks.longest = 1;
    args->signature.count = 0;
    return ZCOLL_OK;
}

zcoll_status_t zcoll_args_end_discovery(zcoll_args_t *args, const zcoll_members_t *members)
{
    zcoll_extras_t *extras = args->extras;
    const size_t size = (size_t)members->size;
    extras->discovery.pending = false;
    args->type = args->signature.type;
    args->element_size =
        args->type == ZCOLL_STRUCT ? extras->reducer.element_size : zcoll_type_size(args->type);
    ZCOLL_TRY(read_blocks(args, &args->blocks, (const size_t *)args->recv, size, sizeof(size_t)));
    args->send = extras->discovery.send;
    args->count = extras->discovery.count;
    args->recv = extras->discovery.allocated =
        malloc(MAX(args->blocks.starts[size] * args->element_size, 1));
    return args->recv ? ZCOLL_OK : zcoll_out_of_memory();
}

zcoll_status_t zcoll_args_read_buffers(zcoll_args_t *args, const zcoll_order_t *order,
                                       const zcoll_members_t *members)
{
    const zcoll_collective_t collective = order->collective;
    size_t times = 1;
    switch (collective) {
    case ZCOLL_ALLGATHER:
    case ZCOLL_GATHER:
        return read_whole_and_block(args, order, members, true, false);
    case ZCOLL_ALLGATHERV:
    case ZCOLL_GATHERV:
        return read_whole_and_block(args, order, members, true, true);
    case ZCOLL_REDUCE_SCATTER:
    case ZCOLL_SCATTER:
        return read_whole_and_block(args, order, members, false, false);
    case ZCOLL_REDUCE_SCATTERV:
    case ZCOLL_SCATTERV:
        return read_whole_and_block(args, order, members, false, true);
    case ZCOLL_ALLGATHER_DISCOVER:
        return begin_discovery(args, order);
    case ZCOLL_ALLTOALLV:
        return read_alltoallv(args, order, members);
    case ZCOLL_ALLTOALL:
        args->blocks.each = args->blocks.longest = order->count;
        times = (size_t)members->size;
        break;
    default:
        break;
    }
    if (order->tensor_count)
        return read_tensors(args, order);
    ZCOLL_TRY(check_size(args, order->count, times));
    const size_t size = order->count * times * args->element_size;
    const bool writes =
        collective != ZCOLL_SEND && (collective != ZCOLL_REDUCE || args->peer == members->self);
    return check_buffers(args->send, collective == ZCOLL_RECV ? 0 : size, args->recv,
                         writes ? size : 0, args->send == args->recv);
}

uint64_t zcoll_args_pair_count(const zcoll_args_t *args, int self, int from, int to)
{
    switch (args->signature.collective) {
    case ZCOLL_GATHERV:
        return to == args->peer ? zcoll_block_count(&args->blocks, (size_t)from) : 0;
    case ZCOLL_SCATTERV:
        return from == args->peer ? zcoll_block_count(&args->blocks, (size_t)to) : 0;
    case ZCOLL_ALLTOALLV:
        return from == self ? zcoll_block_count(&args->blocks, (size_t)to)
                            : zcoll_block_count(&args->extras->recv_blocks, (size_t)from);
    default:
        return args->signature.count;
    }
}
