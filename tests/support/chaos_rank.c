/* A rank of the chaos run. Each step adds to its state by an all-reduce in place, so the state has
 * a closed form, and a step that is skipped, repeated or half done shows in it for ever. */
#include "tests/support/chaos_ledger.h"
#include "tests/support/job.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

/* The large part takes several chunks and another algorithm, and changes only every few steps. */
enum { SMALL = 7, LARGE = 50001, LARGE_EVERY = 4 };

typedef struct {
    chaos_ledger_t *ledger;
    chaos_slot_t *slot;
    zcoll_device_t *device;
    int min_size;
    uint64_t step, small[SMALL], large[LARGE];
} trainee_t;

static uint64_t weight(size_t index)
{
    return (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

static void check_part(const trainee_t *self, const uint64_t *values, size_t count,
                       uint64_t updates, const char *when)
{
    for (size_t i = 0; i < count; i++)
        if (values[i] != weight(i) * (updates * (updates + 1) / 2))
            rank_fail(__FILE__, __LINE__,
                      "pid %d: element %zu of %zu is wrong %s; step %" PRIu64 ", generation %d",
                      getpid(), i, count, when, self->step, zcoll_generation(self->device));
}

/* Each rank adds a mask and takes away the next rank's. They cancel only if every contribution is
 * there once, and is of this step and generation. */
static zcoll_status_t update_part(trainee_t *self, uint64_t *values, size_t count, uint64_t updates)
{
    zcoll_set_t *world = zcoll_world(self->device);
    const int rank = zcoll_rank(world), next = (rank + 1) % zcoll_size(world);
    const uint64_t salt = self->step << 20 | (uint64_t)zcoll_generation(self->device);
    const uint64_t mask =
        zcoll_hash(&rank, sizeof rank, salt) - zcoll_hash(&next, sizeof next, salt);
    for (size_t i = 0; i < count; i++)
        values[i] = (rank == 0 ? values[i] + weight(i) * updates : 0) + mask * (2 * i + 1);
    const zcoll_status_t status =
        zcoll_allreduce(world, values, values, count, ZCOLL_U64, ZCOLL_SUM, NULL);
    if (status == ZCOLL_OK)
        check_part(self, values, count, updates, "after an all-reduce");
    return status;
}

static void raise_to(atomic_long *highest, long value)
{
    for (long seen = *highest; seen < value;)
        atomic_compare_exchange_weak(highest, &seen, value);
}

static void agree_on(atomic_long *shared, long value, const char *what, int generation)
{
    long seen = 0;
    if (!atomic_compare_exchange_strong(shared, &seen, value + 1) && seen != value + 1)
        rank_fail(__FILE__, __LINE__,
                  "pid %d: generation %d has the %s %ld here, and %ld elsewhere", getpid(),
                  generation, what, value, seen - 1);
}

static void sign_in(trainee_t *self, uint64_t first_step)
{
    const int number = zcoll_generation(self->device);
    const int rank = zcoll_rank(zcoll_world(self->device));
    const int size = zcoll_size(zcoll_world(self->device));
    expect(number >= 0 && number < CHAOS_MAX_GENERATIONS);
    expect(size >= self->min_size && size <= CHAOS_RANKS && rank >= 0 && rank < size);
    chaos_generation_t *generation = &self->ledger->generations[number];
    agree_on(&generation->size, size, "size", number);
    agree_on(&generation->first_step, (long)first_step, "first step", number);
    pid_t holder = 0;
    if (!atomic_compare_exchange_strong(&generation->holders[rank], &holder, getpid()))
        rank_fail(__FILE__, __LINE__, "pids %d and %d are both rank %d of generation %d", holder,
                  getpid(), rank, number);
    raise_to(&self->ledger->newest_generation, number);
}

static void commit(trainee_t *self)
{
    const zcoll_buffer_t state[] = {{self->small, sizeof self->small},
                                    {self->large, sizeof self->large}};
    expect_ok(zcoll_commit(self->device, state, ZCOLL_COUNT(state), self->step));
}

/* A rank that has missed a generation may have finished a step that the job then did not take. */
static void restore(trainee_t *self, bool missed_generation)
{
    const zcoll_buffer_t state[] = {{self->small, sizeof self->small},
                                    {self->large, sizeof self->large}};
    const uint64_t committed = self->step;
    expect_ok(zcoll_restore(self->device, state, ZCOLL_COUNT(state), &self->step));
    expect(self->step + missed_generation >= committed);
    check_part(self, self->small, SMALL, self->step, "after a regroup");
    check_part(self, self->large, LARGE, self->step / LARGE_EVERY, "after a regroup");
}

/* False if a call failed, as it may for no other cause than a fault. */
static bool went_well(trainee_t *self, zcoll_status_t status)
{
    if (status == ZCOLL_OK)
        return true;
    snprintf(self->slot->last_error, sizeof self->slot->last_error, "%s", zcoll_last_error());
    if (status != ZCOLL_EPEER && status != ZCOLL_EABORTED)
        expect_ok(status);
    return false;
}

static bool take_step(trainee_t *self)
{
    const uint64_t step = self->step + 1;
    if (!went_well(self, update_part(self, self->small, SMALL, step)) ||
        (step % LARGE_EVERY == 0 &&
         !went_well(self, update_part(self, self->large, LARGE, step / LARGE_EVERY))))
        return false;
    const int generation = zcoll_generation(self->device);
    if (generation == 0 && step == 1)
        sign_in(self, 0);
    raise_to(&self->ledger->generations[generation].last_step, (long)step + 1);
    self->step = step;
    commit(self);
    self->slot->size = zcoll_size(zcoll_world(self->device));
    self->slot->generation = generation;
    self->slot->step = (long)step;
    return true;
}

static void regroup(trainee_t *self)
{
    const int before = zcoll_generation(self->device);
    self->slot->regrouping = true;
    while (!went_well(self, zcoll_regroup(self->device, NULL))) {
        if (self->ledger->finish)
            return;
        usleep(1000);
    }
    self->slot->regrouping = false;
    expect(zcoll_generation(self->device) > before);
    restore(self, zcoll_generation(self->device) > before + 1);
    sign_in(self, self->step);
}

static bool is_told_to_finish(void *context)
{
    return ((const chaos_ledger_t *)context)->finish;
}

static void ignore_warning(void *context, const char *line)
{
    (void)context, (void)line;
}

void chaos_rank(chaos_ledger_t *ledger, int slot, zcoll_config_t config)
{
    static trainee_t self;
    self.ledger = config.context = ledger;
    self.slot = &ledger->slots[slot];
    self.min_size = config.min_size;
    config.interrupted = is_told_to_finish;
    config.log = ignore_warning;
    expect_ok(zcoll_device_new(&self.device, &config));
    commit(&self);
    while (!ledger->finish)
        if (atomic_exchange(&self.slot->asked_to_regroup, false) || !take_step(&self))
            regroup(&self);
    zcoll_device_destroy(&self.device);
}

/* A rank finishes step n + 1 only after all have committed step n. So a generation begins at most
 * one step behind any before it, and that step was finished only by ranks that are gone. */
const char *chaos_ledger_flaw(const chaos_ledger_t *ledger)
{
    static char flaw[200];
    long furthest = 0, furthest_in = 0;
    for (long number = 0; number <= ledger->newest_generation; number++) {
        const chaos_generation_t *generation = &ledger->generations[number];
        const long first = generation->first_step - 1, last = generation->last_step - 1;
        if (first >= 0 && (first < furthest - 1 || first > furthest)) {
            snprintf(flaw, sizeof flaw,
                     "generation %ld began after step %ld, but generation %ld got to step %ld",
                     number, first, furthest_in, furthest);
            return flaw;
        }
        if (last > furthest) {
            furthest = last;
            furthest_in = number;
        }
    }
    return NULL;
}
