/* Which algorithm serves which call, and what several of them share. Every rank chooses alike,
 * because a choice depends on the signature and the layout alone. */
#include "collectives/algorithms/algorithms.h"

enum { MIN_PIPELINE_SIZE = 16 * 1024, PIPELINE_DEPTH = 4 };

bool zcoll_schedule_grow(zcoll_schedule_t *schedule)
{
    const size_t capacity = 2 * schedule->capacity + 16;
    zcoll_step_t *steps = realloc(schedule->steps, capacity * sizeof *steps);
    if (steps) {
        schedule->steps = steps;
        schedule->capacity = capacity;
    }
    schedule->failed |= !steps;
    return steps;
}

void zcoll_show_signature(zcoll_schedule_t *schedule, bool next_gets_no_data)
{
    const zcoll_layout_t *layout = schedule->layout;
    if (next_gets_no_data && schedule->window == 0 && layout->size > 1)
        add_send(schedule, only_sent(schedule->args->type), around(layout->self, 1, layout->size),
                 0);
}

void zcoll_see_signature(zcoll_schedule_t *schedule, bool gets_no_data)
{
    const zcoll_layout_t *layout = schedule->layout;
    if (gets_no_data && !schedule->more && layout->size > 1)
        add_receive(schedule, around(layout->self, -1, layout->size),
                    only_sent(schedule->args->type), 0);
}

/* Ranks that outnumber their cores take them in turn. */
void zcoll_pair_with_root(zcoll_schedule_t *schedule)
{
    const zcoll_layout_t *layout = schedule->layout;
    const int root = schedule->args->peer, before = around(root, -1, layout->size);
    schedule->paired = is_close_knit(schedule) && layout->crowded_cores > 0 &&
                       (root - before) % layout->crowded_cores != 0 &&
                       (layout->self == root || layout->self == before);
}

size_t zcoll_pipeline_count(const zcoll_schedule_t *schedule, size_t total, zcoll_type_t type)
{
    const size_t width = zcoll_width(schedule->args, type);
    if (total * width <= MIN_PIPELINE_SIZE)
        return total;
    if (schedule->layout->basic || schedule->layout->nodes.count > 1)
        return chunk_count(schedule, type);
    size_t size = MIN_PIPELINE_SIZE;
    while (size < schedule->layout->chunk_size && size * PIPELINE_DEPTH < total * width)
        size *= 2;
    return size / width;
}

/* Whether the blocks are so small that rounds cost more than bytes. */
static bool blocks_are_small(const zcoll_schedule_t *schedule)
{
    const zcoll_args_t *args = schedule->args;
    return !is_held_to_rings(schedule) &&
           zcoll_block_start(&args->blocks, (size_t)schedule->layout->size) * args->element_size <=
               ZCOLL_EAGER_SIZE;
}

static bool goes_direct(const zcoll_schedule_t *schedule)
{
    return is_close_knit(schedule) ||
           (schedule->layout->size <= ZCOLL_FEW_RANKS && blocks_are_small(schedule));
}

static void write_allgather(zcoll_schedule_t *schedule)
{
    if (goes_direct(schedule))
        zcoll_write_direct_allgather(schedule);
    else if (blocks_are_small(schedule))
        zcoll_write_doubling_allgather(schedule);
    else
        zcoll_write_ring_allgather(schedule);
}

static void write_reduce_scatter(zcoll_schedule_t *schedule)
{
    if (schedule->args->signature.flags & ZCOLL_FLAG_REPRODUCIBLE || schedule->layout->size == 1 ||
        goes_direct(schedule))
        zcoll_write_direct_reduce_scatter(schedule);
    else
        zcoll_write_ring_reduce_scatter(schedule);
}

void zcoll_schedule_write(zcoll_schedule_t *schedule)
{
    static void (*const writers[])(zcoll_schedule_t *) = {
        [ZCOLL_ALLREDUCE] = zcoll_write_allreduce,
        [ZCOLL_BROADCAST] = zcoll_write_broadcast,
        [ZCOLL_BARRIER] = zcoll_write_allreduce, /* of nothing */
        [ZCOLL_REDUCE] = zcoll_write_reduce,
        [ZCOLL_ALLGATHER] = write_allgather,
        [ZCOLL_ALLGATHERV] = write_allgather,
        [ZCOLL_ALLGATHER_DISCOVER] = write_allgather,
        [ZCOLL_REDUCE_SCATTER] = write_reduce_scatter,
        [ZCOLL_REDUCE_SCATTERV] = write_reduce_scatter,
        [ZCOLL_GATHER] = zcoll_write_gather,
        [ZCOLL_GATHERV] = zcoll_write_gather,
        [ZCOLL_SCATTER] = zcoll_write_scatter,
        [ZCOLL_SCATTERV] = zcoll_write_scatter,
        [ZCOLL_ALLTOALL] = zcoll_write_alltoall,
        [ZCOLL_ALLTOALLV] = zcoll_write_alltoall,
        [ZCOLL_SEND] = zcoll_write_message,
        [ZCOLL_RECV] = zcoll_write_message,
    };
    schedule->step_count = schedule->scratch_size = 0;
    schedule->more = schedule->failed = schedule->paired = false;
    if (schedule->lent) {
        zcoll_write_lent(schedule);
        return;
    }
    if (schedule->meets_first && schedule->window == 0 && !schedule->layout->basic) {
        const zcoll_team_t all = zcoll_team_of_all(schedule->layout);
        const zcoll_operand_t nothing = only_sent(schedule->args->type);
        zcoll_doubling_allreduce(schedule, &all, &(zcoll_vector_t){nothing, nothing, 0});
    }
    writers[schedule->args->signature.collective](schedule);
}
