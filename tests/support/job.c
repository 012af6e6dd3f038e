#include "tests/support/job.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_PROCESSES = 64, EVENTS = 8, PATIENCE_SECONDS = 200 };

static const char token[] = "a token for tests";

static struct {
    char address[64];
    pid_t broker;
    sem_t broker_ready, broker_may_stop, events[EVENTS];
    pthread_barrier_t meeting;
    _Alignas(16) char shared[JOB_SHARED_SIZE];
} * board;

static _Thread_local int current_rank = -1;

void rank_fail(const char *file, int line, const char *format, ...)
{
    char text[4096];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    fprintf(stderr, "%s:%d: rank %d: %s\n", file, line, current_rank, text);
    _exit(1);
}

void rank_expect_status(const char *file, int line, zcoll_status_t actual, zcoll_status_t expected,
                        const char *const *phrases)
{
    if (actual != expected)
        rank_fail(file, line, "%s, not %s: %s", zcoll_status_name(actual),
                  zcoll_status_name(expected), zcoll_last_error());
    for (; *phrases; phrases++)
        if (!strstr(zcoll_last_error(), *phrases))
            rank_fail(file, line, "\"%s\" lacks \"%s\"", zcoll_last_error(), *phrases);
}

void expect_set_works(zcoll_set_t *set)
{
    const zcoll_set_spec_t spec = zcoll_set_spec(set);
    int sum = spec.ranks[zcoll_rank(set)] + 1;
    expect_ok(zcoll_allreduce(set, &sum, &sum, 1, ZCOLL_I32, ZCOLL_SUM, NULL));
    for (int i = 0; i < spec.size; i++)
        sum -= spec.ranks[i] + 1;
    expect(sum == 0);
}

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue;
}

void job_meet(void)
{
    pthread_barrier_wait(&board->meeting);
}

void job_signal(int event)
{
    sem_post(&board->events[event]);
}

void job_await(int event)
{
    await(&board->events[event]);
    sem_post(&board->events[event]);
}

void *job_shared(void)
{
    return board->shared;
}

void job_kill_broker(void)
{
    expect(kill(board->broker, SIGKILL) == 0);
}

pid_t job_fork(void)
{
    fflush(NULL);
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        /* cmocka would catch these, and go on with the next test in this copy of itself. */
        const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
        for (size_t i = 0; i < ZCOLL_COUNT(faults); i++)
            signal(faults[i], SIG_DFL);
        /* A stopped process is hung up when its group loses its shell, as in a background run. */
        setsid();
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        alarm(PATIENCE_SECONDS);
    }
    return child;
}

static void run_broker(void)
{
    zcoll_broker_t *broker;
    expect_ok(zcoll_broker_new(&broker, NULL, token));
    snprintf(board->address, sizeof board->address, "%s", zcoll_broker_address(broker));
    board->broker = getpid();
    sem_post(&board->broker_ready);
    await(&board->broker_may_stop);
    zcoll_broker_destroy(&broker);
    exit(0);
}

void rank_start(rank_t *self)
{
    expect_ok(zcoll_device_new(&self->device, &self->config));
    self->world = zcoll_world(self->device);
}

static void (*rank_function)(rank_t *self);

static void *run_rank(void *argument)
{
    rank_t *self = argument;
    current_rank = self->rank;
    if (!self->job->by_hand)
        rank_start(self);
    rank_function(self);
    zcoll_device_destroy(&self->device);
    return NULL;
}

static void run_process(const job_t *job, int first, int count)
{
    rank_t ranks[count];
    pthread_t threads[count];
    for (int i = 0; i < count; i++) {
        const int rank = first + i;
        const bool only_zmq = job->mixed_links && rank % 3 == 2;
        ranks[i] = (rank_t){job, rank, job->size,
                            .config = {.broker = board->address,
                                       .token = token,
                                       .rank = rank,
                                       .size = job->size,
                                       .link = only_zmq ? ZCOLL_LINK_ZMQ : job->link,
                                       .peer_timeout = PATIENCE_SECONDS}};
        if (i > 0)
            expect(pthread_create(&threads[i], NULL, run_rank, &ranks[i]) == 0);
    }
    run_rank(&ranks[0]);
    for (int i = 1; i < count; i++)
        pthread_join(threads[i], NULL);
    exit(0);
}

static void set_up_board(int size)
{
    if (board)
        munmap(board, sizeof *board);
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(board != MAP_FAILED);
    sem_init(&board->broker_ready, 1, 0);
    sem_init(&board->broker_may_stop, 1, 0);
    for (int i = 0; i < EVENTS; i++)
        sem_init(&board->events[i], 1, 0);
    pthread_barrierattr_t between_processes;
    pthread_barrierattr_init(&between_processes);
    pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&board->meeting, &between_processes, (unsigned)size);
}

void job_run(const job_t *job, void (*function)(rank_t *self))
{
    const int devices = MAX(job->devices, 1), count = (job->size + devices - 1) / devices;
    pid_t processes[MAX_PROCESSES + 1];
    set_up_board(job->size);
    rank_function = function;
    if ((processes[count] = job_fork()) == 0)
        run_broker();
    await(&board->broker_ready);
    for (int i = 0; i < count; i++)
        if ((processes[i] = job_fork()) == 0)
            run_process(job, i * devices, MIN(devices, job->size - i * devices));

    int culprit = -1, culprit_status = 0;
    for (int left = count + 1, status; left > 0; left--) {
        if (left == 1 && processes[count])
            sem_post(&board->broker_may_stop);
        const pid_t ended = wait(&status);
        int i = 0;
        while (i < count && processes[i] != ended)
            i++;
        processes[i] = 0;
        const bool killed = WIFSIGNALED(status) && WTERMSIG(status) != SIGALRM;
        const bool as_meant = i == count ? status == 0 || (killed && WTERMSIG(status) == SIGKILL)
                              : job->dying >> i & 1 ? killed
                                                    : status == 0;
        if (as_meant || culprit >= 0)
            continue;
        culprit = i;
        culprit_status = status;
        for (i = 0; i < count; i++)
            if (processes[i])
                kill(processes[i], SIGKILL);
    }
    if (culprit >= 0)
        fail_msg("process %d of %d (the last is the broker) ended with wait status %#x; %d ranks, "
                 "link %d",
                 culprit, count + 1, (unsigned)culprit_status, job->size, (int)job->link);
}

void job_run_on_each_link(job_t job, void (*function)(rank_t *self))
{
    for (job.link = ZCOLL_LINK_SHM; job.link <= ZCOLL_LINK_ZMQ; job.link++)
        job_run(&job, function);
}
