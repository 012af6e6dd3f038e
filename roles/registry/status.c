/* What the broker knows, for any client that asks. */
#include "roles/registry/state.h"

static void write_members(zcoll_record_t *record, const zcoll_formation_t *formation)
{
    zcoll_record_add_list(record, "members", (size_t)formation->size);
    for (int rank = 0; rank < formation->size; rank++) {
        const zcoll_seat_t *seat = &formation->seats[rank];
        zcoll_record_t item = zcoll_record_new(NULL);
        zcoll_record_add_number(&item, "rank", (uint64_t)rank);
        zcoll_record_add_flag(&item, "present", seat->client);
        if (seat->how)
            zcoll_record_add_text(&item, "how", seat->how);
        zcoll_member_write(&item, &seat->member);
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
        if (entry->failure)
            zcoll_record_add_text(&item, "failure", entry->failure->text);
        zcoll_record_add_item(record, &item);
    }
}

/* A launcher's run is a suffix of the name, which whoever asks need not know. */
static bool is_wanted(const zcoll_job_t *job, const char *name)
{
    const size_t length = strlen(name);
    return job->formations && (length == 0 || (strncmp(job->name, name, length) == 0 &&
                                               (!job->name[length] || job->name[length] == '/')));
}

zcoll_record_t zcoll_status_record(const zcoll_registry_t *registry, zcoll_reader_t *request)
{
    const char *name = zcoll_read_text(request, "job", ZCOLL_MAX_JOB);
    size_t count = 0;
    for (const zcoll_job_t *job = registry->jobs; job; job = job->hh.next)
        count += is_wanted(job, name);
    zcoll_record_t record = zcoll_record_new("status");
    zcoll_record_add_list(&record, "jobs", count);
    for (const zcoll_job_t *job = registry->jobs; job; job = job->hh.next) {
        if (!is_wanted(job, name))
            continue;
        const zcoll_formation_t *newest = job->formations->prev;
        zcoll_record_t item = zcoll_record_new(NULL);
        zcoll_record_add_text(&item, "job", job->name);
        zcoll_record_add_flag(&item, "formed", newest->formed);
        write_members(&item, newest);
        write_sets(&item, newest);
        zcoll_stalls_write(&item, newest);
        zcoll_record_add_item(&record, &item);
    }
    return record;
}
