#include "tests/support/simulator.h"

#include "roles/registry.h"
#include "tests/support/job.h"
#include "tests/support/simulated_device.h"
#include "tests/support/simulated_link.h"

#include <stdio.h>

typedef struct letter {
    struct letter *prev, *next;
    zcoll_record_t record;
} letter_t;

typedef struct end {
    simulated_link_t link;
    struct end *next;
    int peer;
    bool announced;
} end_t;

typedef struct {
    simulator_t *simulator;
    int rank;
    zcoll_engine_t *engine;
    zcoll_members_t members;
    zcoll_group_t *world;
    end_t *ends;
    letter_t *to_broker, *from_broker;
    void *seat;
    bool dead, must_abort;
    double wake_at;
} member_t;

struct simulator {
    simulation_t simulation;
    uint64_t random;
    double now;
    int transfers, *ranks;
    zcoll_roster_t *roster;
    zcoll_registry_t *registry;
    char warning[ZCOLL_MAX_TEXT];
    member_t members[];
};

static void post(letter_t **letters, zcoll_record_t record)
{
    letter_t *letter = malloc(sizeof *letter);
    assert_non_null(letter);
    letter->record = record;
    DL_APPEND(*letters, letter);
}

static zcoll_record_t take(letter_t **letters)
{
    letter_t *letter = *letters;
    const zcoll_record_t record = letter->record;
    DL_DELETE(*letters, letter);
    free(letter);
    return record;
}

/* ---- What the engines and the registry ask of their hosts ---- */

static void count_transfer(void *context)
{
    member_t *member = context;
    member->must_abort |=
        ++member->simulator->transfers == member->simulator->simulation.fail_after;
}

static void need_link(void *context, int rank)
{
    member_t *pair[] = {context, &((member_t *)context)->simulator->members[rank]};
    end_t *ends[2];
    LL_SEARCH_SCALAR(pair[0]->ends, ends[0], peer, rank);
    if (ends[0])
        return;
    for (int i = 0; i < 2; i++)
        assert_non_null(ends[i] = calloc(1, sizeof(end_t)));
    simulated_link_pair(&ends[0]->link, &ends[1]->link, &pair[0]->simulator->random);
    for (int i = 0; i < 2; i++) {
        ends[i]->peer = pair[!i]->rank;
        ends[i]->link.on_transfer = count_transfer;
        ends[i]->link.context = pair[i];
        ends[i]->link.dying = pair[!i]->dead;
        LL_PREPEND(pair[i]->ends, ends[i]);
    }
}

static void tell_broker(void *context, zcoll_record_t *record)
{
    post(&((member_t *)context)->to_broker, *record);
}

static void warn(void *context, const char *line)
{
    simulator_t *simulator = ((member_t *)context)->simulator;
    snprintf(simulator->warning, sizeof simulator->warning, "%s", line);
}

static void send_to_members(void *context, void *const *clients, int count,
                            const zcoll_record_t *record)
{
    /* All engines share one roster. */
    for (int i = 0; i < count && ((simulator_t *)context)->now > 0; i++)
        post(&((member_t *)clients[i])->from_broker, zcoll_record_copy(record));
}

static zcoll_fate_t know_no_fate(void *context, const zcoll_member_t *member)
{
    (void)context, (void)member;
    return ZCOLL_FATE_UNKNOWN;
}

/* ---- Set-up ---- */

static void add_member(simulator_t *self, int rank)
{
    const simulation_t *simulation = &self->simulation;
    const int task =
        simulation->tasks ? (int)random_below(&self->random, (size_t)simulation->tasks) : rank;
    zcoll_member_t *described = &self->roster->members[rank];
    *described =
        (zcoll_member_t){.host = "simulated",
                         .pid = 1000 + rank,
                         .shm = "yes",
                         .process = (uint64_t)task * 7919 % 10007,
                         .node = (uint64_t)(task % MAX(simulation->nodes, 1)),
                         /* With so small a cache, calls of every kind lend from one size on. */
                         .cache_kib = simulation->memory == SHARED_MEMORY ? 256 : 0,
                         /* So that some ranks stream even modest outputs. */
                         .shared_cache_kib = rank % 2,
                         .crowded = simulation->crowded,
                         .crowded_cores = simulation->crowded ? 2 : 0,
                         .basic = simulation->basic};
    member_t *member = &self->members[rank];
    *member = (member_t){
        .simulator = self, .rank = rank, .members = {self->ranks, simulation->size, rank}};
    member->engine = zcoll_engine_new(
        rank, simulation->size,
        &(zcoll_engine_host_t){member, need_link, tell_broker, warn, .observe = NULL});
    assert_non_null(member->engine);
    zcoll_engine_set_roster(member->engine, self->roster);
    member->world = zcoll_engine_open_group(member->engine, 0, &member->members);

    zcoll_record_t join = zcoll_record_new("join");
    zcoll_record_add_number(&join, "version", ZCOLL_PROTOCOL_VERSION);
    zcoll_record_add_number(&join, "rank", (uint64_t)rank);
    zcoll_record_add_number(&join, "size", (uint64_t)simulation->size);
    zcoll_member_write(&join, described);
    zcoll_registry_receive(self->registry, member, &member->seat, join.bytes, join.size);
    zcoll_record_free(&join);
}

