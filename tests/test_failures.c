/* Deadlines, aborts, mismatches, and ranks that die or leave. */
#include "tests/support/job.h"
#include "tests/support/trial.h"

#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static const char resolution[] = "Collective has timed out waiting for other workers";
static const char execution[] = "Collective has timed out during execution";

enum { LARGE = 1 << 20 };

/* ---- Deadlines ---- */

typedef struct {
    bool gathers, formed, joins_late;
    double late_timeout;
} timeout_case_t;

static zcoll_status_t timed_call(rank_t *self, double timeout)
{
    const timeout_case_t *which = self->job->argument;
    const int input[] = {1, 2, 3, 4};
    int output[8];
    const zcoll_options_t options = {.timeout = timeout};
    return which->gathers
               ? zcoll_allgather(self->world, input, output, 4, ZCOLL_I32, &options)
               : zcoll_allreduce(self->world, input, output, 4, ZCOLL_I32, ZCOLL_SUM, &options);
}

/* Returns once the broker has heard all that this rank said, and the other way round. */
static void hear_from_the_broker(rank_t *self)
{
    zcoll_set_t *alone;
    expect_ok(zcoll_set_new(&alone, self->device, &(zcoll_set_spec_t){&self->rank, 1, NULL}));
    expect_ok(zcoll_set_add(alone, NULL));
    zcoll_set_destroy(&alone);
}

static void time_out_then_come_late(rank_t *self)
{
    const timeout_case_t *which = self->job->argument;
    /* On a busy machine, only an open shm or tcp link is sure to have the news at once. */
    const bool needs_broker = !which->formed || self->job->link == ZCOLL_LINK_ZMQ;
    if (self->rank == 0 || !which->joins_late)
        rank_start(self);
    if (which->formed)
        expect_ok(timed_call(self, 100));
    if (self->rank == 0) {
        hear_from_the_broker(self);
        const double start = zcoll_now();
        expect_error(timed_call(self, 0.15), ZCOLL_ETIMEDOUT,
                     which->formed ? execution : resolution, "after 0.15 s");
        expect(zcoll_now() - start >= 0.15);
        if (which->formed)
            expect_phrase(zcoll_last_error(), "waits for rank 1 (worker on ");
        else
            expect(!strstr(zcoll_last_error(), execution));
        expect_error(timed_call(self, 0), ZCOLL_ETIMEDOUT, execution);
        if (needs_broker)
            hear_from_the_broker(self);
        job_signal(0);
    } else {
        job_await(0);
        if (which->joins_late)
            rank_start(self);
        else if (needs_broker)
            hear_from_the_broker(self);
        expect_error(timed_call(self, which->late_timeout), ZCOLL_ETIMEDOUT, execution,
                     "rank 0's all");
    }
    job_meet();
}

static void test_both_phases_and_late_ranks(void **state)
{
    (void)state;
    const timeout_case_t cases[] = {
        {false, true, false, 0},   {true, true, false, 0},    {false, false, false, 100},
        {true, false, false, 100}, {false, false, true, 100},
    };
    for (size_t i = 0; i < ZCOLL_COUNT(cases); i++)
        job_run_on_each_link((job_t){.size = 2, .by_hand = true, .argument = &cases[i]},
                             time_out_then_come_late);
}

static void time_out_in_the_queue(rank_t *self)
{
    expect_set_works(self->world);
    zcoll_request_t *first;
    if (self->rank == 0) {
        expect_ok(zcoll_barrier(self->world, &(zcoll_options_t){.request = &first}));
        expect_error(zcoll_barrier(self->world, &(zcoll_options_t){.timeout = 1e-9}),
                     ZCOLL_ETIMEDOUT, execution, "rank 1");
        expect_error(zcoll_request_wait(first), ZCOLL_ETIMEDOUT, execution);
    }
    job_meet();
}

static void test_a_tiny_timeout_counts_even_behind_another_call(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2}, time_out_in_the_queue);
}

/* ---- Aborts, deaths and departures ---- */

typedef enum { ABORT, KILL, KILL_WITHOUT_BROKER, LEAVE } fault_t;

static void *strike(void *argument)
{
    rank_t *self = argument;
    job_await(0);
    if (*(const fault_t *)self->job->argument == ABORT)
        expect_ok(zcoll_abort(self->world, ZCOLL_OK, "the loss is NaN"));
    else
        kill(getpid(), SIGKILL);
    return NULL;
}

