/* The messages between a ps and its clients, which travel as chunks on any link. A client has one
 * request under way, and each PULL, ASK, QUESTION and HELLO gets one answer. See docs/protocol.md.
 */
#pragma once

#include "messages/link.h"
#include "support/basics.h"

typedef enum {
    ZCOLL_PS_HELLO,    /* a record: who the client is */
    ZCOLL_PS_BEAT,     /* it lives */
    ZCOLL_PS_BYE,      /* it has finished */
    ZCOLL_PS_ASK,      /* before pushes that stream (if `last`) or join a round */
    ZCOLL_PS_PUSH,     /* pieces with their values */
    ZCOLL_PS_PULL,     /* pieces; the first of a request commits its staged pushes */
    ZCOLL_PS_QUESTION, /* a record */

    ZCOLL_PS_WELCOME,
    ZCOLL_PS_ANSWER,  /* the values, or a record */
    ZCOLL_PS_STALE,   /* in place of that: the request belongs to another epoch */
    ZCOLL_PS_WAITING, /* text: for whom the answer waits */
} zcoll_verb_t;

enum {
    ZCOLL_PS_CHUNK = ZCOLL_MAX_PAYLOAD,
    ZCOLL_PS_STAGE = 24 * 1024 * 1024, /* for the staged pushes of all clients */
};

typedef struct {
    zcoll_verb_t verb;
    uint64_t lineage, sequence;
    union {
        uint64_t committed; /* the client's last request whose pushes it committed */
        uint64_t
            round; /* in a PUSH after an ASK: the one to join; in an ASK's answer: the open one */
    };
    uint64_t index; /* among the request's PUSH messages */
    bool last;      /* of those */
    bool cutting;   /* the client is making a checkpoint */
    bool continues; /* a PUSH of values alone, which follow those of the last piece */
    const char *payload;
    size_t size;
} zcoll_ps_message_t;

/* The payload is the reserved room, or memory to copy. */
void zcoll_ps_commit(zcoll_link_t *link, const zcoll_ps_message_t *message);

/* Reserve and commit; false if there is no room yet. */
bool zcoll_ps_send(zcoll_link_t *link, const zcoll_ps_message_t *message);

/* The oldest message, once it is whole, until the link releases it. A bad one closes the link. */
bool zcoll_ps_peek(zcoll_link_t *link, msgpack_zone *zone, zcoll_ps_message_t *message);

/* The same without the payload, for the caller to ask the link for. */
bool zcoll_ps_peek_header(zcoll_link_t *link, msgpack_zone *zone, zcoll_ps_message_t *message);

enum { ZCOLL_PIECE_BEGINS = 1, ZCOLL_PIECE_INITIAL = 2 };

/* Elements `start` to `start + count` of a shard, or of each of the rows whose numbers within the
 * shard follow it as 64-bit integers. In a push the values come after those. */
typedef struct {
    uint64_t tensor; /* the hash of its name */
    uint64_t start, count;
    double rate;
    uint32_t row_count;
    uint16_t kind; /* zcoll_push_kind_t */
    uint16_t flags;
} zcoll_ps_piece_t;

static inline size_t zcoll_piece_elements(const zcoll_ps_piece_t *piece)
{
    return piece->count * MAX(piece->row_count, 1);
}

/* How far one client's pushes, or one tensor's steps, have come. */
typedef struct {
    uint64_t id, count;
} zcoll_mark_t;

/* What one client's staged pushes may take on a ps: its share, and some more for the pieces. */
static inline size_t zcoll_stage_limit(int trainers, bool visits)
{
    const size_t share = ZCOLL_PS_STAGE / ((size_t)trainers + 1);
    return (visits ? MIN(share, ZCOLL_MIB) : share) * 9 / 8;
}
