#include "messages/member.h"

#include "support/basics.h"

#include <limits.h>

/* Defaults are left out: a roster goes to every member, so its size counts twice. */
static void write_text(zcoll_record_t *record, const char *name, const char *text)
{
    if (*text)
        zcoll_record_add_text(record, name, text);
}

static void write_number(zcoll_record_t *record, const char *name, uint64_t value)
{
    if (value)
        zcoll_record_add_number(record, name, value);
}

void zcoll_member_write(zcoll_record_t *record, const zcoll_member_t *member)
{
    write_text(record, "role", member->role);
    write_text(record, "host", member->host);
    write_number(record, "pid", (uint64_t)member->pid);
    write_number(record, "process", member->process);
    write_number(record, "node", member->node);
    write_number(record, "id", member->id);
    write_number(record, "pids", member->pid_space);
    if (member->launch_rank_plus_1)
        zcoll_record_add_number(record, "launch_rank", (uint64_t)member->launch_rank_plus_1 - 1);
    write_number(record, "timeout_ms", (uint64_t)member->timeout_ms);
    if (member->hosts_broker)
        zcoll_record_add_flag(record, "hosts_broker", true);
    write_text(record, "shm", member->shm);
    write_text(record, "tcp", member->tcp);
    write_text(record, "zmq", member->zmq);
    write_number(record, "cache", (uint64_t)member->cache_kib);
    write_number(record, "llc", (uint64_t)member->shared_cache_kib);
    write_number(record, "llc_cores", (uint64_t)member->shared_cache_cores);
    write_number(record, "quota", (uint64_t)member->quota_millicores);
    write_number(record, "cgroup", member->quota_cgroup);
    if (member->basic)
        zcoll_record_add_flag(record, "basic", true);
    if (member->crowded)
        zcoll_record_add_flag(record, "crowded", true);
    write_number(record, "crowded_cores", (uint64_t)member->crowded_cores);
}

static void read_text(zcoll_reader_t *reader, const char *name, char *text, size_t capacity)
{
    zcoll_append(text, capacity, "%s", zcoll_read_text(reader, name, capacity - 1));
}

void zcoll_member_read(zcoll_reader_t *reader, zcoll_member_t *member)
{
    *member = (zcoll_member_t){
        .pid = (int)zcoll_read_optional(reader, "pid", INT_MAX),
        .process = zcoll_read_optional(reader, "process", UINT64_MAX),
        .node = zcoll_read_optional(reader, "node", UINT64_MAX),
        .cache_kib = (int)zcoll_read_optional(reader, "cache", INT_MAX),
        .shared_cache_kib = (int)zcoll_read_optional(reader, "llc", INT_MAX),
        .shared_cache_cores = (int)zcoll_read_optional(reader, "llc_cores", INT_MAX),
        .quota_millicores = (int)zcoll_read_optional(reader, "quota", INT_MAX),
        .quota_cgroup = zcoll_read_optional(reader, "cgroup", UINT64_MAX),
        .id = zcoll_read_optional(reader, "id", UINT64_MAX),
        .pid_space = zcoll_read_optional(reader, "pids", UINT64_MAX),
        .timeout_ms = (int)zcoll_read_optional(reader, "timeout_ms", INT_MAX),
        .hosts_broker = zcoll_read_flag(reader, "hosts_broker"),
        .basic = zcoll_read_flag(reader, "basic"),
        .crowded_cores = (int)zcoll_read_optional(reader, "crowded_cores", INT_MAX),
        .crowded = zcoll_read_flag(reader, "crowded"),
    };
    if (zcoll_reader_has(reader, "launch_rank"))
        member->launch_rank_plus_1 = 1 + zcoll_read_int(reader, "launch_rank", ZCOLL_MAX_RANKS);
    read_text(reader, "role", member->role, sizeof member->role);
    read_text(reader, "host", member->host, sizeof member->host);
    read_text(reader, "shm", member->shm, sizeof member->shm);
    read_text(reader, "tcp", member->tcp, sizeof member->tcp);
    read_text(reader, "zmq", member->zmq, sizeof member->zmq);
}

zcoll_rank_name_t zcoll_rank_name(int rank, const zcoll_member_t *member)
{
    zcoll_rank_name_t name = {""};
    if (rank < 0)
        zcoll_append(name.text, sizeof name.text, "a newcomer");
    else
        zcoll_append(name.text, sizeof name.text, "rank %d", rank);
    if (member && member->pid)
        zcoll_append(name.text, sizeof name.text, " (%s on %s, pid %d)",
                     *member->role ? member->role : "worker", member->host, member->pid);
    return name;
}

zcoll_record_t zcoll_roster_record(const char *type, const zcoll_roster_t *roster)
{
    zcoll_record_t record = zcoll_record_new(type);
    zcoll_record_add_bytes(&record, "formation", roster->formation, sizeof roster->formation);
    zcoll_record_add_number(&record, "run", roster->run);
    zcoll_record_add_number(&record, "generation", (uint64_t)roster->generation);
    write_number(&record, "standing", roster->standing);
    zcoll_record_add_list(&record, "members", (size_t)roster->size);
    for (int rank = 0; rank < roster->size; rank++) {
        zcoll_record_t member = zcoll_record_new(NULL);
        zcoll_member_write(&member, &roster->members[rank]);
        zcoll_record_add_item(&record, &member);
    }
    return record;
}

zcoll_roster_t *zcoll_roster_read(zcoll_reader_t *reader)
{
    size_t id_size;
    const void *id = zcoll_read_bytes(reader, "formation", &id_size);
    const int size = (int)zcoll_read_list(reader, "members", ZCOLL_MAX_RANKS);
    if (id_size != ZCOLL_FORMATION_ID_SIZE || size == 0)
        return NULL;
    zcoll_roster_t *roster = malloc(zcoll_roster_size(size));
    if (!roster)
        return NULL;
    memcpy(roster->formation, id, id_size);
    roster->run = zcoll_read_optional(reader, "run", UINT64_MAX);
    roster->generation = (int)zcoll_read_optional(reader, "generation", INT_MAX / 2);
    roster->standing = zcoll_read_optional(reader, "standing", UINT64_MAX);
    roster->size = size;
    for (int rank = 0; rank < size; rank++) {
        zcoll_reader_enter(reader, "members", (size_t)rank);
        zcoll_member_read(reader, &roster->members[rank]);
    }
    zcoll_reader_leave(reader);
    if (zcoll_reader_ok(reader))
        return roster;
    free(roster);
    return NULL;
}

void zcoll_roster_write_nested(zcoll_record_t *record, const zcoll_roster_t *roster)
{
    zcoll_record_t nested = zcoll_roster_record("roster", roster);
    record->failed |= nested.failed;
    zcoll_record_add_bytes(record, "roster", nested.bytes, nested.size);
    zcoll_record_free(&nested);
}

zcoll_roster_t *zcoll_roster_read_nested(zcoll_reader_t *reader)
{
    size_t size;
    const void *bytes = zcoll_read_bytes(reader, "roster", &size);
    zcoll_reader_t nested;
    zcoll_reader_open(&nested, bytes, size);
    zcoll_roster_t *roster = zcoll_roster_read(&nested);
    zcoll_reader_close(&nested);
    return roster;
}

bool zcoll_read_is_formation(zcoll_reader_t *reader, const zcoll_roster_t *roster)
{
    size_t size;
    const void *id = zcoll_read_bytes(reader, "formation", &size);
    return size == sizeof roster->formation && memcmp(id, roster->formation, size) == 0;
}
