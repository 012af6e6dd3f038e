/* What the broker knows, for any client that asks. */
#include "roles/registry/state.h"

/* A smaller difference in the share of time that ranks wait is chance. */
enum { TELLING_PERCENT = 20 };

static double silence_of(const zcoll_attendee_t *attendee)
{
    return attendee->run->clock - attendee->heard;
}

/* Returns the share of time that it waits, or -1 if it does not say. */
static int write_attendee(zcoll_record_t *item, const zcoll_attendee_t *attendee)
{
    zcoll_record_add_flag(item, "ready", attendee->regroup);
    if (!attendee->beat)
        return -1;
    zcoll_reader_t beat;
    const zcoll_activity_t activity = zcoll_activity_of(attendee, &beat);
    zcoll_activity_write(item, &activity);
    zcoll_reader_close(&beat);
    zcoll_record_add_number(item, "silent_ms", (uint64_t)(silence_of(attendee) * 1e3));
    const double interval = zcoll_beat_interval(zcoll_timeout_of(&attendee->member));
    return silence_of(attendee) > 3 * interval ? 0 : activity.waiting_percent;
}

/* The slowest rank is the one that waits least, since the others wait for it. */
static void write_members(zcoll_record_t *record, const zcoll_formation_t *formation)
{
    int slowest = -1, least = 101, most = 0;
    zcoll_record_add_list(record, "members", (size_t)formation->size);
    for (int rank = 0; rank < formation->size; rank++) {
        const zcoll_seat_t *seat = &formation->seats[rank];
        zcoll_record_t item = zcoll_record_new(NULL);
        zcoll_record_add_number(&item, "rank", (uint64_t)rank);
        zcoll_record_add_flag(&item, "present", seat->client);
        if (seat->how)
            zcoll_record_add_text(&item, "how", seat->how);
        zcoll_member_write(&item, &seat->member);
        const int waiting = seat->attendee ? write_attendee(&item, seat->attendee) : -1;
        zcoll_record_add_item(record, &item);
        if (waiting < 0 || !seat->client)
            continue;
        slowest = waiting < least ? rank : slowest;
        least = MIN(least, waiting);
        most = MAX(most, waiting);
    }
    if (most - least >= TELLING_PERCENT)
        zcoll_record_add_number(record, "slowest", (uint64_t)slowest);
}

static void write_newcomers(zcoll_record_t *record, const zcoll_run_t *run)
{
    size_t count = 0;
    for (const zcoll_attendee_t *attendee = run->attendees; attendee; attendee = attendee->hh.next)
        count += !attendee->seat;
    zcoll_record_add_list(record, "newcomers", count);
    for (const zcoll_attendee_t *attendee = run->attendees; attendee;
         attendee = attendee->hh.next) {
        if (attendee->seat)
            continue;
        zcoll_record_t item = zcoll_record_new(NULL);
        zcoll_member_write(&item, &attendee->member);
        write_attendee(&item, attendee);
        zcoll_record_add_item(record, &item);
    }
}

static void write_sets(zcoll_record_t *record, const zcoll_formation_t *formation)
{
    zcoll_record_add_list(record, "sets", HASH_COUNT(formation->entries));
    for (const zcoll_entry_t *entry = formation->entries; entry; entry = entry->hh.next) {
        zcoll_record_t item = zcoll_record_new(NULL);
        zcoll_record_add_number(&item, "id", (uint64_t)entry->id);
        zcoll_record_add_number(&item, "channel", entry->channel);
        zcoll_record_add_ranks(&item, "ranks", entry->ranks, entry->size);
        zcoll_record_add_text(&item, "name", entry->name);
        if (entry->failure)
            zcoll_record_add_text(&item, "failure", entry->failure->text);
        zcoll_record_add_item(record, &item);
    }
}

static zcoll_record_t describe(const zcoll_run_t *run)
{
    const zcoll_formation_t *formation = run->formation;
    zcoll_record_t item = zcoll_record_new(NULL);
    zcoll_record_add_text(&item, "job", run->job->name);
    zcoll_record_add_flag(&item, "formed", formation->formed);
    zcoll_record_add_number(&item, "generation", (uint64_t)formation->generation);
    zcoll_record_add_flag(&item, "elastic", run->elastic);
    if (run->gathering)
        zcoll_record_add_text(&item, "regrouping", run->obstacle.text);
    if (run->last_failure.status)
        zcoll_record_add_text(&item, "last_failure", run->last_failure.text);
    write_members(&item, formation);
    write_newcomers(&item, run);
    write_sets(&item, formation);
    zcoll_stalls_write(&item, formation);
    return item;
}

/* Once the world has failed, whatever else goes wrong in that generation is a consequence. */
void zcoll_note_failure(zcoll_run_t *run, const zcoll_cause_t *cause)
{
    const zcoll_entry_t *world = run->formation->entries;
    if (!world->failure || (run->gathering && !run->last_failure.status))
        run->last_failure = *cause;
}

void zcoll_status_remember(const zcoll_run_t *run)
{
    zcoll_registry_t *registry = run->registry;
    zcoll_record_free(&registry->ended);
    registry->ended = describe(run);
    zcoll_record_add_flag(&registry->ended, "ended", true);
    *registry->ended_job = '\0';
    zcoll_append(registry->ended_job, sizeof registry->ended_job, "%s", run->job->name);
}

bool zcoll_job_matches(const char *job, const char *name)
{
    const size_t length = strlen(name);
    return length == 0 || (strncmp(job, name, length) == 0 && (!job[length] || job[length] == '/'));
}

zcoll_record_t zcoll_status_record(const zcoll_registry_t *registry, zcoll_reader_t *request)
{
    const char *name = zcoll_read_text(request, "job", ZCOLL_MAX_JOB);
    size_t count = 0;
    for (const zcoll_job_t *job = registry->jobs; job; job = job->hh.next)
        for (const zcoll_run_t *run = job->runs; run; run = run->next)
            count += zcoll_job_matches(job->name, name);
    zcoll_record_t record = zcoll_record_new("status"), item;
    zcoll_record_add_list(&record, "jobs", count);
    for (const zcoll_job_t *job = registry->jobs; job; job = job->hh.next)
        for (const zcoll_run_t *run = zcoll_job_matches(job->name, name) ? job->runs : NULL; run;) {
            item = describe(run = run->prev); /* the list is a ring backwards: newest first */
            zcoll_record_add_item(&record, &item);
            run = run == job->runs ? NULL : run;
        }
    if (registry->ended.size && zcoll_job_matches(registry->ended_job, name)) {
        item = zcoll_record_copy(&registry->ended);
        zcoll_record_add_list(&record, "ended", 1);
        zcoll_record_add_item(&record, &item);
    }
    if (registry->host.add_status)
        registry->host.add_status(registry->host.context, &record, name);
    return record;
}
