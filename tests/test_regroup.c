/* zcoll_regroup and snapshots, in real jobs. */
#include "tests/support/regrouping.h"
#include "tests/support/usage.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { LARGE = 1 << 20 };

/* ---- Losing a rank in a large call ---- */

typedef struct {
    int victim;
    bool aborts;
} fault_t;

static void *strike(void *argument)
{
    rank_t *self = argument;
    job_await(0);
    if (((const fault_t *)self->job->argument)->aborts)
        expect_ok(zcoll_abort(self->world, ZCOLL_OK, "the loss is NaN"));
    else
        kill(getpid(), SIGKILL);
    return NULL;
}

static void go_on_after_a_fault(rank_t *self)
{
    const fault_t *fault = self->job->argument;
    float *data = calloc(LARGE, sizeof *data);
    pthread_t striker;
    expect_set_works(self->world);
    job_meet();
    if (self->rank == fault->victim)
        expect(pthread_create(&striker, NULL, strike, self) == 0);
    zcoll_status_t status;
    while (!(status = zcoll_allreduce(self->world, data, data, LARGE, ZCOLL_F32, ZCOLL_SUM, NULL)))
        job_signal(0);
    char culprit[32];
    snprintf(culprit, sizeof culprit, "rank %d (worker on ", fault->victim);
    expect_error(status, fault->aborts ? ZCOLL_EABORTED : ZCOLL_EPEER, culprit);
    if (self->rank == fault->victim)
        pthread_join(striker, NULL);

    zcoll_set_t *old = self->world;
    const int size = self->size - !fault->aborts;
    regroup_to(self, self->rank - (!fault->aborts && self->rank > fault->victim), size);
    expect_error(zcoll_barrier(old, NULL), ZCOLL_EABORTED, "ended with generation 0");
    for (int i = 0; i < LARGE; i++)
        data[i] = (float)(i % 1000 + zcoll_rank(self->world));
    expect_ok(zcoll_allreduce(self->world, data, data, LARGE, ZCOLL_F32, ZCOLL_SUM, NULL));
    const int rank_sum = size * (size - 1) / 2;
    for (int i = 0; i < LARGE; i++)
        expect(data[i] == (float)(i % 1000 * size + rank_sum));
    free(data);
}

static void test_survivors_name_the_rank_and_go_on_in_their_old_order(void **state)
{
    (void)state;
    const fault_t faults[] = {{0, false}, {2, false}, {1, true}};
    for (size_t i = 0; i < ZCOLL_COUNT(faults); i++)
        job_run_on_each_link((job_t){.size = 4,
                                     .dying = (uint64_t)!faults[i].aborts << faults[i].victim,
                                     .argument = &faults[i]},
                             go_on_after_a_fault);
}

static void outlive_the_others(rank_t *self)
{
    expect_set_works(self->world);
    job_meet();
    if (self->rank == 0)
        kill(getpid(), SIGKILL);
    if (self->rank == 2)
        return;
    regroup_to(self, 0, 1);
}

static void test_a_minority_goes_on_if_the_absent_have_exited(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 3, .dying = 1}, outlive_the_others);
}

/* ---- With nobody lost ---- */

static void regroup_after_a_timeout(rank_t *self)
{
    zcoll_set_t *pair;
    expect_ok(zcoll_set_new(&pair, self->device, &(zcoll_set_spec_t){(int[]){1, 2}, 2, "pair"}));
    expect_ok(zcoll_set_add(pair, NULL));
    expect_set_works(self->world);
    job_meet();
    if (self->rank == 0) {
        expect_error(zcoll_barrier(self->world, &(zcoll_options_t){.timeout = 0.05}),
                     ZCOLL_ETIMEDOUT, "it waits for rank");
    } else if (self->rank == 1) {
        /* Nothing has failed this set but the regroup. */
        expect_error(zcoll_barrier(pair, NULL), ZCOLL_ETIMEDOUT, "rank 0 (", "zcoll_regroup");
    } else {
        job_await(0);
    }
    if (self->rank == 1) {
        expect_error(zcoll_regroup(self->device, &(zcoll_options_t){.timeout = 0.5}),
                     ZCOLL_ETIMEDOUT, "rank 2 (worker on ", "has not called zcoll_regroup");
        job_signal(0);
    }
    regroup_to(self, self->rank, 3);
    expect(zcoll_set_id(pair) == -1);
    expect_ok(zcoll_set_add(pair, NULL));
    if (self->rank > 0)
        expect_set_works(pair);
    expect_set_works(self->world);
}

