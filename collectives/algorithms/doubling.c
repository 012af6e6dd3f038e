/* Recursive doubling: a logarithmic number of rounds and links, for small sizes. */
#include "collectives/algorithms/algorithms.h"

/* The largest power of two takes part in the rounds. Each rank beyond it hands its data to one of
 * those first, and gets the result back. Partners combine in the same order, so their bits agree.
 */
void zcoll_doubling_allreduce(zcoll_schedule_t *schedule, const zcoll_team_t *team,
                              const zcoll_vector_t *vector)
{
    const int self = team->self, core = 1 << (31 - __builtin_clz((unsigned)team->size));
    const size_t count = vector->count;
    if (self >= core) {
        add_send(schedule, vector->own, team->members[self - core], count);
        add_receive(schedule, team->members[self - core], vector->result, count);
        return;
    }

    const zcoll_operand_t partial = new_scratch(schedule, accumulator_type(schedule), count);
    const int guest = self + core < team->size ? team->members[self + core] : ZCOLL_NOBODY;
    zcoll_operand_t mine = guest == ZCOLL_NOBODY ? vector->own : partial;
    if (guest == ZCOLL_NOBODY)
        add_send(schedule, mine, team->members[self ^ 1], count);
    else
        add_combine(schedule, vector->own, from_peer(guest, vector->own.type), partial,
                    team->members[self ^ 1], count, false);

    for (int bit = 1; bit < core; bit *= 2, mine = partial) {
        const int partner = self ^ bit;
        const bool untouched = bit == 1 && partner + core >= team->size, last = 2 * bit == core;
        const zcoll_operand_t theirs =
            from_peer(team->members[partner], untouched ? vector->own.type : partial.type);
        add_combine(schedule, self < partner ? mine : theirs, self < partner ? theirs : mine,
                    last ? vector->result : partial, last ? guest : team->members[self ^ (2 * bit)],
                    count, last);
    }
}

/* Bruck's algorithm: each round passes on every block held so far, twice as far as the last. */
void zcoll_write_doubling_allgather(zcoll_schedule_t *schedule)
{
    const zcoll_blocks_t *blocks = &schedule->args->blocks;
    const int self = schedule->layout->self, size = schedule->layout->size;
    add_copy(schedule, input_at(schedule, 0),
             output_at(schedule, zcoll_block_start(blocks, (size_t)self)), schedule->args->count);

    for (int held = 1; held < size; held *= 2) {
        const int moving = MIN(held, size - held), source = around(self, held, size);
        for (int receiving = 0; receiving < 2; receiving++) {
            /* The blocks are consecutive, but may wrap round the buffer's end. */
            const int first = receiving ? source : self, end = first + moving;
            const int runs[2][2] = {{first, MIN(end, size)}, {0, end - size}};
            for (int i = 0; i < (end > size ? 2 : 1); i++) {
                const size_t start = zcoll_block_start(blocks, (size_t)runs[i][0]);
                const size_t count = zcoll_block_start(blocks, (size_t)runs[i][1]) - start;
                if (receiving)
                    add_receive(schedule, source, output_at(schedule, start), count);
                else
                    add_send(schedule, output_at(schedule, start), around(self, -held, size),
                             count);
            }
        }
    }
}
