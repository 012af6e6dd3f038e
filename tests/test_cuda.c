/* Collectives on GPU memory: their results, and the way that the data takes. */
#include "collectives/cuda/gpu.h"
#include "collectives/schedule.h"
#include "tests/cuda/gpu.h"

#include <dlfcn.h>
#include <poll.h>

enum { COUNT = 300001, SIZE = COUNT * sizeof(float) };

typedef struct {
    bool own_gpus;
    uint64_t cpu_ranks;
    gpu_memory_t memory;
    enum { NOTHING, PEER_ACCESS, IPC_EXPORT, IPC_IMPORT, KERNELS, GOOD_KERNELS } last_lacks;
    bool is_staged;
} setting_t;

/* False for a rank that is meant to use no GPU. */
static bool settle_in(rank_t *self)
{
    const setting_t *setting = self->job->argument;
    if (setting->cpu_ranks >> self->rank & 1)
        return false;
    gpu_use(setting->own_gpus ? self->rank : 0);
    if (self->rank == self->size - 1 && setting->last_lacks == KERNELS) {
        zcoll_cuda_image = NULL;
    } else if (self->rank == self->size - 1 && setting->last_lacks == GOOD_KERNELS) {
        zcoll_cuda_image = "not a fatbin";
    } else if (self->rank == self->size - 1 && setting->last_lacks) {
        stand_in->no_peer_access = setting->last_lacks == PEER_ACCESS;
        stand_in->no_ipc_export = setting->last_lacks == IPC_EXPORT;
        stand_in->no_ipc_import = setting->last_lacks == IPC_IMPORT;
    }
    return true;
}

/* ---- Results ---- */

static void make_random_calls(rank_t *self)
{
    const setting_t *setting = self->job->argument;
    const bool on_gpu = settle_in(self);
    for (uint64_t i = 0; i < 60; i++) {
        const uint64_t seed = i + 100 * (uint64_t)(self->size + 8 * self->job->devices);
        trial_spec_t spec = trial_random(seed, self->size, 200000);
        /* Most random calls are too small to be lent. */
        if (i % 2 && spec.type != ZCOLL_STRUCT)
            spec.count = MAX(spec.count, ZCOLL_MIN_LENT_SIZE / zcoll_type_size(spec.type));
        if (on_gpu)
            gpu_trial_run(&spec, self->world, setting->memory);
        else
            trial_run(&spec, self->world);
    }
}

static void test_every_call_between_threads(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 1, .argument = &(setting_t){0}}, make_random_calls);
    job_run(&(job_t){2, 2, .argument = &(setting_t){.memory = POOL_MEMORY}}, make_random_calls);
    job_run(&(job_t){3, 3, .argument = &(setting_t){.own_gpus = true}}, make_random_calls);
}

static void test_every_call_between_processes(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2, .argument = &(setting_t){0}}, make_random_calls);
    job_run(&(job_t){4, 2, .argument = &(setting_t){.own_gpus = true}}, make_random_calls);
}

static void test_every_call_beside_cpu_ranks_and_over_sockets(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 3, .argument = &(setting_t){.cpu_ranks = 2}}, make_random_calls);
    job_run(&(job_t){.size = 3,
                     .link = ZCOLL_LINK_ZMQ,
                     .argument = &(setting_t){.memory = MANAGED_MEMORY}},
            make_random_calls);
}

static void mix_kinds_and_send(rank_t *self)
{
    gpu_use(0);
    float *on_gpu = gpu_new_ramp(COUNT, self->rank + 1), *on_cpu = malloc(SIZE);
    expect_ok(zcoll_allreduce(self->world, on_gpu, on_cpu, COUNT, ZCOLL_F32, ZCOLL_SUM, NULL));
    expect(on_cpu[COUNT - 2] == 3 * 999);
    expect_ok(zcoll_allreduce(self->world, on_cpu, on_gpu, COUNT, ZCOLL_F32, ZCOLL_SUM, NULL));
    gpu_expect_ramp(on_gpu, COUNT, 6);

    gpu_write_ramp(on_gpu, COUNT, 7 + self->rank);
    if (self->rank == 0)
        expect_ok(zcoll_send(self->world, on_gpu, COUNT, ZCOLL_F32, 1, 5, NULL));
    else
        expect_ok(zcoll_recv(self->world, on_gpu, COUNT, ZCOLL_F32, ZCOLL_ANY_RANK, 5, NULL, NULL));
    gpu_expect_ramp(on_gpu, COUNT, 7);
    free(on_cpu);
}

