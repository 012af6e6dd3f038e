/* The hint "nccl": all ranks use it, or all fall back. */
#include "tests/cuda/gpu.h"
#include "tests/support/usage.h"
#include "tests/support/values.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { COUNT = 20000 };

static const zcoll_options_t hinted = {.hint = ZCOLL_HINT_NCCL};

static void keep_warning(void *context, const char *line)
{
    snprintf(context, JOB_SHARED_SIZE / 4, "%s", line);
}

static char *warning_of(int rank)
{
    return (char *)job_shared() + rank * JOB_SHARED_SIZE / 4;
}

static float *start(rank_t *self, int gpu)
{
    self->config.log = keep_warning;
    self->config.context = warning_of(self->rank);
    rank_start(self);
    gpu_use(gpu);
    return gpu_new_ramp(COUNT, 1);
}

static void run(job_t job, void (*function)(rank_t *self))
{
    job.by_hand = true;
    job_run(&job, function);
}

static void expect_calls(int count)
{
    job_meet();
    expect(!nccl_stand_in || nccl_stand_in->calls == count);
    job_meet();
}

static void await_no_communicator(void)
{
    while (nccl_stand_in && nccl_stand_in->communicators)
        sched_yield();
}

/* ---- Using it ---- */

static bool keeps_the_rules(zcoll_type_t type, zcoll_op_t op)
{
    const bool integer = type >= ZCOLL_I8 && type != ZCOLL_BOOL;
    return (integer || type == ZCOLL_F32 || type == ZCOLL_F64) && element_size(type) != 2 &&
           op <= ZCOLL_AVG && (integer || (op != ZCOLL_MIN && op != ZCOLL_MAX));
}

static void make_calls(rank_t *self)
{
    static const zcoll_collective_t collectives[] = {
        ZCOLL_ALLREDUCE, ZCOLL_REDUCE, ZCOLL_REDUCE_SCATTER, ZCOLL_BROADCAST, ZCOLL_ALLGATHER};
    float *buffer = start(self, self->rank);
    const int ranks_here = MAX(self->job->devices, 1);
    int calls = 0;
    trial_spec_t spec = {.count = 1001, .options = hinted};
    for (spec.type = 0; spec.type < ZCOLL_STRUCT; spec.type++)
        for (spec.op = 0; spec.op < ZCOLL_CUSTOM; spec.op++) {
            if (!op_applies(spec.type, spec.op))
                continue;
            spec.seed++;
            spec.collective = collectives[spec.seed % (spec.op == ZCOLL_XOR ? 5 : 3)];
            spec.root = (int)(scramble(spec.seed) % (size_t)self->size);
            spec.in_place = scramble(spec.seed) >> 20 & 1;
            gpu_trial_run(&spec, self->world, PLAIN_MEMORY);
            calls += !zcoll_traits[spec.collective].reduces || keeps_the_rules(spec.type, spec.op);
            expect_calls(calls * ranks_here);
        }

    /* Nor is it used unasked, for calls that may come in any order, or with a rank on the CPU. */
    gpu_expect_sum(self->world, buffer, COUNT, NULL);
    gpu_expect_sum(self->world, buffer, COUNT, &(zcoll_options_t){.hint = hinted.hint, .key = "k"});
    gpu_expect_sum(self->world, buffer, COUNT,
                   &(zcoll_options_t){.hint = hinted.hint, .reproducible = true});
    float on_cpu[COUNT];
    gpu_expect_sum(self->world, self->rank == 1 ? on_cpu : buffer, COUNT, &hinted);
    expect_calls(calls * ranks_here);
    gpu_expect_sum(self->world, buffer, COUNT, &hinted);
    expect_calls((calls + 1) * ranks_here);

    expect(!*warning_of(self->rank)); /* on a GPU, this is what shows that NCCL was used */
    zcoll_device_destroy(&self->device);
    job_meet();
    await_no_communicator();
}

static void test_it_makes_the_calls_for_which_it_keeps_the_rules(void **state)
{
    (void)state;
    need_nccl();
    run((job_t){.size = MIN(gpu_count(), 3)}, make_calls);
    run((job_t){.size = 2, .devices = 2}, make_calls);
}

/* ---- Falling back ---- */

static void sum_twice_without(rank_t *self, float *buffer, int complainer, const char *reason)
{
    gpu_expect_sum(self->world, buffer, COUNT, &hinted);
    if (self->rank == complainer)
        expect_phrase(warning_of(self->rank), reason);
    *warning_of(self->rank) = 0;
    gpu_expect_sum(self->world, buffer, COUNT, &hinted);
    expect(!*warning_of(self->rank));
    expect(!nccl_stand_in || nccl_stand_in->calls == 0);
    await_no_communicator();
}

