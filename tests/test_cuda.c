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
    enum { NOTHING, PEER_ACCESS, IPC_EXPORT, IPC_IMPORT, KERNELS } last_lacks;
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
        cmocka_unit_test(test_a_large_call_is_staged_through_little_memory),
        cmocka_unit_test(test_mappings_last_as_long_as_their_allocations),
        cmocka_unit_test(test_the_driver_may_come_late_and_its_context_is_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
