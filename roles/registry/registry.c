/* From a client's record to its handler. */
#include "roles/registry/state.h"

zcoll_registry_t *zcoll_registry_new(const zcoll_registry_host_t *host)
{
    zcoll_registry_t *registry = calloc(1, sizeof *registry);
    if (registry)
        registry->host = *host;
    return registry;
}

void zcoll_registry_destroy(zcoll_registry_t *registry)
{
    if (!registry)
        return;
    zcoll_jobs_free(registry);
    zcoll_record_free(&registry->ended);
    free(registry);
}

bool zcoll_registry_in_use(const zcoll_registry_t *registry)
{
    for (const zcoll_job_t *job = registry->jobs; job; job = job->hh.next)
        for (const zcoll_run_t *run = job->runs; run; run = run->next)
            if (run->formation->formed && run->formation->present > 0)
                return true;
    return false;
}

double zcoll_registry_timeout_of(void *const *state)
{
    return *state ? zcoll_timeout_of(&((const zcoll_attendee_t *)*state)->member) : 0;
}

double zcoll_registry_tick(zcoll_registry_t *registry, double now)
{
    registry->now = now;
    /* Considering one run can end another, so each search starts afresh. */
    for (;;) {
        double next = ZCOLL_NEVER;
        zcoll_run_t *run = registry->restless;
        for (; run && run->consider_at > now; run = run->next_restless)
            next = fmin(next, run->consider_at);
        if (!run)
            return next;
        zcoll_consider(run);
    }
}

void zcoll_send_to_recipients(zcoll_registry_t *registry, int count, zcoll_record_t *record)
{
    registry->host.send(registry->host.context, registry->recipients, count, record);
    zcoll_record_free(record);
}

void zcoll_reply(zcoll_registry_t *registry, void *client, zcoll_record_t *record)
{
    registry->host.send(registry->host.context, &client, 1, record);
    zcoll_record_free(record);
}

void zcoll_tell_seated(zcoll_formation_t *formation, zcoll_record_t *record)
{
    int count = 0;
    for (int rank = 0; rank < formation->size; rank++)
        if (formation->seats[rank].client)
            formation->registry->recipients[count++] = formation->seats[rank].client;
    zcoll_send_to_recipients(formation->registry, count, record);
}

void zcoll_tell_over(const zcoll_attendee_t *attendee, const zcoll_cause_t *cause)
{
    zcoll_record_t record = zcoll_record_of_cause("over", cause);
    zcoll_record_add_flag(&record, "newcomer", !attendee->seat);
    zcoll_reply(attendee->run->registry, attendee->client, &record);
}

static zcoll_status_t check_version(zcoll_reader_t *record)
{
    const int version = zcoll_read_int(record, "version", INT32_MAX);
    if (zcoll_reader_ok(record) && version != ZCOLL_PROTOCOL_VERSION)
        return zcoll_fail(ZCOLL_EPROTO, "the broker speaks protocol version %d, and this client %d",
                          ZCOLL_PROTOCOL_VERSION, version);
    return ZCOLL_OK;
}

static zcoll_status_t handle(zcoll_registry_t *registry, void *client, void **state,
                             zcoll_reader_t *record, const void *bytes, size_t size)
{
    static const struct {
        const char *type;
        zcoll_status_t (*of_seat)(zcoll_seat_t *seat, zcoll_reader_t *record);
        zcoll_status_t (*of_attendee)(zcoll_attendee_t *attendee, zcoll_reader_t *record);
    } from_members[] = {
        {"waiting", zcoll_handle_waiting, NULL},   {"resumed", zcoll_handle_resumed, NULL},
        {"blame", zcoll_handle_blame, NULL},       {"enter", zcoll_handle_enter, NULL},
        {"fail", zcoll_handle_fail, NULL},         {"add", zcoll_handle_add, NULL},
        {"remove", zcoll_handle_remove, NULL},     {"holds", zcoll_handle_holds, NULL},
        {"restated", zcoll_handle_restated, NULL}, {"gone", zcoll_handle_gone, NULL},
        {"regroup", NULL, zcoll_handle_regroup},   {"accept", NULL, zcoll_handle_accept},
        {"withdraw", NULL, zcoll_handle_withdraw},
    };
    zcoll_attendee_t *attendee = *state;
    if (attendee)
        zcoll_note_heard(attendee);
    if (attendee && zcoll_reader_is(record, "beat"))
        return zcoll_handle_beat(attendee, record, bytes, size);
    for (size_t i = 0; i < ZCOLL_COUNT(from_members); i++) {
        if (!zcoll_reader_is(record, from_members[i].type))
            continue;
        if (!attendee)
            return zcoll_fail(ZCOLL_EPROTO, "\"%s\" needs a \"join\" first", record->type);
        if (from_members[i].of_attendee)
            return from_members[i].of_attendee(attendee, record);
        /* One without a seat has been told "over", which answers whatever it may still ask. */
        return zcoll_is_active(attendee) ? from_members[i].of_seat(attendee->seat, record)
                                         : ZCOLL_OK;
    }

    zcoll_record_t answer;
    if (zcoll_reader_is(record, "join")) {
        ZCOLL_TRY(check_version(record));
        return zcoll_handle_join(registry, client, state, record);
    }
    if (zcoll_reader_is(record, "hello")) {
        ZCOLL_TRY(check_version(record));
        answer = zcoll_record_new("welcome");
        zcoll_record_add_flag(&answer, "public", registry->host.public);
    } else if (zcoll_reader_is(record, "status")) {
        answer = zcoll_status_record(registry, record);
    } else if (zcoll_reader_is(record, "leave")) {
        zcoll_handle_leave(state, false);
        answer = zcoll_record_new("bye");
    } else {
        return zcoll_fail(ZCOLL_EPROTO, "the broker knows no record of type \"%s\"", record->type);
    }
    if (zcoll_reader_ok(record))
        zcoll_reply(registry, client, &answer);
    zcoll_record_free(&answer);
    return ZCOLL_OK;
}

void zcoll_registry_receive(zcoll_registry_t *registry, void *client, void **state,
                            const void *bytes, size_t size)
{
    zcoll_reader_t record;
    zcoll_reader_open(&record, bytes, size);
    zcoll_status_t status =
        zcoll_reader_ok(&record) ? handle(registry, client, state, &record, bytes, size) : ZCOLL_OK;
    if (!zcoll_reader_ok(&record))
        status = zcoll_fail(ZCOLL_EPROTO, "the broker got a bad record: %s", record.problem);
    if (status != ZCOLL_OK) {
        zcoll_record_t refusal = zcoll_refusal(status);
        zcoll_reader_leave(&record);
        if (zcoll_reader_has(&record, "ticket"))
            zcoll_record_add_number(&refusal, "ticket",
                                    zcoll_read_number(&record, "ticket", UINT64_MAX));
        zcoll_reply(registry, client, &refusal);
    }
    zcoll_reader_close(&record);
}
