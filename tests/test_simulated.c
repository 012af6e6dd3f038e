/* The real schedules and executor under seeded delivery orders and injected failures. */
#include "tests/support/job.h"
#include "tests/support/simulator.h"
#include "tests/support/values.h"

#include <stdio.h>

enum { MAX_SIZE = 20, MAX_CALLS = 4 };

static simulation_t random_simulation(uint64_t seed, int min_size)
{
    uint64_t random = scramble(seed + 1);
    const size_t spread = random_below(&random, 4) ? 6 : MAX_SIZE - (size_t)min_size;
    const int size = min_size + (int)random_below(&random, spread);
    return (simulation_t){
        .crowded = seed % 4 == 1,
        .seed = seed,
        .size = size,
        .nodes = random_below(&random, 2) ? 1 + (int)random_below(&random, (size_t)size) : 0,
        .tasks = random_below(&random, 2) ? 1 + (int)random_below(&random, (size_t)size) : 0,
        .basic = random_below(&random, 10) == 0,
        .memory = seed % 7 < 4 ? ORDINARY_MEMORY : (simulated_memory_t)(seed % 7 - 3)};
}

static void start_everywhere(simulator_t *simulator, int size, const trial_spec_t *spec,
                             simulated_call_t *calls)
{
    for (int rank = 0; rank < size; rank++) {
        simulator_start(simulator, rank, spec, &calls[rank]);
        if (size <= MAX_SIZE)
            simulator_run_briefly(simulator);
    }
}

/* Each rank has several calls pending, and starts those with keys in an order of its own. */
static void test_random_calls_give_the_reference_results(void **state)
{
    (void)state;
    static const char *const keys[MAX_CALLS] = {"a", "b", "c", "d"};
    static simulated_call_t calls[MAX_SIZE][MAX_CALLS];
    for (uint64_t seed = 0; seed < seeds(300); seed++) {
        const simulation_t simulation = random_simulation(seed, 1);
        const size_t max_bytes = (seed % 10 == 0 ? 24 * ZCOLL_MIB : ZCOLL_MIB) /
                                 (size_t)(simulation.size * simulation.size);
        const bool keyed = seed % 3 == 0;
        simulator_t *simulator = simulator_new(&simulation);
        for (int turn = 0; turn < MAX_CALLS; turn++)
            for (int rank = 0; rank < simulation.size; rank++) {
                const int call = keyed ? (turn + rank) % MAX_CALLS : turn;
                trial_spec_t spec =
                    trial_random(seed * MAX_CALLS + (uint64_t)call, simulation.size, max_bytes);
                spec.options.key = keyed ? keys[call] : spec.options.key;
                simulator_start(simulator, rank, &spec, &calls[rank][call]);
                simulator_run_briefly(simulator);
            }
        simulator_run(simulator, NO_TIME);
        for (int i = 0; i < simulation.size * MAX_CALLS; i++)
            assert_right(&calls[i / MAX_CALLS][i % MAX_CALLS], seed);
        simulator_destroy(simulator);
    }
}

static void test_a_long_run_of_rooted_calls_meets_now_and_then(void **state)
{
    (void)state;
    enum { SIZE = 5, CALLS = 300 };
    static const zcoll_collective_t rooted[] = {ZCOLL_BROADCAST, ZCOLL_REDUCE,  ZCOLL_GATHER,
                                                ZCOLL_GATHERV,   ZCOLL_SCATTER, ZCOLL_SCATTERV};
    static simulated_call_t calls[CALLS][SIZE];
    for (uint64_t seed = 0; seed < ZCOLL_COUNT(rooted); seed++) {
        simulator_t *simulator = simulator_new(&(simulation_t){.seed = seed, .size = SIZE});
        const trial_spec_t spec = {
            .seed = seed, .collective = rooted[seed], .type = ZCOLL_I64, .count = 1500};
        for (int i = 0; i < CALLS * SIZE; i++)
            if (i % SIZE != 2)
                simulator_start(simulator, i % SIZE, &spec, &calls[i / SIZE][i % SIZE]);
        simulator_run(simulator, NO_TIME);
        for (int rank = 0; rank < SIZE; rank++)
            assert_true(rank == 2 || !calls[CALLS - 1][rank].outcome.done);
        for (int call = 0; call < CALLS; call++)
            simulator_start(simulator, 2, &spec, &calls[call][2]);
        simulator_run(simulator, NO_TIME);
        for (int i = 0; i < CALLS * SIZE; i++)
            assert_right(&calls[i / SIZE][i % SIZE], seed);
        simulator_destroy(simulator);
    }
}

