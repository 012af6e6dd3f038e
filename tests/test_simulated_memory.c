/* Lending and staging under seeded delivery orders, slow devices and injected failures. */
#include "collectives/schedule.h"
#include "tests/support/job.h"
#include "tests/support/simulated_device.h"
#include "tests/support/simulator.h"
#include "tests/support/values.h"

enum { MAX_SIZE = 6, SMALL_TALK = 1024 /* bytes that a pair needs to arrange a loan */ };

static const zcoll_collective_t lendable[] = {
    ZCOLL_ALLREDUCE,      ZCOLL_BROADCAST,       ZCOLL_REDUCE, ZCOLL_ALLGATHER, ZCOLL_ALLGATHERV,
    ZCOLL_REDUCE_SCATTER, ZCOLL_REDUCE_SCATTERV, ZCOLL_GATHER, ZCOLL_SCATTER,   ZCOLL_ALLTOALL};

/* Large enough to be lent, unless its counts are uneven; some take several windows. */
static trial_spec_t large_call(uint64_t seed, int size)
{
    uint64_t random = scramble(seed);
    trial_spec_t spec = trial_random(seed, size, 0);
    while (spec.type == ZCOLL_STRUCT)
        spec = trial_random(random_next(&random), size, 0);
    spec.collective =
        lendable[random_below(&random, 3) ? random_below(&random, ZCOLL_COUNT(lendable)) : 0];
    spec.tensors = 0;
    spec.options = (zcoll_options_t){.key = spec.options.key};
    const size_t block = random_below(&random, 16) ? ZCOLL_MIN_LENT_SIZE : 600 * ZCOLL_KIB;
    spec.count = block / element_size(spec.type) + random_below(&random, 5000);
    if (spec.collective == ZCOLL_ALLREDUCE && block > ZCOLL_MIN_LENT_SIZE)
        spec.count *= (size_t)size;
    return spec;
}

static void start_all(simulator_t *simulator, int size, const trial_spec_t *spec,
                      simulated_call_t *calls)
{
    for (int rank = 0; rank < size; rank++)
        simulator_start(simulator, rank, spec, &calls[rank]);
}

static void run_and_check(simulator_t *simulator, int size, const trial_spec_t *spec)
{
    simulated_call_t calls[MAX_SIZE];
    start_all(simulator, size, spec, calls);
    simulator_run(simulator, NO_TIME);
    for (int rank = 0; rank < size; rank++)
        assert_right(&calls[rank], spec->seed);
}

static bool is_always_lent(const trial_spec_t *spec, int size, simulated_memory_t memory)
{
    return spec->collective != ZCOLL_ALLGATHERV && spec->collective != ZCOLL_REDUCE_SCATTERV &&
           !(spec->collective == ZCOLL_ALLTOALL && spec->in_place) &&
           (memory == SHARED_MEMORY ? spec->collective != ZCOLL_REDUCE || size <= 4
                                    : spec->seed % 16 != 15);
}

static void test_lent_buffers_give_the_reference_results_and_cross_no_link(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < seeds(48); seed++) {
        const int size = 1 + (int)(seed / 2 % MAX_SIZE);
        const simulated_memory_t memory = seed % 2 ? SHARED_MEMORY : DEVICE_MEMORY;
        simulator_t *simulator =
            simulator_new(&(simulation_t){.seed = seed, .size = size, .memory = memory});
        /* The second call finds the memory mapped, and skips the vote. */
        for (uint64_t call = 0; call < 2; call++) {
            const trial_spec_t spec = large_call(2 * seed + call, size);
            const size_t before = simulator_bytes_sent(simulator);
            run_and_check(simulator, size, &spec);
            if (is_always_lent(&spec, size, memory))
                assert_in_range(simulator_bytes_sent(simulator) - before, 0,
                                SMALL_TALK * size * (size - 1));
        }
        simulator_destroy(simulator);
    }
}

static void test_all_copy_where_one_cannot_lend_or_borrow(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < seeds(40); seed++) {
        const int size = 2 + (int)(seed / 2 % 3);
        simulator_t *simulator = simulator_new(&(simulation_t){
            .seed = seed, .size = size, .memory = seed % 2 ? MIXED_MEMORY : DEVICE_MEMORY});
        simulated_device.refusals = 4 * size;
        for (uint64_t call = 0; call < 2; call++) {
            const trial_spec_t spec = large_call(2 * seed + call, size);
            run_and_check(simulator, size, &spec);
        }
        simulator_destroy(simulator);
    }
}

/* A rank whose call has failed writes over its buffers at once, as it may. */
static void run_with_careless_owners(simulator_t *simulator, int size, simulated_call_t *calls)
{
    bool scribbled[MAX_SIZE] = {false};
    for (int pending = size, rounds = 0; pending > 0; rounds++) {
        assert_true(rounds < 100000);
        simulator_play_round(simulator, rounds % 64 == 63);
        pending = 0;
        for (int rank = 0; rank < size; rank++) {
            const trial_t *trial = &calls[rank].trial;
            const size_t width = element_size(trial->spec.type);
            pending += !calls[rank].outcome.done;
            if (!calls[rank].outcome.done || !calls[rank].outcome.cause.status || scribbled[rank])
                continue;
            memset(trial->input, 0x5c, trial->input_count * width);
            memset(trial->output, 0x5c, trial->output_count * width);
            scribbled[rank] = true;
        }
    }
}

