#include "bench_cuda.h"

#include "arguments.h"
#include "clock.h"

#include <dlfcn.h>
#include <sys/param.h>

enum { LEAST_COPIED = 1 << 20, MOST_COPIED = 256 << 20, COPY_ROUNDS = 3, COPIES = 4 };

static void *driver;

static void *function(const char *name)
{
    void *found = dlsym(driver, name);
    if (!found)
        fail("--device cuda: the driver lacks %s", name);
    return found;
}

static void check(const char *name, unsigned result)
{
    unsigned (*name_error)(unsigned, const char **) = function("cuGetErrorName");
    const char *error = NULL;
    if (result)
        fail("--device cuda: %s failed with %s", name,
             name_error(result, &error) ? "an unknown error" : error);
}

/* A device address is as wide as a pointer, and is passed like one. */
#define CALL(name, parameters, ...)                                                                \
    check(#name, ((unsigned(*) parameters)function(#name))(__VA_ARGS__))

static void *allocate_on_gpu(size_t size)
{
    void *buffer;
    CALL(cuMemAlloc_v2, (void **, size_t), &buffer, size);
    return buffer;
}

static void free_on_gpu(void *buffer)
{
    CALL(cuMemFree_v2, (void *), buffer);
}

static void copy_repeatedly(void *to, const void *from, size_t size, int times)
{
    for (int i = 0; i < times; i++)
        CALL(cuMemcpyAsync, (void *, const void *, size_t, void *), to, from, size, NULL);
    CALL(cuStreamSynchronize, (void *), NULL);
}

static void copy(void *to, const void *from, size_t size)
{
    copy_repeatedly(to, from, size, 1);
}

static double best_copy_rate(size_t size)
{
    void *from = allocate_on_gpu(size), *to = allocate_on_gpu(size);
    double best = 0;
    for (int round = 0; round < COPY_ROUNDS; round++) {
        const double start = now_seconds();
        copy_repeatedly(to, from, size, COPIES);
        best = fmax(best, COPIES * (double)size / (now_seconds() - start));
    }
    free_on_gpu(from);
    free_on_gpu(to);
    return best;
}

const bench_gpu_t *bench_cuda_open(const bench_options_t *options, int rank)
{
    static char name[256];
    static bench_gpu_t gpu = {name, LEAST_COPIED, 0, allocate_on_gpu, free_on_gpu, copy};
    if (!(driver = dlopen("libcuda.so.1", RTLD_LAZY)))
        fail("--device cuda needs NVIDIA's driver: %s", dlerror());
    int count, device;
    void *context;
    CALL(cuInit, (unsigned), 0);
    CALL(cuDeviceGetCount, (int *), &count);
    if (count == 0)
        fail("--device cuda: there is no GPU");
    CALL(cuDeviceGet, (int *, int), &device, rank % count);
    CALL(cuDeviceGetName, (char *, int, int), name, sizeof name, device);
    CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, device);
    CALL(cuCtxSetCurrent, (void *), context);
    for (int i = 0; i < options->size_count; i++)
        gpu.copy_size = MAX(gpu.copy_size, MIN(options->sizes[i], MOST_COPIED));
    /* The others wait, since they may share this GPU. */
    backend_barrier();
    if (rank == 0)
        gpu.copy_rate = best_copy_rate(gpu.copy_size);
    backend_barrier();
    return &gpu;
}
