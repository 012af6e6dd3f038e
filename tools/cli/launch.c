#include "launch.h"

#include "arguments.h"
#include "clock.h"
#include "descriptors.h"
#include "launch_keeper.h"
#include "launch_output.h"
#include "launch_verdict.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>
#include <zcoll.h>

enum { EXIT_CANNOT_EXECUTE = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNAL_BASE = 128 };

const launch_t launch_defaults = {.grace = 1, .kill_after = 5};

typedef enum { RUNNING, IN_GRACE, STOPPING, KILLING } phase_t;

typedef struct {
    const launch_t *launch;
    zcoll_broker_t *broker;
    keeper_t keeper;
    verdict_t verdict;
    int live_ranks;
    phase_t phase;
    double phase_ends;
    int stop_signal; /* what ended the job from outside, or 0 */
    bool stopped_unwell;
    int start_error;
} job_t;

static void enter(job_t *job, phase_t phase, double seconds)
{
    job->phase = phase;
    job->phase_ends = now_seconds() + seconds;
}

static void escalate(job_t *job)
{
    if (job->phase == IN_GRACE) {
        keeper_signal_all(&job->keeper, SIGTERM);
        keeper_signal_all(&job->keeper, SIGCONT); /* a stopped rank may be why the job failed */
        enter(job, STOPPING, job->launch->kill_after);
    } else {
        keeper_kill_all(&job->keeper);
        enter(job, KILLING, INFINITY);
    }
}

static void on_rank_exit(job_t *job, const keeper_event_t *event)
{
    char how[VERDICT_TEXT_SIZE];
    verdict_describe(event->wait_status, how);
    if (zcoll_broker_report_exit(job->broker, NULL, event->rank, how) != ZCOLL_OK)
        complain("cannot tell the broker about rank %d: %s", event->rank, zcoll_last_error());

    const bool failed = event->wait_status != 0;
    if (failed && job->phase < STOPPING)
        verdict_add(&job->verdict, event, now_seconds());
    else if (failed)
        job->stopped_unwell = true;

    /* What the last rank leaves behind gets the grace too: it may be a tee with more to write. */
    job->live_ranks--;
    if (job->phase == RUNNING && (failed || job->live_ranks == 0))
        enter(job, IN_GRACE, job->launch->grace);
}

static void on_signal(job_t *job, const struct signalfd_siginfo *info)
{
    const int number = (int)info->ssi_signo;
    if (number == SIGUSR1 || number == SIGUSR2) {
        keeper_signal_ranks(&job->keeper, number);
        return;
    }
    /* The terminal has signalled the ranks already, as they share our process group. */
    const bool typed = info->ssi_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT);
    if (!typed)
        keeper_signal_all(&job->keeper, number);

    if (job->phase < STOPPING) {
        job->stop_signal = number;
        enter(job, STOPPING, job->launch->kill_after);
    } else if (typed) {
        escalate(job);
    }
}

static void supervise(job_t *job, int signals)
{
    for (;;) {
        struct pollfd ready[] = {{.fd = signals, .events = POLLIN},
                                 {.fd = job->keeper.socket, .events = POLLIN}};
        poll(ready, COUNT_OF(ready), milliseconds_until(job->phase_ends));

        /* Signals first, so that ranks that died of the same Ctrl-C are not blamed. */
        struct signalfd_siginfo info;
        while (read(signals, &info, sizeof info) == sizeof info)
            on_signal(job, &info);

        keeper_event_t event;
        if (!ready[1].revents) {
            if (now_seconds() >= job->phase_ends)
                escalate(job);
        } else if (!keeper_next_event(&job->keeper, &event)) {
            return;
        } else if (event.start_error) {
            job->start_error = event.start_error;
        } else {
            on_rank_exit(job, &event);
        }
    }
}

static int conclude(const job_t *job, int output_error)
{
    if (job->start_error) {
        complain("cannot run '%s': %s", job->launch->argv[0], strerror(job->start_error));
        return job->start_error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
    }
    if (job->verdict.count > 0)
        return verdict_report(&job->verdict);
    if (job->stop_signal && (job->stopped_unwell || job->live_ranks > 0)) {
        if (job->stop_signal != SIGPIPE)
            complain("stopped by signal %d (%s)", job->stop_signal, strsignal(job->stop_signal));
        return EXIT_SIGNAL_BASE + job->stop_signal;
    }
    if (job->live_ranks > 0) {
        complain("the process that watched the ranks was killed, and they with it");
        return EXIT_FAILURE;
    }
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

int launch_job(const launch_t *launch)
{
    job_t job = {.launch = launch, .live_ranks = launch->size, .phase_ends = INFINITY};
    rank_setup_t setup = {.size = launch->size, .argv = launch->argv};
    const sigset_t passed_on = signals_to_pass_on();
    sigprocmask(SIG_BLOCK, &passed_on, &setup.signal_mask);
    setup.descriptor_limit = raise_descriptor_limit();
    setup.output = launch->raw_output ? NULL : output_new(launch->size);

    keeper_start(&job.keeper, &setup); /* forks, so it comes before the broker's threads */
    if (zcoll_broker_new(&job.broker, NULL, NULL) != ZCOLL_OK)
        fail("cannot start a broker: %s", zcoll_last_error());
    const int signals = signalfd(-1, &passed_on, SFD_NONBLOCK | SFD_CLOEXEC);
    if (signals < 0)
        fail("cannot watch for signals: %s", strerror(errno));
    if (setup.output)
        output_start(setup.output);
    verdict_init(&job.verdict, launch->size, launch->grace / 4);

    keeper_start_ranks(&job.keeper, zcoll_broker_address(job.broker),
                       zcoll_broker_token(job.broker));
    supervise(&job, signals);
    keeper_finish(&job.keeper);
    close(signals);
    zcoll_broker_destroy(&job.broker);

    /* The last output may wait long for its reader, and a signal should then end the wait. */
    sigaddset(&setup.signal_mask, SIGPIPE);
    pthread_sigmask(SIG_SETMASK, &setup.signal_mask, NULL);
    const int status = conclude(&job, output_finish(&setup.output));
    verdict_free(&job.verdict);
    return status;
}