static void test_nobody_keeps_what_it_read_from_a_rank_that_had_failed(void **state)
{
    (void)state;
    simulated_call_t calls[MAX_SIZE];
    for (uint64_t seed = 0; seed < seeds(200); seed++) {
        const int size = 2 + (int)(seed % 5 == 0);
        simulator_t *simulator =
            simulator_new(&(simulation_t){.seed = seed,
                                          .size = size,
                                          .memory = seed % 4 < 2 ? DEVICE_MEMORY : SHARED_MEMORY,
                                          .fail_after = 5 + (int)(scramble(seed) % 12)});
        simulator_kill_broker(simulator);
        const trial_spec_t spec = {.seed = 2 * seed,
                                   .collective = lendable[seed % 3 ? 0 : seed % 2],
                                   .type = ZCOLL_I64,
                                   .count = ZCOLL_MIN_LENT_SIZE / 8};
        start_all(simulator, size, &spec, calls);
        run_with_careless_owners(simulator, size, calls);
        for (int rank = 0; rank < size; rank++) {
            if (calls[rank].outcome.cause.status == ZCOLL_OK)
                assert_right(&calls[rank], seed);
            else
                assert_failed(&calls[rank], ZCOLL_ESYSTEM, "Deliberate failure", seed);
        }
        simulator_destroy(simulator);
    }
}

static void test_a_rank_killed_during_a_loan_is_named(void **state)
{
    (void)state;
    enum { SIZE = 3 };
    simulated_call_t calls[SIZE];
    for (uint64_t seed = 0; seed < seeds(60); seed++) {
        simulator_t *simulator = simulator_new(&(simulation_t){
            .seed = seed, .size = SIZE, .memory = SHARED_MEMORY + (unsigned)(seed % 3)});
        const trial_spec_t spec = large_call(seed, SIZE);
        start_all(simulator, SIZE, &spec, calls);
        for (uint64_t turns = seed % 20; turns > 0; turns--)
            simulator_run_briefly(simulator);
        simulator_kill(simulator, 0);
        simulator_run(simulator, 2);
        for (int rank = 1; rank < SIZE; rank++) {
            if (calls[rank].outcome.cause.status == ZCOLL_OK)
                assert_right(&calls[rank], seed);
            else
                assert_failed(&calls[rank], ZCOLL_EPEER, "needs rank 0 (worker", seed);
        }
        simulator_destroy(simulator);
        trial_free(&calls[0].trial);
    }
}

static void test_staging_overlaps_and_takes_the_same_memory_for_any_size(void **state)
{
    (void)state;
    size_t pinned[2];
    for (size_t i = 0; i < 2; i++) {
        simulator_t *simulator =
            simulator_new(&(simulation_t){.size = 2, .nodes = 2, .memory = DEVICE_MEMORY});
        run_and_check(simulator, 2, &(trial_spec_t){.type = ZCOLL_I64, .count = 300000 << i});
        assert_true(simulated_device.has_overlapped);
        assert_int_equal(simulated_device.folds, 0);
        pinned[i] = simulated_device.most_pinned;
        simulator_destroy(simulator);
    }
    assert_int_equal(pinned[0], pinned[1]);
}

static void test_a_call_follows_its_stream_but_keeps_its_deadline(void **state)
{
    (void)state;
    simulated_call_t calls[2];
    for (int ends = 0; ends < 2; ends++) {
        bool stream_is_done = false;
        simulator_t *simulator = simulator_new(&(simulation_t){.size = 2, .memory = DEVICE_MEMORY});
        const trial_spec_t spec = {.type = ZCOLL_F32,
                                   .count = 50000,
                                   .options = {.timeout = 1, .stream = &stream_is_done}};
        start_all(simulator, 2, &spec, calls);
        simulator_run(simulator, 0.9);
        assert_false(calls[0].outcome.done || calls[1].outcome.done);
        stream_is_done = ends;
        simulator_run(simulator, 0.2);
        for (int rank = 0; rank < 2; rank++) {
            if (ends)
                assert_right(&calls[rank], 0);
            else
                assert_failed(&calls[rank], ZCOLL_ETIMEDOUT, "earlier work on its stream", 0);
        }
        simulator_destroy(simulator);
    }
}

static void test_a_fault_of_a_device_fails_the_set(void **state)
{
    (void)state;
    simulated_call_t calls[2];
    for (uint64_t seed = 0; seed < 8; seed++) {
        simulator_t *simulator = simulator_new(&(simulation_t){
            .seed = seed, .size = 2, .nodes = 1 + (int)(seed % 2), .memory = DEVICE_MEMORY});
        simulated_device.fails_after = 1 + (int)seed / 2;
        start_all(simulator, 2, &(trial_spec_t){.type = ZCOLL_F32, .count = 600000}, calls);
        simulator_run(simulator, NO_TIME);
        for (int rank = 0; rank < 2; rank++)
            assert_failed(&calls[rank], ZCOLL_ESYSTEM, "failed: a simulated fault", seed);
        simulator_destroy(simulator);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_lent_buffers_give_the_reference_results_and_cross_no_link),
        cmocka_unit_test(test_all_copy_where_one_cannot_lend_or_borrow),
        cmocka_unit_test(test_nobody_keeps_what_it_read_from_a_rank_that_had_failed),
        cmocka_unit_test(test_a_rank_killed_during_a_loan_is_named),
        cmocka_unit_test(test_staging_overlaps_and_takes_the_same_memory_for_any_size),
        cmocka_unit_test(test_a_call_follows_its_stream_but_keeps_its_deadline),
        cmocka_unit_test(test_a_fault_of_a_device_fails_the_set),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
