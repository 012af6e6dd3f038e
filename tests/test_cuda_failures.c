/* Streams, and what goes wrong, with buffers on a GPU. */
#include "collectives/cuda/lane.h"
#include "tests/cuda/gpu.h"

#include <signal.h>

enum { COUNT = 100000, SIZE = COUNT * sizeof(float), RELEASE = 0 };

static zcoll_status_t sum(rank_t *self, float *buffer, zcoll_options_t options)
{
    return zcoll_allreduce(self->world, buffer, buffer, COUNT, ZCOLL_F32, ZCOLL_SUM, &options);
}

/* A first call may load kernels or pin memory, and the driver may then wait for the whole GPU. */
static float *warm_up(rank_t *self)
{
    gpu_use(0);
    float *buffer = gpu_new(SIZE, PLAIN_MEMORY);
    gpu_expect_sum(self->world, buffer, COUNT, NULL);
    job_meet();
    return buffer;
}

/* Lent between threads, lent between processes, and staged. */
static void run_each_way(job_t job, void (*function)(rank_t *self))
{
    job.devices = job.size;
    if (!job.dying)
        job_run(&job, function);
    job.devices = 1;
    job_run(&job, function);
    job.link = ZCOLL_LINK_TCP;
    job_run(&job, function);
}

/* ---- Streams ---- */

static void follow_streams(rank_t *self)
{
    float *buffer = warm_up(self), *input = gpu_new_ramp(COUNT, self->rank + 1);
    const cu_stream_t streams[] = {NULL, TEST_STREAM_LEGACY, TEST_STREAM_PER_THREAD,
                                   gpu_new_stream()};
    for (int i = 0; i < 4; i++) {
        gpu_write_ramp(buffer, COUNT, -1);
        job_meet();
        if (self->rank == 0)
            gpu_hold(streams[i], i);
        expect_cu(
            cuMemcpyAsync(zcoll_cu_address(buffer), zcoll_cu_address(input), SIZE, streams[i]));
        zcoll_request_t *request;
        expect_ok(sum(self, buffer, (zcoll_options_t){.stream = streams[i], .request = &request}));
        /* A call that did not wait would have had time to read its input. */
        for (int j = 0; j < 5; j++)
            expect_ok(zcoll_barrier(self->world, &(zcoll_options_t){.key = "meanwhile"}));
        expect(!zcoll_request_test(request));
        job_meet();
        job_signal(i);
        expect_ok(zcoll_request_wait(request));
        gpu_expect_ramp(buffer, COUNT, 3);
    }
}

static void test_a_call_follows_the_work_on_its_stream(void **state)
{
    (void)state;
    run_each_way((job_t){.size = 2}, follow_streams);
}

static void give_wrong_streams(rank_t *self)
{
    float *buffer = warm_up(self);
    cu_stream_t stream = gpu_new_stream();
    expect_cu(cuStreamBeginCapture_v2(stream, ZCOLL_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    expect_error(sum(self, buffer, (zcoll_options_t){.stream = stream}), ZCOLL_EINVAL,
                 "CUDA graph");
    expect_cu(cuStreamEndCapture(stream, &(cu_graph_t){NULL}));
    if (gpu_count() > 1) {
        gpu_use(1);
        expect_error(sum(self, buffer, (zcoll_options_t){.stream = gpu_new_stream()}), ZCOLL_EINVAL,
                     "another GPU");
        gpu_use(0);
    }
    zcoll_cu.missing = "cuCtxGetId";
    expect_error(sum(self, buffer, (zcoll_options_t){0}), ZCOLL_EINVAL, "cuCtxGetId", "CUDA 12.0");
    expect_set_works(self->world);
    zcoll_cu.missing = NULL;
    gpu_expect_sum(self->world, buffer, COUNT, &(zcoll_options_t){.stream = stream});
}

static void test_a_wrong_stream_or_an_old_driver_is_refused_and_does_no_harm(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2}, give_wrong_streams);
}

