/* An all-reduce between the devices of one process on one GPU, beside a copy within that GPU.
 * A copy reads and writes each byte once, so N ranks at a copy's rate take as long as N copies.
 *
 * Usage: bench_cuda_threads [--gpu] [PERCENT]. It fails if any rate is below PERCENT of a copy's.
 * Without --gpu it only checks itself, on the stand-in. */
#include "tests/cuda/gpu.h"

#include <stdio.h>
#include <sys/mman.h>

enum { ROUNDS = 9 };

static size_t count;
static int calls;
static double *percent; /* shared with the ranks' process */

static int compare_doubles(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(double *seconds)
{
    qsort(seconds, ROUNDS, sizeof *seconds, compare_doubles);
    return seconds[ROUNDS / 2];
}

static double time_copies(float *to, const float *from)
{
    const double start = zcoll_now();
    for (int i = 0; i < calls; i++)
        expect_cu(
            cuMemcpyAsync(zcoll_cu_address(to), zcoll_cu_address(from), count * sizeof *to, NULL));
    expect_cu(cuStreamSynchronize(NULL));
    return (zcoll_now() - start) / calls;
}

static double time_sums(rank_t *self, float *to, const float *from)
{
    job_meet();
    const double start = zcoll_now();
    for (int i = 0; i < calls; i++)
        expect_ok(zcoll_allreduce(self->world, from, to, count, ZCOLL_F32, ZCOLL_SUM, NULL));
    job_meet();
    return (zcoll_now() - start) / calls;
}

static void measure(rank_t *self)
{
    gpu_use(0);
    float *input = gpu_new_ramp(count, self->rank + 1), *output = gpu_new_ramp(count, 0);
    gpu_expect_sum(self->world, output, count, NULL);
    double copies[ROUNDS], sums[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        job_meet();
        copies[round] = self->rank == 0 ? time_copies(output, input) : 0;
        sums[round] = time_sums(self, output, input);
    }
    gpu_expect_ramp(output, count, self->size * (self->size + 1) / 2);
    const double copy = median(copies), sum = median(sums);
    if (self->rank != 0)
        return;
    *percent = 100 * self->size * copy / sum;
    printf("%5d %10.0f %15.0f %17.1f%%\n", self->size, copy * 1e6, sum * 1e6, *percent);
}

int main(int argc, char **argv)
{
    gpu_choose(argc, argv);
    char *rest = "";
    const double target = argc > 1 + gpu_is_real() ? strtod(argv[argc - 1], &rest) : 0;
    if (*rest) {
        fputs("Usage: bench_cuda_threads [--gpu] [PERCENT]\n", stderr);
        return 2;
    }
    percent =
        mmap(NULL, sizeof *percent, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    expect(percent != MAP_FAILED);
    const size_t mebibytes = gpu_is_real() ? 256 : 1;
    count = mebibytes * ZCOLL_MIB / sizeof(float);
    calls = gpu_is_real() ? 20 : 1;
    printf("%zu MiB of float32, medians of %d rounds%s\n", mebibytes, ROUNDS,
           gpu_is_real() ? "" : "; on the stand-in, so the figures mean nothing");
    puts("ranks  copy (us)  allreduce (us)  of a copy's rate");
    bool met = true;
    for (int size = 2; size <= 8; size *= 2) {
        job_run(&(job_t){.size = size, .devices = size}, measure);
        met &= *percent >= target;
    }
    if (target > 0)
        printf("The target of %g%% is %s\n", target, met ? "met" : "MISSED");
    return !met;
}
