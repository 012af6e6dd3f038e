/* zcoll as a guest: signals, forks, exits, and what it takes from the process. */
#include "tests/support/job.h"
#include "tests/support/usage.h"

#include <czmq.h>
#include <stdatomic.h>
#include <sys/wait.h>

/* ---- Signals ---- */

static atomic_int caught;

static void catch_signal(int number)
{
    caught = number;
}

static bool was_signalled(void *context)
{
    /* The first time shows that the rank is blocked. */
    if (!atomic_exchange((atomic_bool *)context, true))
        job_signal(0);
    return caught != 0;
}

typedef struct {
    int signal;
    bool handled, joining;
} signal_case_t;

static void get_a_signal_while_blocked(rank_t *self)
{
    static atomic_bool asked;
    const signal_case_t *which = self->job->argument;
    pid_t *victim = job_shared();
    if (self->rank == 0) {
        signal(which->signal, which->handled ? catch_signal : SIG_DFL);
        self->config.interrupted = was_signalled;
        self->config.context = &asked;
        *victim = getpid();
        rank_start(self);
        expect_error(zcoll_barrier(self->world, NULL), ZCOLL_EABORTED,
                     "interrupted in its barrier");
        expect(caught == which->signal);
        job_signal(1);
        return;
    }
    if (!which->joining)
        rank_start(self);
    job_await(0);
    expect(kill(*victim, which->signal) == 0);
    if (which->handled)
        job_await(1);
    else if (!which->joining)
        expect_error(zcoll_recv(self->world, NULL, 0, ZCOLL_U8, 0, 0, NULL, NULL), ZCOLL_EPEER,
                     "rank 0");
}

static void test_the_hosts_handler_runs_or_the_rank_dies_as_usual(void **state)
{
    (void)state;
    for (int i = 0; i < 8; i++) {
        const signal_case_t which = {i & 1 ? SIGINT : SIGTERM, i & 2, i & 4};
        job_run(&(job_t){.size = 2, .by_hand = true, .dying = !which.handled, .argument = &which},
                get_a_signal_while_blocked);
    }
}

static void work_under_a_rain_of_signals(rank_t *self)
{
    timer_t timer;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = catch_signal}, NULL);
    expect(timer_create(CLOCK_MONOTONIC,
                        &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1},
                        &timer) == 0);
    expect(timer_settime(timer, 0, &(struct itimerspec){{0, 200000}, {0, 200000}}, NULL) == 0);
    rank_start(self);
    for (int i = 0; i < 300; i++)
        expect_set_works(self->world);
    zcoll_device_destroy(&self->device);
    timer_delete(timer);
    expect(caught == SIGUSR1);
}

static void test_interrupted_system_calls_do_no_harm(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 2, .by_hand = true}, work_under_a_rain_of_signals);
}

static void use_czmq_too(rank_t *self)
{
    struct sigaction before, after;
    if (self->rank == 0)
        zsys_init();
    sigaction(SIGINT, NULL, &before);
    long sequence[100];
    srandom(1); // NOLINT(cert-msc32-c,cert-msc51-cpp)
    for (size_t i = 0; i < ZCOLL_COUNT(sequence); i++)
        sequence[i] = random();
    srandom(1); // NOLINT(cert-msc32-c,cert-msc51-cpp)
    rank_start(self);
    sigaction(SIGINT, NULL, &after);
    expect(after.sa_handler == before.sa_handler);
    /* libzmq draws a few numbers, but the seed must be the host's. */
    expect(memmem(sequence, sizeof sequence, &(long){random()}, sizeof(long)));

    zsock_t *own = zsock_new(ZMQ_REP);
    expect(zsock_bind(own, "inproc://zeromq.zap.01") == 0);
    expect_set_works(self->world);
    zsock_destroy(&own);
}

static void test_the_hosts_czmq_signals_and_random_seed_are_left_alone(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2, .by_hand = true}, use_czmq_too);
}

/* ---- Forks and exits ---- */

static void fork_children(rank_t *self)
{
    expect_set_works(self->world);
    const pid_t child = fork();
    if (child == 0) {
        expect_error(zcoll_barrier(self->world, NULL), ZCOLL_EINVAL, "fork");
        zcoll_device_destroy(&self->device);
#ifdef __SANITIZE_ADDRESS__
        _exit(0); /* the parent's threads hold memory that would count as leaked here */
#endif
        exit(0);
    }
    int status;
    expect(waitpid(child, &status, 0) == child && status == 0);
    expect_set_works(self->world);
    job_meet();

    if (self->rank == 1) {
        if (fork() == 0) {
            alarm(100);
            job_await(0);
            _exit(0);
        }
        raise(SIGKILL);
    }
    expect_error(zcoll_barrier(self->world, NULL), ZCOLL_EPEER, "rank 1 (");
    job_signal(0);
}

static void test_a_child_neither_disturbs_its_parent_nor_hides_its_death(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 2, .dying = 1 << 1}, fork_children);
}

static void broadcast_and_go(rank_t *self)
{
    const size_t count = 8 * ZCOLL_MIB;
    static uint64_t *data;
    expect(data = calloc(count, sizeof *data));
    for (size_t i = 0; i < count && self->rank == 0; i++)
        data[i] = i;
    if (self->rank == 1)
        sleep(self->job->link == ZCOLL_LINK_SHM); /* being late is the case under test */
    expect_ok(zcoll_broadcast(self->world, data, count, ZCOLL_U64, 0, NULL));
    if (self->rank == 0)
        _exit(0);
    for (size_t i = 0; i < count; i++)
        expect(data[i] == i);
    free(data);
}

