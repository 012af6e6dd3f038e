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
    write_text(record, "shm", member->shm);
    write_text(record, "tcp", member->tcp);
    write_text(record, "zmq", member->zmq);
    write_number(record, "cache", (uint64_t)member->cache_kib);
    if (member->basic)
        zcoll_record_add_flag(record, "basic", true);
    if (member->crowded)
        zcoll_record_add_flag(record, "crowded", true);
}

static void read_text(zcoll_reader_t *reader, const char *name, char *text, size_t capacity)
{
    zcoll_append(text, capacity, "%s", zcoll_read_text(reader, name, capacity - 1));
}

static uint64_t read_number(zcoll_reader_t *reader, const char *name, uint64_t max)
{
    return zcoll_reader_has(reader, name) ? zcoll_read_number(reader, name, max) : 0;
}

void zcoll_member_read(zcoll_reader_t *reader, zcoll_member_t *member)
{
    *member = (zcoll_member_t){
        .pid = (int)read_number(reader, "pid", INT_MAX),
        .process = read_number(reader, "process", UINT64_MAX),
        .node = read_number(reader, "node", UINT64_MAX),
        .cache_kib = (int)read_number(reader, "cache", INT_MAX),
        .basic = zcoll_read_flag(reader, "basic"),
        .crowded = zcoll_read_flag(reader, "crowded"),
    };
    read_text(reader, "role", member->role, sizeof member->role);
    read_text(reader, "host", member->host, sizeof member->host);
    read_text(reader, "shm", member->shm, sizeof member->shm);
    read_text(reader, "tcp", member->tcp, sizeof member->tcp);
    read_text(reader, "zmq", member->zmq, sizeof member->zmq);
}

zcoll_rank_name_t zcoll_rank_name(int rank, const zcoll_member_t *member)
{
    zcoll_rank_name_t name = {""};
    zcoll_append(name.text, sizeof name.text, "rank %d", rank);
    if (member && member->pid)
        zcoll_append(name.text, sizeof name.text, " (%s on %s, pid %d)",
                     *member->role ? member->role : "worker", member->host, member->pid);
    return name;
}

zcoll_roster_t *zcoll_roster_read(zcoll_reader_t *reader, int size)
{
    size_t id_size;
    const void *id = zcoll_read_bytes(reader, "formation", &id_size);
    if (id_size != ZCOLL_FORMATION_ID_SIZE ||
        zcoll_read_list(reader, "members", ZCOLL_MAX_RANKS) != (size_t)size)
        return NULL;
    zcoll_roster_t *roster = malloc(sizeof *roster + (size_t)size * sizeof *roster->members);
    if (!roster)
        return NULL;
    memcpy(roster->formation, id, id_size);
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
