/* Jobs, their runs, and the formations and attendees of those. */
#include "roles/registry/state.h"

#include <assert.h>

/* ---- Jobs ---- */

zcoll_job_t *zcoll_job_named(zcoll_registry_t *registry, const char *name)
{
    const size_t length = strlen(name);
    zcoll_job_t *job;
    HASH_FIND(hh, registry->jobs, name, length, job);
    if (job || !(job = calloc(1, sizeof *job + length + 1)))
        return job;
    memcpy(job->name, name, length + 1);
    HASH_ADD_KEYPTR(hh, registry->jobs, job->name, length, job);
    if (ZCOLL_HASHED(job))
        return job;
    free(job);
    return NULL;
}

void zcoll_job_forget_if_empty(zcoll_registry_t *registry, zcoll_job_t *job)
{
    if (job->runs || job->exits)
        return;
    HASH_DELETE(hh, registry->jobs, job);
    free(job);
}

static void free_job(zcoll_job_t *job)
{
    zcoll_run_t *run, *later;
    DL_FOREACH_SAFE(job->runs, run, later)
        zcoll_run_free(run);
    zcoll_exit_reports_free(job);
    free(job);
}

void zcoll_jobs_free(zcoll_registry_t *registry)
{
    ZCOLL_HASH_FREE(registry->jobs, free_job);
}

/* ---- Formations ---- */

static void free_formation(zcoll_formation_t *formation)
{
    if (!formation)
        return;
    for (int rank = 0; rank < formation->size; rank++) {
        zcoll_stalls_forget(&formation->seats[rank]);
        free(formation->seats[rank].how);
        free(formation->seats[rank].closed_channels);
    }
    zcoll_sets_free(formation);
    free(formation->refusal);
    free(formation);
}

bool zcoll_run_reform(zcoll_run_t *run, int size, zcoll_reader_t *join)
{
    zcoll_formation_t *formation =
        calloc(1, sizeof *formation + (size_t)size * sizeof(zcoll_seat_t));
    if (!formation)
        return false;
    formation->registry = run->registry;
    formation->run = run;
    formation->size = size;
    formation->awaited_since = run->clock;
    for (int rank = 0; rank < size; rank++) {
        formation->seats[rank].formation = formation;
        formation->seats[rank].rank = rank;
    }
    if (!zcoll_initial_sets_create(formation, join)) {
        free_formation(formation);
        return false;
    }
    free_formation(run->formation);
    run->formation = formation;
    for (zcoll_attendee_t *attendee = run->attendees; attendee; attendee = attendee->hh.next)
        attendee->seat = NULL;
    return true;
}

bool zcoll_run_adopt(zcoll_run_t *run, const zcoll_roster_t *roster, zcoll_reader_t *join)
{
    if (!zcoll_run_reform(run, roster->size, join))
        return false;
    zcoll_formation_t *formation = run->formation;
    memcpy(formation->id, roster->formation, sizeof formation->id);
    formation->generation = roster->generation;
    formation->standing = roster->standing;
    formation->formed = true;
    for (int rank = 0; rank < roster->size; rank++) {
        formation->seats[rank].member = roster->members[rank];
        zcoll_attendee_t *attendee = zcoll_attendee_find(run, roster->members[rank].id);
        if (attendee && !attendee->seat)
            zcoll_seat_take(&formation->seats[rank], attendee);
    }
    return true;
}

zcoll_seat_t *zcoll_seat_find(zcoll_formation_t *formation, uint64_t id)
{
    for (int rank = 0; rank < formation->size; rank++)
        if (formation->seats[rank].member.id == id)
            return &formation->seats[rank];
    return NULL;
}

void zcoll_seat_take(zcoll_seat_t *seat, zcoll_attendee_t *attendee)
{
    seat->formation->accounted += !seat->how;
    seat->formation->present++;
    free(seat->how);
    seat->how = NULL;
    seat->lost = seat->exited = false;
    seat->client = attendee->client;
    seat->attendee = attendee;
    attendee->seat = seat;
}

