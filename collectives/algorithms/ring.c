/* Rings: each rank talks to two neighbours, and moves the least possible number of bytes, in a
 * number of rounds that grows with the ring. */
#include "collectives/algorithms/algorithms.h"

/* The first lap merges a piece at each rank but the one where it starts. The hop that finishes it
 * begins the second lap, which copies it to everyone else. */
static void add_allreduce_hop(zcoll_schedule_t *schedule, const zcoll_ring_t *ring, int hop,
                              const zcoll_vector_t *piece, const zcoll_operand_t *narrow)
{
    const int finishing = ring->size - 1;
    const zcoll_type_t first = narrow ? narrow->type : piece->own.type;
    const zcoll_type_t partial = narrow ? narrow->type : accumulator_type(schedule);
    const zcoll_operand_t merged = from_peer(ring->previous, hop == 1 ? first : partial);
    /* With a narrow wire every rank must keep the rounded result, the one that made it too. */
    const zcoll_operand_t result = narrow ? *narrow : piece->result;

    if (hop == 0)
        add_forward(schedule, piece->own, only_sent(first), ring->next, piece->count);
    else if (hop <= finishing)
        add_combine(schedule, merged, piece->own, hop < finishing ? only_sent(partial) : result,
                    ring->next, piece->count, hop == finishing);
    else
        add_forward(schedule, from_peer(ring->previous, result.type), result,
                    hop < 2 * finishing ? ring->next : ZCOLL_NOBODY, piece->count);
    if (narrow && hop >= finishing)
        add_copy(schedule, result, piece->result, piece->count);
}

void zcoll_ring_allreduce(zcoll_schedule_t *schedule, const zcoll_ring_t *rings, int ring_count,
                          const zcoll_vector_t *vector, bool narrow)
{
    const int size = rings->size;
    size_t length = zcoll_divide_up(vector->count, (size_t)ring_count * (size_t)size);
    if (schedule->args->type != ZCOLL_STRUCT)
        length = (length + 15) / 16 * 16; /* so that pieces do not share cache lines */
    const zcoll_operand_t rounded = new_scratch(schedule, ZCOLL_BF16, narrow ? length : 0);

    for (int hop = 0; hop < 2 * size - 1; hop++)
        for (int lane = 0; lane < ring_count; lane++) {
            const int origin = around(rings[lane].place, hop < size ? -hop : size - hop, size);
            const zcoll_range_t part =
                part_of(vector->count, length, (size_t)origin * (size_t)ring_count + (size_t)lane);
            const zcoll_vector_t piece = {advanced(schedule, vector->own, part.start),
                                          advanced(schedule, vector->result, part.start),
                                          part.count};
            add_allreduce_hop(schedule, &rings[lane], hop, &piece, narrow ? &rounded : NULL);
        }
}

void zcoll_write_ring_allgather(zcoll_schedule_t *schedule)
{
    const zcoll_args_t *args = schedule->args;
    const zcoll_team_t all = zcoll_team_of_all(schedule->layout);
    const zcoll_ring_t ring = zcoll_ring_of_team(&all);
    const size_t length = chunk_count(schedule, args->type);
    for (int hop = 0; hop < ring.size; hop++) {
        const int owner = all.members[around(ring.place, -hop, ring.size)];
        zcoll_range_t part;
        if (window_of_block(schedule, &args->blocks, owner, length, &part))
            add_forward(schedule,
                        hop == 0 ? input_at(schedule, schedule->window * length)
                                 : from_peer(ring.previous, args->type),
                        output_at(schedule, part.start),
                        hop < ring.size - 1 ? ring.next : ZCOLL_NOBODY, part.count);
    }
}

void zcoll_write_ring_reduce_scatter(zcoll_schedule_t *schedule)
{
    const zcoll_args_t *args = schedule->args;
    const zcoll_team_t all = zcoll_team_of_all(schedule->layout);
    const zcoll_ring_t ring = zcoll_ring_of_team(&all);
    const zcoll_type_t wide = accumulator_type(schedule);
    const size_t length = chunk_count(schedule, wide);
    for (int hop = 0; hop < ring.size; hop++) {
        const int owner = all.members[around(ring.place, ring.size - 1 - hop, ring.size)];
        const bool last = hop == ring.size - 1;
        zcoll_range_t part;
        if (!window_of_block(schedule, &args->blocks, owner, length, &part))
            continue;
        if (hop == 0)
            add_send(schedule, input_at(schedule, part.start), ring.next, part.count);
        else
            add_combine(schedule, from_peer(ring.previous, hop == 1 ? args->type : wide),
                        input_at(schedule, part.start),
                        last ? output_at(schedule, schedule->window * length) : only_sent(wide),
                        last ? ZCOLL_NOBODY : ring.next, part.count, last);
    }
}
