/* The parts that algorithms are made of, and the algorithms themselves. */
#pragma once

#include "collectives/schedule.h"
#include "support/basics.h"

/* Up to this many ranks, everyone talking to everyone beats extra rounds. */
enum { ZCOLL_FEW_RANKS = 8 };

static inline bool is_held_to_rings(const zcoll_schedule_t *schedule)
{
    return schedule->layout->basic || schedule->args->signature.flags & ZCOLL_FLAG_RING;
}

/* Within a node that holds at any size, since links are faster when data flows both ways. */
static inline bool is_close_knit(const zcoll_schedule_t *schedule)
{
    return schedule->layout->nodes.count == 1 && schedule->layout->size <= ZCOLL_FEW_RANKS &&
           !is_held_to_rings(schedule);
}

/* ---- Operands ---- */

static inline zcoll_operand_t input_at(const zcoll_schedule_t *schedule, size_t index)
{
    return (zcoll_operand_t){ZCOLL_INPUT, schedule->args->type,
                             index * schedule->args->element_size};
}

static inline zcoll_operand_t output_at(const zcoll_schedule_t *schedule, size_t index)
{
    return (zcoll_operand_t){ZCOLL_OUTPUT, schedule->args->type,
                             index * schedule->args->element_size};
}

static inline zcoll_operand_t from_peer(int peer, zcoll_type_t type)
{
    return (zcoll_operand_t){ZCOLL_PEER, type, (size_t)peer};
}

static inline zcoll_operand_t only_sent(zcoll_type_t type)
{
    return (zcoll_operand_t){ZCOLL_NOWHERE, type, 0};
}

/* Fresh working memory, for this window. */
static inline zcoll_operand_t new_scratch(zcoll_schedule_t *schedule, zcoll_type_t type,
                                          size_t count)
{
    const zcoll_operand_t operand = {ZCOLL_SCRATCH, type, schedule->scratch_size};
    schedule->scratch_size += (count * zcoll_width(schedule->args, type) + 63) / 64 * 64;
    return operand;
}

static inline zcoll_operand_t advanced(const zcoll_schedule_t *schedule, zcoll_operand_t operand,
                                       size_t count)
{
    operand.at += count * zcoll_width(schedule->args, operand.type);
    return operand;
}

static inline zcoll_type_t accumulator_type(const zcoll_schedule_t *schedule)
{
    return zcoll_accumulator_of(schedule->args->type);
}

/* How many elements of this type one step handles. */
static inline size_t chunk_count(const zcoll_schedule_t *schedule, zcoll_type_t type)
{
    return schedule->layout->chunk_size / zcoll_width(schedule->args, type);
}

/* ---- Steps ---- */

bool zcoll_schedule_grow(zcoll_schedule_t *schedule);

static inline void add_combine(zcoll_schedule_t *schedule, zcoll_operand_t left,
                               zcoll_operand_t right, zcoll_operand_t out, int to, size_t count,
                               bool finishes)
{
    if (schedule->step_count < schedule->capacity || zcoll_schedule_grow(schedule))
        schedule->steps[schedule->step_count++] =
            (zcoll_step_t){left, right, out, count, to, finishes, ZCOLL_NOBODY};
}

static inline void add_forward(zcoll_schedule_t *schedule, zcoll_operand_t from,
                               zcoll_operand_t out, int to, size_t count)
{
    add_combine(schedule, from, only_sent(from.type), out, to, count, false);
}

static inline void add_copy(zcoll_schedule_t *schedule, zcoll_operand_t from, zcoll_operand_t out,
                            size_t count)
{
    add_forward(schedule, from, out, ZCOLL_NOBODY, count);
}

static inline void add_send(zcoll_schedule_t *schedule, zcoll_operand_t from, int to, size_t count)
{
    add_forward(schedule, from, only_sent(from.type), to, count);
}

static inline void add_receive(zcoll_schedule_t *schedule, int peer, zcoll_operand_t out,
                               size_t count)
{
    add_copy(schedule, from_peer(peer, out.type), out, count);
}

/* ---- Windows ---- */

typedef struct {
    size_t start, count;
} zcoll_range_t;

/* The part number `index` of `total` elements cut into parts of `length`; empty past the end. */
static inline zcoll_range_t part_of(size_t total, size_t length, size_t index)
{
    const size_t start = MIN(total, index * length);
    return (zcoll_range_t){start, MIN(length, total - start)};
}

