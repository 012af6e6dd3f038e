#include "tests/support/trial.h"

#include "tests/support/job.h"
#include "tests/support/values.h"

#include <inttypes.h>
#include <stdio.h>

enum { GUARD_SIZE = TRIAL_GUARD_SIZE, GUARD_BYTE = 0xa5 };

uint64_t random_next(uint64_t *state)
{
    return scramble(++*state);
}

trial_spec_t trial_random(uint64_t seed, int set_size, size_t max_bytes)
{
    uint64_t random = scramble(seed);
    trial_spec_t spec = {.seed = seed};
    spec.collective =
        random_below(&random, 4) ? random_below(&random, ZCOLL_SEND) : ZCOLL_ALLREDUCE;
    spec.type = random_below(&random, ZCOLL_STRUCT + 1);
    do
        spec.op = random_below(&random, ZCOLL_CUSTOM + 1);
    while (!op_applies(spec.type, spec.op));
    spec.root = (int)random_below(&random, (size_t)set_size);
    spec.in_place = random_below(&random, 2);

    /* Evenly over the orders of magnitude, so that every threshold is met from both sides. */
    const size_t blocks = spec.collective >= ZCOLL_ALLGATHER ? (size_t)set_size : 1;
    const size_t most = max_bytes / blocks / element_size(spec.type);
    const size_t shift = random_below(&random, random_below(&random, 2) ? 20 : 6);
    spec.count = random_below(&random, (most >> shift) + 2);
    if (spec.collective <= ZCOLL_BROADCAST && random_below(&random, 4) == 0)
        spec.tensors = 1 + random_below(&random, 40);

    spec.options.hint = random_below(&random, 3);
    spec.options.reproducible = random_below(&random, 4) == 0;
    spec.options.key = random_below(&random, 4)   ? NULL
                       : random_below(&random, 2) ? "left"
                                                  : "right";
    if (spec.collective == ZCOLL_ALLREDUCE && random_below(&random, 4) == 0) {
        spec.options.subdiv_count = 1 + (int)random_below(&random, ZCOLL_COUNT(spec.offsets));
        for (size_t i = 0; i < ZCOLL_COUNT(spec.offsets); i++)
            spec.offsets[i] = (int)random_below(&random, 11) - 5;
    }
    return spec;
}

/* ---- Shapes ---- */

/* How many elements go from one member to another, or (with `to` 0) are in a member's block. */
static size_t count_of(const trial_spec_t *spec, int from, int to)
{
    const zcoll_collective_t collective = spec->collective;
    if (!zcoll_traits[collective].pairwise_counts && collective != ZCOLL_ALLGATHERV &&
        collective != ZCOLL_ALLGATHER_DISCOVER && collective != ZCOLL_REDUCE_SCATTERV)
        return spec->count;
    const uint64_t pair =
        spec->in_place ? (uint64_t)(from + to) : (uint64_t)from << 20 | (uint64_t)to;
    const uint64_t draw = scramble(spec->seed ^ scramble(pair));
    return draw % 4 == 0 ? 0 : (draw >> 8) % (spec->count + 1);
}

static size_t sum_below(const size_t *counts, int end)
{
    size_t sum = 0;
    for (int i = 0; i < end; i++)
        sum += counts[i];
    return sum;
}

static bool gathers(zcoll_collective_t collective)
{
    return (collective >= ZCOLL_ALLGATHER && collective <= ZCOLL_ALLGATHER_DISCOVER) ||
           collective == ZCOLL_GATHER || collective == ZCOLL_GATHERV;
}

static bool scatters(zcoll_collective_t collective)
{
    return collective > ZCOLL_ALLGATHER_DISCOVER && collective < ZCOLL_ALLTOALL &&
           !gathers(collective);
}

