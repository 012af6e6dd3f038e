/* Making devices from code, and who may take part in a job. */
#include "tests/support/job.h"
#include "tests/support/trial.h"

#include <signal.h>

/* One thread, no launcher, no variable that makes sense, and no home. */
static void do_it_all_from_code(rank_t *self)
{
    (void)self;
    setenv("HOME", "/nonexistent", 1);
    setenv("ZCOLL_LINK", "nonsense", 1);
    zcoll_broker_t *broker;
    zcoll_device_t *devices[3];
    zcoll_request_t *requests[3];
    int sums[3];
    expect_ok(zcoll_broker_new(&broker, "localhost:0", NULL));
    for (int rank = 0; rank < 3; rank++) {
        expect_ok(zcoll_device_new(&devices[rank],
                                   &(zcoll_config_t){.broker = zcoll_broker_address(broker),
                                                     .token = zcoll_broker_token(broker),
                                                     .rank = rank,
                                                     .size = 3}));
        sums[rank] = rank + 1;
        expect_ok(zcoll_allreduce(zcoll_world(devices[rank]), &sums[rank], &sums[rank], 1,
                                  ZCOLL_I32, ZCOLL_SUM,
                                  &(zcoll_options_t){.request = &requests[rank]}));
    }
    for (int rank = 0; rank < 3; rank++) {
        expect_ok(zcoll_request_wait(requests[rank]));
        expect(sums[rank] == 6);
        zcoll_device_destroy(&devices[rank]);
    }
    zcoll_broker_t *second;
    expect_error(zcoll_broker_new(&second, zcoll_broker_address(broker), NULL), ZCOLL_ESYSTEM,
                 "Address already in use");
    zcoll_broker_destroy(&broker);

    expect_ok(zcoll_device_new(&devices[0], &(zcoll_config_t){0}));
    expect(zcoll_size(zcoll_world(devices[0])) == 1);
    expect_set_works(zcoll_world(devices[0]));
    zcoll_device_destroy(&devices[0]);
}

static void test_an_application_needs_nothing_but_code(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 1, .by_hand = true}, do_it_all_from_code);
}

/* Returns once the broker has seen this device. */
static void await_joining(rank_t *self)
{
    zcoll_set_t *alone;
    expect_ok(
        zcoll_set_new(&alone, self->device, &(zcoll_set_spec_t){&self->config.rank, 1, NULL}));
    expect_ok(zcoll_set_add(alone, NULL));
}

/* Of a job of two, process 0 joins and is killed; 1 and 2 replace it; 3 comes as a duplicate. */
static void replace_a_dead_rank(rank_t *self)
{
    self->config.size = 2;
    self->config.rank = self->rank == 2;
    if (self->rank == 0) {
        rank_start(self);
        await_joining(self);
        job_signal(0);
        raise(SIGKILL);
    }
    job_await(self->rank - 1);
    rank_start(self);
    if (self->rank == 3) {
        expect_error(zcoll_barrier(self->world, NULL), ZCOLL_EMISMATCH, "duplicate rank: rank 0 (");
        job_signal(3);
        return;
    }
    /* Until the broker has noticed the death, the newcomer is a duplicate too. */
    zcoll_set_t *probe;
    while (self->rank == 1) {
        expect_ok(zcoll_set_new(&probe, self->device, &(zcoll_set_spec_t){(int[]){0}, 1, NULL}));
        if (zcoll_set_add(probe, NULL) == ZCOLL_OK)
            break;
        zcoll_device_destroy(&self->device);
        rank_start(self);
    }
    job_signal(1);
    expect_set_works(self->world);
    job_signal(2);
    job_await(3);
    expect_set_works(self->world);
}

static void test_a_dead_rank_is_replaced_and_a_live_one_is_not(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 4, .by_hand = true, .dying = 1}, replace_a_dead_rank);
}

static void clash_while_forming(rank_t *self)
{
    const bool duplicate = self->job->argument;
    self->config.size = duplicate ? 3 : 3 + self->rank;
    self->config.rank = duplicate ? 1 : self->rank;
    rank_start(self);
    expect_error(zcoll_barrier(self->world, NULL), ZCOLL_EMISMATCH,
                 duplicate ? "duplicate rank: rank 1 (" : "says 4");
    job_meet();
}

static void test_a_duplicate_or_another_size_fails_a_forming_job(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2, .by_hand = true, .argument = "duplicate"}, clash_while_forming);
    job_run(&(job_t){.size = 2, .by_hand = true}, clash_while_forming);
}

static void join_again_and_again(rank_t *self)
{
    for (uint64_t seed = 0; seed < 10; seed++) {
        const trial_spec_t spec = trial_random(seed, self->size, 10000);
        rank_start(self);
        trial_run(&spec, self->world);
        zcoll_device_destroy(&self->device);
    }
}

static void test_each_new_device_joins_the_next_formation(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 3, .by_hand = true}, join_again_and_again);
}

static void insist_on_different_links(rank_t *self)
{
    self->config.link = self->rank ? ZCOLL_LINK_SHM : ZCOLL_LINK_ZMQ;
    rank_start(self);
    expect_error(zcoll_barrier(self->world, NULL), ZCOLL_EPEER, "no kind of link in common");
}

static void test_ranks_without_a_common_link_are_told_so(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2, .by_hand = true}, insist_on_different_links);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_application_needs_nothing_but_code),
        cmocka_unit_test(test_a_dead_rank_is_replaced_and_a_live_one_is_not),
        cmocka_unit_test(test_a_duplicate_or_another_size_fails_a_forming_job),
        cmocka_unit_test(test_each_new_device_joins_the_next_formation),
        cmocka_unit_test(test_ranks_without_a_common_link_are_told_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
