/* The msgpack header of every message on a link: an array of unsigned integers.
 *
 *   [0, channel, key, sequence, collective, type, op, root, flags, digest, count] + chunk
 *   [1, channel, key, sequence, tagged, limit]
 *   [2, channel, status] + text
 *   [3, channel, amount]
 *
 * docs/protocol.md says what each means. */
#pragma once

#include "messages/signature.h"

enum { ZCOLL_MAX_HEADER = 56 };

typedef enum { ZCOLL_CHUNK, ZCOLL_CREDIT, ZCOLL_FAILURE, ZCOLL_RECEIPT } zcoll_kind_t;

typedef struct {
    zcoll_kind_t kind;
    uint32_t channel; /* a set's number on the wire; unlike its id, never reused */
    uint64_t key;     /* the hash of a collective's key (0 for none), or a send's tag */
    uint64_t sequence;
    bool tagged;                 /* it belongs to a send, not a collective */
    zcoll_signature_t signature; /* of a chunk */
    uint64_t value;              /* the limit, status or amount */
} zcoll_header_t;

typedef struct {
    size_t size;
    char bytes[ZCOLL_MAX_HEADER];
    uint8_t sequence_at, sequence_end, count_at;
} zcoll_packed_header_t;

void zcoll_header_pack(zcoll_packed_header_t *packed, const zcoll_header_t *header);

/* Give a chunk's header another sequence. False, leaving it spoilt, if that has another length. */
bool zcoll_header_resequence(zcoll_packed_header_t *packed, uint64_t sequence);

/* And another count. */
void zcoll_header_recount(zcoll_packed_header_t *packed, uint64_t count);

static inline zcoll_kind_t zcoll_packed_kind(const zcoll_packed_header_t *packed)
{
    return (zcoll_kind_t)packed->bytes[1];
}

/* False for anything malformed. The zone is working space. */
bool zcoll_header_unpack(zcoll_header_t *header, msgpack_zone *zone, const void *bytes,
                         size_t size);