static void test_entering_fails_every_set_and_waits_for_every_rank(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 3}, regroup_after_a_timeout);
}

static void regroup_alone(rank_t *self)
{
    self->config = (zcoll_config_t){0};
    rank_start(self);
    regroup_to(self, 0, 1);
    expect_error(zcoll_regroup(self->device, &(zcoll_options_t){.timeout = -1}), ZCOLL_EINVAL, "");
}

static void test_a_world_of_one_regroups(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 1, .by_hand = true}, regroup_alone);
}

static void start_without_one(rank_t *self)
{
    self->config.peer_timeout = 1;
    if (self->rank == 1)
        return;
    rank_start(self);
    expect_error(zcoll_barrier(self->world, &(zcoll_options_t){.timeout = 0.1}), ZCOLL_ETIMEDOUT,
                 "");
    regroup_to(self, self->rank / 2, 2);
}

static void test_a_majority_starts_without_a_rank_that_never_came(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 3, .by_hand = true}, start_without_one);
}

/* ---- Snapshots and newcomers ---- */

static void end_on_different_steps(rank_t *self)
{
    expect(!zcoll_snapshot(self->device));
    expect_error(zcoll_restore(self->device, NULL, 0, NULL), ZCOLL_EINVAL, "no snapshot");
    regroup_to(self, self->rank, 4);
    expect(!zcoll_snapshot(self->device));
    job_meet();
    if (self->rank > 0)
        commit_step(self, self->rank == 2 ? 8 : 7, self->rank == 2 ? 3 * LARGE + 1 : 100);
    regroup_to(self, self->rank, 4);
    expect_step(self, 8, 3 * LARGE + 1);
}

static void test_every_member_ends_with_the_newest_snapshot(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 4, .mixed_links = true}, end_on_different_steps);
}

/* Ranks 0 and 1 are the job. Process 2 is a newcomer from the start; 3 finds no room at first.
 */
static void admit_newcomers(rank_t *self)
{
    self->config.elastic = true;
    self->config.max_size = 3;
    self->config.size = self->rank < 2 ? 2 : 0;
    self->config.rank = self->rank < 2 ? self->rank : 0;
    if (self->rank == 3)
        job_await(1);
    rank_start(self);
    commit_step(self, self->rank < 2 ? 5 : 99, 10);
    if (self->rank >= 2)
        expect_error(zcoll_barrier(self->world, NULL), ZCOLL_EPEER, "newcomer", "zcoll_regroup");
    if (self->rank < 2) {
        expect_set_works(self->world);
        job_signal(self->rank == 0 ? 0 : 4);
        wait_for_a_failure(self, "a newcomer (worker on ");
    } else if (self->rank == 2) {
        job_await(0);
        job_await(4);
    }
    if (self->rank < 3) {
        regroup_to(self, self->rank, 3);
        expect_step(self, 5, 10);
        job_signal(1);
        job_await(2);
        expect_set_works(self->world);
    } else {
        expect_error(zcoll_regroup(self->device, &(zcoll_options_t){.timeout = 1}), ZCOLL_ETIMEDOUT,
                     "maximum size");
        job_signal(2);
    }
    job_meet();
    if (self->rank == 0)
        kill(getpid(), SIGKILL);
    /* The spare has given up, so the first generation without rank 0 does not count on it. */
    if (self->rank < 3) {
        regroup_to(self, self->rank - 1, 2);
        job_signal(self->rank + 4);
        wait_for_a_failure(self, "a newcomer (worker on ");
    }
    job_await(5);
    job_await(6);
    regroup_to(self, self->rank - 1, 3);
    expect_step(self, 5, 10);
}

