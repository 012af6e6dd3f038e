/* Ranks that are frozen, busy, suspended or under a debugger. */
#include "tests/support/regrouping.h"
#include "tests/support/usage.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LARGE = 1 << 20 };

/* Each rank is judged by its own timeout, so only those meant to fall silent have a short one. */
static const double SHORT = 1;

static pid_t pid_of(int rank)
{
    return ((pid_t *)job_shared())[rank];
}

static void start(rank_t *self, bool impatient)
{
    ((pid_t *)job_shared())[self->rank] = getpid();
    if (impatient)
        self->config.peer_timeout = SHORT;
    rank_start(self);
    expect_set_works(self->world);
    job_meet();
}

static void freeze(int rank)
{
    expect(kill(pid_of(rank), SIGSTOP) == 0);
    await_stop(pid_of(rank));
}

static void thaw(int rank)
{
    expect(kill(pid_of(rank), SIGCONT) == 0);
}

static void freeze_in_a_large_call(rank_t *self)
{
    start(self, self->rank == 1);
    float *data = malloc(LARGE * sizeof *data), *sums = malloc(LARGE * sizeof *sums);
    for (int i = 0; i < LARGE; i++)
        data[i] = (float)(i % 1000);
    commit_step(self, self->rank == 1 ? 9 : 5, 10);
    zcoll_status_t status = ZCOLL_OK;
    double frozen_at = 0;
    for (int call = 0; status == ZCOLL_OK; call++) {
        if (call == 1 && self->rank == 0) {
            frozen_at = zcoll_now();
            freeze(1);
        }
        status = zcoll_allreduce(self->world, data, sums, LARGE, ZCOLL_F32, ZCOLL_SUM, NULL);
        expect(status != ZCOLL_OK || sums[LARGE - 1] == 4 * data[LARGE - 1]);
    }
    free(data);
    free(sums);
    expect_error(status, ZCOLL_EPEER, "rank 1 (worker on ", "frozen or cut off");
    expect(zcoll_now() >= frozen_at + SHORT / 2);

    if (self->rank != 1) {
        regroup_to(self, self->rank - (self->rank > 1), 3);
        if (self->rank == 0)
            thaw(1);
        /* What the woken rank has sent by then is for links and a generation that are gone. */
        job_await(1);
        expect_set_works(self->world);
        job_signal(self->rank);
        wait_for_a_failure(self, "a newcomer (worker on ");
    } else {
        job_signal(1);
    }
    for (int rank = 0; rank < 4; rank++)
        job_await(rank);
    regroup_to(self, self->rank == 1 ? 3 : self->rank - (self->rank > 1), 4);
    expect_step(self, 5, 10);
}

static void test_a_frozen_rank_is_evicted_and_comes_back_only_as_a_newcomer(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 4, .by_hand = true}, freeze_in_a_large_call);
}

static void be_half_of_the_job(rank_t *self)
{
    start(self, self->rank == 1);
    if (self->rank == 0) {
        freeze(1);
        wait_for_a_failure(self, "evicted");
        expect_error(zcoll_regroup(self->device, &(zcoll_options_t){.timeout = 0.5}),
                     ZCOLL_ETIMEDOUT, "1 of the 2 ranks", "no majority", "rank 1 (worker on ");
        thaw(1);
    } else {
        wait_for_a_failure(self, "rank 1 (worker on ");
    }
    regroup_to(self, self->rank, 2);
}

static void test_half_of_a_job_waits_for_a_rank_that_may_be_alive(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2, .by_hand = true}, be_half_of_the_job);
}

/* What is tested here is that time passes and nothing happens. */
static void outlast_the_timeout(void)
{
    for (const double until = zcoll_now() + 1.7 * SHORT; zcoll_now() < until;)
        poll(NULL, 0, 10);
}

/* Process 2 is no rank: it is the user at the terminal. */
static void be_slow_then_suspended(rank_t *self)
{
    if (self->rank == 2) {
        job_meet();
        job_meet();
        freeze(0);
        freeze(1);
        outlast_the_timeout();
        thaw(1);
        thaw(0);
        job_meet();
        return;
    }
    self->config.size = 2;
    start(self, true);
    if (self->rank == 1)
        outlast_the_timeout();
    expect_set_works(self->world);
    job_meet();
    job_meet();
    poll(NULL, 0, (int)(SHORT * 300));
    expect_set_works(self->world);
}

static void test_neither_long_work_nor_suspending_the_job_evicts(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 3, .by_hand = true}, be_slow_then_suspended);
}

static void note_warning(void *context, const char *line)
{
    (void)context;
    expect_phrase(line, "rank 1 (worker on ");
    expect_phrase(line, "under a debugger");
    job_signal(0);
}

static void attach_a_debugger(rank_t *self)
{
    self->config.log = note_warning;
    self->config.elastic = *(const bool *)self->job->argument;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    start(self, self->rank == 1);
    if (self->rank == 0) {
        freeze(1);
        expect(ptrace(PTRACE_SEIZE, pid_of(1), NULL, NULL) == 0);
        expect(waitpid(pid_of(1), NULL, __WALL) == pid_of(1));
        if (self->config.elastic)
            wait_for_a_failure(self, "evicted");
        else
            job_await(0);
        expect(ptrace(PTRACE_DETACH, pid_of(1), NULL, NULL) == 0);
        thaw(1);
    }
    job_meet();
    if (!self->config.elastic)
        expect_set_works(self->world);
}

static void test_a_debugger_earns_a_warning_unless_the_job_is_elastic(void **state)
{
    (void)state;
    for (int elastic = 0; elastic < 2; elastic++)
        job_run(&(job_t){.size = 2, .by_hand = true, .argument = &(bool){elastic}},
                attach_a_debugger);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_frozen_rank_is_evicted_and_comes_back_only_as_a_newcomer),
        cmocka_unit_test(test_half_of_a_job_waits_for_a_rank_that_may_be_alive),
        cmocka_unit_test(test_neither_long_work_nor_suspending_the_job_evicts),
        cmocka_unit_test(test_a_debugger_earns_a_warning_unless_the_job_is_elastic),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
