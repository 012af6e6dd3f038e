/* Links to peers, and the engine's own messages on them. */
#include "collectives/engine/state.h"

void zcoll_ask_for_link(zcoll_engine_t *engine, zcoll_peer_t *peer)
{
    if (!peer->asked)
        engine->host.need_link(engine->host.context, peer->rank);
    peer->asked = true;
}

void zcoll_engine_add_link(zcoll_engine_t *engine, int rank, zcoll_link_t *link)
{
    zcoll_peer_t *peer = &engine->peers[rank];
    if (peer->link)
        link->closed = false;
    else
        LL_PREPEND2(engine->linked, peer, next_linked);
    peer->link = link;
    link->crowded = zcoll_engine_crowded(engine);
    zcoll_forget_unreachable(peer);
    for (const zcoll_group_t *group = engine->groups; group; group = group->hh.next)
        zcoll_group_pass_on_failure(engine, group, peer);
}

void zcoll_forget_unreachable(zcoll_peer_t *peer)
{
    free(peer->unreachable);
    peer->unreachable = NULL;
    peer->asked = peer->ended = false;
}

void zcoll_engine_end_link(zcoll_engine_t *engine, int rank, const char *why)
{
    zcoll_peer_t *peer = &engine->peers[rank];
    if (peer->link)
        peer->link->closed = true;
    peer->ended = true;
    if (why && !peer->unreachable)
        peer->unreachable = strdup(why);
}

bool zcoll_post_note(zcoll_engine_t *engine, zcoll_peer_t *peer, const zcoll_header_t *header,
                     const char *text)
{
    const size_t size = strlen(text);
    zcoll_note_t *note = malloc(sizeof *note + size + 1);
    if (!note)
        return false;
    zcoll_header_pack(&note->header, header);
    note->size = size;
    memcpy(note->text, text, size + 1);
    DL_APPEND(peer->notes, note);
    if (!peer->has_notes)
        LL_PREPEND2(engine->with_notes, peer, next_with_notes);
    return peer->has_notes = true;
}

static bool send_note(zcoll_engine_t *engine, zcoll_peer_t *peer, const zcoll_note_t *note)
{
    if (zcoll_peer_has_ended(peer) || peer->departure)
        return true;
    zcoll_link_t *link = zcoll_link_to(engine, peer);
    if (!link || !link->ops->reserve(link, note->size))
        return false;
    link->ops->commit(link, &note->header, note->text, note->size);
    zcoll_mark_unflushed(engine, peer);
    return true;
}

void zcoll_send_notes(zcoll_engine_t *engine)
{
    for (zcoll_peer_t **at = &engine->with_notes, *peer; (peer = *at);) {
        for (zcoll_note_t *note; (note = peer->notes) && send_note(engine, peer, note);
             free(note)) {
            DL_DELETE(peer->notes, note);
            engine->moved = true;
        }
        peer->has_notes = peer->notes != NULL;
        if (peer->has_notes)
            at = &peer->next_with_notes;
        else
            *at = peer->next_with_notes;
    }
}

void zcoll_flush_links(zcoll_engine_t *engine)
{
    for (zcoll_peer_t **at = &engine->unflushed, *peer; (peer = *at);) {
        /* A rank that has what it needs may go before its acknowledgement does. */
        peer->unflushed =
            !peer->link->ops->flush(peer->link) && !peer->link->closed && !peer->departure;
        if (peer->unflushed)
            at = &peer->next_unflushed;
        else
            *at = peer->next_unflushed;
    }
}

zcoll_flow_t *zcoll_flush_call(zcoll_engine_t *engine, const zcoll_call_t *call)
{
    zcoll_flush_links(engine);
    for (zcoll_flow_t *flow = call->used_flows; flow; flow = flow->next)
        if (flow->has_sent && (flow->peer->unflushed || zcoll_peer_is_cut_off(flow->peer)))
            return flow;
    return NULL;
}