static void measure(trial_t *trial)
{
    const trial_spec_t *spec = &trial->spec;
    const int self = trial->members.self, size = trial->members.size;
    const bool pairs = spec->collective >= ZCOLL_ALLTOALL;
    const bool left_out = zcoll_traits[spec->collective].rooted && self != spec->root;
    for (int member = 0; member < size; member++) {
        trial->counts[member] = pairs ? count_of(spec, self, member) : count_of(spec, member, 0);
        trial->recv_counts[member] = count_of(spec, member, self);
    }
    const size_t all = left_out ? 0 : sum_below(trial->counts, size), own = trial->counts[self];
    if (pairs) {
        trial->input_count = all;
        trial->output_count = sum_below(trial->recv_counts, size);
    } else if (spec->collective >= ZCOLL_ALLGATHER) {
        trial->input_count = gathers(spec->collective) ? own : all;
        trial->output_count = gathers(spec->collective) ? all : own;
    } else if (spec->collective != ZCOLL_BARRIER) {
        trial->input_count = spec->count;
        trial->output_count = left_out && spec->collective == ZCOLL_REDUCE ? 0 : spec->count;
    }
}

static char *new_buffer(const trial_t *trial, size_t size)
{
    void *buffer;
    if (trial->spec.shared)
        expect_ok(zcoll_alloc(&buffer, size + GUARD_SIZE));
    else
        expect(buffer = malloc(size + GUARD_SIZE));
    return memset(buffer, GUARD_BYTE, size + GUARD_SIZE);
}

static void free_buffer(const trial_t *trial, char *buffer)
{
    if (trial->spec.shared)
        expect_ok(zcoll_free(buffer));
    else
        free(buffer);
}

static bool shares_a_buffer(const trial_t *trial)
{
    const trial_spec_t *spec = &trial->spec;
    return spec->collective == ZCOLL_BROADCAST ||
           (spec->in_place && spec->collective != ZCOLL_ALLGATHER_DISCOVER && trial->input_count &&
            trial->output_count);
}

static void place_buffers(trial_t *trial)
{
    const zcoll_collective_t collective = trial->spec.collective;
    const size_t width = element_size(trial->spec.type);
    if (!shares_a_buffer(trial)) {
        trial->order.send = trial->input = new_buffer(trial, trial->input_count * width);
        trial->order.recv = trial->output = new_buffer(trial, trial->output_count * width);
        return;
    }
    char *whole = new_buffer(trial, MAX(trial->input_count, trial->output_count) * width);
    const size_t own = sum_below(trial->counts, trial->members.self) * width;
    trial->input = whole + (gathers(collective) ? own : 0);
    trial->output = whole + (scatters(collective) ? own : 0);
    /* There are two ways to say "in place". */
    const bool by_equal_pointers = trial->spec.seed % 2;
    trial->order.send = by_equal_pointers ? whole : trial->input;
    trial->order.recv = by_equal_pointers ? whole : trial->output;
}

/* In memory the tensors follow each other, but the library cannot know. */
static void cut_into_tensors(trial_t *trial)
{
    const trial_spec_t *spec = &trial->spec;
    const size_t width = element_size(spec->type);
    expect(trial->tensors = calloc(spec->tensors, sizeof *trial->tensors));
    uint64_t random = spec->seed;
    for (size_t i = 0, start = 0; i < spec->tensors; i++) {
        const size_t left = spec->count - start, share = 2 * left / (spec->tensors - i);
        const size_t count = i + 1 == spec->tensors ? left : random_below(&random, share + 1);
        trial->tensors[i] =
            (zcoll_tensor_t){trial->input + start * width, trial->output + start * width, count};
        start += count;
    }
    trial->order.tensors = trial->tensors;
    trial->order.tensor_count = spec->tensors;
}