static void test_a_call_may_mix_kinds_of_memory_and_messages_work(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2}, mix_kinds_and_send);
}

static void span_two_gpus(rank_t *self)
{
    gpu_use(1);
    float *there = gpu_new_ramp(COUNT, 1), *pooled = gpu_new(SIZE, POOL_MEMORY);
    gpu_use(0);
    float *here = gpu_new_ramp(COUNT, 1), *managed = gpu_new(SIZE, MANAGED_MEMORY);
    float *const outputs[] = {there, pooled};
    for (int i = 0; i < 2; i++) {
        expect_error(
            zcoll_allreduce(self->world, here, outputs[i], COUNT, ZCOLL_F32, ZCOLL_SUM, NULL),
            ZCOLL_EINVAL, "different GPUs");
        const zcoll_tensor_t tensors[] = {{here, here, COUNT},
                                          {outputs[i], i ? managed : there, COUNT}};
        expect_error(zcoll_allreduce_grouped(self->world, tensors, 2, ZCOLL_F32, ZCOLL_SUM, NULL),
                     ZCOLL_EINVAL, "different GPUs");
    }
    expect_ok(zcoll_allreduce(self->world, here, managed, COUNT, ZCOLL_F32, ZCOLL_SUM, NULL));
    gpu_expect_ramp(managed, COUNT, 2);
}

static void test_a_call_on_two_gpus_is_refused_and_does_no_harm(void **state)
{
    (void)state;
    need_two_gpus();
    job_run(&(job_t){.size = 2}, span_two_gpus);
}

static void start_many_calls(rank_t *self)
{
    enum { CALLS = 6, EACH = COUNT / CALLS };
    static const char *const keys[CALLS] = {"a", "b", "c", "d", "e", "f"};
    gpu_use(0);
    float *buffer = gpu_new_ramp(COUNT, self->rank + 1);
    zcoll_request_t *requests[CALLS];
    for (int i = 0; i < CALLS; i++) {
        const int call = self->rank % 2 ? i : CALLS - 1 - i;
        float *part = buffer + (size_t)call * EACH;
        expect_ok(zcoll_allreduce(self->world, part, part, EACH, ZCOLL_F32, ZCOLL_SUM,
                                  &(zcoll_options_t){.key = keys[call], .request = &requests[i]}));
    }
    /* The device's own thread, which has no context, does the work. */
    for (int i = 0; i < CALLS; i++) {
        expect(poll(&(struct pollfd){zcoll_request_fd(requests[i]), POLLIN, 0}, 1, -1) == 1);
        expect_ok(zcoll_request_wait(requests[i]));
    }
    gpu_expect_ramp(buffer, (size_t)CALLS * EACH, 10);
}

static void test_keyed_requests_run_in_the_background(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 4, .devices = 2}, start_many_calls);
}

/* ---- Ways ---- */

static void sum_and_see_how(rank_t *self)
{
    const setting_t *setting = self->job->argument;
    settle_in(self);
    job_meet();
    float *buffer = gpu_new(SIZE, setting->memory);
    gpu_expect_sum(self->world, buffer, COUNT, NULL);
    job_meet();
    const size_t ranks_here = (size_t)MAX(self->job->devices, 1);
    if (setting->is_staged) {
        expect(stand_in->kernels == 0 && stand_in->bytes_from_peers == 0);
        expect(stand_in->bytes_to_host == ranks_here * SIZE);
        expect(stand_in->bytes_to_device == ranks_here * SIZE);
    } else {
        expect(stand_in->bytes_to_host == 0 && stand_in->bytes_to_device == 0);
        expect(stand_in->kernels == ranks_here && stand_in->most_inputs == (size_t)self->size);
    }
}

