/* Sets: their queues of calls, their members' departures, and their failure. */
#include "collectives/engine/access.h"

/* Idle queues of sends and receives are kept up to this many, since most tags come again. */
enum { KEPT_TAGS = 256 };

zcoll_rank_name_t zcoll_name_of(const zcoll_engine_t *engine, int rank)
{
    return zcoll_rank_name(rank, engine->roster ? &engine->roster->members[rank] : NULL);
}

/* ---- Groups ---- */

static bool was_closed(const zcoll_engine_t *engine, uint32_t channel)
{
    return channel / 8 < engine->closed_capacity &&
           engine->closed_channels[channel / 8] & 1U << channel % 8;
}

static void remember_closed(zcoll_engine_t *engine, uint32_t channel)
{
    if (channel / 8 >= engine->closed_capacity) {
        const size_t capacity = (size_t)channel / 4 + 64;
        uint8_t *bits = realloc(engine->closed_channels, capacity);
        if (!bits)
            return;
        memset(bits + engine->closed_capacity, 0, capacity - engine->closed_capacity);
        engine->closed_channels = bits;
        engine->closed_capacity = capacity;
    }
    engine->closed_channels[channel / 8] |= (uint8_t)(1U << channel % 8);
}

zcoll_group_t *zcoll_group_for(zcoll_engine_t *engine, uint32_t channel)
{
    zcoll_group_t *group;
    HASH_FIND(hh, engine->groups, &channel, sizeof channel, group);
    if (group || was_closed(engine, channel) || !(group = calloc(1, sizeof *group)))
        return group;
    group->channel = channel;
    group->departed = -1;
    HASH_ADD(hh, engine->groups, channel, sizeof channel, group);
    if (ZCOLL_HASHED(group))
        return group;
    free(group);
    return NULL;
}

zcoll_group_t *zcoll_engine_open_group(zcoll_engine_t *engine, uint32_t channel,
                                       const zcoll_members_t *members)
{
    zcoll_group_t *group = zcoll_group_for(engine, channel);
    if (!group)
        return NULL;
    group->members = *members;
    for (int member = 0; member < members->size; member++)
        if (zcoll_departure_of(engine, group, member))
            zcoll_group_note_departure(engine, group, members->ranks[member]);
    if (engine->failure)
        zcoll_group_fail(engine, group, engine->failure, false);
    return group;
}

void zcoll_engine_close_group(zcoll_engine_t *engine, zcoll_group_t *group)
{
    /* Cancelling one call can end others, so each search starts afresh. */
    for (;;) {
        zcoll_call_t *call;
        DL_SEARCH_SCALAR(engine->pending, call, group, group);
        if (!call)
            break;
        zcoll_engine_cancel(engine, call->outcome, "left the set during");
    }
    remember_closed(engine, group->channel);
    zcoll_group_free(engine, group);
}

void zcoll_parcels_free(zcoll_parcel_t **parcels)
{
    zcoll_parcel_t *parcel, *later;
    DL_FOREACH_SAFE(*parcels, parcel, later)
        free(parcel);
    *parcels = NULL;
}

static void drop_parcels(zcoll_group_t *group)
{
    zcoll_parcels_free(&group->unkeyed.parcels);
    for (zcoll_queue_t *queue = group->queues; queue; queue = queue->hh.next)
        zcoll_parcels_free(&queue->parcels);
}

void zcoll_group_free(zcoll_engine_t *engine, zcoll_group_t *group)
{
    drop_parcels(group);
    zcoll_queue_t *queue = group->queues;
    HASH_CLEAR(hh, group->queues);
    for (zcoll_queue_t *next; queue; queue = next) {
        next = queue->hh.next;
        free(queue);
    }
    HASH_DELETE(hh, engine->groups, group);
    if (group->failure != &zcoll_no_memory)
        free((void *)group->failure);
    zcoll_offload_end(group);
    free(group->inquiry.missing);
    free(group->removed_by);
    free(group->ledgers);
    free(group->layout);
    free(group);
}

/* ---- Queues ---- */

zcoll_queue_t *zcoll_queue_find(zcoll_group_t *group, zcoll_queue_id_t id)
{
    if (id.kind == ZCOLL_COLLECTIVES && id.key == 0)
        return &group->unkeyed;
    zcoll_queue_t *queue = group->last_found[id.kind];
    if (!queue || queue->id.key != id.key || queue->id.rank != id.rank)
        HASH_FIND(hh, group->queues, &id, sizeof id, queue);
    return group->last_found[id.kind] = queue;
}

zcoll_queue_t *zcoll_queue_for(zcoll_engine_t *engine, zcoll_group_t *group, zcoll_queue_id_t id)
{
    const size_t key_count = group->key_count;
    zcoll_queue_t *queue = zcoll_queue_find(group, id);
    if (queue)
        return queue;
    /* A key's queue stays, because it counts that key's calls. */
    if (id.kind == ZCOLL_COLLECTIVES && key_count == ZCOLL_MAX_KEYS) {
        zcoll_group_failf(engine, group, ZCOLL_ESYSTEM,
                          "the set has had %d different keys, which is the limit; use a key again "
                          "for each step, as a name",
                          ZCOLL_MAX_KEYS);
        return NULL;
    }
    if ((queue = calloc(1, sizeof *queue))) {
        queue->id = id;
        HASH_ADD(hh, group->queues, id, sizeof id, queue);
    }
    if (!queue || !ZCOLL_HASHED(queue)) {
        free(queue);
        zcoll_group_out_of_memory(engine, group);
        return NULL;
    }
    ++*(id.kind == ZCOLL_COLLECTIVES ? &group->key_count : &group->tag_count);
    return queue;
}