static void test_what_a_root_sent_survives_its_abrupt_exit(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 3}, broadcast_and_go);
}

static rank_t *exiting;

static void clean_up_too_late(void)
{
    expect_error(zcoll_barrier(exiting->world, NULL), ZCOLL_EINVAL, "exiting");
    zcoll_device_destroy(&exiting->device);
}

static void exit_without_destroying(rank_t *self)
{
    exiting = self;
    if (self->rank == 0)
        expect(atexit(clean_up_too_late) == 0);
    rank_start(self);
    expect_set_works(self->world);
    if (self->rank == 0)
        expect_error(zcoll_barrier(self->world, NULL), ZCOLL_EPEER, "rank 1 (", "left the job");
    exit(0);
}

static void test_exiting_with_a_live_device_is_leaving_and_makes_no_noise(void **state)
{
    (void)state;
    FILE *noise = tmpfile();
    assert_non_null(noise);
    fflush(NULL);
    const int saved = dup(STDOUT_FILENO);
    dup2(fileno(noise), STDOUT_FILENO);
    job_run_on_each_link((job_t){.size = 2, .by_hand = true}, exit_without_destroying);
    dup2(saved, STDOUT_FILENO);
    close(saved);
    assert_int_equal(lseek(fileno(noise), 0, SEEK_END), 0);
    fclose(noise);
}

/* ---- Memory and processor time ---- */

static void move_large_tensors(rank_t *self)
{
    const size_t size = 48 * ZCOLL_MIB, share = size / (size_t)self->size;
    char *data = malloc(size);
    expect(data);
    memset(data, 1, size);
    const long before = status_kib("VmHWM:");
    rank_start(self);
    expect_ok(zcoll_allreduce(self->world, data, data, size / 2, ZCOLL_BF16, ZCOLL_MAX, NULL));
    expect_ok(zcoll_broadcast(self->world, data, size, ZCOLL_U8, 3, NULL));
    expect_ok(zcoll_alltoall(self->world, data, data, share, ZCOLL_U8, NULL));
    expect_ok(zcoll_gather(self->world, data, data, share, ZCOLL_U8, 0, NULL));
    expect(status_kib("VmHWM:") - before < 32 * 1024);
    free(data);
}

static void test_a_rank_holds_under_32_mib_beyond_the_callers_buffers(void **state)
{
    (void)state;
    skip_if_sanitized();
    job_run_on_each_link((job_t){.size = 8, .by_hand = true}, move_large_tensors);
}

static void fall_behind_a_root(rank_t *self)
{
    enum { CALLS = 100 };
    static char data[ZCOLL_MIB];
    zcoll_set_t *side;
    expect_ok(zcoll_set_new(&side, self->device, &(zcoll_set_spec_t){(int[]){0, 1}, 2, NULL}));
    expect_ok(zcoll_set_add(side, NULL));
    const long before = status_kib("VmHWM:");
    /* While it waits here, rank 1 takes in whatever comes. */
    if (self->rank == 1)
        expect_error(zcoll_barrier(side, &(zcoll_options_t){.timeout = 0.5}), ZCOLL_ETIMEDOUT,
                     "rank 0");
    for (int call = 0; call < CALLS; call++)
        expect_ok(zcoll_broadcast(self->world, data, sizeof data, ZCOLL_U8, 0, NULL));
    expect(status_kib("VmHWM:") - before < 32 * 1024);
}

static void test_a_late_rank_is_not_buried_in_broadcasts(void **state)
{
    (void)state;
    skip_if_sanitized();
    job_run_on_each_link((job_t){.size = 3}, fall_behind_a_root);
}

static void wait_a_second(rank_t *self)
{
    expect_set_works(self->world);
    if (self->rank == 0)
        sleep(1); /* the wait that is measured */
    const double before = processor_seconds();
    expect_set_works(self->world);
    expect(processor_seconds() - before < 0.02);
}

static void test_a_waiting_rank_sleeps(void **state)
{
    (void)state;
    skip_if_sanitized();
    job_run(&(job_t){.size = 3, .mixed_links = true}, wait_a_second);
    job_run(&(job_t){.size = 2, .link = ZCOLL_LINK_TCP}, wait_a_second);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_hosts_handler_runs_or_the_rank_dies_as_usual),
        cmocka_unit_test(test_interrupted_system_calls_do_no_harm),
        cmocka_unit_test(test_the_hosts_czmq_signals_and_random_seed_are_left_alone),
        cmocka_unit_test(test_a_child_neither_disturbs_its_parent_nor_hides_its_death),
        cmocka_unit_test(test_what_a_root_sent_survives_its_abrupt_exit),
        cmocka_unit_test(test_exiting_with_a_live_device_is_leaving_and_makes_no_noise),
        cmocka_unit_test(test_a_rank_holds_under_32_mib_beyond_the_callers_buffers),
        cmocka_unit_test(test_a_late_rank_is_not_buried_in_broadcasts),
        cmocka_unit_test(test_a_waiting_rank_sleeps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
