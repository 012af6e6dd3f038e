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
    if (registry)
        zcoll_jobs_free(registry);
    free(registry);
}

bool zcoll_registry_in_use(const zcoll_registry_t *registry)
{
    return registry->formed_members > 0;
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

static zcoll_status_t check_version(zcoll_reader_t *record)
{
    const int version = zcoll_read_int(record, "version", INT32_MAX);
    if (zcoll_reader_ok(record) && version != ZCOLL_PROTOCOL_VERSION)
        return zcoll_fail(ZCOLL_EPROTO, "the broker speaks protocol version %d, and this client %d",
                          ZCOLL_PROTOCOL_VERSION, version);
    return ZCOLL_OK;
}

static zcoll_status_t handle(zcoll_registry_t *registry, void *client, void **state,
                             zcoll_reader_t *record)
{
    static const struct {
        const char *type;
        zcoll_status_t (*handler)(zcoll_seat_t *seat, zcoll_reader_t *record);
    } from_members[] = {
        {"waiting", zcoll_handle_waiting}, {"resumed", zcoll_handle_resumed},
        {"blame", zcoll_handle_blame},     {"enter", zcoll_handle_enter},
        {"fail", zcoll_handle_fail},       {"add", zcoll_handle_add},
        {"remove", zcoll_handle_remove},
    };
    for (size_t i = 0; i < ZCOLL_COUNT(from_members); i++)
        if (zcoll_reader_is(record, from_members[i].type))
            return *state ? from_members[i].handler(*state, record)
                          : zcoll_fail(ZCOLL_EPROTO, "\"%s\" needs a \"join\" first", record->type);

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
        if (*state)
            zcoll_vacate(*state, "left the job", false);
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
        zcoll_reader_ok(&record) ? handle(registry, client, state, &record) : ZCOLL_OK;
    if (!zcoll_reader_ok(&record))
        status = zcoll_fail(ZCOLL_EPROTO, "the broker got a bad record: %s", record.problem);
    if (status != ZCOLL_OK) {
        zcoll_cause_t cause;
        zcoll_cause_set(&cause, status, "%s", zcoll_last_error());
        zcoll_record_t refusal = zcoll_record_of_cause("refused", &cause);
        zcoll_reader_leave(&record);
        if (zcoll_reader_has(&record, "ticket"))
            zcoll_record_add_number(&refusal, "ticket",
                                    zcoll_read_number(&record, "ticket", UINT64_MAX));
        zcoll_reply(registry, client, &refusal);
    }
    zcoll_reader_close(&record);
}
