/* How long a job of 4 ranks takes from the kill -9 of one: until every survivor has its error, and
 * until every survivor has a good all-reduce of the regrouped job. The ranks are all-reducing
 * 1 KiB in a loop, and each rank in turn is the victim.
 *
 *     bench_recovery [TRIALS]      for each link; by default 21
 */
#include "tests/support/job.h"

#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { RANKS = 4, COUNT = 256, WARM_UP_CALLS = 200, MAX_TRIALS = 1000 };

typedef struct {
    double killed, failed[RANKS], recovered[RANKS];
} times_t;

static zcoll_status_t sum(zcoll_set_t *world)
{
    const int size = zcoll_size(world);
    int values[COUNT];
    for (int i = 0; i < COUNT; i++)
        values[i] = (zcoll_rank(world) + 1) * (i + 1);
    const zcoll_status_t status =
        zcoll_allreduce(world, values, values, COUNT, ZCOLL_I32, ZCOLL_SUM, NULL);
    for (int i = 0; status == ZCOLL_OK && i < COUNT; i++)
        expect(values[i] == size * (size + 1) / 2 * (i + 1));
    return status;
}

static void lose_a_rank(rank_t *self)
{
    times_t *times = job_shared();
    self->config.elastic = true;
    self->config.peer_timeout = 0;
    rank_start(self);
    int state[COUNT] = {0};
    const zcoll_buffer_t buffer = {state, sizeof state};
    uint64_t step = 0;
    zcoll_status_t status;
    while ((status = sum(self->world)) == ZCOLL_OK) {
        expect_ok(zcoll_commit(self->device, &buffer, 1, ++step));
        if (step == WARM_UP_CALLS && self->job->dying >> self->rank & 1) {
            times->killed = zcoll_now();
            kill(getpid(), SIGKILL);
        }
    }
    times->failed[self->rank] = zcoll_now();
    expect_error(status, ZCOLL_EPEER, NULL);

    expect_ok(zcoll_regroup(self->device, NULL));
    expect_ok(zcoll_restore(self->device, &buffer, 1, &step));
    zcoll_set_t *world = zcoll_world(self->device);
    expect_ok(sum(world));
    times->recovered[self->rank] = zcoll_now();
    expect(zcoll_size(world) == RANKS - 1);
    expect_ok(zcoll_barrier(world, NULL));
}

static double milliseconds_to_last(const double moments[RANKS], double start)
{
    double last = 0;
    for (int rank = 0; rank < RANKS; rank++)
        last = fmax(last, moments[rank]);
    return (last - start) * 1e3;
}

static int compare_doubles(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void print_spread(double *samples, int count)
{
    qsort(samples, (size_t)count, sizeof *samples, compare_doubles);
    printf("  %12.1f %8.1f", samples[count / 2], samples[count - 1]);
}

int main(int argc, char **argv)
{
    static const char *const links[] = {[ZCOLL_LINK_SHM] = "shm", "tcp", "zmq"};
    const int trials = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 21;
    if (trials < 1 || trials > MAX_TRIALS)
        errx(2, "usage: bench_recovery [TRIALS], at most %d", MAX_TRIALS);
    printf("      to every error (ms)    to an all-reduce (ms)\n"
           "link        median    worst        median    worst\n");
    for (zcoll_link_kind_t link = ZCOLL_LINK_SHM; link <= ZCOLL_LINK_ZMQ; link++) {
        double to_error[MAX_TRIALS], to_recovery[MAX_TRIALS];
        for (int trial = 0; trial < trials; trial++) {
            job_run(&(job_t){RANKS, .link = link, .by_hand = true, .dying = 1U << trial % RANKS},
                    lose_a_rank);
            const times_t *times = job_shared();
            to_error[trial] = milliseconds_to_last(times->failed, times->killed);
            to_recovery[trial] = milliseconds_to_last(times->recovered, times->killed);
        }
        printf("%-4s", links[link]);
        print_spread(to_error, trials);
        print_spread(to_recovery, trials);
        putchar('\n');
    }
    return EXIT_SUCCESS;
}