static void test_newcomers_get_the_jobs_snapshot_as_far_as_there_is_room(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 4, .by_hand = true, .dying = 1}, admit_newcomers);
}

/* Process 2 replaces rank 1, with nothing but that rank's settings. */
static void wait_for_the_minimum(rank_t *self)
{
    self->config.size = self->config.min_size = 2;
    if (self->rank == 2) {
        job_await(0);
        self->config.rank = 1;
    }
    rank_start(self);
    if (self->rank < 2)
        expect_set_works(self->world);
    if (self->rank == 1)
        kill(getpid(), SIGKILL);
    if (self->rank == 0) {
        commit_step(self, 3, 10);
        wait_for_a_failure(self, "rank 1 (");
        expect_error(zcoll_regroup(self->device, &(zcoll_options_t){.timeout = 1}), ZCOLL_ETIMEDOUT,
                     "its minimum is 2");
        job_signal(0);
    } else {
        expect_error(zcoll_barrier(self->world, NULL), ZCOLL_EPEER, "zcoll_regroup would admit");
    }
    regroup_to(self, self->config.rank, 2);
    expect_step(self, 3, 10);
}

static void test_a_job_below_its_minimum_waits_for_a_replacement(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 3, .by_hand = true, .dying = 2}, wait_for_the_minimum);
}

static void come_too_late(rank_t *self)
{
    self->config.elastic = true;
    self->config.size = 1;
    self->config.max_size = 1;
    self->config.rank = 0;
    if (self->rank == 1) {
        job_await(0);
        self->config.size = 0;
    }
    rank_start(self);
    if (self->rank == 0) {
        expect_set_works(self->world);
        job_signal(0);
        job_await(1);
        return;
    }
    expect_error(zcoll_regroup(self->device, &(zcoll_options_t){.timeout = 1}), ZCOLL_ETIMEDOUT,
                 "maximum size");
    job_signal(1);
    expect_error(zcoll_regroup(self->device, NULL), ZCOLL_EPEER, "has ended");
}

static void test_a_spare_is_told_when_the_job_ends(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2, .by_hand = true}, come_too_late);
}

/* ---- Many times over ---- */

static void regroup_often(rank_t *self)
{
    int descriptors = 0, threads = 0;
    for (int round = 0; round < 25; round++) {
        regroup_to(self, self->rank, 2);
        job_meet();
        if (round == 2) {
            descriptors = count_entries("/proc/self/fd");
            threads = count_entries("/proc/self/task");
        }
    }
    /* ZeroMQ closes a socket a moment after it is told to. */
    expect(count_entries("/proc/self/fd") <= descriptors + 6);
    expect(count_entries("/proc/self/task") == threads);
}

static void test_regroups_leave_no_descriptors_behind(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 2}, regroup_often);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_survivors_name_the_rank_and_go_on_in_their_old_order),
        cmocka_unit_test(test_a_minority_goes_on_if_the_absent_have_exited),
        cmocka_unit_test(test_entering_fails_every_set_and_waits_for_every_rank),
        cmocka_unit_test(test_a_world_of_one_regroups),
        cmocka_unit_test(test_a_majority_starts_without_a_rank_that_never_came),
        cmocka_unit_test(test_every_member_ends_with_the_newest_snapshot),
        cmocka_unit_test(test_newcomers_get_the_jobs_snapshot_as_far_as_there_is_room),
        cmocka_unit_test(test_a_job_below_its_minimum_waits_for_a_replacement),
        cmocka_unit_test(test_a_spare_is_told_when_the_job_ends),
        cmocka_unit_test(test_regroups_leave_no_descriptors_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
