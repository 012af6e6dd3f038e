/* What the launcher does when a task exits: start it again, go on without it, or end the job. */
#include "arguments.h"
#include "clock.h"
#include "launch_inquiry.h"
#include "launch_job.h"

/* By the second failure a survivor has exited, and so has told the broker why. */
enum { FAILURES_WORTH_AN_INQUIRY = 2 };

void job_enter(job_t *job, phase_t phase, double seconds)
{
    job->phase = phase;
    job->phase_ends = now_seconds() + seconds;
}

void job_retire(job_t *job, slot_t *slot)
{
    job->due -= slot->state == DUE;
    slot->state = OVER;
    job->live_trainers -= slot->task.trains;
    if (--job->live == 0)
        keeper_dismiss(&job->keeper);
}

static bool may_restart(const job_t *job, const slot_t *slot, int wait_status)
{
    const launch_t *launch = job->launch;
    if (job->phase != RUNNING || slot->written_off ||
        slot->restarts >= task_restart_limit(launch, &slot->task) ||
        !task_merits_restart(launch, &slot->task, wait_status))
        return false;
    if (slot->task.role == ZCOLL_PS) /* with no trainer left, nobody would redo what it lost */
        return job->live_trainers > 0 || launch->size == 0;
    if (!task_is_dispensable(launch, &slot->task, wait_status) || !slot->task.trains)
        return true;
    return job->finished_trainers == 0;
}

static bool has_enough_trainers(const job_t *job)
{
    const int needed = job->launch->min_size > 0 ? job->launch->min_size : 1;
    return job->finished_trainers > 0 || job->live_trainers >= needed;
}

static void report_to_broker(const job_t *job, const task_t *task, const char *how)
{
    if (task->trains && task->size > 0 &&
        zcoll_broker_report_exit(job->broker, NULL, task->rank, how) != ZCOLL_OK)
        complain("cannot tell the broker about %s: %s", task->name, zcoll_last_error());
}

static void count_against_job(job_t *job, const keeper_event_t *event)
{
    /* After a regroup, the broker's ranks are no longer the launcher's. */
    verdict_t *verdict = &job->verdict;
    if (!job->launch->elastic && job->launch->ps == 0 && verdict->blamed < 0 &&
        verdict->count < FAILURES_WORTH_AN_INQUIRY)
        verdict->blamed = inquire_culprit(job->broker);
    verdict_add(verdict, event, now_seconds());
    if (job->phase == RUNNING)
        job_enter(job, IN_GRACE, job->launch->grace);
}

static void on_lasting_failure(job_t *job, const keeper_event_t *event, const char *how)
{
    const task_t *task = &job->slots[event->task].task;
    if (job->phase >= STOPPING) {
        job->stopped_unwell = true;
    } else if (job->phase != RUNNING || !task_is_dispensable(job->launch, task, event->status)) {
        count_against_job(job, event);
    } else if (task->trains && !has_enough_trainers(job)) {
        if (job->live_trainers > 0)
            complain("only %d of the %d ranks that --min-size asks for are left",
                     job->live_trainers, job->launch->min_size);
        count_against_job(job, event);
    } else {
        complain("%s (pid %d) %s; the job goes on without it", task->name, event->pid, how);
        if (task->role == ZCOLL_EVALUATOR)
            verdict_add(&job->evaluator_verdict, event, now_seconds());
        else
            job->last_loss = *event;
        job->survivor_awaited |= task->trains;
    }
}

void job_on_exit(job_t *job, const keeper_event_t *event)
{
    slot_t *slot = &job->slots[event->task];
    const bool failed = event->status != 0;
    char how[VERDICT_TEXT_SIZE];
    verdict_describe(event->status, how);

    if (failed && may_restart(job, slot, event->status)) {
        *slot = (slot_t){.task = slot->task, .restarts = slot->restarts + 1, .outsider = true};
        job->due++;
        complain("%s (pid %d) %s; starting it again (%d of %d)", slot->task.name, event->pid, how,
                 slot->restarts, task_restart_limit(job->launch, &slot->task));
        return;
    }

    job_retire(job, slot);
    report_to_broker(job, &slot->task, how);
    job->finished_trainers += !failed && slot->task.trains;
    if (failed && !slot->written_off)
        on_lasting_failure(job, event, how);
    else if (failed && job->phase == RUNNING && !has_enough_trainers(job))
        count_against_job(job, &job->last_loss);

    /* What the last task leaves behind gets the grace too: it may be a tee with more to write. */
    if (job->phase == RUNNING && job->live == 0)
        job_enter(job, IN_GRACE, job->launch->grace);
}
