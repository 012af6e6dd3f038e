/* Jobs whose broker dies, and is or is not started again. */
#include "tests/support/regrouping.h"

#include <signal.h>
#include <unistd.h>

static zcoll_set_t *add_pair(rank_t *self, const char *name)
{
    zcoll_set_t *set;
    expect_ok(zcoll_set_new(&set, self->device, &(zcoll_set_spec_t){(int[]){0, 1}, 2, name}));
    expect_ok(zcoll_set_add(set, NULL));
    return set;
}

static void part(rank_t *self, zcoll_broker_t *broker)
{
    zcoll_device_destroy(&self->device);
    job_signal(self->rank);
    if (broker)
        job_await(1);
    zcoll_broker_destroy(&broker);
}

static void outlive_a_broker(rank_t *self)
{
    zcoll_set_t *kept = add_pair(self, "kept"), *removed = add_pair(self, "removed");
    zcoll_set_t *halfway = self->rank == 0 ? add_pair(self, "halfway") : NULL;
    expect_set_works(self->world);
    job_meet();
    if (self->rank == 0)
        job_kill_broker();
    job_meet();
    expect_ok(zcoll_set_remove(removed));
    expect_set_works(self->world);
    if (self->rank < 2)
        expect_set_works(kept);
    job_meet();

    zcoll_broker_t *broker = self->rank == 0 ? start_broker_again(self) : NULL;
    if (self->rank < 2) {
        zcoll_set_t *fresh = add_pair(self, "fresh");
        expect_ok(zcoll_set_add(removed, NULL));
        halfway = halfway ? halfway : add_pair(self, "halfway");
        zcoll_set_t *const sets[] = {kept, halfway, removed, fresh};
        int ids = 0;
        for (size_t i = 0; i < ZCOLL_COUNT(sets); i++) {
            expect_set_works(sets[i]);
            ids |= 1 << zcoll_set_id(sets[i]);
        }
        expect(__builtin_popcount((unsigned)ids) == 4);
    }
    job_meet();
    if (self->rank == 2)
        kill(getpid(), SIGKILL);
    wait_for_a_failure(self, "rank 2 (worker on ");
    regroup_to(self, self->rank, 2);
    part(self, broker);
}

static void test_a_restarted_broker_learns_the_job_from_its_members(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 3, .dying = 1 << 2}, outlive_a_broker);
}

static void lose_both(rank_t *self)
{
    regroup_to(self, self->rank, 3);
    commit_step(self, (uint64_t)self->rank, 10);
    job_meet();
    if (self->rank == 2) {
        job_kill_broker();
        job_signal(2);
        kill(getpid(), SIGKILL);
    }
    job_await(2);
    expect_error(zcoll_barrier(self->world, NULL), ZCOLL_EPEER, "rank 2 (worker on ");
    if (self->rank == 0)
        expect_error(zcoll_regroup(self->device, &(zcoll_options_t){.timeout = 0.3}),
                     ZCOLL_ETIMEDOUT, " the broker at 127.0.0.1:");
    zcoll_broker_t *broker = self->rank == 0 ? start_broker_again(self) : NULL;
    regroup_to(self, self->rank, 2);
    expect_step(self, 1, 10);
    part(self, broker);
}

static void test_a_regroup_waits_for_the_broker_to_return(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 3, .dying = 1 << 2}, lose_both);
}

static void add_without_a_broker(rank_t *self)
{
    self->config.peer_timeout = 0.3;
    rank_start(self);
    expect_set_works(self->world);
    job_kill_broker();
    zcoll_set_t *set;
    expect_ok(zcoll_set_new(&set, self->device, &(zcoll_set_spec_t){(int[]){0}, 1, "own"}));
    zcoll_status_t status;
    while ((status = zcoll_set_add(set, NULL)) == ZCOLL_OK)
        expect_ok(zcoll_set_remove(set));
    expect_error(status, ZCOLL_EPEER, "the broker");
}

static void test_adding_a_set_waits_for_the_broker_no_longer_than_for_a_peer(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 1, .by_hand = true}, add_without_a_broker);
}

static void lose_the_leader(rank_t *self)
{
    const int signal = *(const int *)self->job->argument;
    pid_t *leader = job_shared();
    if (self->rank == 0) {
        *leader = getpid();
        job_kill_broker();
        zcoll_broker_t *proof_that_the_port_is_free = start_broker_again(self);
        zcoll_broker_destroy(&proof_that_the_port_is_free);
    }
    job_meet();
    self->config.embed_broker = self->rank == 0;
    self->config.peer_timeout = self->rank > 0 && signal == SIGSTOP ? 1.5 : 200;
    rank_start(self);
    expect_set_works(self->world);
    job_meet();
    if (self->rank == 0)
        kill(getpid(), signal);
    expect_error(zcoll_barrier(self->world, NULL), ZCOLL_EPEER, "rank 0 (worker on ");
    expect_error(zcoll_regroup(self->device, NULL), ZCOLL_EPEER, "It ran in rank 0 (",
                 "standalone broker");
    job_signal(self->rank);
    job_await(3 - self->rank);
    if (self->rank == 1 && signal == SIGSTOP)
        kill(*leader, SIGKILL);
}

static void test_without_its_leader_and_broker_a_job_says_why_it_cannot_regroup(void **state)
{
    (void)state;
    const int signals[] = {SIGKILL, SIGSTOP};
    for (size_t i = 0; i < ZCOLL_COUNT(signals); i++)
        job_run(&(job_t){.size = 3, .by_hand = true, .dying = 1, .argument = &signals[i]},
                lose_the_leader);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_restarted_broker_learns_the_job_from_its_members),
        cmocka_unit_test(test_a_regroup_waits_for_the_broker_to_return),
        cmocka_unit_test(test_adding_a_set_waits_for_the_broker_no_longer_than_for_a_peer),
        cmocka_unit_test(test_without_its_leader_and_broker_a_job_says_why_it_cannot_regroup),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
