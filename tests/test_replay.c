/* Calls that repeat take a short way, and must behave as first ones do. */
#include "tests/support/job.h"
#include "tests/support/simulator.h"
#include "tests/support/values.h"

enum { MAX_SIZE = 9, TURNS = 60 };

/* One of `kinds` calls. Its data, and any uneven counts, are one of three. */
static trial_spec_t repeated_call(uint64_t seed, uint64_t *random, size_t kinds, int size)
{
    trial_spec_t spec = trial_random(100 * seed + random_below(random, kinds), size, 80000);
    spec.seed += random_below(random, 3);
    spec.in_place ^= random_below(random, 8) == 0;
    return spec;
}

static simulation_t simulation_for(uint64_t seed)
{
    const int size = 2 + (int)(seed % (MAX_SIZE - 1));
    return (simulation_t){
        .seed = seed, .size = size, .nodes = seed % 3 ? 0 : size / 2, .crowded = seed % 5 == 0};
}

static void run_right(simulator_t *simulator, int size, const trial_spec_t *spec, uint64_t seed)
{
    simulated_call_t calls[MAX_SIZE];
    for (int rank = 0; rank < size; rank++)
        simulator_start(simulator, rank, spec, &calls[rank]);
    simulator_run(simulator, NO_TIME);
    for (int rank = 0; rank < size; rank++)
        assert_right(&calls[rank], seed);
}

static void test_repeated_calls_give_the_reference_results(void **state)
{
    (void)state;
    static simulated_call_t calls[TURNS][MAX_SIZE];
    for (uint64_t seed = 0; seed < seeds(60); seed++) {
        const simulation_t simulation = simulation_for(seed);
        simulator_t *simulator = simulator_new(&simulation);
        uint64_t random = scramble(seed);
        const size_t kinds = seed % 4 ? 3 : 24; /* more than are kept */
        for (int turn = 0; turn < TURNS; turn++) {
            const trial_spec_t spec = repeated_call(seed, &random, kinds, simulation.size);
            for (int rank = 0; rank < simulation.size; rank++) {
                simulator_start(simulator, rank, &spec, &calls[turn][rank]);
                simulator_run_briefly(simulator);
            }
            if (random_below(&random, 4))
                simulator_run(simulator, NO_TIME);
        }
        simulator_run(simulator, NO_TIME);
        for (int i = 0; i < TURNS * simulation.size; i++)
            assert_right(&calls[i / simulation.size][i % simulation.size], seed);
        simulator_destroy(simulator);
    }
}

/* Both calls are known to every rank, and their chunks are of one size. */
static void test_two_known_calls_are_still_a_mismatch(void **state)
{
    (void)state;
    simulated_call_t calls[MAX_SIZE];
    for (uint64_t seed = 0; seed < seeds(100); seed++) {
        const simulation_t simulation = simulation_for(seed);
        const trial_spec_t usual = {.type = ZCOLL_F32, .count = 1 + seed};
        trial_spec_t odd = usual;
        odd.type = seed % 2 ? ZCOLL_I32 : ZCOLL_F32;
        odd.op = seed % 2 ? ZCOLL_SUM : ZCOLL_MAX;
        simulator_t *simulator = simulator_new(&simulation);
        run_right(simulator, simulation.size, &usual, seed);
        run_right(simulator, simulation.size, &odd, seed);
        for (int rank = 0; rank < simulation.size; rank++) {
            simulator_start(simulator, rank, rank == simulation.size - 1 ? &odd : &usual,
                            &calls[rank]);
            simulator_run_briefly(simulator);
        }
        simulator_run(simulator, 0.5);
        for (int rank = 0; rank < simulation.size; rank++)
            assert_failed(&calls[rank], ZCOLL_EMISMATCH, "Ranks disagree", seed);
        simulator_destroy(simulator);
    }
}

static void test_a_known_call_names_a_rank_that_is_dead_or_late(void **state)
{
    (void)state;
    simulated_call_t calls[MAX_SIZE];
    for (uint64_t seed = 0; seed < seeds(48); seed++) {
        const simulation_t simulation = simulation_for(seed);
        const bool dies = seed / 8 % 2;
        const trial_spec_t spec = {.type = ZCOLL_F32, .count = 40, .options.timeout = 2};
        simulator_t *simulator = simulator_new(&simulation);
        run_right(simulator, simulation.size, &spec, seed);
        if (dies)
            simulator_kill(simulator, 0);
        for (int rank = 1; rank < simulation.size; rank++) {
            simulator_run_briefly(simulator);
            simulator_start(simulator, rank, &spec, &calls[rank]);
        }
        simulator_run(simulator, 3);
        for (int rank = 1; rank < simulation.size; rank++)
            assert_failed(&calls[rank], dies ? ZCOLL_EPEER : ZCOLL_ETIMEDOUT, "rank 0 (", seed);
        simulator_destroy(simulator);
    }
}

