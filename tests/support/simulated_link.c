#include "tests/support/simulated_link.h"

#include "tests/support/job.h"
#include "tests/support/trial.h"

struct message {
    message_t *prev, *next;
    enum { ON_ITS_WAY, HEADER_ARRIVED, ARRIVED } state;
    zcoll_packed_header_t header;
    size_t size;
    char payload[];
};

static void *reserve(zcoll_link_t *link, size_t size)
{
    simulated_link_t *self = (simulated_link_t *)link;
    expect(size <= ZCOLL_MAX_PAYLOAD);
    if (self->other_end->incoming && self->other_end->incoming_size + size > self->capacity)
        return NULL;
    if (!self->room || size > self->room_size) {
        free(self->room);
        expect(self->room = malloc(size + 1));
        self->room_size = size;
    }
    return self->room;
}

static void commit(zcoll_link_t *link, const zcoll_packed_header_t *header, const void *payload,
                   size_t size)
{
    simulated_link_t *self = (simulated_link_t *)link;
    message_t *message = malloc(sizeof *message + size);
    expect(message && size <= self->room_size);
    *message = (message_t){.header = *header, .size = size};
    if (size)
        memcpy(message->payload, payload, size);
    DL_APPEND(self->other_end->incoming, message);
    self->other_end->incoming_size += size;
    self->total_sent += size;
    self->on_transfer(self->context);
}

static bool peek(zcoll_link_t *link, zcoll_frame_t *frame)
{
    const message_t *message = ((simulated_link_t *)link)->incoming;
    if (!message || message->state == ON_ITS_WAY)
        return false;
    *frame = (zcoll_frame_t){message->header.bytes, message->header.size, message->size};
    return true;
}

static const void *payload(zcoll_link_t *link, void *landing)
{
    simulated_link_t *self = (simulated_link_t *)link;
    const message_t *message = self->incoming;
    if (!self->landing && ((simulated_link_t *)link)->like_tcp)
        self->landing = landing;
    if (self->landing)
        memcpy(self->landing, message->payload,
               message->size / (message->state == ARRIVED ? 1 : 2));
    return message->state != ARRIVED ? NULL : self->landing ? self->landing : message->payload;
}

static void drop_first(simulated_link_t *self)
{
    message_t *message = self->incoming;
    DL_DELETE(self->incoming, message);
    self->incoming_size -= message->size;
    self->landing = NULL;
    free(message);
}

static void release(zcoll_link_t *link)
{
    simulated_link_t *self = (simulated_link_t *)link;
    drop_first(self);
    self->on_transfer(self->context);
}

static bool flush(zcoll_link_t *link)
{
    const message_t *sent = ((simulated_link_t *)link)->other_end->incoming;
    return !((simulated_link_t *)link)->like_tcp || !sent || sent->prev->state == ARRIVED;
}

void simulated_link_pair(simulated_link_t *one, simulated_link_t *other, uint64_t *random)
{
    static const zcoll_link_ops_t ops = {reserve, commit, peek, payload, release,
                                         flush,   NULL,   NULL, NULL};
    static const size_t capacities[] = {0, 20000, 512 * ZCOLL_KIB, 64 * ZCOLL_MIB};
    *one = *other =
        (simulated_link_t){.link.ops = &ops,
                           .like_tcp = random_below(random, 2),
                           .capacity = capacities[random_below(random, ZCOLL_COUNT(capacities))]};
    one->other_end = other;
    other->other_end = one;
}

void simulated_link_free(simulated_link_t *link)
{
    while (link->incoming)
        drop_first(link);
    free(link->room);
}

bool simulated_link_deliver(simulated_link_t *link)
{
    message_t *message = link->incoming;
    while (message && message->state == ARRIVED)
        message = message->next;
    if (message)
        message->state = link->like_tcp ? message->state + 1 : ARRIVED;
    const bool closes = !message && link->dying && !link->link.closed;
    link->link.closed |= closes;
    return message || closes;
}
