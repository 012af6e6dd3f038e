/* A restarted broker learns a run from its members. Each joins with its roster and open proposals,
 * repeats its sets and the departures that it knows of, and ends with "restated". */
#include "roles/registry/state.h"

void zcoll_readmit(zcoll_attendee_t *attendee)
{
    zcoll_run_t *run = attendee->run;
    zcoll_seat_t *seat = zcoll_seat_find(run->formation, attendee->member.id);
    zcoll_cause_t cause = {ZCOLL_EPEER, ZCOLL_CAME_LATE};
    if (seat && !seat->how) {
        if (!attendee->seat)
            zcoll_seat_take(seat, attendee);
        zcoll_sets_greet(seat);
        zcoll_announce_departures(run->formation, attendee);
        if (run->gathering)
            zcoll_tell_over(attendee, run->gathering);
        zcoll_restore_if_complete(run->formation);
    } else {
        if (seat) {
            seat->attendee = attendee;
            attendee->seat = seat;
            zcoll_cause_set(&cause, ZCOLL_EPEER, "%s %s", zcoll_seat_name(seat).text, seat->how);
        }
        zcoll_tell_over(attendee, &cause);
    }
    zcoll_reconsider(run);
}

static bool is_doubted(const zcoll_run_t *run, const zcoll_roster_t *roster)
{
    const zcoll_doubt_t *doubt = run->doubts;
    while (doubt &&
           memcmp(doubt->roster->formation, roster->formation, sizeof roster->formation) != 0)
        doubt = doubt->next;
    return doubt;
}

static zcoll_status_t note_doubts(zcoll_run_t *run, zcoll_reader_t *record)
{
    const size_t count = zcoll_read_list(record, "proposals", ZCOLL_MAX_PROPOSALS);
    for (size_t i = 0; i < count; i++) {
        zcoll_reader_enter(record, "proposals", i);
        zcoll_roster_t *roster = zcoll_roster_read_nested(record);
        zcoll_reader_leave(record);
        if (roster && is_doubted(run, roster)) {
            free(roster);
            continue;
        }
        zcoll_doubt_t *doubt = roster ? malloc(sizeof *doubt) : NULL;
        if (!doubt) {
            free(roster);
            return zcoll_fail(ZCOLL_EPROTO, "the broker cannot take in a proposal");
        }
        doubt->roster = roster;
        LL_PREPEND(run->doubts, doubt);
    }
    return ZCOLL_OK;
}

zcoll_status_t zcoll_attend(zcoll_attendee_t **attendee, zcoll_run_t *run,
                            const zcoll_attendee_t *model, zcoll_reader_t *record)
{
    zcoll_status_t status = note_doubts(run, record);
    if (status == ZCOLL_OK && !(*attendee = zcoll_attendee_add(run, model)))
        status = zcoll_out_of_memory();
    if (!run->attendees)
        zcoll_run_free(run);
    return status;
}

static bool learn(zcoll_run_t *run, const zcoll_roster_t *roster, const zcoll_member_t *teller,
                  zcoll_reader_t *record)
{
    if (!zcoll_run_adopt(run, roster, roster->generation == 0 ? record : NULL))
        return false;
    run->formation->restoring = true;
    /* The teller may be a rank that slept through later generations, whose members are on their
     * way here. */
    run->trusts_exits_from = run->clock + zcoll_timeout_of(teller);
    zcoll_apply_exit_reports(run->formation);
    for (zcoll_attendee_t *attendee = run->attendees; attendee; attendee = attendee->hh.next)
        if (!attendee->seat)
            zcoll_readmit(attendee);
    return true;
}

/* Ranks that reached this broker before any member did have begun to form a run of their own. */
static bool forming_run_is_misplaced(zcoll_run_t *run)
{
    const zcoll_run_t *forming = zcoll_forming_run(run->job);
    for (int rank = 0; forming && rank < run->formation->size; rank++)
        if (zcoll_attendee_find(forming, run->formation->seats[rank].member.id))
            return true;
    return forming && forming->elastic && run->formation->restoring;
}