static void repeat_calls(rank_t *self)
{
    for (uint64_t seed = 0; seed < 12; seed++) {
        uint64_t random = scramble(seed);
        for (int turn = 0; turn < TURNS; turn++) {
            const trial_spec_t spec = repeated_call(seed, &random, 4, self->size);
            trial_run(&spec, self->world);
        }
    }
}

static void test_repeated_calls_between_processes(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 2}, repeat_calls);
    job_run(&(job_t){.size = 3}, repeat_calls);
}

/* Tags alternate with gaps, and far more bytes pass than the budget of sends holds. */
static void trade_messages(rank_t *self)
{
    enum { ROUNDS = 1500, MOST = 12000 };
    static const size_t counts[] = {1, 30, 5000, 8192, MOST};
    static int32_t sent[MOST], received[MOST];
    const int other = 1 - self->rank;
    for (int round = 0; round < ROUNDS; round++) {
        const size_t count = counts[round % ZCOLL_COUNT(counts)];
        const uint64_t tag = round % 7 == 0;
        for (size_t i = 0; i < count; i++)
            sent[i] = 2 * (round + (int)i) + self->rank;
        zcoll_request_t *request = NULL;
        const bool posts_ahead = round % 2;
        int sender = -1;
        if (posts_ahead || self->rank == 1)
            expect_ok(zcoll_recv(self->world, received, count, ZCOLL_I32, other, tag, &sender,
                                 &(zcoll_options_t){.request = posts_ahead ? &request : NULL}));
        expect_ok(zcoll_send(self->world, sent, count, ZCOLL_I32, other, tag, NULL));
        if (posts_ahead)
            expect_ok(zcoll_request_wait(request));
        else if (self->rank == 0)
            expect_ok(
                zcoll_recv(self->world, received, count, ZCOLL_I32, other, tag, &sender, NULL));
        zcoll_request_destroy(&request);
        expect(sender == other);
        for (size_t i = 0; i < count; i++)
            expect(received[i] == 2 * (round + (int)i) + other);
    }
}

static void test_repeated_sends_and_receives(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 2}, trade_messages);
}

/* The barrier's chunk follows the message on its link, so the message is set aside by then. */
static void cancel_after_arrival(rank_t *self)
{
    enum { ROUNDS = 300, MOST = 8192 };
    static int32_t message[MOST];
    zcoll_request_t *unmatched, *request;
    expect_ok(zcoll_recv(self->world, NULL, 0, ZCOLL_I32, 1 - self->rank, 8, NULL,
                         &(zcoll_options_t){.request = &unmatched}));
    for (int round = 0; round < ROUNDS; round++) {
        const size_t count = round % 3 ? MOST : 1;
        message[count - 1] = self->rank ? round : -1;
        if (self->rank == 1)
            expect_ok(zcoll_send(self->world, message, count, ZCOLL_I32, 0, 7, NULL));
        expect_ok(zcoll_barrier(self->world, NULL));
        if (self->rank == 1)
            continue;
        expect_ok(zcoll_recv(self->world, message, count, ZCOLL_I32, round % 2 ? 1 : ZCOLL_ANY_RANK,
                             7, NULL, &(zcoll_options_t){.request = &request}));
        zcoll_request_cancel(request);
        expect_ok(zcoll_request_wait(request));
        expect(message[count - 1] == round);
        zcoll_request_destroy(&request);
    }
    zcoll_request_destroy(&unmatched);
    expect_set_works(self->world);
}

static void test_a_cancel_lets_a_receive_finish_whose_message_is_there(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2}, cancel_after_arrival);
}

/* The two ask for different rings, in the same four bytes. */
static void mix_an_offset_with_a_limit(rank_t *self)
{
    const zcoll_options_t offset = {.subdiv_offsets = (int[]){-1}, .subdiv_count = 1};
    const zcoll_options_t limit = {.hint = ZCOLL_HINT_RING, .max_subdivs_per_device = -1};
    int32_t value = 1;
    expect_error(zcoll_allreduce(self->world, &value, &value, 1, ZCOLL_I32, ZCOLL_SUM,
                                 self->rank ? &offset : &limit),
                 ZCOLL_EMISMATCH, "offsets");
}

static void test_an_offset_and_a_limit_on_rings_are_different_calls(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2}, mix_an_offset_with_a_limit);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_repeated_calls_give_the_reference_results),
        cmocka_unit_test(test_two_known_calls_are_still_a_mismatch),
        cmocka_unit_test(test_a_known_call_names_a_rank_that_is_dead_or_late),
        cmocka_unit_test(test_repeated_calls_between_processes),
        cmocka_unit_test(test_repeated_sends_and_receives),
        cmocka_unit_test(test_a_cancel_lets_a_receive_finish_whose_message_is_there),
        cmocka_unit_test(test_an_offset_and_a_limit_on_rings_are_different_calls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