static void give_it_to_host_functions(rank_t *self)
{
    float *buffer = warm_up(self);
    expect(zcoll_on_gpu(buffer + 1) && !zcoll_on_gpu(self) && !zcoll_on_gpu(NULL));
    expect_error(zcoll_commit(self->device, &(zcoll_buffer_t){buffer, SIZE}, 1, 0), ZCOLL_EINVAL,
                 "on a GPU");
    const zcoll_array_t array = {"weights", ZCOLL_F32, 1, {COUNT}, buffer, NULL};
    expect_error(zcoll_checkpoint_save(self->world, "/dev/null", &array, 1, NULL, NULL),
                 ZCOLL_EINVAL, "weights", "on a GPU");
    expect_error(zcoll_ps_pull(NULL, &(zcoll_ps_item_t){.data = buffer}, 1, NULL), ZCOLL_EINVAL,
                 "on a GPU");
    expect_error(zcoll_ps_create(NULL, &(zcoll_ps_tensor_t){0}, buffer, NULL), ZCOLL_EINVAL,
                 "on a GPU");
}

static void test_what_works_on_the_host_refuses_gpu_memory(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 1}, give_it_to_host_functions);
}

/* ---- Failures ---- */

static void time_out_behind_a_stream(rank_t *self)
{
    float *buffer = warm_up(self);
    cu_stream_t stream = gpu_new_stream();
    if (self->rank == 1)
        gpu_hold(stream, RELEASE);
    const zcoll_options_t options = {.stream = stream, .timeout = self->rank == 1 ? 0.1 : 0};
    expect_error(sum(self, buffer, options), ZCOLL_ETIMEDOUT, "rank 1");
    job_meet();
    job_signal(RELEASE);
    expect_cu(cuStreamSynchronize(stream));
    if (self->rank == 1)
        gpu_expect_ramp(buffer, COUNT, 3);
}

static void test_a_stream_that_never_moves_does_not_hold_a_deadline(void **state)
{
    (void)state;
    run_each_way((job_t){.size = 2}, time_out_behind_a_stream);
}

static void lose_a_rank(rank_t *self)
{
    float *buffer = warm_up(self);
    zcoll_status_t status = ZCOLL_OK;
    if (self->rank == 1) {
        zcoll_request_t *request;
        expect_ok(sum(self, buffer, (zcoll_options_t){.request = &request}));
        raise(SIGKILL);
    }
    while (status == ZCOLL_OK)
        status = sum(self, buffer, (zcoll_options_t){0});
    expect_error(status, ZCOLL_EPEER, "rank 1");
}

static void test_a_dead_rank_is_named(void **state)
{
    (void)state;
    run_each_way((job_t){.size = 3, .dying = 2}, lose_a_rank);
}

/* At whatever point the abort comes, nobody's GPU may fault on the buffer that is then freed. */
static void abort_and_free(rank_t *self)
{
    float *kept = warm_up(self);
    for (int round = 0; round < 15; round++) {
        const char name[] = {(char)('a' + round), 0};
        zcoll_set_t *set;
        expect_ok(
            zcoll_set_new(&set, self->device, &(zcoll_set_spec_t){(int[]){0, 1, 2}, 3, name}));
        expect_ok(zcoll_set_add(set, NULL));
        float *buffer = gpu_new_ramp(COUNT, self->rank + 1);
        zcoll_request_t *request;
        job_meet();
        expect_ok(zcoll_allreduce(set, buffer, buffer, COUNT, ZCOLL_F32, ZCOLL_SUM,
                                  &(zcoll_options_t){.request = &request}));
        if (self->rank == round % 3) {
            nanosleep(&(struct timespec){0, 50000L * round * round}, NULL); /* to vary the point */
            expect_ok(zcoll_abort(set, ZCOLL_OK, "enough"));
        }
        const zcoll_status_t status = zcoll_request_wait(request);
        if (status == ZCOLL_OK)
            gpu_expect_ramp(buffer, COUNT, 6);
        else
            expect_error(status, ZCOLL_EABORTED, "enough");
        gpu_free(buffer);
        zcoll_request_destroy(&request);
        job_meet();
        zcoll_set_destroy(&set);
    }
    gpu_expect_sum(self->world, kept, COUNT, NULL);
}

