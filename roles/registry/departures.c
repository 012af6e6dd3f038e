/* Ranks that leave, are lost, or are reported by their launcher. */
#include "roles/registry/state.h"

static const char CONNECTION_LOST[] = "was lost: its process ended or its connection broke";

typedef struct exit_report {
    struct exit_report *next;
    int rank;
    char how[];
} exit_report_t;

static const char *reported_exit(const zcoll_job_t *job, int launch_rank)
{
    const exit_report_t *report;
    LL_SEARCH_SCALAR(job->exits, report, rank, launch_rank);
    return report ? report->how : NULL;
}

bool zcoll_has_exited(const zcoll_run_t *run, const zcoll_member_t *member, zcoll_seat_t *seat)
{
    const zcoll_registry_host_t *host = &run->registry->host;
    const bool exited =
        (seat && seat->exited) ||
        reported_exit(run->job, seat ? zcoll_launch_rank(seat) : member->launch_rank_plus_1 - 1) ||
        host->fate(host->context, member) == ZCOLL_FATE_EXITED;
    if (seat)
        seat->exited = exited;
    return exited;
}

static zcoll_record_t departure_record(const zcoll_seat_t *seat)
{
    zcoll_record_t record = zcoll_record_new("gone");
    zcoll_record_add_number(&record, "rank", (uint64_t)seat->rank);
    zcoll_record_add_text(&record, "how", seat->how ? seat->how : "is gone");
    zcoll_record_add_flag(&record, "lost", seat->lost);
    zcoll_record_add_flag(&record, "evicted", seat->evicted);
    zcoll_record_add_number(&record, "generation", (uint64_t)seat->formation->generation);
    return record;
}

void zcoll_announce_departures(zcoll_formation_t *formation, const zcoll_attendee_t *to)
{
    for (int rank = 0; rank < formation->size; rank++) {
        if (!formation->seats[rank].how)
            continue;
        zcoll_record_t record = departure_record(&formation->seats[rank]);
        if (to)
            zcoll_reply(formation->registry, to->client, &record);
        else
            zcoll_tell_seated(formation, &record);
    }
}

static void empty(zcoll_seat_t *seat)
{
    if (!seat->client)
        return;
    seat->client = NULL;
    seat->formation->present--;
    seat->formation->accounted--;
    zcoll_stalls_forget(seat);
}

void zcoll_vacate(zcoll_seat_t *seat, const char *how, bool lost)
{
    zcoll_formation_t *formation = seat->formation;
    zcoll_run_t *run = formation->run;
    if (seat->how)
        return;
    empty(seat);
    seat->how = strdup(how);
    formation->accounted += seat->how != NULL;
    seat->lost = lost;
    seat->exited |= !lost;
    zcoll_cause_t cause;
    zcoll_cause_set(&cause, ZCOLL_EPEER, "%s %s", zcoll_seat_name(seat).text, how);
    if (lost)
        zcoll_note_failure(run, &cause);
    if (!formation->formed)
        return;
    if (seat->attendee)
        zcoll_tell_over(seat->attendee, &cause);
    zcoll_record_t record = departure_record(seat);
    zcoll_tell_seated(formation, &record);
    zcoll_sets_forget(seat);
    zcoll_restore_if_complete(formation);
    zcoll_reconsider(run);
}

static void give_up_seat(zcoll_seat_t *seat, bool lost)
{
    const zcoll_formation_t *formation = seat->formation;
    seat->attendee = NULL;
    seat->exited |= !lost;
    const char *reported = reported_exit(formation->run->job, zcoll_launch_rank(seat));
    /* A rank that is lost before the job forms may be started again. */
    if (lost && !reported && !formation->formed)
        empty(seat);
    else
        zcoll_vacate(seat, !lost ? "left the job" : reported ? reported : CONNECTION_LOST, lost);
}

void zcoll_dismiss(zcoll_attendee_t *attendee, bool lost)
{
    zcoll_run_t *run = attendee->run;
    zcoll_seat_t *seat = attendee->seat;
    *attendee->client_state = NULL;
    HASH_DELETE(hh, run->attendees, attendee);
    zcoll_attendee_free(attendee);
    if (seat)
        give_up_seat(seat, lost);
    if (run->attendees) {
        zcoll_reconsider(run);
    } else {
        zcoll_status_remember(run);
        zcoll_run_free(run);
    }
}

void zcoll_handle_leave(void **state, bool lost)
{
    zcoll_attendee_t *attendee = *state;
    if (!attendee)
        return;
    zcoll_registry_t *registry = attendee->run->registry;
    zcoll_job_t *job = attendee->run->job;
    zcoll_dismiss(attendee, lost);
    zcoll_job_forget_if_empty(registry, job);
}

void zcoll_registry_lose(void **state)
{
    zcoll_handle_leave(state, true);
}

/* A seat that is taken is left to its connection, which may still hold the rank's last words. */
static void apply_report(zcoll_formation_t *formation, const exit_report_t *report)
{
    for (int rank = 0; rank < formation->size; rank++) {
        zcoll_seat_t *seat = &formation->seats[rank];
        if (!seat->client && zcoll_launch_rank(seat) == report->rank)
            zcoll_vacate(seat, report->how, true);
    }
}

void zcoll_apply_exit_reports(zcoll_formation_t *formation)
{
    const exit_report_t *report;
    LL_FOREACH(formation->run->job->exits, report)
        apply_report(formation, report);
}

void zcoll_registry_report_exit(zcoll_registry_t *registry, const char *name, int rank,
                                const char *how)
{
    zcoll_job_t *job = zcoll_job_named(registry, name);
    const size_t size = strlen(how) + 1;
    exit_report_t *report = job ? malloc(sizeof *report + size) : NULL;
    if (!report)
        return;
    report->rank = rank;
    memcpy(report->how, how, size);
    LL_PREPEND(job->exits, report);
    zcoll_run_t *run;
    DL_FOREACH(job->runs, run) {
        apply_report(run->formation, report);
        zcoll_form_if_complete(run->formation);
        zcoll_reconsider(run);
    }
}

void zcoll_exit_reports_free(zcoll_job_t *job)
{
    exit_report_t *report, *later;
    LL_FOREACH_SAFE(job->exits, report, later)
        free(report);
    job->exits = NULL;
}
