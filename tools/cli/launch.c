#include "launch.h"

#include "arguments.h"
#include "clock.h"
#include "descriptors.h"
#include "launch_job.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

enum { EXIT_CANNOT_EXECUTE = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNAL_BASE = 128 };

const launch_t launch_defaults = {.restarts = -1, .grace = 5, .kill_after = 5};

static void begin_stopping(job_t *job)
{
    job_enter(job, STOPPING, job->launch->kill_after);
    for (int i = 0; i < job->slot_count; i++) {
        if (job->slots[i].state == DUE) {
            job_retire(job, &job->slots[i]);
            job->stopped_unwell = true;
        }
    }
}

static void escalate(job_t *job)
{
    if (job->phase == IN_GRACE) {
        job->outlived_grace = job->live - job->due;
        keeper_signal_all(&job->keeper, SIGTERM);
        keeper_signal_all(&job->keeper, SIGCONT); /* a stopped rank may be why the job failed */
        begin_stopping(job);
    } else {
        keeper_kill_all(&job->keeper);
        job_enter(job, KILLING, INFINITY);
    }
}

static void on_signal(job_t *job, const struct signalfd_siginfo *info)
{
    const int number = (int)info->ssi_signo;
    if (number == SIGUSR1 || number == SIGUSR2) {
        keeper_signal_tasks(&job->keeper, number);
        return;
    }
    /* The terminal has signalled the tasks already, as they share our process group. */
    const bool typed = info->ssi_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT);
    if (!typed)
        keeper_signal_all(&job->keeper, number);

    if (job->phase < STOPPING) {
        job->stop_signal = number;
        begin_stopping(job);
    } else if (typed) {
        escalate(job);
    }
}

static void start_next_task(job_t *job)
{
    int number = 0;
    while (job->slots[number].state != DUE)
        number++;
    slot_t *slot = &job->slots[number];
    slot->state = LIVE;
    job->due--;
    keeper_start_task(&job->keeper,
                      &(process_order_t){number, slot->restarts, access_to(job->broker)});
}

/* False once the keeper has exited. */
static bool hear_keeper(job_t *job)
{
    keeper_event_t event;
    if (!keeper_next_event(&job->keeper, &event))
        return false;
    if (event.kind == TASK_STARTED)
        job->slots[event.task].pid = event.pid;
    else if (event.kind == TASK_EXITED)
        job_on_exit(job, &event);
    else
        job->start_failure = event;
    return true;
}

static void supervise(job_t *job, int signals, int inquirers)
{
    for (;;) {
        struct pollfd ready[] = {
            {.fd = job->keeper.socket, .events = job->due > 0 ? POLLIN | POLLOUT : POLLIN},
            {.fd = inquirers, .events = POLLIN},
            {.fd = signals, .events = POLLIN},
        };
        poll(ready, COUNT_OF(ready),
             milliseconds_until(fmin(job->phase_ends, job->next_inspection)));

        /* Signals first, so that tasks that died of the same Ctrl-C are not blamed. */
        struct signalfd_siginfo info;
        while (read(signals, &info, sizeof info) == sizeof info)
            on_signal(job, &info);
        if (ready[1].revents)
            local_answer(inquirers, job->broker);

        if (ready[0].revents & ~POLLOUT) {
            if (!hear_keeper(job))
                return;
        } else if (ready[0].revents && job->due > 0) {
            start_next_task(job);
        } else if (now_seconds() >= job->phase_ends) {
            escalate(job);
        }
        job_inspect_stragglers(job);
    }
}