static void test_1024_ranks_hold_few_links(void **state)
{
    (void)state;
    enum { SIZE = 1024, LOG_SIZE = 10 };
    static simulated_call_t calls[SIZE];
    const trial_spec_t specs[] = {
        {.collective = ZCOLL_ALLREDUCE, .type = ZCOLL_I32, .count = 3},
        {.collective = ZCOLL_BARRIER},
        {.collective = ZCOLL_BROADCAST, .type = ZCOLL_I64, .count = 5000, .root = 777},
    };
    for (int nodes = 128; nodes <= SIZE; nodes *= 8) {
        simulator_t *simulator = simulator_new(&(simulation_t){.size = SIZE, .nodes = nodes});
        for (size_t i = 0; i < ZCOLL_COUNT(specs); i++) {
            start_everywhere(simulator, SIZE, &specs[i], calls);
            simulator_run(simulator, NO_TIME);
            for (int rank = 0; rank < SIZE; rank++)
                assert_right(&calls[rank], 0);
        }
        /* A larger one, also as a flat ring. Its reference takes long, so it is worked out once.
         */
        start_everywhere(simulator, SIZE,
                         &(trial_spec_t){.type = ZCOLL_I64,
                                         .count = 4200,
                                         .options.hint = nodes == SIZE ? ZCOLL_HINT_RING : 0},
                         calls);
        simulator_run(simulator, NO_TIME);
        for (int rank = 1; rank < SIZE; rank++) {
            assert_true(calls[rank].outcome.done);
            assert_memory_equal(calls[rank].trial.output, calls[0].trial.output,
                                4200 * sizeof(int64_t));
            trial_free(&calls[rank].trial);
        }
        assert_right(&calls[0], 0);
        assert_in_range(simulator_most_links(simulator), LOG_SIZE - 3, 2 * LOG_SIZE);
        simulator_destroy(simulator);
    }
}

static void test_a_large_allreduce_crosses_the_network_once_for_each_node(void **state)
{
    (void)state;
    enum { SIZE = 12, NODES = 3, COUNT = 200000 };
    simulated_call_t calls[SIZE];
    for (int narrow = 0; narrow < 2; narrow++) {
        simulator_t *simulator = simulator_new(&(simulation_t){.size = SIZE, .nodes = NODES});
        /* A maximum is exact in bfloat16. */
        const trial_spec_t spec = {
            .type = ZCOLL_F32, .op = ZCOLL_MAX, .count = COUNT, .options.bf16_wire = narrow};
        start_everywhere(simulator, SIZE, &spec, calls);
        simulator_run(simulator, NO_TIME);
        for (int rank = 0; rank < SIZE; rank++)
            assert_right(&calls[rank], 0);
        assert_int_equal(simulator_bytes_between_nodes(simulator),
                         2 * (NODES - 1) * COUNT * (narrow ? 2 : 4));
        simulator_destroy(simulator);
    }
}

