#include "launch_verdict.h"

#include "arguments.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

/* Status 1 is how most programs answer a lost peer, and a few call abort(). */
static int suspicion(int wait_status)
{
    if (WIFSIGNALED(wait_status))
        return WTERMSIG(wait_status) == SIGABRT ? 1 : 2;
    return WEXITSTATUS(wait_status) == EXIT_FAILURE ? 0 : 1;
}

static bool outranks_culprit(const verdict_t *verdict, const keeper_event_t *failure, double now)
{
    if (verdict->culprit.task == verdict->blamed || failure->task == verdict->blamed)
        return failure->task == verdict->blamed;
    return now - verdict->first_seen < verdict->tie_seconds &&
           suspicion(failure->status) > suspicion(verdict->culprit.status);
}

void verdict_add(verdict_t *verdict, const keeper_event_t *failure, double now)
{
    if (verdict->count == 0)
        verdict->first_seen = now;
    if (verdict->count == 0 || outranks_culprit(verdict, failure, now))
        verdict->culprit = *failure;
    verdict->count++;
}

int verdict_report(const verdict_t *verdict, const launch_t *launch)
{
    const keeper_event_t *culprit = &verdict->culprit;
    const task_t task = task_numbered(launch, culprit->task);
    const int status = culprit->status;
    char how[VERDICT_TEXT_SIZE];
    verdict_describe(status, how);

    const int others = verdict->count - 1;
    if (others > 0)
        complain("%s (pid %d) %s; %d more failed after it", task.name, culprit->pid, how, others);
    else if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGPIPE) /* as quiet as a shell is */
        complain("%s (pid %d) %s", task.name, culprit->pid, how);
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

void verdict_describe(int wait_status, char text[VERDICT_TEXT_SIZE])
{
    if (WIFSIGNALED(wait_status))
        snprintf(text, VERDICT_TEXT_SIZE, "was killed by signal %d (%s)", WTERMSIG(wait_status),
                 strsignal(WTERMSIG(wait_status)));
    else
        snprintf(text, VERDICT_TEXT_SIZE, "exited with status %d", WEXITSTATUS(wait_status));
}
