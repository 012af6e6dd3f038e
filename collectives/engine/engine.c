/* The engine's life, and the passes that drive it. */
#include "collectives/engine/access.h"

zcoll_engine_t *zcoll_engine_new(int rank, int size, const zcoll_engine_host_t *host)
{
    zcoll_engine_t *engine = malloc(sizeof *engine);
    if (!engine)
        return NULL;
    *engine = (zcoll_engine_t){.rank = rank,
                               .size = size,
                               .host = *host,
                               .peers = calloc((size_t)size, sizeof(zcoll_peer_t)),
                               .next_queued_deadline = ZCOLL_NEVER};
    if (!engine->peers || !msgpack_zone_init(&engine->zone, 1024)) {
        free(engine->peers);
        free(engine);
        return NULL;
    }
    for (int peer = 0; peer < size; peer++)
        engine->peers[peer].rank = peer;
    return engine;
}

void zcoll_engine_destroy(zcoll_engine_t *engine)
{
    if (!engine)
        return;
    zcoll_group_t *group, *later_group;
    HASH_ITER(hh, engine->groups, group, later_group)
        zcoll_group_free(engine, group);
    zcoll_spares_free(engine);
    for (int rank = 0; rank < engine->size; rank++) {
        zcoll_note_t *note, *later_note;
        DL_FOREACH_SAFE(engine->peers[rank].notes, note, later_note)
            free(note);
        zcoll_forget_lender(&engine->peers[rank]);
        free(engine->peers[rank].unreachable);
        free(engine->peers[rank].departure);
    }
    msgpack_zone_destroy(&engine->zone);
    free(engine->closed_channels);
    free(engine->broker_trouble);
    free(engine->failure);
    free(engine->peers);
    free(engine);
}

bool zcoll_engine_busy(const zcoll_engine_t *engine)
{
    return engine->pending || engine->with_notes;
}

bool zcoll_engine_flushed(const zcoll_engine_t *engine)
{
    return !engine->with_notes && !engine->unflushed;
}

bool zcoll_engine_crowded(const zcoll_engine_t *engine)
{
    return !engine->roster || engine->roster->members[engine->rank].crowded;
}

bool zcoll_engine_rationed(const zcoll_engine_t *engine)
{
    return engine->roster && zcoll_engine_crowded(engine) &&
           engine->roster->members[engine->rank].quota_millicores > 0;
}

bool zcoll_engine_progress(zcoll_engine_t *engine)
{
    engine->moved = false;
    zcoll_call_t *call, *later;
    DL_FOREACH_SAFE2(engine->running, call, later, next_running)
        zcoll_call_advance(engine, call);
    zcoll_engine_settle(engine);
    engine->stuck = !engine->moved;
    return engine->moved;
}

bool zcoll_engine_sweep(zcoll_engine_t *engine)
{
    engine->moved = false;
    zcoll_peer_t *peer;
    LL_FOREACH2(engine->linked, peer, next_linked) {
        while (zcoll_inbox_pump(engine, peer))
            continue;
    }
    zcoll_engine_settle(engine);
    return engine->moved;
}

bool zcoll_engine_arm(zcoll_engine_t *engine, zcoll_pollset_t *set)
{
    const zcoll_peer_t *peer;
    LL_FOREACH2(engine->linked, peer, next_linked)
        peer->link->ops->arm(peer->link, set);
    return !zcoll_engine_progress(engine) && !zcoll_engine_sweep(engine);
}