static void expect_way(int devices, setting_t setting)
{
    job_run(&(job_t){.size = 3, .devices = devices, .argument = &setting}, sum_and_see_how);
}

static void test_one_host_reduces_in_one_pass(void **state)
{
    (void)state;
    need_stand_in();
    for (int devices = 1; devices <= 3; devices += 2) {
        expect_way(devices, (setting_t){0});
        expect_way(devices, (setting_t){.own_gpus = true});
    }
    expect_way(3, (setting_t){.memory = POOL_MEMORY});
    expect_way(3, (setting_t){.memory = MANAGED_MEMORY});
    expect_way(3, (setting_t){.own_gpus = true, .last_lacks = IPC_EXPORT});
}

static void test_all_stage_what_one_cannot_share(void **state)
{
    (void)state;
    need_stand_in();
    expect_way(1, (setting_t){.memory = POOL_MEMORY, .is_staged = true});
    expect_way(1, (setting_t){.memory = MANAGED_MEMORY, .is_staged = true});
    expect_way(3, (setting_t){.own_gpus = true, .memory = POOL_MEMORY, .is_staged = true});
    expect_way(3, (setting_t){.own_gpus = true, .last_lacks = PEER_ACCESS, .is_staged = true});
    for (int lack = PEER_ACCESS; lack <= KERNELS; lack++)
        expect_way(1, (setting_t){.own_gpus = true, .last_lacks = lack, .is_staged = true});
}

static zcoll_cu_driver_t unwatched;
static atomic_int launches, warnings;
static char warning[ZCOLL_MAX_TEXT];

static cu_result_t count_launch(cu_function_t kernel, unsigned x, unsigned y, unsigned z,
                                unsigned width, unsigned height, unsigned depth, unsigned shared,
                                cu_stream_t stream, void **parameters, void **extra)
{
    launches++;
    return unwatched.cuLaunchKernel(kernel, x, y, z, width, height, depth, shared, stream,
                                    parameters, extra);
}

static void watch_launches(void)
{
    zcoll_cuda_notice();
    unwatched = zcoll_cu;
    zcoll_cu.cuLaunchKernel = count_launch;
}

/* A staged call launches no kernel. Unlike the stand-in's counts, this also shows on a GPU. */
static void sum_with_a_kernel(rank_t *self)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    gpu_use(0);
    pthread_once(&once, watch_launches);
    gpu_expect_sum(self->world, gpu_new(SIZE, PLAIN_MEMORY), COUNT, NULL);
    job_meet();
    expect(launches == self->job->devices);
}

static void test_threads_and_processes_on_one_gpu_do_not_stage(void **state)
{
    (void)state;
    need_kernels();
    job_run(&(job_t){.size = 2, .devices = 2}, sum_with_a_kernel);
    job_run(&(job_t){.size = 2, .devices = 1}, sum_with_a_kernel);
}

static void keep_warning(void *context, const char *line)
{
    (void)context;
    if (strstr(line, "through host memory") && warnings++ == 0)
        zcoll_append(warning, sizeof warning, "%s", line);
}

static void be_hindered(rank_t *self)
{
    static const char *const phrases[] = {
        [IPC_EXPORT] = "cannot export its buffer through CUDA IPC: CUDA_ERROR_",
        [IPC_IMPORT] = "opened through CUDA IPC: CUDA_ERROR_",
        [GOOD_KERNELS] = "kernels: CUDA_ERROR_INVALID_IMAGE"};
    const setting_t *setting = self->job->argument;
    self->config.log = keep_warning;
    rank_start(self);
    settle_in(self);
    for (int call = 0; call < 3; call++)
        gpu_expect_sum(self->world, gpu_new(SIZE, PLAIN_MEMORY), COUNT, NULL);
    expect(warnings == (self->rank == (setting->last_lacks == IPC_EXPORT ? 0 : 1)));
    if (warnings)
        expect_phrase(warning, phrases[setting->last_lacks]);
}