static zcoll_status_t resume_with(zcoll_registry_t *registry, zcoll_job_t *job,
                                  zcoll_attendee_t *model, const zcoll_roster_t *roster,
                                  zcoll_reader_t *record)
{
    zcoll_run_t *run;
    DL_SEARCH_SCALAR(job->runs, run, id, roster->run);
    if (run && (!run->formation->formed || HASH_COUNT(run->attendees) >= ZCOLL_MAX_RANKS))
        return zcoll_fail(ZCOLL_EPROTO, "that run has not formed, or is full");
    if (!run && zcoll_is_outdated(registry, roster))
        return zcoll_fail(ZCOLL_EPEER, ZCOLL_JOB_HAS_ENDED, job->name);
    if (!run && !(run = zcoll_run_new(registry, job, roster->run)))
        return zcoll_out_of_memory();

    const bool is_news = !run->formation || roster->generation > run->formation->generation;
    if (is_news && !learn(run, roster, &model->member, record)) {
        if (!run->attendees)
            zcoll_run_free(run);
        return zcoll_out_of_memory();
    }
    zcoll_attendee_t *attendee;
    ZCOLL_TRY(zcoll_attend(&attendee, run, model, record));
    zcoll_readmit(attendee);
    if (forming_run_is_misplaced(run))
        zcoll_absorb_forming(run);
    return ZCOLL_OK;
}

zcoll_status_t zcoll_resume(zcoll_registry_t *registry, zcoll_job_t *job, zcoll_attendee_t *model,
                            zcoll_reader_t *record)
{
    zcoll_roster_t *roster = zcoll_roster_read_nested(record);
    if (!roster)
        return zcoll_fail(ZCOLL_EPROTO, "the broker cannot read the roster of a join");
    const zcoll_status_t status = resume_with(registry, job, model, roster, record);
    free(roster);
    return status;
}

zcoll_status_t zcoll_handle_gone(zcoll_seat_t *seat, zcoll_reader_t *record)
{
    zcoll_formation_t *formation = seat->formation;
    const int rank = zcoll_read_int(record, "rank", ZCOLL_MAX_RANKS);
    const int generation = zcoll_read_int(record, "generation", INT32_MAX);
    const char *how = zcoll_read_text(record, "how", ZCOLL_MAX_NAME);
    const bool lost = zcoll_read_flag(record, "lost"), evicted = zcoll_read_flag(record, "evicted");
    /* The teller may be a generation behind. */
    if (!zcoll_reader_ok(record) || !formation->formed || rank >= formation->size ||
        generation != formation->generation)
        return ZCOLL_OK;
    zcoll_seat_t *gone = &formation->seats[rank];
    gone->evicted |= evicted;
    gone->exited |= !lost;
    if (lost || !gone->attendee)
        zcoll_vacate(gone, how, lost);
    return ZCOLL_OK;
}

static bool has_closed(const zcoll_seat_t *seat, uint32_t channel)
{
    return channel / 8 < seat->closed_size && seat->closed_channels[channel / 8] >> channel % 8 & 1;
}

void zcoll_restore_if_complete(zcoll_formation_t *formation)
{
    if (!formation->restoring)
        return;
    /* A script does not come back to a restarted broker. */
    for (int rank = formation->size - 1; rank >= 0; rank--) {
        const zcoll_seat_t *seat = &formation->seats[rank];
        if (!seat->restated && !seat->how && seat->member.timeout_ms)
            return;
    }
    formation->restoring = false;
    for (int rank = 0; rank < formation->size; rank++) {
        zcoll_seat_t *seat = &formation->seats[rank];
        zcoll_entry_t *entry, *later;
        HASH_ITER(hh, formation->entries, entry, later) {
            if (entry->channel != 0 && has_closed(seat, entry->channel))
                zcoll_entry_remove(seat, entry);
        }
    }
    zcoll_record_t record = zcoll_record_new("restored");
    zcoll_tell_seated(formation, &record);
}

zcoll_status_t zcoll_handle_restated(zcoll_seat_t *seat, zcoll_reader_t *record)
{
    zcoll_formation_t *formation = seat->formation;
    size_t size;
    const void *closed = zcoll_read_bytes(record, "closed", &size);
    if (!zcoll_reader_ok(record) || !formation->restoring || seat->restated)
        return ZCOLL_OK;
    if (size && !(seat->closed_channels = zcoll_duplicate(closed, size)))
        return zcoll_out_of_memory();
    seat->closed_size = size;
    seat->restated = true;
    formation->next_channel = MAX(formation->next_channel, (uint32_t)size * 8);
    zcoll_restore_if_complete(formation);
    return ZCOLL_OK;
}
