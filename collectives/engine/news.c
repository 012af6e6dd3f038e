/* What the broker tells the engine. */
#include "collectives/engine/access.h"

void zcoll_engine_set_roster(zcoll_engine_t *engine, const zcoll_roster_t *roster)
{
    engine->roster = roster;
}

void zcoll_engine_set_broker_trouble(zcoll_engine_t *engine, const char *trouble)
{
    free(engine->broker_trouble);
    engine->broker_trouble = trouble ? strdup(trouble) : NULL;
    /* A broker that is back may have been started again, and know of no stall. */
    for (zcoll_call_t *call = engine->pending; call && !trouble; call = call->next)
        call->reported = false;
}

static zcoll_group_t *read_group(zcoll_engine_t *engine, zcoll_reader_t *record)
{
    const uint32_t channel = (uint32_t)zcoll_read_number(record, "channel", UINT32_MAX);
    return zcoll_reader_ok(record) ? zcoll_group_for(engine, channel) : NULL;
}

static void hear_gone(zcoll_engine_t *engine, zcoll_reader_t *record)
{
    zcoll_peer_t *peer = &engine->peers[zcoll_read_int(record, "rank", engine->size - 1)];
    const char *how = zcoll_read_text(record, "how", ZCOLL_MAX_NAME);
    const bool lost = zcoll_read_flag(record, "lost");
    if (!zcoll_reader_ok(record) || peer->departure)
        return;
    peer->departure = strdup(how);
    peer->lost = lost;
    for (zcoll_group_t *group = engine->groups; group && peer->departure; group = group->hh.next)
        zcoll_group_note_departure(engine, group, peer->rank);
    zcoll_forget_departed_lenders(engine);
}

static void hear_removed(zcoll_engine_t *engine, zcoll_reader_t *record)
{
    const int rank = zcoll_read_int(record, "rank", engine->size - 1);
    zcoll_group_t *group = read_group(engine, record);
    if (!group || (!group->removed_by && !(group->removed_by = calloc((size_t)engine->size, 1))))
        return;
    group->removed_by[rank] = true;
    zcoll_group_note_departure(engine, group, rank);
}

static void hear_failed(zcoll_engine_t *engine, zcoll_reader_t *record)
{
    zcoll_cause_t cause;
    zcoll_read_cause(record, &cause);
    const bool late = zcoll_read_flag(record, "late");
    zcoll_group_t *group = read_group(engine, record);
    if (!group || group->failure)
        return;
    group->failed_before_entry = late;
    zcoll_group_fail(engine, group, &cause, false);
    zcoll_engine_settle(engine);
}

static void hear_verdict(zcoll_engine_t *engine, zcoll_reader_t *record)
{
    const uint64_t ticket = zcoll_read_number(record, "ticket", UINT64_MAX);
    const char *missing = zcoll_read_text(record, "text", ZCOLL_MAX_TEXT);
    const bool formed = zcoll_read_flag(record, "formed");
    zcoll_group_t *group = read_group(engine, record);
    if (!group || group->inquiry.ticket != ticket || group->inquiry.missing)
        return;
    group->inquiry.missing = strdup(missing);
    group->inquiry.formed = formed;
}

void zcoll_engine_hear(zcoll_engine_t *engine, zcoll_reader_t *record)
{
    if (zcoll_reader_is(record, "gone"))
        hear_gone(engine, record);
    else if (zcoll_reader_is(record, "removed"))
        hear_removed(engine, record);
    else if (zcoll_reader_is(record, "failed"))
        hear_failed(engine, record);
    else if (zcoll_reader_is(record, "verdict"))
        hear_verdict(engine, record);
}
