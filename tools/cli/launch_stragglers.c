/* An elastic job, or one with roles, ends without its frozen tasks and spares, which may never
 * exit. A rank that runs on is left alone, however long: it may be saving the result. */
#include "arguments.h"
#include "clock.h"
#include "launch_descendants.h"
#include "launch_inquiry.h"
#include "launch_job.h"
#include "status_text.h"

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

static bool holds(const slot_t *slot, const json_t *member)
{
    return in_family((pid_t)number_in(member, "pid"), slot->pid);
}

static bool holds_member(const slot_t *slot, const json_t *members)
{
    const json_t *member;
    for_each_item(member, members)
        if (holds(slot, member))
            return true;
    return false;
}

/* ---- Ranks that block a regroup ---- */

static bool regroup_lacks_ranks(const json_t *record, int min_size)
{
    const json_t *members = json_object_get(record, "members"), *member;
    size_t present = 0;
    for_each_item(member, members)
        present += flag_in(member, "present");
    return json_object_get(record, "regrouping") &&
           (2 * present <= json_array_size(members) ||
            present + json_array_size(json_object_get(record, "newcomers")) < (size_t)min_size);
}

static void kill_if_stopped(job_t *job, const json_t *member)
{
    for (int i = 0; i < job->slot_count; i++) {
        slot_t *slot = &job->slots[i];
        if (!is_running_trainer(slot) || slot->unblocks_job || !holds(slot, member) ||
            !family_is_stopped(slot->pid))
            continue;
        complain(
            "%s (pid %d) is stopped and was evicted, and the others cannot regroup; killing it",
            slot->task.name, slot->pid);
        slot->unblocks_job = true;
        keeper_kill_task(&job->keeper, i);
    }
}

/* Its exit stands in for a majority, and lets it be started again. One look is not enough: ranks
 * that are resumed together do not wake at the same instant. */
static void unblock_regroup(job_t *job)
{
    json_t *record = family_is_stopped(job->keeper.pid) ? inquire_job(job->broker) : NULL;
    const bool blocked = regroup_lacks_ranks(record, job->launch->min_size);
    job->blocked_inspections = blocked ? job->blocked_inspections + 1 : 0;
    const json_t *member;
    for_each_item(member, json_object_get(record, "members"))
        if (job->blocked_inspections > 1 && !flag_in(member, "present"))
            kill_if_stopped(job, member);
    json_decref(record);
}

/* ---- Ranks that outlast the job ---- */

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

static bool chief_has_ended(const job_t *job)
{
    for (int i = 0; i < job->slot_count; i++)
        if (job->slots[i].task.trains && job->slots[i].task.rank == 0)
            return job->slots[i].state == OVER;
    return false;
}

/* A ps is of no more use by now. The evaluator is, so it may be started again. */
static void kill_stopped_roles(job_t *job)
{
    for (int i = 0; i < job->slot_count; i++) {
        slot_t *slot = &job->slots[i];
        const bool stopped = slot->state == LIVE && slot->pid > 0 && family_is_stopped(slot->pid);
        slot->stopped_seconds = stopped ? slot->stopped_seconds + INSPECTION_INTERVAL : 0;
        if (slot->stopped_seconds <= job->launch->grace)
            continue;
        slot->stopped_seconds = 0;
        write_off(job, i, "is stopped");
        slot->written_off = slot->task.role == ZCOLL_PS;
    }
}

void job_inspect_stragglers(job_t *job)
{
    const launch_t *launch = job->launch;
    const bool has_roles = launch->size > 0 && (launch->ps > 0 || launch->evaluator);
    if (job->phase != RUNNING || !(has_roles || (launch->elastic && job->live_trainers > 0))) {
        job->next_inspection = INFINITY;
        return;
    }
    if (now_seconds() < job->next_inspection)
        return;
    const double began = now_seconds();
    if (job->live_trainers == 0) {
        kill_stopped_roles(job);
    } else if (launch->elastic) {
        unblock_regroup(job);
        const bool membership_known = has_outsiders(job) && note_admissions(job);
        if (job->finished_trainers > 0 || job->survivor_awaited)
            write_off_if_all_idle(job, membership_known);
    } else if (launch->ps > 0 && chief_has_ended(job)) {
        write_off_if_all_idle(job, false);
    }
    /* On a host with very many processes, looking takes long. */
    job->next_inspection =
        now_seconds() + fmax(INSPECTION_INTERVAL, fmin(20 * (now_seconds() - began), 2));
}
