/* What a call costs at each size of job, counted by playing every rank's real schedule without
 * moving data. Prints the tables of docs/scaling.md.
 *
 *     bench_costs [MOST_RANKS]
 */
#include "collectives/schedule.h"
#include "support/basics.h"

#include <err.h>
#include <stdio.h>

typedef struct message {
    struct message *next;
    int round;
} message_t;

/* One direction of a connection, kept by its receiver. */
typedef struct lane {
    struct lane *next;
    int from, to;
    message_t *first, *last;
} lane_t;

/* Consecutive steps with the same peers. Kept one by one, a large ring's would take 50 GB. */
typedef struct {
    lane_t *inputs[2], *output;
    size_t repeats;
} stretch_t;

typedef struct rank {
    struct rank *next_awake;
    bool awake;
    lane_t *lanes;
    stretch_t *stretches;
    size_t stretch_count, capacity, played;
    int round; /* the longest chain of messages that has reached it */
    size_t bytes, messages;
} rank_t;

typedef struct {
    rank_t *ranks, *awake;
    int size;
    message_t *spares;
} network_t;

typedef struct {
    size_t rounds, bytes, messages, connections;
} costs_t;

typedef struct {
    const char *title;
    zcoll_collective_t collective;
    size_t bytes;
} call_t;

static void *checked(void *memory)
{
    if (!memory)
        errx(EXIT_FAILURE, "out of memory");
    return memory;
}

static lane_t *lane_between(network_t *network, int from, int to)
{
    lane_t *lane;
    LL_SEARCH_SCALAR(network->ranks[to].lanes, lane, from, from);
    if (!lane) {
        lane = checked(malloc(sizeof *lane));
        *lane = (lane_t){.from = from, .to = to};
        LL_PREPEND(network->ranks[to].lanes, lane);
    }
    return lane;
}

/* ---- From a schedule to stretches ---- */

static int source_of(const zcoll_operand_t *operand)
{
    return operand->place == ZCOLL_PEER ? (int)operand->at : ZCOLL_NOBODY;
}

static bool same_peers(const zcoll_step_t *a, const zcoll_step_t *b)
{
    return a->to == b->to && source_of(&a->left) == source_of(&b->left) &&
           source_of(&a->right) == source_of(&b->right);
}

static void begin_stretch(network_t *network, int self, const zcoll_step_t *step)
{
    rank_t *rank = &network->ranks[self];
    if (rank->stretch_count == rank->capacity) {
        rank->capacity = 2 * rank->capacity + 4;
        rank->stretches = checked(realloc(rank->stretches, rank->capacity * sizeof(stretch_t)));
    }
    const int left = source_of(&step->left), right = source_of(&step->right);
    rank->stretches[rank->stretch_count++] = (stretch_t){
        .inputs = {left == ZCOLL_NOBODY ? NULL : lane_between(network, left, self),
                   right == ZCOLL_NOBODY ? NULL : lane_between(network, right, self)},
        .output = step->to == ZCOLL_NOBODY ? NULL : lane_between(network, self, step->to)};
}

static void load_window(network_t *network, int self, const zcoll_schedule_t *schedule)
{
    rank_t *rank = &network->ranks[self];
    rank->stretch_count = rank->played = 0;
    for (size_t i = 0; i < schedule->step_count; i++) {
        const zcoll_step_t *step = &schedule->steps[i];
        if (i == 0 || !same_peers(step - 1, step))
            begin_stretch(network, self, step);
        rank->stretches[rank->stretch_count - 1].repeats++;
        if (step->to != ZCOLL_NOBODY) {
            rank->bytes += step->count * zcoll_width(schedule->args, step->out.type);
            rank->messages++;
        }
    }
}

/* ---- Playing them ---- */

static void wake(network_t *network, rank_t *rank)
{
    if (!rank->awake)
        LL_PREPEND2(network->awake, rank, next_awake);
    rank->awake = true;
}

static void post(network_t *network, lane_t *lane, int round)
{
    message_t *message = network->spares ? network->spares : checked(calloc(1, sizeof *message));
    network->spares = message->next;
    *message = (message_t){.round = round};
    *(lane->first ? &lane->last->next : &lane->first) = message;
    lane->last = message;
    wake(network, &network->ranks[lane->to]);
}

static int take(network_t *network, lane_t *lane)
{
    message_t *message = lane->first;
    lane->first = message->next;
    LL_PREPEND(network->spares, message);
    return message->round;
}

static void play_until_blocked(network_t *network, rank_t *rank)
{
    while (rank->played < rank->stretch_count) {
        stretch_t *stretch = &rank->stretches[rank->played];
        for (int i = 0; i < 2; i++)
            if (stretch->inputs[i] && !stretch->inputs[i]->first)
                return;
        for (int i = 0; i < 2; i++) {
            const int round = stretch->inputs[i] ? take(network, stretch->inputs[i]) : 0;
            rank->round = MAX(rank->round, round);
        }
        if (stretch->output)
            post(network, stretch->output, rank->round + 1);
        rank->played += --stretch->repeats == 0;
    }
}

static void play_window(network_t *network)
{
    for (int i = 0; i < network->size; i++)
        wake(network, &network->ranks[i]);
    for (rank_t *rank; (rank = network->awake);) {
        network->awake = rank->next_awake;
        rank->awake = false;
        play_until_blocked(network, rank);
    }
    for (int i = 0; i < network->size; i++)
        if (network->ranks[i].played < network->ranks[i].stretch_count)
            errx(EXIT_FAILURE, "rank %d of %d waits for ever", i, network->size);
}

/* ---- Counting ---- */

