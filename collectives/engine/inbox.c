/* Incoming messages: to the call that is waiting for them, or set aside until it is. */
#include "collectives/engine/access.h"

/* A chunk of another running call is left on its link for a while if copying it would cost more. */
enum { CHEAP_TO_COPY = 8 * 1024 };

typedef enum { HANDLED, NOT_YET, FOR_THE_ASKER } routing_t;

static void refuse_link(zcoll_peer_t *peer, const char *why)
{
    peer->link->closed = peer->malformed = true;
    peer->link->damage = why;
}

static routing_t drop(zcoll_engine_t *engine, zcoll_peer_t *peer)
{
    peer->link->ops->release(peer->link);
    peer->landing = NULL;
    zcoll_mark_unflushed(engine, peer);
    engine->moved = true;
    return HANDLED;
}

static void report_mismatch(zcoll_engine_t *engine, zcoll_group_t *group,
                            const zcoll_signature_t *own, int rank, const zcoll_signature_t *theirs)
{
    zcoll_cause_t cause;
    zcoll_signature_mismatch(&cause, zcoll_name_of(engine, engine->rank).text, own,
                             zcoll_name_of(engine, rank).text, theirs);
    zcoll_group_fail(engine, group, &cause, true);
}

/* The flow that a chunk or credit with this call's sequence belongs to; NULL fails the set. */
static zcoll_flow_t *flow_for(zcoll_engine_t *engine, zcoll_call_t *call, int rank,
                              const zcoll_header_t *header)
{
    const zcoll_members_t *members = &call->group->members;
    const int member = zcoll_position_of(members, rank);
    if (member < 0) {
        zcoll_group_failf(engine, call->group, ZCOLL_EPROTO, "%s sent to a set that it is not in",
                          zcoll_name_of(engine, rank).text);
        return NULL;
    }
    if (header->kind == ZCOLL_CHUNK) {
        if (call->args.signature.flags & ZCOLL_FLAG_NCCL)
            zcoll_offload_check_hint(engine, call);
        zcoll_signature_t expected = call->args.signature;
        expected.count = zcoll_args_pair_count(&call->args, members->self, member, members->self);
        if (!zcoll_signature_equal(&expected, &header->signature)) {
            report_mismatch(engine, call->group, &expected, rank, &header->signature);
            return NULL;
        }
        if (!call->matched) {
            call->matched = true;
            call->sequence = header->sequence;
            zcoll_call_pack_header(call);
        }
    }
    return zcoll_flow_of(engine, call, member);
}

static bool is_for(const zcoll_call_t *call, const zcoll_header_t *header)
{
    return call && (!call->matched || call->sequence == header->sequence);
}

void zcoll_inbox_adopt(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_parcel_t *parcel, *later;
    DL_FOREACH_SAFE(call->queue->parcels, parcel, later) {
        if (!is_for(call, &parcel->header)) {
            if (zcoll_call_is_tagged(call))
                break; /* they come from one rank, so they are in order */
            continue;
        }
        zcoll_flow_t *flow = flow_for(engine, call, parcel->from, &parcel->header);
        if (!flow)
            return;
        DL_DELETE(call->queue->parcels, parcel);
        if (parcel->header.kind == ZCOLL_CHUNK) {
            DL_APPEND(flow->aside, parcel);
        } else {
            flow->limit = MAX(flow->limit, parcel->header.value);
            free(parcel);
        }
    }
}

static routing_t set_aside(zcoll_engine_t *engine, zcoll_group_t *group, zcoll_peer_t *peer,
                           const zcoll_header_t *header, size_t size, zcoll_parcel_t **list)
{
    const void *payload = peer->link->ops->payload(peer->link, NULL);
    if (!payload)
        return NOT_YET;
    zcoll_parcel_t *parcel = malloc(sizeof *parcel + size);
    if (parcel) {
        parcel->from = peer->rank;
        parcel->header = *header;
        parcel->size = size;
        memcpy(parcel->payload, payload, size);
        DL_APPEND(*list, parcel);
    } else {
        zcoll_group_out_of_memory(engine, group);
    }
    return drop(engine, peer);
}