static void share_a_gpu(rank_t *self)
{
    sum_twice_without(self, start(self, self->rank % 2), 0, "share a GPU");
}

static void test_ranks_that_share_a_gpu_fall_back(void **state)
{
    (void)state;
    run((job_t){.size = 3}, share_a_gpu);
}

static void have_an_old_one(rank_t *self)
{
    float *buffer = start(self, self->rank);
    nccl_stand_in->is_old = self->rank == 2;
    sum_twice_without(self, buffer, 2, "older than 2.18");
}

static void fail_to_connect(rank_t *self)
{
    float *buffer = start(self, self->rank);
    nccl_stand_in->fails_to_connect = self->rank == 1;
    sum_twice_without(self, buffer, 1, "unhandled system error");
}

static void test_all_fall_back_when_one_cannot_set_it_up(void **state)
{
    (void)state;
    need_stand_in();
    run((job_t){.size = 3}, have_an_old_one);
    run((job_t){.size = 3}, fail_to_connect);
}

static void cross_hosts(rank_t *self)
{
    self->config.encrypt = *(const zcoll_encrypt_t *)self->job->argument;
    float *buffer = start(self, self->rank);
    if (self->config.encrypt != ZCOLL_ENCRYPT_OFF) {
        sum_twice_without(self, buffer, 1, "ZCOLL_ENCRYPT=off");
        return;
    }
    gpu_expect_sum(self->world, buffer, COUNT, &hinted);
    expect_calls(1);
}

static void test_it_does_not_bypass_encryption(void **state)
{
    (void)state;
    need_nccl();
    for (zcoll_encrypt_t mode = ZCOLL_ENCRYPT_AUTO; mode <= ZCOLL_ENCRYPT_OFF; mode++)
        run((job_t){.size = 2,
                    .link = mode == ZCOLL_ENCRYPT_ON ? ZCOLL_LINK_SHM : ZCOLL_LINK_TCP,
                    .argument = &mode},
            cross_hosts);
}

static void stay_on_the_cpu(rank_t *self)
{
    for (uint64_t seed = 0; seed < 60; seed++) {
        trial_spec_t spec = trial_random(seed, self->size, 100000);
        spec.options = hinted;
        trial_run(&spec, self->world);
    }
}

static void test_it_acts_as_auto_without_a_gpu(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 5, .mixed_links = true}, stay_on_the_cpu);
}

/* ---- Failures ---- */

static zcoll_status_t sum(rank_t *self, float *buffer, size_t count, zcoll_options_t options)
{
    return zcoll_allreduce(self->world, buffer, buffer, count, ZCOLL_F32, ZCOLL_SUM, &options);
}

static float *start_and_connect(rank_t *self)
{
    float *buffer = start(self, self->rank);
    gpu_expect_sum(self->world, buffer, COUNT, &hinted);
    expect_calls(1);
    return buffer;
}

static void disagree_on_the_count(rank_t *self)
{
    expect_error(sum(self, start_and_connect(self), COUNT - (size_t)self->rank, hinted),
                 ZCOLL_EMISMATCH, "20000", "19999");
    expect_calls(1);
}

static void disagree_on_the_hint(rank_t *self)
{
    expect_error(
        sum(self, start_and_connect(self), COUNT, self->rank ? hinted : (zcoll_options_t){0}),
        ZCOLL_EMISMATCH, "+nccl");
}

static void test_mismatches_are_caught_before_it_sees_them(void **state)
{
    (void)state;
    need_nccl();
    run((job_t){.size = 2}, disagree_on_the_count);
    run((job_t){.size = 2}, disagree_on_the_hint);
}

static void time_out(rank_t *self, float *buffer)
{
    const zcoll_options_t options = {.hint = hinted.hint, .timeout = self->rank ? 0 : 0.2};
    expect_error(sum(self, buffer, COUNT, options), ZCOLL_ETIMEDOUT, "timed out");
    await_no_communicator();
}

static void never_connect(rank_t *self)
{
    float *buffer = start(self, self->rank);
    nccl_stand_in->never_connects = self->rank == 1;
    expect_set_works(self->world);
    time_out(self, buffer);
}

static void stall(rank_t *self)
{
    float *buffer = start_and_connect(self);
    nccl_stand_in->stalls = self->rank == 1;
    time_out(self, buffer);
}

static void test_a_deadline_aborts_it(void **state)
{
    (void)state;
    need_stand_in();
    run((job_t){.size = 2}, never_connect);
    run((job_t){.size = 2}, stall);
}

static void be_late(rank_t *self)
{
    float *buffer = start_and_connect(self);
    if (self->rank == 0)
        time_out(self, buffer);
    await_no_communicator();
    job_meet();
}

