/* Direct exchanges: data goes straight to the rank that needs it. A window's sends all come before
 * its receives, which is what lets them work in place. */
#include "collectives/algorithms/algorithms.h"

/* With many peers, smaller chunks keep what is on its way within this many bytes. */
enum { IN_FLIGHT_SIZE = 2 * 1024 * 1024 };

static size_t exchange_count(const zcoll_schedule_t *schedule, zcoll_type_t type)
{
    size_t size = schedule->layout->chunk_size;
    while (size > ZCOLL_MAX_ELEMENT_SIZE && size * (size_t)schedule->layout->size > IN_FLIGHT_SIZE)
        size /= 2;
    return size / zcoll_width(schedule->args, type);
}

void zcoll_fold(zcoll_schedule_t *schedule, const zcoll_vector_t *vector)
{
    const int self = schedule->layout->self, size = schedule->layout->size;
    const zcoll_type_t type = vector->own.type;
    if (size == 1)
        add_combine(schedule, vector->own, only_sent(type), vector->result, ZCOLL_NOBODY,
                    vector->count, true);
    const zcoll_operand_t partial =
        size > 2 ? new_scratch(schedule, accumulator_type(schedule), vector->count)
                 : vector->result;
    zcoll_operand_t so_far = self == 0 ? vector->own : from_peer(0, type);
    for (int member = 1; member < size; member++, so_far = partial)
        add_combine(schedule, so_far, member == self ? vector->own : from_peer(member, type),
                    member == size - 1 ? vector->result : partial, ZCOLL_NOBODY, vector->count,
                    member == size - 1);
}

/* Each rank reduces one piece of the window, in rank order, and hands it to everyone. */
void zcoll_write_direct_allreduce(zcoll_schedule_t *schedule)
{
    const int self = schedule->layout->self, size = schedule->layout->size;
    const zcoll_range_t window =
        window_of(schedule, schedule->args->count,
                  exchange_count(schedule, accumulator_type(schedule)) * (size_t)size);
    const size_t length = zcoll_divide_up(window.count, (size_t)size);
    for (int distance = 1; distance < size; distance++) {
        const int owner = around(self, distance, size);
        const zcoll_range_t piece = part_of(window.count, length, (size_t)owner);
        add_send(schedule, input_at(schedule, window.start + piece.start), owner, piece.count);
    }
    const zcoll_range_t own = part_of(window.count, length, (size_t)self);
    const zcoll_operand_t result = output_at(schedule, window.start + own.start);
    zcoll_fold(schedule,
               &(zcoll_vector_t){input_at(schedule, window.start + own.start), result, own.count});
    for (int distance = 1; distance < size; distance++)
        add_send(schedule, result, around(self, distance, size), own.count);
    for (int distance = 1; distance < size; distance++) {
        const int owner = around(self, -distance, size);
        const zcoll_range_t piece = part_of(window.count, length, (size_t)owner);
        add_receive(schedule, owner, output_at(schedule, window.start + piece.start), piece.count);
    }
}

static void send_blocks(zcoll_schedule_t *schedule, size_t length)
{
    const int self = schedule->layout->self, size = schedule->layout->size;
    zcoll_range_t part;
    for (int distance = 1; distance < size; distance++)
        if (window_of_block(schedule, &schedule->args->blocks, around(self, distance, size), length,
                            &part))
            add_send(schedule, input_at(schedule, part.start), around(self, distance, size),
                     part.count);
}

static void receive_blocks(zcoll_schedule_t *schedule, const zcoll_blocks_t *blocks, size_t length)
{
    const int self = schedule->layout->self, size = schedule->layout->size;
    zcoll_range_t part;
    for (int distance = 1; distance < size; distance++)
        if (window_of_block(schedule, blocks, around(self, -distance, size), length, &part))
            add_receive(schedule, around(self, -distance, size), output_at(schedule, part.start),
                        part.count);
}

/* This window's part of the rank's own block: where it lies in the block, and in all blocks. */
static size_t own_part(zcoll_schedule_t *schedule, size_t length, zcoll_range_t *in_whole)
{
    window_of_block(schedule, &schedule->args->blocks, schedule->layout->self, length, in_whole);
    return schedule->window * length;
}

void zcoll_write_direct_reduce_scatter(zcoll_schedule_t *schedule)
{
    const size_t length = exchange_count(schedule, accumulator_type(schedule));
    zcoll_range_t own;
    const size_t start = own_part(schedule, length, &own);
    send_blocks(schedule, length);
    if (own.count > 0 || schedule->window == 0)
        zcoll_fold(schedule, &(zcoll_vector_t){input_at(schedule, own.start),
                                               output_at(schedule, start), own.count});
}

