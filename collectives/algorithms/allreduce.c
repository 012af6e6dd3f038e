/* All-reduce: which phases to run, by size and topology. */
#include "collectives/algorithms/algorithms.h"

enum {
    /* Up to this many bytes from each rank, one round or a logarithmic number beats a ring. */
    SMALL_ON_ONE_NODE = 16 * 1024,
    SMALL_BETWEEN_NODES = 32 * 1024,

    /* Beyond this many ranks on shared cores, a star beats everyone talking to everyone. */
    MAX_CROWDED_EXCHANGE = 4,

    /* What a node reduces before crossing the network. With many nodes it grows, to keep pieces
     * worth a round; less so for 16-bit floats, whose partial results need memory of their own. */
    NODE_WINDOW = 4 * 1024 * 1024,
    MIN_PIECE = 64 * 1024,
    MIN_WIDENED_PIECE = 4 * 1024,
};

static zcoll_vector_t window_vector(zcoll_schedule_t *schedule, size_t length)
{
    const zcoll_range_t window = window_of(schedule, schedule->args->count, length);
    return (zcoll_vector_t){input_at(schedule, window.start), output_at(schedule, window.start),
                            window.count};
}

static bool narrows(const zcoll_schedule_t *schedule)
{
    return schedule->args->signature.flags & ZCOLL_FLAG_BF16_WIRE &&
           schedule->layout->nodes.count > 1;
}

/* A network link stays busy only with a second chunk on its way while the first is reduced. */
static int chunks_in_flight(const zcoll_schedule_t *schedule, int ring_size)
{
    const zcoll_args_t *args = schedule->args;
    const size_t one_each = (size_t)ring_size * schedule->layout->chunk_size;
    return schedule->layout->nodes.count > 1 && args->count * args->element_size > one_each ? 2 : 1;
}

static void write_subdivided_rings(zcoll_schedule_t *schedule)
{
    const zcoll_args_t *args = schedule->args;
    const zcoll_extras_t *extras = args->extras;
    const zcoll_layout_t *layout = schedule->layout;
    int automatic[ZCOLL_MAX_SUBDIVS], count = extras ? extras->offset_count : 0;
    const int *offsets = count ? extras->offsets : automatic;
    if (count == 0)
        count = zcoll_subdiv_offsets(automatic, layout, args->count * args->element_size,
                                     layout->basic ? -1
                                     : extras      ? extras->max_subdivs
                                                   : 0);

    /* Rings share links, so more of them means smaller pieces, not more bytes in flight. */
    const int in_flight = chunks_in_flight(schedule, layout->size), lanes = MAX(count, in_flight);
    const size_t budget = chunk_count(schedule, accumulator_type(schedule)) * (size_t)in_flight;
    const size_t piece = MAX(budget / (size_t)lanes / 16 * 16, 1);
    zcoll_ring_t rings[ZCOLL_MAX_SUBDIVS];
    for (int lane = 0; lane < lanes; lane++)
        rings[lane] = zcoll_subdiv_ring(layout, offsets[lane % count]);
    const zcoll_vector_t vector =
        window_vector(schedule, piece * (size_t)lanes * (size_t)layout->size);
    zcoll_ring_allreduce(schedule, rings, lanes, &vector, narrows(schedule));
}

/* Reduce within each node, cross the network once for each node, and spread the result. */
static void write_by_node(zcoll_schedule_t *schedule, bool small)
{
    const zcoll_team_t node = zcoll_team_of_node(schedule->layout);
    const zcoll_team_t heads = zcoll_team_of_heads(schedule->layout);
    const zcoll_tree_t tree = zcoll_tree_of_team(&node, 0);
    const zcoll_type_t wide = accumulator_type(schedule);
    const size_t width = zcoll_width(schedule->args, wide), chunk = chunk_count(schedule, wide);
    const int lanes = chunks_in_flight(schedule, heads.size);
    const size_t pieces = (size_t)lanes * (size_t)heads.size;
    const size_t least = wide == schedule->args->type ? MIN_PIECE : MIN_WIDENED_PIECE;
    const size_t piece = MIN(chunk, MAX(MAX(NODE_WINDOW / pieces, least) / width, 1));
    zcoll_vector_t vector = window_vector(schedule, small ? chunk : piece * pieces);

    const size_t parts = parts_in(vector.count, chunk);
    const zcoll_operand_t scratch = new_scratch(schedule, wide, MIN(chunk, vector.count));
    const zcoll_operand_t partial = wide == schedule->args->type || heads.self < 0
                                        ? vector.result
                                        : new_scratch(schedule, wide, vector.count);
    for (size_t i = 0; i < parts; i++) {
        const zcoll_range_t part = part_of(vector.count, chunk, i);
        zcoll_tree_reduce(schedule, &tree,
                          &(zcoll_vector_t){advanced(schedule, vector.own, part.start),
                                            advanced(schedule, partial, part.start), part.count},
                          scratch, false);
    }
    if (heads.self >= 0) {
        const zcoll_ring_t ring = zcoll_ring_of_team(&heads);
        vector.own = partial;
        if (small)
            zcoll_doubling_allreduce(schedule, &heads, &vector);
        else
            zcoll_ring_allreduce(schedule, (zcoll_ring_t[]){ring, ring}, lanes, &vector,
                                 narrows(schedule));
    }
    for (size_t i = 0; i < parts; i++) {
        const zcoll_range_t part = part_of(vector.count, chunk, i);
        zcoll_tree_spread(schedule, &tree, advanced(schedule, vector.result, part.start),
                          part.count);
    }
}

