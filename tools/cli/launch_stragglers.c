/* An elastic job ends without its frozen ranks and its spares, which may never exit. A rank
 * that runs on is left alone, however long: it may be saving the result. */
#include "arguments.h"
#include "clock.h"
#include "launch_descendants.h"
#include "launch_inquiry.h"
#include "launch_job.h"

static const double INSPECTION_INTERVAL = 0.25;

static bool is_running_trainer(const slot_t *slot)
{
    return slot->task.trains && slot->state == LIVE && slot->pid > 0 && !slot->written_off;
}

static bool has_outsiders(const job_t *job)
{
    /* The workers of a ps job can do their work without being admitted to its world. */
    for (int i = 0; job->launch->ps == 0 && i < job->slot_count; i++)
        if (is_running_trainer(&job->slots[i]) && job->slots[i].outsider)
            return true;
    return false;
}

static bool holds_member(const slot_t *slot, const json_t *members)
{
    for (size_t i = 0; i < json_array_size(members); i++) {
        const json_t *pid = json_object_get(json_array_get(members, i), "pid");
        if (in_family((pid_t)json_integer_value(pid), slot->pid))
            return true;
    }
    return false;
}

/* False unless the broker knows of a job, without which nobody is outside it. */
static bool note_admissions(job_t *job)
{
    json_t *record = inquire_job(job->broker);
    const json_t *members = json_object_get(record, "members");
    for (int i = 0; i < job->slot_count; i++) {
        slot_t *slot = &job->slots[i];
        if (is_running_trainer(slot) && slot->outsider && holds_member(slot, members))
            slot->outsider = false;
    }
    const bool known = members;
    json_decref(record);
    return known;
}

static void write_off(job_t *job, int number, const char *why)
{
    slot_t *slot = &job->slots[number];
    complain("%s (pid %d) %s, and the job is over; killing it", slot->task.name, slot->pid, why);
    slot->written_off = true;
    keeper_kill_task(&job->keeper, number);
}

static bool is_idle(const slot_t *slot, bool membership_known)
{
    return slot->written_off || (slot->pid > 0 && ((slot->outsider && membership_known) ||
                                                   family_is_stopped(slot->pid)));
}

/* Only when all that remain are idle: until then, one of them may yet be needed. */
static void write_off_if_all_idle(job_t *job, bool membership_known)
{
    for (int i = 0; i < job->slot_count; i++) {
        const slot_t *slot = &job->slots[i];
        if (slot->task.trains && slot->state != OVER && !is_idle(slot, membership_known)) {
            job->idle_seconds = 0;
            job->survivor_awaited = false;
            return;
        }
    }
    /* Counted, not read from the clock, which also runs while the whole job is suspended. */
    job->idle_seconds += INSPECTION_INTERVAL;
    for (int i = 0; job->idle_seconds > job->launch->grace && i < job->slot_count; i++)
        if (is_running_trainer(&job->slots[i]))
            write_off(job, i,
                      job->slots[i].outsider && membership_known ? "was never admitted"
                                                                 : "is stopped");
}

void job_inspect_stragglers(job_t *job)
{
    if (!job->launch->elastic)
        return;
    const bool may_be_over = job->finished_trainers > 0 || job->survivor_awaited;
    const bool outsiders = has_outsiders(job);
    if (job->phase != RUNNING || job->live_trainers == 0 || !(may_be_over || outsiders)) {
        job->next_inspection = INFINITY;
        return;
    }
    if (now_seconds() >= job->next_inspection) {
        const bool membership_known = outsiders && note_admissions(job);
        if (may_be_over)
            write_off_if_all_idle(job, membership_known);
    } else if (!isinf(job->next_inspection)) {
        return;
    }
    job->next_inspection = now_seconds() + INSPECTION_INTERVAL;
}