static void suffer_a_fault_in_a_large_call(rank_t *self)
{
    const fault_t fault = *(const fault_t *)self->job->argument;
    float *data = calloc(LARGE, sizeof *data);
    pthread_t striker;
    expect_set_works(self->world);
    if (self->rank == 2)
        snprintf(job_shared(), JOB_SHARED_SIZE, "pid %d)", getpid());
    job_meet();
    if (self->rank == 0 && fault == KILL_WITHOUT_BROKER)
        job_kill_broker();
    if (self->rank == 2 && fault != LEAVE)
        expect(pthread_create(&striker, NULL, strike, self) == 0);

    zcoll_status_t status = ZCOLL_OK;
    for (int call = 0; status == ZCOLL_OK && (call < 3 || self->rank != 2 || fault != LEAVE);
         call++) {
        status = zcoll_allreduce(self->world, data, data, LARGE, ZCOLL_F32, ZCOLL_SUM, NULL);
        expect(call > 0 || status == ZCOLL_OK || fault != LEAVE);
        if (call == 1 && self->rank == 0)
            job_signal(0);
    }
    free(data);
    if (self->rank == 2 && fault == LEAVE) {
        expect_ok(status);
        return;
    }
    const char *phrase = fault == ABORT   ? "aborted: the loss is NaN"
                         : fault == LEAVE ? "left the job"
                                          : "needs";
    expect_error(status, fault == ABORT ? ZCOLL_EABORTED : ZCOLL_EPEER, "rank 2 (worker on ",
                 job_shared(), phrase);
    expect_error(zcoll_barrier(self->world, NULL), status, "rank 2 (worker on ", phrase);
    if (self->rank == 2)
        pthread_join(striker, NULL);
}

static void test_every_survivor_names_the_culprit(void **state)
{
    (void)state;
    for (fault_t fault = ABORT; fault <= LEAVE; fault++) {
        const bool kills = fault == KILL || fault == KILL_WITHOUT_BROKER;
        job_run_on_each_link((job_t){.size = 4, .dying = kills ? 1 << 2 : 0, .argument = &fault},
                             suffer_a_fault_in_a_large_call);
    }
}

static void lose_the_broker_early(rank_t *self)
{
    zcoll_set_t *pair;
    expect_ok(zcoll_set_new(&pair, self->device, &(zcoll_set_spec_t){(int[]){0, 1}, 2, NULL}));
    expect_ok(zcoll_barrier(self->world, &(zcoll_options_t){.hint = ZCOLL_HINT_RING}));
    job_meet();
    if (self->rank == 0)
        job_kill_broker();
    job_meet();
    expect_error(zcoll_set_add(pair, &(zcoll_options_t){.timeout = 0.3}), ZCOLL_ETIMEDOUT,
                 " the broker at 127.0.0.1:");
    /* This needs links that the ring did not. */
    trial_run(&(trial_spec_t){.collective = ZCOLL_ALLTOALL, .type = ZCOLL_I64, .count = 1000},
              self->world);
}

static void test_a_formed_set_runs_on_without_the_broker(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 4, .devices = 2}, lose_the_broker_early);
}

/* Returns once every thread of the process has stopped. */
static void freeze(pid_t process)
{
    char pattern[64], line[512];
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/stat", process);
    expect(kill(process, SIGSTOP) == 0);
    glob_t threads;
    expect(glob(pattern, 0, NULL, &threads) == 0);
    for (size_t i = 0; i < threads.gl_pathc; sched_yield()) {
        FILE *file = fopen(threads.gl_pathv[i], "r");
        expect(file && fgets(line, sizeof line, file));
        fclose(file);
        i += strstr(line, ") T ") != NULL;
    }
    globfree(&threads);
}

static void freeze_before_the_first_link(rank_t *self)
{
    pid_t *frozen = job_shared();
    const zcoll_set_spec_t spare = {(int[]){0, 1}, 2, "spare"}, alone = {&self->rank, 1, NULL};
    self->config.sets = &spare;
    self->config.set_count = 1;
    if (self->rank == 0)
        self->config.peer_timeout = 0.2;
    rank_start(self);
    zcoll_set_t *own;
    expect_ok(zcoll_set_new(&own, self->device, &alone));
    expect_ok(zcoll_set_add(own, NULL));
    expect_set_works(own);
    if (self->rank == 1)
        *frozen = getpid();
    job_meet();
    if (self->rank == 0) {
        freeze(*frozen);
        expect_error(zcoll_send(self->world, NULL, 0, ZCOLL_U8, 1, 0, NULL), ZCOLL_EPEER,
                     "rank 1 (", "ZCOLL_PEER_TIMEOUT");
        kill(*frozen, SIGCONT);
    }
    job_meet();
    /* Rank 1 begins, because only its patience suits a busy machine. */
    zcoll_set_t *set = zcoll_initial_set(self->device, 1);
    if (self->rank == 1)
        expect_ok(zcoll_send(set, NULL, 0, ZCOLL_U8, 0, 0, NULL));
    job_meet();
    expect_set_works(set);
}