static void test_a_rank_outside_a_call_aborts_when_its_set_fails(void **state)
{
    (void)state;
    need_stand_in();
    run((job_t){.size = 3}, be_late);
}

static void freeze_inside(rank_t *self)
{
    pid_t *frozen = (pid_t *)warning_of(3);
    if (self->rank == 1)
        *frozen = getpid();
    float *buffer = start_and_connect(self);
    zcoll_request_t *request;
    nccl_stand_in->stalls = true;
    expect_ok(
        sum(self, buffer, COUNT, (zcoll_options_t){.hint = hinted.hint, .request = &request}));
    while (nccl_stand_in->calls < 2)
        sched_yield();
    job_meet();
    if (self->rank == 1) {
        raise(SIGSTOP);
        expect(zcoll_request_wait(request) != ZCOLL_OK);
        await_no_communicator();
        return;
    }
    await_stop(*frozen);
    expect_ok(zcoll_abort(self->world, ZCOLL_EABORTED, "enough"));
    expect_error(zcoll_request_wait(request), ZCOLL_EABORTED, "enough");
    gpu_free(buffer);
    zcoll_device_destroy(&self->device);
    expect(nccl_stand_in->aborts == 1 && nccl_stand_in->communicators == 1);
    kill(*frozen, SIGCONT);
    await_no_communicator();
}

static void test_a_frozen_rank_holds_up_neither_a_call_nor_leaving(void **state)
{
    (void)state;
    need_stand_in();
    run((job_t){.size = 2}, freeze_inside);
}

static void launch_late(rank_t *self)
{
    float *buffer = start_and_connect(self);
    zcoll_request_t *request;
    nccl_stand_in->launches_late = self->rank == 0;
    expect_ok(
        sum(self, buffer, COUNT, (zcoll_options_t){.hint = hinted.hint, .request = &request}));
    while (nccl_stand_in->calls < 2)
        sched_yield();
    if (self->rank == 0)
        expect_ok(zcoll_abort(self->world, ZCOLL_EABORTED, "enough"));
    expect_error(zcoll_request_wait(request), ZCOLL_EABORTED, "enough");
    expect(self->rank != 0 || nccl_stand_in->communicators == 0);
    gpu_free(buffer);
    await_no_communicator();
}

static void test_a_failed_call_outlasts_a_launch_that_is_under_way(void **state)
{
    (void)state;
    need_stand_in();
    run((job_t){.size = 2}, launch_late);
}

static void die_inside(rank_t *self)
{
    float *buffer = start_and_connect(self);
    zcoll_request_t *request;
    nccl_stand_in->stalls = self->rank == 1;
    nccl_stand_in->fails = self->rank == 2; /* as it would, on losing a connection */
    expect_ok(zcoll_broadcast(self->world, buffer, COUNT, ZCOLL_F32, 0,
                              &(zcoll_options_t){.hint = hinted.hint, .request = &request}));
    while (self->rank == 1 && nccl_stand_in->calls < 2)
        sched_yield();
    if (self->rank == 1)
        raise(SIGKILL);
    expect_error(zcoll_request_wait(request), ZCOLL_EPEER, "rank 1");
    await_no_communicator();
}

static void fail_inside(rank_t *self)
{
    float *buffer = start_and_connect(self);
    nccl_stand_in->fails = self->rank == 1;
    expect_error(sum(self, buffer, COUNT, hinted), ZCOLL_ESYSTEM, "NCCL failed on rank 1",
                 "unhandled system error");
}

static void test_a_failure_within_it_names_the_rank(void **state)
{
    (void)state;
    need_stand_in();
    run((job_t){.size = 3, .dying = 2}, die_inside);
    run((job_t){.size = 2}, fail_inside);
}

int main(int argc, char **argv)
{
    gpu_choose(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_makes_the_calls_for_which_it_keeps_the_rules),
        cmocka_unit_test(test_ranks_that_share_a_gpu_fall_back),
        cmocka_unit_test(test_all_fall_back_when_one_cannot_set_it_up),
        cmocka_unit_test(test_it_does_not_bypass_encryption),
        cmocka_unit_test(test_it_acts_as_auto_without_a_gpu),
        cmocka_unit_test(test_mismatches_are_caught_before_it_sees_them),
        cmocka_unit_test(test_a_deadline_aborts_it),
        cmocka_unit_test(test_a_rank_outside_a_call_aborts_when_its_set_fails),
        cmocka_unit_test(test_a_frozen_rank_holds_up_neither_a_call_nor_leaving),
        cmocka_unit_test(test_a_failed_call_outlasts_a_launch_that_is_under_way),
        cmocka_unit_test(test_a_failure_within_it_names_the_rank),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