static void test_an_injected_failure_reaches_every_rank_with_its_cause(void **state)
{
    (void)state;
    simulated_call_t calls[MAX_SIZE], later[MAX_SIZE];
    for (uint64_t seed = 0; seed < seeds(750); seed++) {
        simulation_t simulation = random_simulation(seed, 2);
        simulation.fail_after = 1 + (int)(seed % (uint64_t)(2 * simulation.size - 2));
        simulator_t *simulator = simulator_new(&simulation);
        if (seed % 2)
            simulator_kill_broker(simulator);
        const trial_spec_t spec = trial_random(seed, simulation.size, 100000);
        start_everywhere(simulator, simulation.size, &spec, calls);
        simulator_run(simulator, NO_TIME);
        start_everywhere(simulator, simulation.size, &(trial_spec_t){.collective = ZCOLL_BARRIER},
                         later);
        simulator_run(simulator, NO_TIME);
        for (int rank = 0; rank < simulation.size; rank++) {
            if (calls[rank].outcome.cause.status == ZCOLL_OK)
                assert_right(&calls[rank], seed);
            else
                assert_failed(&calls[rank], ZCOLL_ESYSTEM, "Deliberate failure", seed);
            assert_failed(&later[rank], ZCOLL_ESYSTEM, "Deliberate failure", seed);
        }
        simulator_destroy(simulator);
    }
}

static void test_every_survivor_names_a_killed_rank(void **state)
{
    (void)state;
    simulated_call_t calls[MAX_SIZE], later[MAX_SIZE];
    for (uint64_t seed = 0; seed < seeds(300); seed++) {
        const simulation_t simulation = random_simulation(seed, 2);
        const int victim = (int)(seed % (uint64_t)simulation.size);
        char name[64];
        snprintf(name, sizeof name, "needs rank %d (worker on simulated, pid %d)", victim,
                 1000 + victim);
        simulator_t *simulator = simulator_new(&simulation);
        if (seed % 4 == 0)
            simulator_kill_broker(simulator);
        const trial_spec_t spec = trial_random(seed, simulation.size, 300000);
        start_everywhere(simulator, simulation.size, &spec, calls);
        simulator_kill(simulator, victim);
        for (int rank = 0; rank < simulation.size; rank++)
            if (rank != victim)
                simulator_start(simulator, rank, &(trial_spec_t){.collective = ZCOLL_BARRIER},
                                &later[rank]);
        simulator_run(simulator, 0.5);
        for (int rank = 0; rank < simulation.size; rank++) {
            if (rank == victim)
                continue;
            if (calls[rank].outcome.cause.status == ZCOLL_OK)
                assert_right(&calls[rank], seed);
            else
                assert_failed(&calls[rank], ZCOLL_EPEER, name, seed);
            assert_failed(&later[rank], ZCOLL_EPEER, name, seed);
        }
        simulator_destroy(simulator);
        trial_free(&calls[victim].trial);
    }
}

static bool look_alike(const trial_spec_t *one, const trial_spec_t *other)
{
    return one->collective == other->collective &&
           (one->collective == ZCOLL_BARRIER || one->type == other->type);
}

/* The odd rank's algorithm may share no link with the others'. */
static void test_any_two_different_calls_are_a_mismatch(void **state)
{
    (void)state;
    simulated_call_t calls[MAX_SIZE], later[MAX_SIZE];
    for (uint64_t seed = 0; seed < seeds(500); seed++) {
        const simulation_t simulation = random_simulation(seed, 2);
        trial_spec_t usual = trial_random(seed, simulation.size, 100000);
        trial_spec_t odd = trial_random(~seed, simulation.size, 100000);
        if (seed % 3 == 0 && zcoll_traits[usual.collective].rooted) {
            odd = usual;
            odd.root = (usual.root + 1) % simulation.size;
        } else if (look_alike(&usual, &odd)) {
            continue;
        }
        odd.options.key = usual.options.key = NULL;
        simulator_t *simulator = simulator_new(&simulation);
        for (int rank = 0; rank < simulation.size; rank++) {
            simulator_start(simulator, rank,
                            (uint64_t)rank == seed % (uint64_t)simulation.size ? &odd : &usual,
                            &calls[rank]);
            simulator_start(simulator, rank, &(trial_spec_t){.collective = ZCOLL_BARRIER},
                            &later[rank]);
            simulator_run_briefly(simulator);
        }
        simulator_run(simulator, 0.5);
        for (int rank = 0; rank < simulation.size; rank++) {
            if (calls[rank].outcome.cause.status == ZCOLL_OK && calls[rank].outcome.done)
                assert_right(&calls[rank], seed);
            else
                assert_failed(&calls[rank], ZCOLL_EMISMATCH, "Ranks disagree", seed);
            assert_failed(&later[rank], ZCOLL_EMISMATCH, "Ranks disagree", seed);
        }
        simulator_destroy(simulator);
    }
}