simulator_t *simulator_new(const simulation_t *simulation)
{
    const size_t size = (size_t)simulation->size;
    simulator_t *self = calloc(1, sizeof *self + size * sizeof(member_t));
    assert_non_null(self);
    self->simulation = *simulation;
    self->random = simulation->seed << 32;
    simulated_device = (simulated_device_t){.random = ~self->random};
    assert_non_null(self->ranks = calloc(size, sizeof(int)));
    assert_non_null(self->roster =
                        calloc(1, sizeof(zcoll_roster_t) + size * sizeof(zcoll_member_t)));
    self->registry = zcoll_registry_new(
        &(zcoll_registry_host_t){self, send_to_members, false, know_no_fate, NULL});
    for (int rank = 0; rank < simulation->size; rank++)
        self->ranks[rank] = rank;
    for (int rank = 0; rank < simulation->size; rank++)
        add_member(self, rank);
    self->now = 1;
    return self;
}

static void discard(letter_t **letters)
{
    while (*letters) {
        zcoll_record_t record = take(letters);
        zcoll_record_free(&record);
    }
}

void simulator_destroy(simulator_t *self)
{
    for (int rank = 0; rank < self->simulation.size; rank++) {
        zcoll_engine_close_group(self->members[rank].engine, self->members[rank].world);
        zcoll_engine_destroy(self->members[rank].engine);
    }
    for (int rank = 0; rank < self->simulation.size; rank++) {
        member_t *member = &self->members[rank];
        discard(&member->to_broker);
        discard(&member->from_broker);
        end_t *end, *later;
        LL_FOREACH_SAFE(member->ends, end, later) {
            simulated_link_free(&end->link);
            free(end);
        }
    }
    assert_int_equal(simulated_device.open_lanes, 0);
    zcoll_registry_destroy(self->registry);
    free(self->roster);
    free(self->ranks);
    free(self);
}

/* ---- Running ---- */

void simulator_start(simulator_t *self, int rank, const trial_spec_t *spec, simulated_call_t *call)
{
    member_t *member = &self->members[rank];
    const simulated_memory_t memory = self->simulation.memory == MIXED_MEMORY
                                          ? random_below(&self->random, MIXED_MEMORY)
                                          : self->simulation.memory;
    trial_spec_t placed = *spec;
    placed.shared = memory == SHARED_MEMORY;
    trial_init(&call->trial, &placed, &member->members);
    if (memory == DEVICE_MEMORY)
        simulated_device_adopt(&call->trial);
    call->outcome = (zcoll_outcome_t){.bell = -1};
    zcoll_args_t args;
    if (zcoll_args_init(&args, &call->trial.order, &member->members, &call->trial.options) !=
        ZCOLL_OK)
        fail_msg("%s", zcoll_last_error());
    zcoll_engine_start(member->engine, member->world, &args,
                       args.timeout ? self->now + args.timeout : ZCOLL_NEVER, 0, &call->outcome);
}

static bool happens(simulator_t *self, bool surely)
{
    return surely || random_below(&self->random, 2);
}

static bool carry_mail(simulator_t *self, member_t *member, bool surely)
{
    bool moved = false;
    if (!self->registry)
        discard(&member->to_broker);
    for (; member->to_broker && happens(self, surely); moved = true) {
        zcoll_record_t record = take(&member->to_broker);
        zcoll_registry_receive(self->registry, member, &member->seat, record.bytes, record.size);
        zcoll_record_free(&record);
    }
    if (member->dead && member->seat && self->registry && !member->to_broker &&
        happens(self, surely)) {
        zcoll_registry_lose(&member->seat);
        moved = true;
    }
    for (; member->from_broker && !member->dead && happens(self, surely); moved = true) {
        zcoll_record_t record = take(&member->from_broker);
        zcoll_reader_t reader;
        zcoll_reader_open(&reader, record.bytes, record.size);
        assert_false(zcoll_reader_is(&reader, "refused"));
        zcoll_engine_hear(member->engine, &reader);
        zcoll_reader_close(&reader);
        zcoll_record_free(&record);
    }
    return moved;
}

