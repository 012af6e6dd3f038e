#include "tests/cuda/gpu.h"

#include "collectives/cuda/gpu.h"
#include "tests/support/values.h"

#include <dlfcn.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SKIPPED = 77, STAND_IN_GPUS = 4 };

test_driver_t cu;
stand_in_controls_t *stand_in;
nccl_controls_t *nccl_stand_in;

static bool is_real;
static int gpus = STAND_IN_GPUS;

/* ---- Loading ---- */

static void *load_stand_in(const char *name)
{
    char program[PATH_MAX] = "", path[2 * PATH_MAX];
    expect(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
    snprintf(path, sizeof path, "%s/stand-ins/%s", dirname(program), name);
    return dlopen(path, RTLD_NOW);
}

/* Returns why not. */
static const char *load(void)
{
    void *library = is_real ? dlopen("libcuda.so.1", RTLD_NOW) : load_stand_in("libcuda.so.1");
    if (!library)
        return dlerror();
#define FIND(name, ...)                                                                            \
    if (!(cu.name = dlsym(library, #name)))                                                        \
        return "the driver lacks " #name;
    ZCOLL_CU_FUNCTIONS(FIND)
    TEST_CU_FUNCTIONS(FIND)
    if (!is_real) {
        stand_in = dlsym(library, "stand_in_controls");
        expect(library = load_stand_in("libnccl.so.2"));
        nccl_stand_in = dlsym(library, "nccl_stand_in_controls");
    }
    const cu_result_t result = cu.cuInit(0);
    const char *name = "cuInit failed";
    if (result)
        cu.cuGetErrorName(result, &name);
    return result ? name : NULL;
}

/* In a child, because a process that has initialised CUDA cannot fork ranks that use it. */
static int count_gpus(void)
{
    const pid_t child = fork();
    if (child == 0) {
        const char *trouble = load();
        int count = 0;
        if (trouble || cu.cuDeviceGetCount(&count) || count == 0)
            printf("Skipped, since there is no GPU: %s\n", trouble ? trouble : "CUDA counts none");
        fflush(stdout);
        _exit(count);
    }
    int status;
    expect(child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}

void gpu_choose(int argc, char **argv)
{
    /* The stand-in has the kernels built in, and looks only at an image's first bytes. */
    static const uint64_t fatbin_header = 0xba55ed50;
    is_real = argc > 1 && strcmp(argv[1], "--gpu") == 0;
    if (argc > 1 + is_real)
        cmocka_set_test_filter(argv[1 + is_real]);
    if (is_real && (gpus = count_gpus()) == 0)
        exit(SKIPPED);
    if (!is_real && !zcoll_cuda_image)
        zcoll_cuda_image = &fatbin_header;
}

bool gpu_is_real(void)
{
    return is_real;
}

int gpu_count(void)
{
    return gpus;
}

static void skip_unless(bool condition, const char *need)
{
    if (!condition) {
        print_message("Skipped, since it needs %s\n", need);
        skip();
    }
}

void need_stand_in(void)
{
    skip_unless(!is_real, "the stand-in");
}

void need_two_gpus(void)
{
    skip_unless(gpus >= 2, "two GPUs");
}

void need_nccl(void)
{
    skip_unless(gpus >= 2 && (!is_real || dlopen("libnccl.so.2", RTLD_LAZY)),
                "two GPUs and libnccl.so.2");
}

void need_kernels(void)
{
    skip_unless(zcoll_cuda_image, "a build with nvcc");
}

static void must_load(void)
{
    const char *trouble = load();
    if (trouble)
        rank_fail(__FILE__, __LINE__, "%s", trouble);
}

void gpu_use(int index)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, must_load);
    int device;
    cu_context_t context;
    expect_cu(cuDeviceGet(&device, index % gpus));
    expect_cu(cuDevicePrimaryCtxRetain(&context, device));
    expect_cu(cuCtxSetCurrent(context));
}

/* ---- Memory and streams ---- */

void *gpu_new(size_t size, gpu_memory_t memory)
{
    cu_address_t address;
    if (memory == PLAIN_MEMORY) {
        expect_cu(cuMemAlloc_v2(&address, size));
    } else if (memory == MANAGED_MEMORY) {
        expect_cu(cuMemAllocManaged(&address, size, ZCOLL_CU_MEM_ATTACH_GLOBAL));
    } else {
        expect_cu(cuMemAllocAsync(&address, size, TEST_STREAM_PER_THREAD));
        expect_cu(cuStreamSynchronize(TEST_STREAM_PER_THREAD));
    }
    return zcoll_cu_pointer(address);
}

void gpu_free(void *buffer)
{
    expect_cu(cuMemFree_v2(zcoll_cu_address(buffer)));
}

void gpu_copy(void *to, const void *from, size_t size)
{
    expect_cu(
        cuMemcpyAsync(zcoll_cu_address(to), zcoll_cu_address(from), size, TEST_STREAM_PER_THREAD));
    expect_cu(cuStreamSynchronize(TEST_STREAM_PER_THREAD));
}

cu_stream_t gpu_new_stream(void)
{
    cu_stream_t stream;
    expect_cu(cuStreamCreate(&stream, ZCOLL_CU_STREAM_NON_BLOCKING));
    return stream;
}

static void await_event(void *event)
{
    job_await(*(int *)event);
}

void gpu_hold(cu_stream_t stream, int event)
{
    static int events[] = {0, 1, 2, 3, 4, 5, 6, 7};
    expect_cu(cuLaunchHostFunc(stream, await_event, &events[event]));
}

/* ---- Trials ---- */

typedef struct {
    char *host, *allocation, *device;
    size_t size;
} mirror_t;

static mirror_t mirror_of(char *start, const char *end, size_t offset, gpu_memory_t memory)
{
    const size_t size = (size_t)(end - start) + TRIAL_GUARD_SIZE;
    char *allocation = gpu_new(offset + size, memory);
    gpu_copy(allocation + offset, start, size);
    return (mirror_t){start, allocation, allocation + offset, size};
}

static void *mirrored(const mirror_t mirrors[2], const void *pointer)
{
    for (int i = 0; i < 2; i++)
        if ((uintptr_t)pointer - (uintptr_t)mirrors[i].host < mirrors[i].size)
            return mirrors[i].device + ((const char *)pointer - mirrors[i].host);
    return (void *)pointer;
}

void gpu_trial_run(const trial_spec_t *spec, zcoll_set_t *set, gpu_memory_t memory)
{
    trial_t trial;
    trial_init_on(&trial, spec, set);
    const size_t width = element_size(spec->type);
    const size_t offset = scramble(spec->seed + (size_t)zcoll_rank(set)) % 8 * width;
    char *input_end = trial.input + trial.input_count * width;
    char *output_end = trial.output + trial.output_count * width;
    const bool shared = trial.input <= output_end && trial.output <= input_end;
    mirror_t mirrors[2] = {0};
    if (shared) {
        mirrors[0] =
            mirror_of(MIN(trial.input, trial.output), MAX(input_end, output_end), offset, memory);
    } else {
        mirrors[0] = mirror_of(trial.input, input_end, offset, memory);
        mirrors[1] = mirror_of(trial.output, output_end, 512, memory);
    }
    trial.order.send = mirrored(mirrors, trial.order.send);
    trial.order.recv = mirrored(mirrors, trial.order.recv);
    for (size_t i = 0; i < trial.order.tensor_count; i++) {
        trial.tensors[i].send = mirrored(mirrors, trial.tensors[i].send);
        trial.tensors[i].recv = mirrored(mirrors, trial.tensors[i].recv);
    }
    expect_ok(trial_call(&trial, set));
    for (int i = 0; i < 2 - shared; i++) {
        gpu_copy(mirrors[i].host, mirrors[i].device, mirrors[i].size);
        gpu_free(mirrors[i].allocation);
    }
    trial_expect_right(&trial);
}

/* ---- Ramps ---- */

static float *new_host_ramp(size_t count, int factor)
{
    float *ramp = malloc(count * sizeof *ramp);
    expect(ramp);
    for (size_t i = 0; i < count; i++)
        ramp[i] = (float)(factor * (int)(i % 1000));
    return ramp;
}

void gpu_write_ramp(float *buffer, size_t count, int factor)
{
    float *ramp = new_host_ramp(count, factor);
    gpu_copy(buffer, ramp, count * sizeof *ramp);
    free(ramp);
}

float *gpu_new_ramp(size_t count, int factor)
{
    float *buffer = gpu_new(count * sizeof *buffer, PLAIN_MEMORY);
    gpu_write_ramp(buffer, count, factor);
    return buffer;
}

void gpu_expect_ramp(const float *buffer, size_t count, int factor)
{
    float *expected = new_host_ramp(count, factor), *actual = new_host_ramp(count, -1);
    gpu_copy(actual, buffer, count * sizeof *actual);
    expect(memcmp(actual, expected, count * sizeof *actual) == 0);
    free(expected);
    free(actual);
}

void gpu_expect_sum(zcoll_set_t *set, float *buffer, size_t count, const zcoll_options_t *options)
{
    gpu_write_ramp(buffer, count, zcoll_rank(set) + 1);
    expect_ok(zcoll_allreduce(set, buffer, buffer, count, ZCOLL_F32, ZCOLL_SUM, options));
    gpu_expect_ramp(buffer, count, zcoll_size(set) * (zcoll_size(set) + 1) / 2);
}
