/* Schedules for buffers that are lent: each rank reads what it needs where it lies, and only empty
 * chunks cross the links. */
#include "collectives/algorithms/algorithms.h"
#include "collectives/memory.h"

/* Beyond this many ranks, a tree of cores beats a root that reads every input itself. */
enum { MAX_RANKS_FOR_ONE_CORE = 4 };

/* ---- What is lent ---- */

static bool spreads(const zcoll_args_t *args)
{
    const zcoll_collective_t collective = args->signature.collective;
    return collective == ZCOLL_BROADCAST || collective == ZCOLL_SCATTER;
}

static bool reads_from(const zcoll_args_t *args, int reader, int lender)
{
    return reader != lender && (!zcoll_traits[args->signature.collective].rooted ||
                                args->peer == (spreads(args) ? lender : reader));
}

/* Elements in the larger of a call's buffers. */
static size_t whole_count(const zcoll_args_t *args, int size)
{
    return args->signature.collective < ZCOLL_ALLGATHER
               ? args->count
               : zcoll_block_start(&args->blocks, (size_t)size);
}

bool zcoll_may_lend(const zcoll_args_t *args, const zcoll_layout_t *layout)
{
    const zcoll_signature_t *signature = &args->signature;
    const zcoll_traits_t *traits = &zcoll_traits[signature->collective];
    return layout->nodes.count == 1 && layout->size <= ZCOLL_MAX_LENDERS && !layout->basic &&
           !(signature->flags & ZCOLL_FLAG_RING) && signature->collective < ZCOLL_SEND &&
           signature->collective != ZCOLL_ALLGATHER_DISCOVER && !traits->pairwise_counts &&
           !(traits->reduces && args->type == ZCOLL_STRUCT) &&
           !(args->extras && args->extras->tensors) &&
           whole_count(args, layout->size) * args->element_size >= ZCOLL_MIN_LENT_SIZE;
}

/* Half of a core's own cache: by the time a peer comes for a piece, it is in the shared one, which
 * answers faster. */
static size_t piece_size(const zcoll_layout_t *layout)
{
    return 4 * layout->chunk_size;
}

/* On shared cores, the extra round costs each rank a turn. And an all-reduce of less than a piece
 * must win back the lines that peers have read, which one through the links need not. */
static size_t least_worth_lending(const zcoll_args_t *args, const zcoll_layout_t *layout)
{
    if (layout->crowded)
        return (size_t)layout->size * layout->chunk_size / 2;
    return args->signature.collective == ZCOLL_ALLREDUCE ? piece_size(layout) : 0;
}

bool zcoll_wants_to_lend(const zcoll_args_t *args, const zcoll_layout_t *layout)
{
    const zcoll_collective_t collective = args->signature.collective;
    /* It would overwrite the blocks that the others are reading. */
    if (collective == ZCOLL_ALLTOALL && args->send == args->recv)
        return false;
    if (!args->lane)
        return layout->size > 1 &&
               whole_count(args, layout->size) * args->element_size >=
                   least_worth_lending(args, layout) &&
               (collective != ZCOLL_REDUCE || layout->size <= MAX_RANKS_FOR_ONE_CORE);
    const bool root = layout->self == args->peer, rooted = zcoll_traits[collective].rooted;
    const bool reads = !rooted || root || !spreads(args), writes = !rooted || root || spreads(args);
    return (args->send_on_device || !reads) && (args->recv_on_device || !writes);
}

size_t zcoll_lent_size(const zcoll_args_t *args, int size, int member, zcoll_place_t place)
{
    const zcoll_collective_t collective = args->signature.collective;
    const bool gathers = collective == ZCOLL_ALLGATHER || collective == ZCOLL_ALLGATHERV ||
                         collective == ZCOLL_GATHER;
    if (size == 1 || (place == ZCOLL_LENT_OUTPUT && collective != ZCOLL_ALLREDUCE) ||
        (zcoll_traits[collective].rooted && (member == args->peer) != spreads(args)))
        return 0;
    return (gathers ? zcoll_block_count(&args->blocks, (size_t)member) : whole_count(args, size)) *
           args->element_size;
}

/* ---- Steps ---- */

static void add_read(zcoll_schedule_t *schedule, int lender, zcoll_place_t place, size_t from,
                     size_t to, size_t count)
{
    zcoll_operand_t source = input_at(schedule, from);
    source.place = place;
    if (count == 0)
        return;
    add_copy(schedule, source, output_at(schedule, to), count);
    if (!schedule->failed)
        schedule->steps[schedule->step_count - 1].lender = (int16_t)lender;
}

static void add_signal(zcoll_schedule_t *schedule, int to)
{
    add_send(schedule, only_sent(schedule->args->type), to, 0);
}