void zcoll_queue_free_if_idle(zcoll_group_t *group, zcoll_queue_t *queue)
{
    if (queue->id.kind == ZCOLL_COLLECTIVES || group->tag_count <= KEPT_TAGS || queue->calls ||
        queue->parcels)
        return;
    HASH_DELETE(hh, group->queues, queue);
    group->last_found[queue->id.kind] = NULL;
    group->tag_count--;
    free(queue);
}

/* ---- Departures ---- */

const char *zcoll_departure_of(const zcoll_engine_t *engine, const zcoll_group_t *group, int member)
{
    const int rank = group->members.ranks[member];
    return group->removed_by && group->removed_by[rank] ? "removed the set"
                                                        : engine->peers[rank].departure;
}

void zcoll_group_note_departure(zcoll_engine_t *engine, zcoll_group_t *group, int rank)
{
    const int member = group->members.ranks ? zcoll_position_of(&group->members, rank) : -1;
    if (member < 0)
        return;
    if (group->departed < 0 ||
        (engine->peers[rank].lost && !engine->peers[group->members.ranks[group->departed]].lost))
        group->departed = member;
}

void zcoll_call_fail_for_departure(zcoll_engine_t *engine, const zcoll_call_t *call, int member)
{
    zcoll_group_t *group = call->group;
    const int rank = group->members.ranks[member];
    const bool removed = group->removed_by && group->removed_by[rank];
    zcoll_group_failf(engine, group, removed ? ZCOLL_EABORTED : ZCOLL_EPEER,
                      "%s needs %s, which %s", zcoll_call_name(call),
                      zcoll_name_of(engine, rank).text, zcoll_departure_of(engine, group, member));
}

/* ---- Failure ---- */

void zcoll_group_pass_on_failure(zcoll_engine_t *engine, const zcoll_group_t *group,
                                 zcoll_peer_t *peer)
{
    if (!group->failure || !group->members.ranks ||
        zcoll_position_of(&group->members, peer->rank) < 0)
        return;
    const zcoll_header_t header = {
        .kind = ZCOLL_FAILURE, .channel = group->channel, .value = group->failure->status};
    zcoll_post_note(engine, peer, &header, group->failure->text);
}

void zcoll_group_fail(zcoll_engine_t *engine, zcoll_group_t *group, const zcoll_cause_t *cause,
                      bool tell_broker)
{
    if (group->failure)
        return;
    if (!(group->failure = zcoll_duplicate(cause, sizeof *cause)))
        group->failure = &zcoll_no_memory;
    engine->must_reap = engine->moved = true;

    zcoll_peer_t *peer;
    LL_FOREACH2(engine->linked, peer, next_linked)
        zcoll_group_pass_on_failure(engine, group, peer);
    if (tell_broker) {
        zcoll_record_t record = zcoll_record_of_cause("fail", cause);
        zcoll_record_add_number(&record, "channel", group->channel);
        engine->host.tell_broker(engine->host.context, &record);
    }
}

void zcoll_group_out_of_memory(zcoll_engine_t *engine, zcoll_group_t *group)
{
    zcoll_group_failf(engine, group, ZCOLL_ESYSTEM, "%s ran out of memory",
                      zcoll_name_of(engine, engine->rank).text);
}

__attribute__((noinline)) static void reap(zcoll_engine_t *engine)
{
    while (engine->must_reap) {
        engine->must_reap = false;
        zcoll_offload_abort_failed(engine);
        zcoll_call_t *call, *later_call;
        DL_FOREACH_SAFE(engine->pending, call, later_call) {
            if (call->group->failure)
                zcoll_call_finish(engine, call, call->group->failure);
        }
        for (zcoll_group_t *group = engine->groups; group; group = group->hh.next) {
            if (group->failure) {
                drop_parcels(group);
                zcoll_offload_end(group);
            }
        }
    }
}

void zcoll_engine_settle(zcoll_engine_t *engine)
{
    if (engine->must_reap)
        reap(engine);
    if (engine->with_notes)
        zcoll_send_notes(engine);
    if (engine->unflushed)
        zcoll_flush_links(engine);
}

void zcoll_engine_abort(zcoll_engine_t *engine, uint32_t channel, const zcoll_cause_t *cause)
{
    zcoll_group_t *group = zcoll_group_for(engine, channel);
    if (group)
        zcoll_group_failf(engine, group, cause->status, "%s aborted: %s",
                          zcoll_name_of(engine, engine->rank).text, cause->text);
    zcoll_engine_settle(engine);
}

void zcoll_engine_fail(zcoll_engine_t *engine, const zcoll_cause_t *cause)
{
    if (!engine->failure)
        engine->failure = zcoll_duplicate(cause, sizeof *cause);
    for (zcoll_group_t *group = engine->groups; group; group = group->hh.next)
        zcoll_group_fail(engine, group, cause, false);
    zcoll_engine_settle(engine);
}