/* All but rank 5 call. In a ring only one of them waits for it directly. */
static simulator_t *stall(bool formed, double timeout, simulated_call_t calls[8])
{
    simulator_t *simulator = simulator_new(&(simulation_t){.size = 8});
    trial_spec_t spec = {.type = ZCOLL_F32, .count = 100, .options.hint = ZCOLL_HINT_RING};
    if (formed) {
        start_everywhere(simulator, 8, &spec, calls);
        simulator_run(simulator, NO_TIME);
        for (int rank = 0; rank < 8; rank++)
            assert_right(&calls[rank], 0);
    }
    for (int rank = 0; rank < 8; rank++) {
        spec.options.timeout = rank == 1 ? timeout : 0;
        if (rank != 5)
            simulator_start(simulator, rank, &spec, &calls[rank]);
    }
    return simulator;
}

static void assert_all_blame_rank_5(simulator_t *simulator, simulated_call_t calls[8],
                                    const char *phase)
{
    for (int rank = 0; rank < 8; rank++)
        if (rank != 5) {
            assert_non_null(strstr(calls[rank].outcome.cause.text, "waits for rank 5 (worker"));
            assert_failed(&calls[rank], ZCOLL_ETIMEDOUT, phase, 0);
        }
    simulator_destroy(simulator);
}

static void test_a_deadline_is_exact_and_names_the_rank_at_fault(void **state)
{
    (void)state;
    simulated_call_t calls[8];
    simulator_t *simulator = stall(true, 4.5, calls);
    const double start = simulator_now(simulator);
    simulator_run(simulator, 4.4999);
    assert_false(calls[1].outcome.done);
    simulator_run(simulator, 100);
    assert_true(simulator_now(simulator) - start < 4.5 + 0.05);
    assert_all_blame_rank_5(simulator, calls, "Collective has timed out during execution");
}

static void test_a_long_stall_is_logged_and_only_forming_gives_up(void **state)
{
    (void)state;
    simulated_call_t calls[8];
    simulator_t *simulator = stall(true, 1000, calls);
    simulator_run(simulator, 59);
    assert_string_equal(simulator_last_warning(simulator), "");
    simulator_run(simulator, 61);
    assert_non_null(strstr(simulator_last_warning(simulator),
                           "has not moved for 60 s; it waits for rank 5 (worker"));
    simulator_run(simulator, 900);
    assert_false(calls[0].outcome.done);
    simulator_run(simulator, 200);
    assert_all_blame_rank_5(simulator, calls, "gave up after 1000 s");

    simulator = stall(false, 0, calls);
    simulator_run(simulator, 299);
    assert_false(calls[0].outcome.done);
    simulator_run(simulator, 100);
    assert_all_blame_rank_5(simulator, calls, "Collective has timed out waiting for other workers");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_calls_give_the_reference_results),
        cmocka_unit_test(test_a_long_run_of_rooted_calls_meets_now_and_then),
        cmocka_unit_test(test_1024_ranks_hold_few_links),
        cmocka_unit_test(test_a_large_allreduce_crosses_the_network_once_for_each_node),
        cmocka_unit_test(test_an_injected_failure_reaches_every_rank_with_its_cause),
        cmocka_unit_test(test_every_survivor_names_a_killed_rank),
        cmocka_unit_test(test_any_two_different_calls_are_a_mismatch),
        cmocka_unit_test(test_a_deadline_is_exact_and_names_the_rank_at_fault),
        cmocka_unit_test(test_a_long_stall_is_logged_and_only_forming_gives_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