int zcoll_launch_rank(const zcoll_seat_t *seat)
{
    return seat->formation->generation == 0 ? seat->rank : seat->member.launch_rank_plus_1 - 1;
}

/* ---- Runs ---- */

zcoll_run_t *zcoll_run_new(zcoll_registry_t *registry, zcoll_job_t *job, uint64_t id)
{
    zcoll_run_t *run = calloc(1, sizeof *run);
    if (!run)
        return NULL;
    run->registry = registry;
    run->job = job;
    run->id = id;
    run->last_beat = registry->now;
    assert(!job->runs || job->runs->prev);
    DL_APPEND(job->runs, run);
    return run;
}

void zcoll_run_free(zcoll_run_t *run)
{
    ZCOLL_HASH_FREE(run->attendees, zcoll_attendee_free);
    zcoll_gathering_free(run);
    if (run->restless)
        DL_DELETE2(run->registry->restless, run, prev_restless, next_restless);
    if (run->formation && run->formation->formed) {
        const size_t at = run->registry->past_run_count++ % ZCOLL_REMEMBERED_RUNS;
        run->registry->past_runs[at].id = run->id;
        run->registry->past_runs[at].generation =
            run->replaced ? INT32_MAX : run->formation->generation;
    }
    free_formation(run->formation);
    DL_DELETE(run->job->runs, run);
    free(run);
}

zcoll_run_t *zcoll_forming_run(const zcoll_job_t *job)
{
    zcoll_run_t *run;
    DL_SEARCH_SCALAR(job->runs, run, formation->formed, false);
    return run;
}

static bool has_anybody_left(const zcoll_formation_t *formation)
{
    for (int rank = 0; rank < formation->size; rank++) {
        const zcoll_seat_t *seat = &formation->seats[rank];
        if (!seat->how || (seat->attendee && !seat->attendee->silent))
            return true;
    }
    return false;
}

zcoll_run_t *zcoll_live_run(const zcoll_job_t *job)
{
    zcoll_run_t *run, *newest = NULL;
    DL_FOREACH(job->runs, run) {
        if (run->formation->formed && !run->replaced && has_anybody_left(run->formation))
            newest = run;
    }
    return newest;
}

void zcoll_replace_silent_runs(zcoll_job_t *job)
{
    zcoll_run_t *run;
    DL_FOREACH(job->runs, run) {
        if (run->formation->formed && !has_anybody_left(run->formation)) {
            run->replaced = true;
            zcoll_reconsider(run);
        }
    }
}

bool zcoll_is_outdated(const zcoll_registry_t *registry, const zcoll_roster_t *roster)
{
    for (size_t i = 0; i < MIN(registry->past_run_count, ZCOLL_REMEMBERED_RUNS); i++)
        if (registry->past_runs[i].id == roster->run &&
            registry->past_runs[i].generation > roster->generation)
            return true;
    return false;
}

/* ---- Attendees ---- */

zcoll_attendee_t *zcoll_attendee_find(const zcoll_run_t *run, uint64_t id)
{
    zcoll_attendee_t *attendee;
    HASH_FIND(hh, run->attendees, &id, sizeof id, attendee);
    return attendee;
}

zcoll_attendee_t *zcoll_attendee_add(zcoll_run_t *run, const zcoll_attendee_t *model)
{
    zcoll_attendee_t *attendee = zcoll_duplicate(model, sizeof *model);
    if (attendee)
        HASH_ADD(hh, run->attendees, member.id, sizeof attendee->member.id, attendee);
    if (!attendee || !ZCOLL_HASHED(attendee)) {
        free(attendee);
        return NULL;
    }
    attendee->run = run;
    attendee->seat = NULL;
    attendee->heard = run->clock;
    return *attendee->client_state = attendee;
}

void zcoll_attendee_free(zcoll_attendee_t *attendee)
{
    free(attendee->beat);
    free(attendee->regroup);
    free(attendee);
}