/* Nothing at all still makes one part, for the sake of its signature. */
static inline size_t parts_in(size_t total, size_t length)
{
    return total ? zcoll_divide_up(total, length) : 1;
}

/* This window's part, noting whether anything is left after it. */
static inline zcoll_range_t window_of(zcoll_schedule_t *schedule, size_t total, size_t length)
{
    const zcoll_range_t part = part_of(total, length, schedule->window);
    schedule->more |= part.start + part.count < total;
    return part;
}

/* This window's part of a member's block, as a range of the whole buffer. False if there is
 * nothing to move: an empty block moves once, for the sake of its signature. */
static inline bool window_of_block(zcoll_schedule_t *schedule, const zcoll_blocks_t *blocks,
                                   int member, size_t length, zcoll_range_t *range)
{
    *range = window_of(schedule, zcoll_block_count(blocks, (size_t)member), length);
    range->start += zcoll_block_start(blocks, (size_t)member);
    return range->count > 0 || schedule->window == 0;
}

/* The member `distance` places on, around the set; the distance is smaller than the set. */
static inline int around(int member, int distance, int size)
{
    const int sum = member + distance;
    return sum < 0 ? sum + size : sum >= size ? sum - size : sum;
}

/* ---- Phases of reductions ---- */

/* `count` elements to reduce over several ranks. */
typedef struct {
    zcoll_operand_t own; /* of the same type on every rank */
    zcoll_operand_t result;
    size_t count;
} zcoll_vector_t;

/* The rings share the vector. With `narrow`, float32 travels as bfloat16. */
void zcoll_ring_allreduce(zcoll_schedule_t *schedule, const zcoll_ring_t *rings, int ring_count,
                          const zcoll_vector_t *vector, bool narrow);
void zcoll_doubling_allreduce(zcoll_schedule_t *schedule, const zcoll_team_t *team,
                              const zcoll_vector_t *vector);

/* Combine what every other member sends with this rank's own, in rank order. */
void zcoll_fold(zcoll_schedule_t *schedule, const zcoll_vector_t *vector);

/* The result is left at the root. Unless `finishes`, it is a partial one. */
void zcoll_tree_reduce(zcoll_schedule_t *schedule, const zcoll_tree_t *tree,
                       const zcoll_vector_t *vector, zcoll_operand_t scratch, bool finishes);
void zcoll_tree_spread(zcoll_schedule_t *schedule, const zcoll_tree_t *tree, zcoll_operand_t data,
                       size_t count);

/* In a rooted call, ranks that get no data see the signature of the rank before them instead. */
void zcoll_show_signature(zcoll_schedule_t *schedule, bool next_gets_no_data);
void zcoll_see_signature(zcoll_schedule_t *schedule, bool gets_no_data);

/* For a root that sends to every rank itself: pair it with the rank whose signature it sees. */
void zcoll_pair_with_root(zcoll_schedule_t *schedule);

/* How many elements to move at a time where data flows one way, so that both ends keep busy. */
size_t zcoll_pipeline_count(const zcoll_schedule_t *schedule, size_t total, zcoll_type_t type);

/* ---- Whole collectives ---- */

void zcoll_write_allreduce(zcoll_schedule_t *schedule);
void zcoll_write_broadcast(zcoll_schedule_t *schedule);
void zcoll_write_reduce(zcoll_schedule_t *schedule);
void zcoll_write_ring_allgather(zcoll_schedule_t *schedule);
void zcoll_write_doubling_allgather(zcoll_schedule_t *schedule);
void zcoll_write_direct_allgather(zcoll_schedule_t *schedule);
void zcoll_write_ring_reduce_scatter(zcoll_schedule_t *schedule);
void zcoll_write_direct_reduce_scatter(zcoll_schedule_t *schedule);
void zcoll_write_direct_allreduce(zcoll_schedule_t *schedule);
void zcoll_write_gather(zcoll_schedule_t *schedule);
void zcoll_write_scatter(zcoll_schedule_t *schedule);
void zcoll_write_alltoall(zcoll_schedule_t *schedule);
void zcoll_write_message(zcoll_schedule_t *schedule);
void zcoll_write_lent(zcoll_schedule_t *schedule);