static void add_await(zcoll_schedule_t *schedule, int from)
{
    add_receive(schedule, from, only_sent(schedule->args->type), 0);
}

/* A device takes all at once. */
static size_t piece_length(const zcoll_schedule_t *schedule)
{
    const zcoll_args_t *args = schedule->args;
    return args->lane ? whole_count(args, schedule->layout->size) + 64
                      : piece_size(schedule->layout) / args->element_size;
}

/* A member's share of a window of an all-reduce. */
static zcoll_range_t share_of(const zcoll_schedule_t *schedule, size_t window, int member)
{
    const size_t size = (size_t)schedule->layout->size;
    const zcoll_range_t all = part_of(schedule->args->count, piece_length(schedule) * size, window);
    zcoll_range_t share =
        part_of(all.count, zcoll_divide_up(all.count, 64 * size) * 64, (size_t)member);
    share.start += all.start;
    return share;
}

static void fetch_shares(zcoll_schedule_t *schedule, size_t window)
{
    const int self = schedule->layout->self, size = schedule->layout->size;
    for (int distance = 1; distance < size; distance++) {
        const int owner = around(self, -distance, size);
        const zcoll_range_t share = share_of(schedule, window, owner);
        add_await(schedule, owner);
        add_read(schedule, owner, ZCOLL_LENT_OUTPUT, share.start, share.start, share.count);
    }
}

/* Each rank reduces its share from all inputs, and fetches the others' a window later, so that it
 * seldom waits. A share's owner has by then read that part of every input, which allows in place.
 */
static void write_allreduce(zcoll_schedule_t *schedule)
{
    const int self = schedule->layout->self, size = schedule->layout->size;
    window_of(schedule, schedule->args->count, piece_length(schedule) * (size_t)size);
    const zcoll_range_t own = share_of(schedule, schedule->window, self);
    add_read(schedule, ZCOLL_EVERYONE, ZCOLL_LENT_INPUT, own.start, own.start, own.count);
    for (int distance = 1; distance < size; distance++)
        add_signal(schedule, around(self, distance, size));
    if (schedule->window > 0)
        fetch_shares(schedule, schedule->window - 1);
    if (!schedule->more)
        fetch_shares(schedule, schedule->window);
}

/* The whole output is one range of one input, or of them all reduced. */
static void write_one_block(zcoll_schedule_t *schedule, int lender)
{
    const zcoll_args_t *args = schedule->args;
    const zcoll_range_t part = window_of(schedule, args->count, piece_length(schedule));
    const size_t block = zcoll_block_start(&args->blocks, (size_t)schedule->layout->self);
    add_read(schedule, lender, ZCOLL_LENT_INPUT, block + part.start, part.start, part.count);
}

/* The output has a block from each input, which begins `first` elements into it. */
static void write_block_of_each(zcoll_schedule_t *schedule, size_t first)
{
    const int self = schedule->layout->self, size = schedule->layout->size;
    const size_t length = piece_length(schedule);
    for (int distance = 0; distance < size; distance++) {
        const int lender = around(self, -distance, size);
        zcoll_range_t part;
        window_of_block(schedule, &schedule->args->blocks, lender, length, &part);
        add_read(schedule, lender, ZCOLL_LENT_INPUT, first + schedule->window * length, part.start,
                 part.count);
    }
}

/* A reader gives the buffer back. Had the lender failed and returned, what was read might be
 * anything. Shared memory shows that by itself; a device's lender confirms that it had not. */
static void give_back(zcoll_schedule_t *schedule)
{
    const zcoll_args_t *args = schedule->args;
    const int self = schedule->layout->self, size = schedule->layout->size;
    for (int member = 0; member < size; member++)
        if (reads_from(args, self, member))
            add_signal(schedule, member);
    for (int member = 0; member < size; member++)
        if (reads_from(args, member, self)) {
            add_await(schedule, member);
            if (args->lane)
                add_signal(schedule, member);
        }
    for (int member = 0; member < size && args->lane; member++)
        if (reads_from(args, self, member))
            add_await(schedule, member);
}

void zcoll_write_lent(zcoll_schedule_t *schedule)
{
    const zcoll_args_t *args = schedule->args;
    const zcoll_collective_t collective = args->signature.collective;
    const int self = schedule->layout->self;
    const bool has_output = !zcoll_traits[collective].rooted || spreads(args) || self == args->peer;
    if (collective == ZCOLL_ALLREDUCE)
        write_allreduce(schedule);
    else if (spreads(args))
        write_one_block(schedule, args->peer);
    else if (has_output && zcoll_traits[collective].reduces)
        write_one_block(schedule, ZCOLL_EVERYONE);
    else if (has_output)
        write_block_of_each(schedule,
                            collective == ZCOLL_ALLTOALL ? args->count * (size_t)self : 0);
    if (!schedule->more)
        give_back(schedule);
}