void trial_init(trial_t *trial, const trial_spec_t *spec, const zcoll_members_t *members)
{
    *trial = (trial_t){.spec = *spec, .members = *members, .options = spec->options};
    trial->options.subdiv_offsets = trial->spec.offsets;
    trial->options.reducer = &best_reducer;
    expect(trial->counts = calloc(2 * (size_t)members->size, sizeof(size_t)));
    trial->recv_counts = trial->counts + members->size;
    measure(trial);
    const zcoll_collective_t collective = spec->collective;
    trial->order =
        (zcoll_order_t){.collective = collective,
                        .type = collective == ZCOLL_BARRIER ? ZCOLL_U8 : spec->type,
                        .op = zcoll_traits[collective].reduces ? spec->op : 0,
                        .peer = members->ranks[spec->root],
                        .count = collective == ZCOLL_BARRIER ? 0 : trial->counts[members->self],
                        .counts = trial->counts,
                        .recv_counts = trial->recv_counts};
    place_buffers(trial);
    values_make(trial->input, spec->type, spec->op, spec->seed, members->self, 0,
                trial->input_count);
    if (spec->tensors)
        cut_into_tensors(trial);
    if (collective == ZCOLL_ALLGATHER_DISCOVER) {
        trial->order.recv =
            memset(trial->recv_counts, 0xff, (size_t)members->size * sizeof(size_t));
        trial->order.allocated = &trial->discovered;
    }
}

void trial_free(trial_t *trial)
{
    if (shares_a_buffer(trial)) {
        free_buffer(trial, MIN(trial->input, trial->output));
    } else {
        free_buffer(trial, trial->input);
        free_buffer(trial, trial->output);
    }
    free(trial->counts);
    free(trial->tensors);
    free(trial->discovered);
}

/* ---- The reference ---- */

static void make_expected(const trial_t *trial, char *expected)
{
    const trial_spec_t *spec = &trial->spec;
    const int self = trial->members.self, size = trial->members.size;
    const size_t start = scatters(spec->collective) ? sum_below(trial->counts, self) : 0;
    if (zcoll_traits[spec->collective].reduces) {
        values_reduce(expected, spec->type, spec->op, spec->seed, size, start, trial->output_count);
    } else if (!gathers(spec->collective) && spec->collective < ZCOLL_ALLTOALL) {
        values_make(expected, spec->type, spec->op, spec->seed, spec->root, start,
                    trial->output_count);
    } else {
        const bool pairs = spec->collective >= ZCOLL_ALLTOALL;
        for (int from = 0; from < size && trial->output_count; from++) {
            size_t first = 0;
            for (int to = 0; pairs && to < self; to++)
                first += count_of(spec, from, to);
            const size_t count = count_of(spec, from, pairs ? self : 0);
            values_make(expected, spec->type, spec->op, spec->seed, from, first, count);
            expected += count * element_size(spec->type);
        }
    }
}

static bool is_guarded(const char *end)
{
    return (unsigned char)*end == GUARD_BYTE && memcmp(end, end + 1, GUARD_SIZE - 1) == 0;
}

static const char *find_fault(const trial_t *trial, char *expected)
{
    const trial_spec_t *spec = &trial->spec;
    const size_t width = element_size(spec->type);
    const size_t input_size = trial->input_count * width, output_size = trial->output_count * width;
    const bool discovers = spec->collective == ZCOLL_ALLGATHER_DISCOVER;
    if (discovers && memcmp(trial->counts, trial->recv_counts,
                            (size_t)trial->members.size * sizeof(size_t)) != 0)
        return "the discovered counts are wrong";
    if (discovers && !trial->discovered)
        return "nothing was allocated";
    make_expected(trial, expected);
    if (memcmp(discovers ? trial->discovered : trial->output, expected, output_size) != 0)
        return "the output is wrong";
    if (shares_a_buffer(trial))
        return is_guarded(MAX(trial->input + input_size, trial->output + output_size))
                   ? NULL
                   : "it wrote past the buffer";
    if (!is_guarded(trial->input + input_size) || !is_guarded(trial->output + output_size))
        return "it wrote past a buffer";
    values_make(expected, spec->type, spec->op, spec->seed, trial->members.self, 0,
                trial->input_count);
    return memcmp(trial->input, expected, input_size) == 0 ? NULL : "it changed the input";
}