static int conclude(const job_t *job, int output_error)
{
    const int start_error = job->start_failure.status;
    if (start_error) {
        const bool ps = job->slots[job->start_failure.task].task.role == ZCOLL_PS;
        complain("cannot run '%s': %s", ps ? "zcoll ps" : job->launch->argv[0],
                 strerror(start_error));
        return start_error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
    }
    if (job->verdict.count > 0) {
        if (job->outlived_grace > 0)
            complain("ended %d still running %g s after the failure; see --grace and --elastic",
                     job->outlived_grace, job->launch->grace);
        return verdict_report(&job->verdict, job->launch);
    }
    if (job->stop_signal && (job->stopped_unwell || job->live > 0)) {
        if (job->stop_signal != SIGPIPE)
            complain("stopped by signal %d (%s)", job->stop_signal, strsignal(job->stop_signal));
        return EXIT_SIGNAL_BASE + job->stop_signal;
    }
    if (job->live > 0) {
        complain("the process that watched the ranks was killed, and they with it");
        return EXIT_FAILURE;
    }
    if (job->evaluator_verdict.count > 0)
        return verdict_report(&job->evaluator_verdict, job->launch);
    if (output_error && output_error != EPIPE) {
        complain("cannot write the ranks' output: %s", strerror(output_error));
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

static sigset_t signals_to_pass_on(void)
{
    static const int always[] = {SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGUSR1, SIGUSR2};
    sigset_t set;
    sigemptyset(&set);
    for (int i = 0; i < COUNT_OF(always); i++)
        sigaddset(&set, always[i]);

    /* A blocked signal is queued even if it is ignored, which would defeat nohup. */
    struct sigaction hangup;
    sigaction(SIGHUP, NULL, &hangup);
    if (hangup.sa_handler != SIG_IGN)
        sigaddset(&set, SIGHUP);
    return set;
}

static job_t job_of(const launch_t *launch)
{
    const int count = task_count(launch);
    job_t job = {
        .launch = launch,
        .slots = allocate((size_t)count, sizeof *job.slots),
        .slot_count = count,
        .due = count,
        .live = count,
        .live_trainers = launch->size + launch->spares,
        .phase_ends = INFINITY,
        .verdict = {.tie_seconds = launch->grace / 4, .blamed = -1},
    };
    for (int i = 0; i < count; i++) {
        job.slots[i].task = task_numbered(launch, i);
        job.slots[i].outsider = job.slots[i].task.size == 0;
    }
    return job;
}

static void invite_scripts(const zcoll_broker_t *broker)
{
    printf("ZCOLL_BROKER=%s\nZCOLL_TOKEN=%s\n", zcoll_broker_address(broker),
           zcoll_broker_token(broker));
    fflush(stdout);
}

int launch_job(const launch_t *launch)
{
    job_t job = job_of(launch);
    process_setup_t setup = {.launch = launch, .process_group = getpgrp()};
    const sigset_t passed_on = signals_to_pass_on();
    sigprocmask(SIG_BLOCK, &passed_on, &setup.signal_mask);
    setup.descriptor_limit = raise_descriptor_limit();
    setup.output = launch->raw_output ? NULL : output_new(launch);

    keeper_start(&job.keeper, &setup); /* forks, so it comes before the broker's threads */
    if (zcoll_broker_new(&job.broker, NULL, NULL) != ZCOLL_OK)
        fail("cannot start a broker: %s", zcoll_last_error());
    const int signals = signalfd(-1, &passed_on, SFD_NONBLOCK | SFD_CLOEXEC);
    if (signals < 0)
        fail("cannot watch for signals: %s", strerror(errno));
    const int inquirers = local_announce();
    if (launch->size == 0)
        invite_scripts(job.broker);
    if (setup.output)
        output_start(setup.output);

    supervise(&job, signals, inquirers);
    keeper_finish(&job.keeper);
    close(signals);
    if (inquirers >= 0)
        close(inquirers);
    zcoll_broker_destroy(&job.broker);

    /* The last output may wait long for its reader, and a signal should then end the wait. */
    sigaddset(&setup.signal_mask, SIGPIPE);
    pthread_sigmask(SIG_SETMASK, &setup.signal_mask, NULL);
    const int status = conclude(&job, output_finish(&setup.output));
    free(job.slots);
    return status;
}
