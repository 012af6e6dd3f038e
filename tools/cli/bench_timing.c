#include "bench_timing.h"

#include "clock.h"

#include <stdlib.h>

enum { MAX_ITERATIONS = 1 << 30, MAX_GROWTH = 16, CLOCK_SAMPLES = 101 };

static int compare_doubles(const void *left, const void *right)
{
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static double time_back_to_back(const work_t *work, int iterations)
{
    backend_barrier();
    const double start = now_seconds();
    for (int i = 0; i < iterations; i++)
        backend_call(&work->call);
    return now_seconds() - start;
}

/* What an empty interval measures. */
static double clock_cost(void)
{
    double samples[CLOCK_SAMPLES];
    for (int i = 0; i < CLOCK_SAMPLES; i++) {
        const double start = now_seconds();
        samples[i] = now_seconds() - start;
    }
    return median(samples, CLOCK_SAMPLES);
}

/* The barrier keeps a slower rank's writing out of the others' time. */
static double time_on_fresh_input(const work_t *work, int iterations)
{
    const double overhead = clock_cost();
    double total = 0;
    for (int i = 0; i < iterations; i++) {
        work_refresh(work);
        backend_barrier();
        const double start = now_seconds();
        backend_call(&work->call);
        total += fmax(now_seconds() - start - overhead, 0);
    }
    return total;
}

double time_calls(const work_t *work, const bench_options_t *options, int iterations)
{
    return options->fresh ? time_on_fresh_input(work, iterations)
                          : time_back_to_back(work, iterations);
}

/* Grows a round until it is long enough twice running, so that one stall cannot end the search.
 * This is the warm-up too. */
static int calibrate(const work_t *work, const bench_options_t *options)
{
    const double wanted = options->seconds / options->rounds;
    int iterations = 1;
    for (int long_enough = 0; long_enough < 2 && iterations < MAX_ITERATIONS;) {
        const double start = now_seconds();
        time_calls(work, options, iterations);
        const double took = backend_combine(now_seconds() - start, ZCOLL_MAX);
        if (took >= 0.7 * wanted) {
            long_enough++;
        } else {
            long_enough = 0;
            iterations =
                (int)fmin(ceil(iterations * fmin(wanted / took, MAX_GROWTH)), MAX_ITERATIONS);
        }
    }
    return iterations;
}

size_t check_last_call(const work_t *work)
{
    backend_collect(&work->call);
    return work_count_wrong(work);
}

size_t check_first_call(work_t *work, const bench_options_t *options, variety_t variety)
{
    work_fill(work, options->seed, variety);
    backend_call(&work->call);
    const size_t wrong = check_last_call(work);

    /* Fed its own output, a sum would reach infinity in a few hundred calls. */
    const bool feeds_back = work_overwrites_input(work) && !options->fresh;
    work_fill(work, options->seed, feeds_back ? STEADY : PERIODIC);
    return wrong;
}

measurement_t measure(work_t *work, const bench_options_t *options)
{
    size_t wrong = check_first_call(work, options, DISTINCT);
    const int iterations = options->iterations ? options->iterations : calibrate(work, options);
    double rounds[MAX_ROUNDS];
    for (int i = 0; i < options->rounds; i++)
        rounds[i] = backend_combine(time_calls(work, options, iterations), ZCOLL_MAX) / iterations;
    if (wrong == 0)
        wrong = check_last_call(work);

    return (measurement_t){
        .seconds = median(rounds, options->rounds),
        .iterations = iterations,
        .wrong = (uint64_t)backend_combine((double)wrong, ZCOLL_SUM),
    };
}