/* One round: everyone sends everything to everyone. */
static void write_exchange(zcoll_schedule_t *schedule, const zcoll_vector_t *vector)
{
    const zcoll_layout_t *layout = schedule->layout;
    for (int distance = 1; distance < layout->size; distance++)
        add_send(schedule, vector->own, around(layout->self, distance, layout->size),
                 vector->count);
    zcoll_fold(schedule, vector);
}

/* The first rank reduces everything. That makes the fewest chunks, which is what counts when ranks
 * take turns on a core. It also does half of all the work, so two cores are as many as it can use.
 */
static void write_star(zcoll_schedule_t *schedule, const zcoll_vector_t *vector)
{
    if (schedule->layout->self > 0) {
        add_send(schedule, vector->own, 0, vector->count);
        add_receive(schedule, 0, vector->result, vector->count);
        return;
    }
    zcoll_fold(schedule, vector);
    for (int member = 1; member < schedule->layout->size; member++)
        add_send(schedule, vector->result, member, vector->count);
}

/* A ring takes two rounds for each node, and doubling sends the whole vector in each of its few.
 * A round costs about as much as SMALL_BETWEEN_NODES bytes do. */
static bool doubling_beats_a_ring(const zcoll_schedule_t *schedule, size_t bytes)
{
    const size_t nodes = (size_t)schedule->layout->nodes.count;
    const size_t rounds = 64 - (size_t)__builtin_clzll(nodes);
    if (nodes == 1)
        return bytes <= SMALL_ON_ONE_NODE;
    return bytes <= SMALL_BETWEEN_NODES ||
           (!narrows(schedule) && bytes <= SMALL_BETWEEN_NODES * MAX(nodes, 2 * rounds) / rounds);
}

void zcoll_write_allreduce(zcoll_schedule_t *schedule)
{
    const zcoll_args_t *args = schedule->args;
    const zcoll_layout_t *layout = schedule->layout;
    const unsigned flags = args->signature.flags;
    const int size = layout->size, nodes = layout->nodes.count;
    const size_t bytes = args->count * args->element_size;
    const bool plain = is_held_to_rings(schedule);
    const bool small = !plain && doubling_beats_a_ring(schedule, bytes);
    const bool few = size == 2 || is_close_knit(schedule);
    const zcoll_vector_t whole = {input_at(schedule, 0), output_at(schedule, 0), args->count};

    /* Two nodes send each other as many bytes as in a ring, and halve the system calls. */
    const bool one_chunk_each =
        size == 2 && nodes == 2 && !plain && !narrows(schedule) && bytes <= layout->chunk_size;
    const bool two_rounds_win = !small && is_close_knit(schedule) && size > 2;

    const bool star_wins = is_close_knit(schedule) && size > MAX_CROWDED_EXCHANGE &&
                           layout->crowded_cores > 0 && layout->crowded_cores <= 2 &&
                           bytes <= layout->chunk_size / 2;

    if (star_wins) {
        write_star(schedule, &whole);
    } else if (one_chunk_each ||
               (small && few && bytes * (size_t)(size - 1) <= SMALL_BETWEEN_NODES)) {
        write_exchange(schedule, &whole);
    } else if (size == 1 || flags & ZCOLL_FLAG_REPRODUCIBLE || two_rounds_win) {
        zcoll_write_direct_allreduce(schedule);
    } else if (!plain && nodes > 1 && nodes < size) {
        write_by_node(schedule, small);
    } else if (small) {
        const zcoll_team_t all = zcoll_team_of_all(layout);
        const zcoll_vector_t vector =
            window_vector(schedule, chunk_count(schedule, accumulator_type(schedule)));
        zcoll_doubling_allreduce(schedule, &all, &vector);
    } else {
        write_subdivided_rings(schedule);
    }
}
