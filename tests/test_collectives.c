/* Right results from real ranks, on every link and in every arrangement of threads and processes.
 */
#include "tests/support/job.h"
#include "tests/support/trial.h"

#include <pthread.h>

static void run_the_usual_counts(rank_t *self)
{
    const size_t size = (size_t)self->size;
    /* None, one, fewer than the ranks, uneven, and many chunks. */
    const size_t counts[] = {0, 1, size - 1, 1000 * size + 7, size <= 4 ? 300007 : 70001};
    for (size_t i = 0; i < ZCOLL_COUNT(counts); i++) {
        trial_spec_t spec = {.seed = i, .type = ZCOLL_F64, .count = counts[i], .in_place = i % 2};
        trial_run(&spec, self->world);
        spec.options.hint = ZCOLL_HINT_RING;
        if (i + 1 < ZCOLL_COUNT(counts))
            trial_run(&spec, self->world);
        spec.collective = ZCOLL_BROADCAST;
        spec.root = (int)(i * 3 % size);
        trial_run(&spec, self->world);
    }
    expect_ok(zcoll_barrier(self->world, NULL));
}

static void test_1_to_9_and_16_ranks_on_each_link(void **state)
{
    (void)state;
    for (int size = 1; size <= 16; size += size < 9 ? 1 : 7)
        job_run_on_each_link((job_t){.size = size, .devices = size > 5 ? 3 : 1},
                             run_the_usual_counts);
}

static void run_random_calls(rank_t *self)
{
    const uint64_t first = 1000 * (uint64_t)(10 * self->size + (int)self->job->link);
    for (uint64_t seed = first; seed < first + 60; seed++) {
        const trial_spec_t spec =
            trial_random(seed, self->size, seed % 20 ? 300000 : 6 * ZCOLL_MIB);
        trial_run(&spec, self->world);
    }
}

static void test_random_calls_between_processes(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 2}, run_random_calls);
    job_run_on_each_link((job_t){.size = 3}, run_random_calls);
}

static void test_random_calls_between_threads_and_on_mixed_links(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 4, .devices = 4}, run_random_calls);
    job_run(&(job_t){.size = 5, .devices = 2, .mixed_links = true}, run_random_calls);
}

static void run_encrypted(rank_t *self)
{
    self->config.encrypt = self->rank ? ZCOLL_ENCRYPT_ON : ZCOLL_ENCRYPT_OFF;
    rank_start(self);
    run_random_calls(self);
}

static void test_random_calls_under_tls(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 3, .link = ZCOLL_LINK_TCP, .by_hand = true}, run_encrypted);
}

static void run_on_random_sets(rank_t *self)
{
    uint64_t random = 1;
    for (uint64_t seed = 0; seed < 60; seed++) {
        int ranks[8], count = 0;
        for (int rank = self->size - 1; rank >= 0; rank--)
            if (random_below(&random, 3) || (rank == 0 && count == 0))
                ranks[count++] = rank;
        zcoll_set_t *set;
        expect_ok(zcoll_set_new(&set, self->device, &(zcoll_set_spec_t){ranks, count, "random"}));
        expect_ok(zcoll_set_add(set, NULL));
        const trial_spec_t spec = trial_random(seed, count, 200000);
        if (zcoll_included(set))
            trial_run(&spec, set);
        zcoll_set_destroy(&set);
    }
}

static void test_random_calls_on_random_sets(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 6, .devices = 2, .mixed_links = true}, run_on_random_sets);
}

static void start_large_calls_in_opposite_orders(rank_t *self)
{
    trial_t trials[2];
    zcoll_request_t *requests[2];
    for (int turn = 0; turn < 2; turn++) {
        const int i = (turn + self->rank) % 2;
        const trial_spec_t spec = {
            .seed = (uint64_t)i,
            .type = ZCOLL_F64,
            .count = 1000000,
            .options = {.key = i ? "second" : "first", .request = &requests[i]}};
        trial_init_on(&trials[i], &spec, self->world);
        expect_ok(trial_call(&trials[i], self->world));
    }
    for (int i = 0; i < 2; i++) {
        expect_ok(zcoll_request_wait(requests[i]));
        trial_expect_right(&trials[i]);
    }
}

static void test_two_large_calls_started_in_opposite_orders(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 3}, start_large_calls_in_opposite_orders);
}

static void *call_on_own_set(void *set)
{
    for (uint64_t seed = 0; seed < 40; seed++) {
        const trial_spec_t spec =
            trial_random(100 * (uint64_t)zcoll_set_id(set) + seed, zcoll_size(set), 400000);
        trial_run(&spec, set);
    }
    return NULL;
}

static void call_from_three_threads(rank_t *self)
{
    const int all[] = {0, 1, 2};
    const zcoll_set_spec_t sets[] = {{all, 3, "one"}, {all, 3, "two"}};
    self->config.sets = sets;
    self->config.set_count = 2;
    rank_start(self);
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        expect(pthread_create(&threads[i], NULL, call_on_own_set,
                              zcoll_initial_set(self->device, i + 1)) == 0);
    call_on_own_set(self->world);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
}

static void test_threads_call_different_sets_of_one_device(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 3, .by_hand = true}, call_from_three_threads);
}

static void sum_small_and_large(rank_t *self)
{
    trial_run(&(trial_spec_t){.type = ZCOLL_F32, .count = 5}, self->world);
    trial_run(&(trial_spec_t){.type = ZCOLL_F32, .count = 9001}, self->world);
}

static void test_64_ranks(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 64, .devices = 8}, sum_small_and_large);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_1_to_9_and_16_ranks_on_each_link),
        cmocka_unit_test(test_random_calls_between_processes),
        cmocka_unit_test(test_random_calls_between_threads_and_on_mixed_links),
        cmocka_unit_test(test_random_calls_under_tls),
        cmocka_unit_test(test_random_calls_on_random_sets),
        cmocka_unit_test(test_two_large_calls_started_in_opposite_orders),
        cmocka_unit_test(test_threads_call_different_sets_of_one_device),
        cmocka_unit_test(test_64_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