static costs_t worst_costs(network_t *network)
{
    /* A connection serves both directions, so give each lane its opposite. */
    const lane_t *lane;
    for (int i = 0; i < network->size; i++)
        LL_FOREACH(network->ranks[i].lanes, lane) {
            if (lane->first)
                errx(EXIT_FAILURE, "rank %d never takes a message of rank %d", i, lane->from);
            lane_between(network, i, lane->from);
        }
    costs_t worst = {0};
    for (int i = 0; i < network->size; i++) {
        const rank_t *rank = &network->ranks[i];
        size_t connections;
        LL_COUNT(rank->lanes, lane, connections);
        worst = (costs_t){MAX(worst.rounds, (size_t)rank->round), MAX(worst.bytes, rank->bytes),
                          MAX(worst.messages, rank->messages), MAX(worst.connections, connections)};
    }
    return worst;
}

static void free_network(network_t *network)
{
    for (int i = 0; i < network->size; i++) {
        lane_t *lane, *later;
        LL_FOREACH_SAFE(network->ranks[i].lanes, lane, later)
            free(lane);
        free(network->ranks[i].stretches);
    }
    message_t *message, *later;
    LL_FOREACH_SAFE(network->spares, message, later)
        free(message);
    free(network->ranks);
}

/* Each rank is a process, and a host has consecutive ranks. */
static zcoll_layout_t *describe_hosts(const zcoll_members_t *world, int ranks_a_host)
{
    zcoll_member_t *members = checked(calloc((unsigned)world->size, sizeof *members));
    for (int rank = 0; rank < world->size; rank++)
        members[rank] = (zcoll_member_t){
            .process = (uint64_t)rank, .node = (uint64_t)(rank / ranks_a_host), .shm = "offered"};
    zcoll_layout_t *layout = checked(zcoll_layout_new(world, members));
    free(members);
    return layout;
}

static costs_t count_costs(const call_t *call, int size, int ranks_a_host)
{
    static int ranks[ZCOLL_MAX_RANKS];
    for (int rank = 0; rank < size; rank++)
        ranks[rank] = rank;
    const zcoll_members_t world = {ranks, size, 0};
    zcoll_layout_t *layout = describe_hosts(&world, ranks_a_host);

    void *untouched = checked(malloc(call->bytes + 1));
    const zcoll_order_t order = {.collective = call->collective,
                                 .type = call->bytes ? ZCOLL_F32 : ZCOLL_U8,
                                 .op = ZCOLL_SUM,
                                 .send = untouched,
                                 .recv = untouched,
                                 .count = call->bytes / sizeof(float)};
    zcoll_args_t args; /* the same on every rank, for these collectives */
    if (zcoll_args_init(&args, &order, &world, &(zcoll_options_t){0}) != ZCOLL_OK)
        errx(EXIT_FAILURE, "%s", zcoll_last_error());

    network_t network = {.ranks = checked(calloc((size_t)size, sizeof(rank_t))), .size = size};
    zcoll_schedule_t schedule = {.args = &args, .layout = layout, .more = true};
    for (; schedule.more; schedule.window++) {
        for (layout->self = 0; layout->self < size; layout->self++) {
            zcoll_schedule_write(&schedule);
            if (schedule.failed)
                errx(EXIT_FAILURE, "out of memory");
            load_window(&network, layout->self, &schedule);
        }
        play_window(&network);
    }
    const costs_t costs = worst_costs(&network);
    free_network(&network);
    free(schedule.steps);
    zcoll_args_free(&args);
    free(untouched);
    free(layout);
    return costs;
}

static void print_costs(costs_t costs)
{
    const bool large = costs.bytes >= ZCOLL_MIB;
    printf(" %zu | %.4g %s | %zu | %zu |", costs.rounds,
           (double)costs.bytes / (double)(large ? ZCOLL_MIB : ZCOLL_KIB), large ? "MiB" : "KiB",
           costs.messages, costs.connections);
}

int main(int argc, char **argv)
{
    static const int sizes[] = {2, 8, 64, 1000, 1024, 4096, 16384};
    static const call_t calls[] = {
        {"Barrier", ZCOLL_BARRIER, 0},
        {"All-reduce of 1 KiB", ZCOLL_ALLREDUCE, ZCOLL_KIB},
        {"All-reduce of 64 KiB", ZCOLL_ALLREDUCE, 64 * ZCOLL_KIB},
        {"All-reduce of 64 MiB", ZCOLL_ALLREDUCE, 64 * ZCOLL_MIB},
        {"Broadcast of 1 KiB", ZCOLL_BROADCAST, ZCOLL_KIB},
        {"Broadcast of 64 MiB", ZCOLL_BROADCAST, 64 * ZCOLL_MIB},
    };
    const long most_ranks = argc > 1 ? strtol(argv[1], NULL, 10) : ZCOLL_MAX_RANKS;
    if (argc > 2 || most_ranks < sizes[0])
        errx(2, "the only argument is the most ranks to count for, from %d", sizes[0]);
    for (size_t c = 0; c < ZCOLL_COUNT(calls); c++) {
        printf("### %s\n\n"
               "| Ranks | 1 a host: rounds | sent | messages | connections "
               "| 8 a host: rounds | sent | messages | connections |\n"
               "|--:|--:|--:|--:|--:|--:|--:|--:|--:|\n",
               calls[c].title);
        for (size_t s = 0; s < ZCOLL_COUNT(sizes) && sizes[s] <= most_ranks; s++) {
            printf("| %d |", sizes[s]);
            print_costs(count_costs(&calls[c], sizes[s], 1));
            print_costs(count_costs(&calls[c], sizes[s], 8));
            printf("\n");
        }
        printf("\n");
    }
    return EXIT_SUCCESS;
}