static void test_a_buffer_may_be_freed_as_soon_as_its_call_has_failed(void **state)
{
    (void)state;
    run_each_way((job_t){.size = 3}, abort_and_free);
}

static void recall_a_loan(rank_t *self)
{
    const zcoll_memory_t *memory = &zcoll_cuda_memory;
    float *own = warm_up(self), *lent = gpu_new_ramp(COUNT, 5);
    zcoll_lane_t *owner, *reader;
    zcoll_loan_t loan = {0};
    void *lender = NULL;
    expect_ok(memory->open(&owner, lent, NULL));
    expect_ok(memory->open(&reader, own, NULL));
    expect(memory->lend(owner, lent, SIZE, &loan));
    expect(memory->borrow(reader, &lender, &loan, SIZE) == lent);
    const zcoll_fold_t fold = {{own, lent}, 2, own, COUNT, ZCOLL_F32, ZCOLL_SUM, 0};

    memory->fold(reader, &fold);
    memory->close(owner, true);
    gpu_free(lent);
    memory->fold(reader, &fold);
    expect(!memory->borrow(reader, &lender, &loan, SIZE));
    memory->close(reader, true);
    gpu_expect_ramp(own, COUNT, 6);
}

static void test_a_failed_call_waits_for_its_readers_and_stops_later_ones(void **state)
{
    (void)state;
    need_kernels();
    job_run(&(job_t){.size = 1}, recall_a_loan);
}

static void disagree(rank_t *self)
{
    float *buffer = warm_up(self);
    expect_error(zcoll_allreduce(self->world, buffer, buffer, COUNT - (size_t)self->rank, ZCOLL_F32,
                                 ZCOLL_SUM, NULL),
                 ZCOLL_EMISMATCH, "100000", "99999");
}

static void test_a_mismatch_is_caught(void **state)
{
    (void)state;
    run_each_way((job_t){.size = 2}, disagree);
}

static void fault(rank_t *self)
{
    float *buffer = warm_up(self);
    if (self->rank == 1)
        stand_in->fault_after = 1;
    expect_error(sum(self, buffer, (zcoll_options_t){0}), ZCOLL_ESYSTEM, "the GPU of rank",
                 "CUDA_ERROR_ILLEGAL_ADDRESS");
}

static void lack_pinned_memory(rank_t *self)
{
    gpu_use(0);
    float *buffer = gpu_new_ramp(COUNT, 1);
    stand_in->no_memory = self->rank == 1;
    expect_error(sum(self, buffer, (zcoll_options_t){0}), ZCOLL_ESYSTEM, "rank 1", "memory");
}

static void test_a_failing_gpu_fails_the_set(void **state)
{
    (void)state;
    need_stand_in();
    job_run(&(job_t){.size = 2}, fault);
    job_run(&(job_t){.size = 2, .link = ZCOLL_LINK_TCP}, fault);
    job_run(&(job_t){.size = 2, .link = ZCOLL_LINK_TCP}, lack_pinned_memory);
}

int main(int argc, char **argv)
{
    gpu_choose(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_call_follows_the_work_on_its_stream),
        cmocka_unit_test(test_a_wrong_stream_or_an_old_driver_is_refused_and_does_no_harm),
        cmocka_unit_test(test_what_works_on_the_host_refuses_gpu_memory),
        cmocka_unit_test(test_a_stream_that_never_moves_does_not_hold_a_deadline),
        cmocka_unit_test(test_a_dead_rank_is_named),
        cmocka_unit_test(test_a_buffer_may_be_freed_as_soon_as_its_call_has_failed),
        cmocka_unit_test(test_a_failed_call_waits_for_its_readers_and_stops_later_ones),
        cmocka_unit_test(test_a_mismatch_is_caught),
        cmocka_unit_test(test_a_failing_gpu_fails_the_set),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
