#include "roles/ps/wire.h"

enum { LAST = 1, CUTTING = 2, CONTINUES = 4 };

void zcoll_ps_commit(zcoll_link_t *link, const zcoll_ps_message_t *message)
{
    zcoll_packed_header_t packed;
    zcoll_header_pack(&packed,
                      &(zcoll_header_t){.kind = ZCOLL_CHUNK,
                                        .channel = message->verb,
                                        .key = message->lineage,
                                        .sequence = message->sequence,
                                        .signature = {.flags = (message->last ? LAST : 0) |
                                                               (message->cutting ? CUTTING : 0) |
                                                               (message->continues ? CONTINUES : 0),
                                                      .digest = message->committed,
                                                      .count = message->index}});
    link->ops->commit(link, &packed, message->payload, message->size);
}

bool zcoll_ps_send(zcoll_link_t *link, const zcoll_ps_message_t *message)
{
    if (!link->ops->reserve(link, message->size))
        return false;
    zcoll_ps_commit(link, message);
    return true;
}

bool zcoll_ps_peek_header(zcoll_link_t *link, msgpack_zone *zone, zcoll_ps_message_t *message)
{
    zcoll_frame_t frame;
    zcoll_header_t header;
    if (!link->ops->peek(link, &frame))
        return false;
    if (!zcoll_header_unpack(&header, zone, frame.header, frame.header_size) ||
        header.kind != ZCOLL_CHUNK || header.channel > ZCOLL_PS_WAITING) {
        link->closed = true;
        link->damage = "it sent a malformed header";
        return false;
    }
    *message = (zcoll_ps_message_t){.verb = (zcoll_verb_t)header.channel,
                                    .lineage = header.key,
                                    .sequence = header.sequence,
                                    .committed = header.signature.digest,
                                    .index = header.signature.count,
                                    .last = header.signature.flags & LAST,
                                    .cutting = header.signature.flags & CUTTING,
                                    .continues = header.signature.flags & CONTINUES,
                                    .size = frame.payload_size};
    return true;
}

bool zcoll_ps_peek(zcoll_link_t *link, msgpack_zone *zone, zcoll_ps_message_t *message)
{
    return zcoll_ps_peek_header(link, zone, message) &&
           (message->payload = link->ops->payload(link, NULL));
}