/* A chunk for a collective that this rank has finished: the two did not make the same call. */
static void report_leftover(zcoll_engine_t *engine, zcoll_group_t *group,
                            const zcoll_queue_t *queue, int rank, const zcoll_header_t *header)
{
    const uint64_t current = queue->calls ? queue->calls->sequence : queue->next_sequence;
    if (queue == &group->unkeyed && header->sequence + 1 == current)
        report_mismatch(engine, group, &group->last_signature, rank, &header->signature);
    else
        zcoll_group_failf(engine, group, ZCOLL_EMISMATCH,
                          "Ranks disagree about an earlier call: %s called %s, and sent data that "
                          "%s did not expect",
                          zcoll_name_of(engine, rank).text,
                          zcoll_traits[header->signature.collective].name,
                          zcoll_name_of(engine, engine->rank).text);
}

static routing_t route_to_call(zcoll_engine_t *engine, zcoll_group_t *group, zcoll_peer_t *peer,
                               const zcoll_header_t *header, size_t size, const zcoll_call_t *asker,
                               bool takes)
{
    const bool credit = header->kind == ZCOLL_CREDIT;
    const zcoll_queue_id_t id = {
        header->key, header->tagged ? credit ? ZCOLL_SENDS : ZCOLL_RECEIVES : ZCOLL_COLLECTIVES,
        header->tagged ? peer->rank : 0};
    zcoll_queue_t *queue =
        id.kind == ZCOLL_SENDS ? zcoll_queue_find(group, id) : zcoll_queue_for(engine, group, id);
    if (!queue)
        return drop(engine, peer);

    zcoll_call_t *call = queue->calls;
    if (is_for(call, header)) {
        zcoll_flow_t *flow = flow_for(engine, call, peer->rank, header);
        if (flow && credit)
            flow->limit = MAX(flow->limit, header->value);
        if (!flow || credit)
            return drop(engine, peer);
        if (call == asker && takes)
            return FOR_THE_ASKER;
        if (asker && call != asker && size > CHEAP_TO_COPY &&
            (!engine->stuck || (call->awaited == flow && call->awaits_chunk)))
            return NOT_YET;
        return set_aside(engine, group, peer, header, size, &flow->aside);
    }

    /* A credit may be granted ahead of need, and so outlive its call. */
    const bool past = id.kind == ZCOLL_SENDS ||
                      (id.kind == ZCOLL_COLLECTIVES &&
                       header->sequence < (call ? call->sequence : queue->next_sequence));
    if (past && !credit)
        report_leftover(engine, group, queue, peer->rank, header);
    if (past)
        return drop(engine, peer);
    const routing_t routing = set_aside(engine, group, peer, header, size, &queue->parcels);
    zcoll_match_wildcard(engine, group, queue);
    return routing;
}

static routing_t route_failure(zcoll_engine_t *engine, zcoll_group_t *group, zcoll_peer_t *peer,
                               const zcoll_header_t *header, size_t size)
{
    const char *text = peer->link->ops->payload(peer->link, NULL);
    if (!text)
        return NOT_YET;
    char terminated[ZCOLL_MAX_TEXT] = "";
    memcpy(terminated, text, MIN(size, sizeof terminated - 1));
    zcoll_group_failf(engine, group, (zcoll_status_t)header->value, "%s", terminated);
    return drop(engine, peer);
}

