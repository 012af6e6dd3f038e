/* Measures what the tests only check loosely: how promptly failures are reported, and what a rank
 * takes from its machine. Each figure is the worst of any rank, over all runs. */
#include "tests/support/job.h"
#include "tests/support/usage.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

typedef struct {
    _Atomic double worst, event_at;
} figures_t;

static void note(double value)
{
    figures_t *figures = job_shared();
    for (double seen = figures->worst; value > seen;)
        if (atomic_compare_exchange_weak(&figures->worst, &seen, value))
            break;
}

static void miss_a_deadline(rank_t *self)
{
    expect_set_works(self->world);
    const double start = zcoll_now(), timeout = 0.3;
    if (self->rank == 0) {
        expect_error(zcoll_barrier(self->world, &(zcoll_options_t){.timeout = timeout}),
                     ZCOLL_ETIMEDOUT, "rank");
        expect(zcoll_now() - start >= timeout);
        note((zcoll_now() - start - timeout) * 1e3);
    }
    job_meet();
}

/* Each waits for data that nobody sends, so only the broker can see it. */
static void disagree_about_the_root(rank_t *self)
{
    int value = 0;
    expect_set_works(self->world);
    const double start = zcoll_now();
    expect_error(
        zcoll_broadcast(self->world, &value, 1, ZCOLL_I32, (self->rank + 2) % self->size, NULL),
        ZCOLL_EMISMATCH, "root");
    note((zcoll_now() - start) * 1e3);
}

static void lose_a_rank(rank_t *self)
{
    figures_t *figures = job_shared();
    for (int call = 0; zcoll_barrier(self->world, NULL) == ZCOLL_OK; call++)
        if (self->rank == 2 && call == 100) {
            figures->event_at = zcoll_now();
            raise(SIGKILL);
        }
    note((zcoll_now() - figures->event_at) * 1e3);
    expect_phrase(zcoll_last_error(), "rank 2");
}

static void bring_the_wrong_token(rank_t *self)
{
    const double start = zcoll_now();
    self->config.token = "another";
    rank_start(self);
    expect_error(zcoll_barrier(self->world, NULL), ZCOLL_EAUTH, "token");
    note((zcoll_now() - start) * 1e3);
}

static void wait_5_seconds(rank_t *self)
{
    expect_set_works(self->world);
    if (self->rank == 0)
        sleep(5);
    const double before = processor_seconds();
    expect_set_works(self->world);
    note((processor_seconds() - before) / 5 * 100);
}

static void reduce_a_tensor(rank_t *self)
{
    const size_t size = *(const size_t *)self->job->argument * ZCOLL_MIB;
    char *data = malloc(size);
    expect(data);
    memset(data, 1, size);
    rank_start(self);
    expect_ok(zcoll_allreduce(self->world, data, data, size / 4, ZCOLL_F32, ZCOLL_SUM, NULL));
    expect_ok(zcoll_broadcast(self->world, data, size, ZCOLL_U8, 0, NULL));
    expect_ok(zcoll_alltoall(self->world, data, data, size / (size_t)self->size, ZCOLL_U8, NULL));
    note((double)status_kib("VmHWM:") / 1024 - (double)size / ZCOLL_MIB);
    free(data);
}

static void measure(const char *what, job_t job, int runs, void (*function)(rank_t *self))
{
    printf("%-52s", what);
    for (job.link = ZCOLL_LINK_SHM; job.link <= ZCOLL_LINK_ZMQ; job.link++) {
        double worst = 0;
        for (int run = 0; run < runs; run++) {
            job_run(&job, function);
            worst = fmax(worst, ((figures_t *)job_shared())->worst);
        }
        printf(" %8.2f", worst);
    }
    putchar('\n');
}

int main(void)
{
    printf("%-52s %8s %8s %8s\n", "", "shm", "tcp", "zmq");
    measure("ms past a deadline, 4 ranks", (job_t){.size = 4}, 5, miss_a_deadline);
    measure("ms to report a mismatch, 4 ranks", (job_t){.size = 4}, 5, disagree_about_the_root);
    measure("ms from kill -9 to every error, 4 ranks", (job_t){.size = 4, .dying = 1 << 2}, 5,
            lose_a_rank);
    measure("ms to refuse a wrong token", (job_t){.size = 2, .by_hand = true}, 5,
            bring_the_wrong_token);
    measure("% of a core while waiting 5 s", (job_t){.size = 4}, 1, wait_5_seconds);
    measure("peak MiB beyond a tensor of 64 MiB, 8 ranks",
            (job_t){.size = 8, .by_hand = true, .argument = &(size_t){64}}, 1, reduce_a_tensor);
    measure("peak MiB beyond a tensor of 640 MiB, 8 ranks",
            (job_t){.size = 8, .by_hand = true, .argument = &(size_t){640}}, 1, reduce_a_tensor);
    return 0;
}
