/* A link carries messages between two devices, both ways, in order. Nothing here blocks.
 *
 * The interface lets a kernel read an incoming chunk and write an outgoing one in a single pass:
 * reserve the output, take the input, compute, commit, release. */
#pragma once

#include "messages/header.h"
#include "support/pollset.h"

enum { ZCOLL_MAX_PAYLOAD = 256 * 1024 };

typedef struct zcoll_link zcoll_link_t;

typedef struct {
    const void *header;
    size_t header_size, payload_size;
} zcoll_frame_t;

typedef struct {
    /* Room for the next payload, or NULL if there is none yet. It need not be committed. */
    void *(*reserve)(zcoll_link_t *link, size_t size);

    /* Send the reserved message. `payload` is the reserved room, or memory to take it from. */
    void (*commit)(zcoll_link_t *link, const zcoll_packed_header_t *header, const void *payload,
                   size_t size);

    /* The oldest message, once its header is there. The same until it is released. */
    bool (*peek)(zcoll_link_t *link, zcoll_frame_t *frame);

    /* Its payload, or NULL until all of it is there. Given a `landing`, the link may put it there,
     * and then goes on doing so, whatever later calls pass, until the message is released. */
    const void *(*payload)(zcoll_link_t *link, void *landing);

    /* Drop the oldest message, whole or not. */
    void (*release)(zcoll_link_t *link);

    /* Make commits and releases known to the peer. True once all that was committed would survive
     * this process's exit; until then, call it again. */
    bool (*flush)(zcoll_link_t *link);

    /* Before sleeping: have the device's bell or `set` woken by a new message, or by whatever a
     * failed reserve or flush lacked. Look at the link once more afterwards. */
    void (*arm)(zcoll_link_t *link, zcoll_pollset_t *set);

    void (*destroy)(zcoll_link_t *link);

    /* Optional. After a reserve of its size: try to make the oldest message's payload the reserved
     * room, to be changed where it lies and sent back. That message is still to be released. */
    bool (*turn_around)(zcoll_link_t *link, const void *payload);
} zcoll_link_ops_t;

struct zcoll_link {
    const zcoll_link_ops_t *ops;
    bool crowded;       /* its owner shares a core, and so its cache with many other links */
    bool closed;        /* nothing will arrive beyond what is there to peek */
    const char *damage; /* why it closed, if the peer did not simply go */
};