const char *trial_check(const trial_t *trial)
{
    static _Thread_local char text[256];
    const trial_spec_t *spec = &trial->spec;
    char *expected =
        new_buffer(trial, MAX(trial->input_count, trial->output_count) * element_size(spec->type));
    const char *fault = find_fault(trial, expected);
    free_buffer(trial, expected);
    if (!fault)
        return NULL;
    snprintf(text, sizeof text, "%s: %s of %zu %s, %s, at %d of %d, seed %" PRIu64, fault,
             zcoll_traits[spec->collective].name, spec->count, zcoll_type_name(spec->type),
             zcoll_op_name(spec->op), trial->members.self, trial->members.size, spec->seed);
    return text;
}

/* ---- Real ranks ---- */

zcoll_status_t trial_call(trial_t *trial, zcoll_set_t *set)
{
    const zcoll_order_t *o = &trial->order;
    const zcoll_options_t *with = &trial->options;
    switch (o->collective) {
    case ZCOLL_ALLREDUCE:
        return o->tensors
                   ? zcoll_allreduce_grouped(set, o->tensors, o->tensor_count, o->type, o->op, with)
                   : zcoll_allreduce(set, o->send, o->recv, o->count, o->type, o->op, with);
    case ZCOLL_BROADCAST:
        return o->tensors ? zcoll_broadcast_grouped(set, o->tensors, o->tensor_count, o->type,
                                                    o->peer, with)
                          : zcoll_broadcast(set, o->recv, o->count, o->type, o->peer, with);
    case ZCOLL_REDUCE:
        return zcoll_reduce(set, o->send, o->recv, o->count, o->type, o->op, o->peer, with);
    case ZCOLL_ALLGATHER:
        return zcoll_allgather(set, o->send, o->recv, o->count, o->type, with);
    case ZCOLL_ALLGATHERV:
        return zcoll_allgatherv(set, o->send, o->recv, o->counts, o->type, with);
    case ZCOLL_ALLGATHER_DISCOVER:
        return zcoll_allgather_discover(set, o->send, o->count, o->allocated, o->recv, o->type,
                                        with);
    case ZCOLL_REDUCE_SCATTER:
        return zcoll_reduce_scatter(set, o->send, o->recv, o->count, o->type, o->op, with);
    case ZCOLL_REDUCE_SCATTERV:
        return zcoll_reduce_scatterv(set, o->send, o->recv, o->counts, o->type, o->op, with);
    case ZCOLL_GATHER:
        return zcoll_gather(set, o->send, o->recv, o->count, o->type, o->peer, with);
    case ZCOLL_GATHERV:
        return zcoll_gatherv(set, o->send, o->count, o->recv, o->counts, o->type, o->peer, with);
    case ZCOLL_SCATTER:
        return zcoll_scatter(set, o->send, o->recv, o->count, o->type, o->peer, with);
    case ZCOLL_SCATTERV:
        return zcoll_scatterv(set, o->send, o->counts, o->recv, o->count, o->type, o->peer, with);
    case ZCOLL_ALLTOALL:
        return zcoll_alltoall(set, o->send, o->recv, o->count, o->type, with);
    case ZCOLL_ALLTOALLV:
        return zcoll_alltoallv(set, o->send, o->counts, o->recv, o->recv_counts, o->type, with);
    default:
        return zcoll_barrier(set, with);
    }
}

void trial_init_on(trial_t *trial, const trial_spec_t *spec, zcoll_set_t *set)
{
    trial_init(trial, spec,
               &(zcoll_members_t){zcoll_set_spec(set).ranks, zcoll_size(set), zcoll_rank(set)});
}

void trial_expect_right(trial_t *trial)
{
    const char *fault = trial_check(trial);
    if (fault)
        rank_fail(__FILE__, __LINE__, "%s", fault);
    trial_free(trial);
}

void trial_run(const trial_spec_t *spec, zcoll_set_t *set)
{
    trial_t trial;
    trial_init_on(&trial, spec, set);
    expect_ok(trial_call(&trial, set));
    trial_expect_right(&trial);
}