/* `surely` leaves nothing to chance, as the last look before a rank sleeps. */
static bool take_turn(simulator_t *self, member_t *member, bool surely)
{
    bool moved = carry_mail(self, member, surely);
    if (member->dead)
        return moved;
    end_t *end;
    LL_FOREACH(member->ends, end) {
        if (!end->announced && happens(self, surely)) {
            zcoll_engine_add_link(member->engine, end->peer, &end->link.link);
            moved = end->announced = true;
        }
        while (happens(self, surely) && simulated_link_deliver(&end->link))
            moved = true;
    }
    if (member->must_abort)
        zcoll_engine_abort(member->engine, 0,
                           &(zcoll_cause_t){ZCOLL_ESYSTEM, "Deliberate failure"});
    member->must_abort = false;
    member->wake_at = ZCOLL_NEVER;
    if (!zcoll_engine_busy(member->engine))
        return moved;
    const end_t *newest = member->ends;
    moved |= zcoll_engine_progress(member->engine);
    if (surely && !moved)
        moved = zcoll_engine_sweep(member->engine);
    if (surely && !moved)
        member->wake_at = zcoll_engine_tick(member->engine, self->now);
    return moved || member->ends != newest || member->to_broker;
}

bool simulator_play_round(simulator_t *self, bool surely)
{
    const size_t size = (size_t)self->simulation.size, first = random_below(&self->random, size);
    const bool backwards = random_below(&self->random, 2);
    bool moved = false;
    for (size_t i = 0; i < size; i++)
        if (happens(self, surely))
            moved |= take_turn(self, &self->members[(first + (backwards ? size - i : i)) % size],
                               surely);
    return moved;
}

void simulator_run_briefly(simulator_t *self)
{
    for (size_t rounds = random_below(&self->random, 4); rounds > 0; rounds--)
        simulator_play_round(self, false);
}

void simulator_run(simulator_t *self, double seconds)
{
    const double end = self->now + seconds;
    for (;;) {
        if (simulator_play_round(self, false) || simulator_play_round(self, true))
            continue;
        double next = ZCOLL_NEVER;
        for (int rank = 0; rank < self->simulation.size; rank++)
            if (!self->members[rank].dead)
                next = fmin(next, self->members[rank].wake_at);
        if (next > end)
            return;
        self->now = fmax(next, self->now + 1e-6);
    }
}

void simulator_kill(simulator_t *self, int rank)
{
    self->members[rank].dead = true;
    end_t *end;
    LL_FOREACH(self->members[rank].ends, end)
        end->link.other_end->dying = true;
}

void simulator_kill_broker(simulator_t *self)
{
    zcoll_registry_destroy(self->registry);
    self->registry = NULL;
    for (int rank = 0; rank < self->simulation.size; rank++)
        zcoll_engine_set_broker_trouble(self->members[rank].engine, "the broker is gone");
}

double simulator_now(const simulator_t *self)
{
    return self->now;
}

int simulator_most_links(const simulator_t *self)
{
    int most = 0, count;
    for (int rank = 0; rank < self->simulation.size; rank++) {
        const end_t *end;
        LL_COUNT(self->members[rank].ends, end, count);
        most = MAX(most, count);
    }
    return most;
}

static size_t count_bytes(const simulator_t *self, bool within_nodes)
{
    const zcoll_member_t *described = self->roster->members;
    size_t total = 0;
    for (int rank = 0; rank < self->simulation.size; rank++)
        for (const end_t *end = self->members[rank].ends; end; end = end->next)
            total += within_nodes || described[rank].node != described[end->peer].node
                         ? end->link.total_sent
                         : 0;
    return total;
}

size_t simulator_bytes_sent(const simulator_t *self)
{
    return count_bytes(self, true);
}

size_t simulator_bytes_between_nodes(const simulator_t *self)
{
    return count_bytes(self, false);
}

const char *simulator_last_warning(const simulator_t *self)
{
    return self->warning;
}