void zcoll_write_direct_allgather(zcoll_schedule_t *schedule)
{
    const int self = schedule->layout->self, size = schedule->layout->size;
    const size_t length = exchange_count(schedule, schedule->args->type);
    zcoll_range_t own;
    const zcoll_operand_t mine = input_at(schedule, own_part(schedule, length, &own));
    if (own.count > 0 || schedule->window == 0) {
        for (int distance = 1; distance < size; distance++)
            add_send(schedule, mine, around(self, distance, size), own.count);
        add_copy(schedule, mine, output_at(schedule, own.start), own.count);
    }
    receive_blocks(schedule, &schedule->args->blocks, length);
}

void zcoll_write_alltoall(zcoll_schedule_t *schedule)
{
    const zcoll_args_t *args = schedule->args;
    const zcoll_blocks_t *received =
        args->signature.collective == ZCOLL_ALLTOALLV ? &args->extras->recv_blocks : &args->blocks;
    const size_t length = exchange_count(schedule, args->type);
    zcoll_range_t own;
    const size_t start = own_part(schedule, length, &own);
    send_blocks(schedule, length);
    add_copy(
        schedule, input_at(schedule, own.start),
        output_at(schedule, zcoll_block_start(received, (size_t)schedule->layout->self) + start),
        own.count);
    receive_blocks(schedule, received, length);
}

/* Only the root knows uneven counts, so their chunks cannot depend on them. */
static size_t rooted_count(const zcoll_schedule_t *schedule)
{
    const zcoll_args_t *args = schedule->args;
    const size_t even = zcoll_traits[args->signature.collective].pairwise_counts
                            ? schedule->layout->chunk_size
                            : args->count;
    return MIN(zcoll_pipeline_count(schedule, even, args->type),
               exchange_count(schedule, args->type));
}

void zcoll_write_gather(zcoll_schedule_t *schedule)
{
    const zcoll_args_t *args = schedule->args;
    const int self = schedule->layout->self, root = args->peer;
    const size_t length = rooted_count(schedule);
    zcoll_range_t own;
    const zcoll_operand_t mine = input_at(schedule, own_part(schedule, length, &own));
    zcoll_show_signature(schedule, around(self, 1, schedule->layout->size) != root);
    if (self == root) {
        add_copy(schedule, mine, output_at(schedule, own.start), own.count);
        receive_blocks(schedule, &args->blocks, length);
    } else {
        add_send(schedule, mine, root, own.count);
    }
    zcoll_see_signature(schedule, self != root);
}

void zcoll_write_scatter(zcoll_schedule_t *schedule)
{
    const int self = schedule->layout->self, root = schedule->args->peer;
    const size_t length = rooted_count(schedule);
    zcoll_range_t own;
    const zcoll_operand_t mine = output_at(schedule, own_part(schedule, length, &own));
    zcoll_show_signature(schedule, around(self, 1, schedule->layout->size) == root);
    if (self == root) {
        send_blocks(schedule, length);
        add_copy(schedule, input_at(schedule, own.start), mine, own.count);
    } else {
        add_receive(schedule, root, mine, own.count);
    }
    zcoll_see_signature(schedule, self == root);
    zcoll_pair_with_root(schedule);
}

static void add_piece(zcoll_schedule_t *schedule, size_t start, size_t count)
{
    const zcoll_args_t *args = schedule->args;
    if (args->signature.collective == ZCOLL_SEND)
        add_send(schedule, input_at(schedule, start), args->peer, count);
    else
        add_receive(schedule, args->peer, output_at(schedule, start), count);
}

/* A send or a receive. The first chunk must need no credit, so an empty one precedes a large one.
 */
void zcoll_write_message(zcoll_schedule_t *schedule)
{
    const zcoll_args_t *args = schedule->args;
    const size_t length = zcoll_pipeline_count(schedule, args->count, args->type);
    const zcoll_range_t window =
        window_of(schedule, args->count, chunk_count(schedule, args->type));
    if (schedule->window == 0 && MIN(length, args->count) * args->element_size > ZCOLL_EAGER_SIZE)
        add_piece(schedule, 0, 0);
    for (size_t i = 0; i < parts_in(window.count, length); i++) {
        const zcoll_range_t piece = part_of(window.count, length, i);
        add_piece(schedule, window.start + piece.start, piece.count);
    }
}