/* `asker` is the call that is looking, if any; it `takes` its own chunks, or has them set aside. */
static routing_t route(zcoll_engine_t *engine, zcoll_peer_t *peer, const zcoll_frame_t *frame,
                       const zcoll_call_t *asker, bool takes)
{
    zcoll_header_t header;
    if (!zcoll_header_unpack(&header, &engine->zone, frame->header, frame->header_size)) {
        refuse_link(peer, "it sent a malformed header");
        return NOT_YET;
    }
    zcoll_group_t *group = zcoll_group_for(engine, header.channel);
    if (!group || group->failure)
        return drop(engine, peer);
    if (header.kind == ZCOLL_FAILURE)
        return route_failure(engine, group, peer, &header, frame->payload_size);
    if (header.kind != ZCOLL_RECEIPT)
        return route_to_call(engine, group, peer, &header, frame->payload_size, asker, takes);

    const int member = group->ledgers ? zcoll_position_of(&group->members, peer->rank) : -1;
    if (member >= 0)
        group->ledgers[member].unreceived -= MIN(header.value, group->ledgers[member].unreceived);
    return drop(engine, peer);
}

bool zcoll_inbox_seek_credit(zcoll_engine_t *engine, const zcoll_call_t *call, zcoll_peer_t *peer)
{
    zcoll_link_t *link = peer->link;
    zcoll_frame_t frame;
    return link && !link->damage && link->ops->peek(link, &frame) &&
           route(engine, peer, &frame, call, false) == HANDLED;
}

bool zcoll_inbox_pump(zcoll_engine_t *engine, zcoll_peer_t *peer)
{
    return zcoll_inbox_seek_credit(engine, NULL, peer);
}

static bool has_size(zcoll_engine_t *engine, const zcoll_call_t *call, const zcoll_flow_t *flow,
                     size_t actual, size_t due)
{
    if (actual != due)
        zcoll_group_failf(engine, call->group, ZCOLL_EPROTO,
                          "%s: %s sent a chunk of %zu bytes where %zu were due",
                          zcoll_call_name(call), zcoll_name_of(engine, flow->peer->rank).text,
                          actual, due);
    return actual == due;
}

/* Whether the oldest message on the flow's link is the call's, once others are out of the way. */
__attribute__((always_inline)) static inline bool
find_chunk(zcoll_engine_t *engine, zcoll_call_t *call, zcoll_peer_t *peer, zcoll_frame_t *frame)
{
    zcoll_link_t *link = zcoll_link_to(engine, peer);
    routing_t routing = HANDLED;
    while (routing == HANDLED) {
        if (!link || link->damage || call->group->failure || !link->ops->peek(link, frame))
            return false;
        const bool due = zcoll_call_expects(call, frame);
        call->matched |= due;
        routing = due ? FOR_THE_ASKER : route(engine, peer, frame, call, true);
    }
    return routing == FOR_THE_ASKER;
}

const void *zcoll_inbox_take(zcoll_engine_t *engine, zcoll_call_t *call, zcoll_flow_t *flow,
                             size_t size, void *landing)
{
    if (flow->aside)
        return has_size(engine, call, flow, flow->aside->size, size) ? flow->aside->payload : NULL;
    zcoll_peer_t *peer = flow->peer;
    zcoll_frame_t frame;
    if (!find_chunk(engine, call, peer, &frame) ||
        !has_size(engine, call, flow, frame.payload_size, size))
        return NULL;
    return zcoll_inbox_payload(call, peer, landing);
}

const void *zcoll_inbox_take_any(zcoll_engine_t *engine, zcoll_call_t *call, zcoll_flow_t *flow,
                                 size_t *size)
{
    zcoll_frame_t frame;
    if (!flow->aside && !find_chunk(engine, call, flow->peer, &frame))
        return NULL;
    *size = flow->aside ? flow->aside->size : frame.payload_size;
    return zcoll_inbox_take(engine, call, flow, *size, NULL);
}

void zcoll_inbox_release(zcoll_engine_t *engine, zcoll_flow_t *flow)
{
    zcoll_parcel_t *parcel = flow->aside;
    if (parcel) {
        DL_DELETE(flow->aside, parcel);
        free(parcel);
    } else {
        drop(engine, flow->peer);
    }
}
