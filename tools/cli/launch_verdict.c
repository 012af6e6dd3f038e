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

void verdict_init(verdict_t *verdict, int size, double tie_seconds)
{
    *verdict = (verdict_t){
        .failures = allocate((size_t)size, sizeof *verdict->failures),
        .tie_seconds = tie_seconds,
    };
}

void verdict_free(verdict_t *verdict)
{
    free(verdict->failures);
}

void verdict_add(verdict_t *verdict, const keeper_event_t *failure, double now)
{
    if (verdict->count == 0)
        verdict->first_seen = now;
    else if (now - verdict->first_seen < verdict->tie_seconds &&
             suspicion(failure->wait_status) >
                 suspicion(verdict->failures[verdict->culprit].wait_status))
        verdict->culprit = verdict->count;
    verdict->failures[verdict->count++] = *failure;
}

int verdict_report(const verdict_t *verdict)
{
    const keeper_event_t *culprit = &verdict->failures[verdict->culprit];
    const int status = culprit->wait_status;
    char how[VERDICT_TEXT_SIZE];
    verdict_describe(status, how);

    const int others = verdict->count - 1;
    if (others > 0)
        complain("rank %d (pid %d) %s; %d more failed after it", culprit->rank, culprit->pid, how,
                 others);
    else if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGPIPE) /* as quiet as a shell is */
        complain("rank %d (pid %d) %s", culprit->rank, culprit->pid, how);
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