static void test_a_refusal_of_the_driver_is_reported_once(void **state)
{
    (void)state;
    need_stand_in();
    for (int lack = IPC_EXPORT; lack <= GOOD_KERNELS; lack++)
        if (lack != KERNELS)
            job_run(
                &(job_t){.size = 2, .by_hand = true, .argument = &(setting_t){.last_lacks = lack}},
                be_hindered);
}

static void stage_many_windows(rank_t *self)
{
    const size_t count = 4 * ZCOLL_MIB;
    gpu_use(0);
    float *buffer = gpu_new(count * sizeof *buffer, PLAIN_MEMORY);
    gpu_expect_sum(self->world, buffer, count, NULL);
    expect(!stand_in || stand_in->bytes_to_host == count * sizeof *buffer);
    expect(!stand_in || stand_in->pinned_bytes <= count * sizeof *buffer / 2);
}

static void test_a_large_call_is_staged_through_little_memory(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2, .link = ZCOLL_LINK_TCP}, stage_many_windows);
}

/* ---- What is kept from call to call ---- */

static void reuse_and_free(rank_t *self)
{
    gpu_use(0);
    size_t objects = 0;
    for (int round = 0; round < 5; round++) {
        float *buffer = gpu_new(SIZE, PLAIN_MEMORY);
        for (int repeat = 0; repeat < 3; repeat++) {
            gpu_expect_sum(self->world, buffer + repeat, COUNT - 3, NULL);
            gpu_expect_sum(self->world, buffer, 100, NULL);
        }
        gpu_free(buffer);
        /* The allocation and its mapping are all that is new, and the last mapping is gone. */
        expect(!stand_in || round == 0 || stand_in->objects == objects + 2);
        expect(!stand_in || (stand_in->ipc_opens == round + 1U && stand_in->ipc_mappings == 1));
        objects = stand_in ? stand_in->objects : 0;
    }
    job_meet(); /* a rank that leaves is unmapped at once */
    zcoll_device_destroy(&self->device);
    expect(!stand_in || stand_in->ipc_mappings == 0);
}

static void test_mappings_last_as_long_as_their_allocations(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2}, reuse_and_free);
}

/* ---- A good guest ---- */

static void be_a_guest(rank_t *self)
{
    expect_set_works(self->world);
    expect(gpu_is_real() || !dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD));
    gpu_use(0);
    expect_set_works(self->world);

    /* Whichever context is current, or none, it stays so. */
    float *buffer = gpu_new_ramp(COUNT, 1);
    cu_context_t before, after;
    for (int round = 0; round < 2; round++) {
        if (round == 0)
            gpu_use(1);
        else
            expect_cu(cuCtxSetCurrent(NULL));
        expect_cu(cuCtxGetCurrent(&before));
        expect_ok(zcoll_allreduce(self->world, buffer, buffer, COUNT, ZCOLL_F32, ZCOLL_SUM, NULL));
        expect_cu(cuCtxGetCurrent(&after));
        expect(after == before);
    }
    gpu_use(0);
    gpu_expect_ramp(buffer, COUNT, 4);
}

static void test_the_driver_may_come_late_and_its_context_is_left_alone(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2}, be_a_guest);
}

int main(int argc, char **argv)
{
    gpu_choose(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_call_between_threads),
        cmocka_unit_test(test_every_call_between_processes),
        cmocka_unit_test(test_every_call_beside_cpu_ranks_and_over_sockets),
        cmocka_unit_test(test_a_call_may_mix_kinds_of_memory_and_messages_work),
        cmocka_unit_test(test_keyed_requests_run_in_the_background),
        cmocka_unit_test(test_one_host_reduces_in_one_pass),
        cmocka_unit_test(test_all_stage_what_one_cannot_share),
        cmocka_unit_test(test_a_call_on_two_gpus_is_refused_and_does_no_harm),
        cmocka_unit_test(test_threads_and_processes_on_one_gpu_do_not_stage),
        cmocka_unit_test(test_a_refusal_of_the_driver_is_reported_once),
        cmocka_unit_test(test_a_large_call_is_staged_through_little_memory),
        cmocka_unit_test(test_mappings_last_as_long_as_their_allocations),
        cmocka_unit_test(test_the_driver_may_come_late_and_its_context_is_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