static void test_a_rank_that_missed_its_first_link_can_be_reached_later(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 2, .by_hand = true}, freeze_before_the_first_link);
}

/* ---- Mismatches ---- */

typedef struct {
    size_t counts[3];
    zcoll_type_t odd_type;
    zcoll_op_t odd_op;
    bool two_roots;
    const char *phrases[3];
} mismatch_t;

static void disagree(rank_t *self)
{
    const mismatch_t *mismatch = self->job->argument;
    const size_t count = mismatch->counts[self->rank];
    const bool odd = self->rank == 2;
    uint32_t *data = calloc(count + 1, sizeof *data);
    expect(data);
    data[count] = 0xfeedface;
    zcoll_status_t status =
        mismatch->two_roots
            ? zcoll_broadcast(self->world, data, count, ZCOLL_F32, odd ? 2 : 0, NULL)
            : zcoll_allreduce(self->world, data, data, count, odd ? mismatch->odd_type : ZCOLL_F32,
                              odd ? mismatch->odd_op : ZCOLL_SUM, NULL);
    /* A rank that got what its root sent has returned, and learns at its next call. */
    if (status == ZCOLL_OK && mismatch->two_roots)
        status = zcoll_barrier(self->world, NULL);
    expect_error(status, ZCOLL_EMISMATCH, "(worker on ", mismatch->phrases[0], mismatch->phrases[1],
                 mismatch->phrases[2]);
    expect(data[count] == 0xfeedface);
    free(data);
}

static void test_mismatches_name_ranks_and_values(void **state)
{
    (void)state;
    const mismatch_t cases[] = {
        {{1000, 1000, 998}, ZCOLL_F32, ZCOLL_SUM, false, {"rank 2 (", "count 1000,", "count 998,"}},
        {{0, 4, 4}, ZCOLL_F32, ZCOLL_SUM, false, {"rank 0 (", "count 0,", "count 4,"}},
        {{4, 4, 4000000}, ZCOLL_F32, ZCOLL_SUM, false, {"rank 2 (", "count 4,", "count 4000000,"}},
        {{9, 9, 9}, ZCOLL_I32, ZCOLL_SUM, false, {"rank 2 (", "float32", " int32"}},
        {{9, 9, 9}, ZCOLL_F32, ZCOLL_MAX, false, {"rank 2 (", "sum)", "max)"}},
        {{9, 9, 9}, ZCOLL_F32, ZCOLL_SUM, true, {"rank 2 (", "root 0", "root 2"}},
    };
    for (size_t i = 0; i < ZCOLL_COUNT(cases); i++)
        job_run_on_each_link((job_t){.size = 3, .argument = &cases[i]}, disagree);
}

static void disagree_on_lists(rank_t *self)
{
    int data[8] = {0}, result[8];
    const char *which = self->job->argument;
    const size_t ones[] = {1, 1}, other[] = {self->rank ? 2 : 1, 1};
    if (*which == 'o')
        expect_error(
            zcoll_allreduce(self->world, data, data, 8, ZCOLL_I32, ZCOLL_SUM,
                            &(zcoll_options_t){.subdiv_offsets = &self->rank, .subdiv_count = 1}),
            ZCOLL_EMISMATCH, "offsets");
    else if (*which == 'g')
        expect_error(zcoll_allgatherv(self->world, data, result,
                                      (size_t[]){1 + (size_t)self->rank, 2 - (size_t)self->rank},
                                      ZCOLL_I32, NULL),
                     ZCOLL_EMISMATCH, "list of counts");
    else
        expect_error(zcoll_alltoallv(self->world, data, ones, result, other, ZCOLL_I32, NULL)
                         ?: zcoll_barrier(self->world, NULL),
                     ZCOLL_EMISMATCH, "alltoallv(count 2", "alltoallv(count 1");
}

static void test_lists_must_agree_too(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2, .argument = "offsets"}, disagree_on_lists);
    job_run(&(job_t){.size = 2, .argument = "gathered counts"}, disagree_on_lists);
    job_run(&(job_t){.size = 2, .argument = "pairs"}, disagree_on_lists);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_both_phases_and_late_ranks),
        cmocka_unit_test(test_a_tiny_timeout_counts_even_behind_another_call),
        cmocka_unit_test(test_every_survivor_names_the_culprit),
        cmocka_unit_test(test_a_formed_set_runs_on_without_the_broker),
        cmocka_unit_test(test_a_rank_that_missed_its_first_link_can_be_reached_later),
        cmocka_unit_test(test_mismatches_name_ranks_and_values),
        cmocka_unit_test(test_lists_must_agree_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
