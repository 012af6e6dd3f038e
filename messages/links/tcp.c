#include "messages/links/tcp.h"

#include "support/address.h"
#include "support/basics.h"

#include <endian.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

enum {
    PREFIX = 4,
    FRONT = 64,        /* room for a prefix and a header */
    SMALL = 32 * 1024, /* a message up to this size takes one system call each way */
    COPY_SIZE = 2048,  /* and one up to this size is sent as a single piece */
    IN_SIZE = 2 * SMALL + 2 * FRONT + ZCOLL_MAX_PAYLOAD,
};

enum { LOOKS_IN_PATIENCE = 5 };

static const double CLOSE_PATIENCE = 1; /* seconds for the peer's kernel to confirm our bytes */

typedef struct {
    zcoll_link_t link;
    zcoll_stream_t *stream;
    double patience;
    bool unsent; /* something was committed since the last successful flush */
    bool lacked_room, silent;
    bool waking_when_sent;

    size_t start, end;                /* of the unread bytes in `in` */
    size_t header_size, payload_size; /* of the message at `start`, once peeked */
    char *landing;                    /* where its payload goes, if not into `in` */
    size_t landed;
    size_t discard; /* bytes still to come of a message that was released early */

    _Alignas(64) char out[FRONT + ZCOLL_MAX_PAYLOAD];
    char in[IN_SIZE];
} tcp_link_t;

static void *reserve(zcoll_link_t *link, size_t size)
{
    (void)size;
    tcp_link_t *self = (tcp_link_t *)link;
    if (zcoll_stream_drain(self->stream) < ZCOLL_MAX_PAYLOAD)
        return self->out + FRONT;
    self->lacked_room = true;
    return NULL;
}

static void commit(zcoll_link_t *link, const zcoll_packed_header_t *header, const void *payload,
                   size_t size)
{
    tcp_link_t *self = (tcp_link_t *)link;
    char *room = self->out + FRONT, *front = room - header->size - PREFIX;
    const uint32_t prefix = htole32((uint32_t)(size << 8 | header->size));
    memcpy(front, &prefix, PREFIX);
    memcpy(front + PREFIX, header->bytes, header->size);
    const bool joined = payload == room || size <= COPY_SIZE;
    if (joined && size && payload != room)
        memcpy(room, payload, size);
    const struct iovec parts[] = {{front, PREFIX + header->size + (joined ? size : 0)},
                                  {(void *)payload, size}};
    zcoll_stream_write(self->stream, parts, joined ? 1 : 2);
    self->unsent = true;
}

static size_t read_some(tcp_link_t *self, char *bytes, size_t size)
{
    const size_t received = zcoll_stream_read(self->stream, bytes, size);
    const char *end = received ? NULL : zcoll_stream_end(self->stream);
    if (end) {
        self->link.closed = true;
        self->link.damage = self->silent ? "its host has been silent for ZCOLL_PEER_TIMEOUT"
                            : *end       ? end
                                         : NULL;
    }
    return received;
}

/* Have `size` unread bytes in the buffer, reading up to `ahead` more while at it. */
static bool fill(tcp_link_t *self, size_t size, size_t ahead)
{
    while (self->end - self->start < size) {
        if (self->start + size + ahead > IN_SIZE || self->start == self->end) {
            self->end -= self->start;
            memmove(self->in, self->in + self->start, self->end);
            self->start = 0;
        }
        const size_t received =
            read_some(self, self->in + self->end, self->start + size + ahead - self->end);
        if (received == 0)
            return false;
        self->end += received;
    }
    return true;
}

static bool peek(zcoll_link_t *link, zcoll_frame_t *frame)
{
    tcp_link_t *self = (tcp_link_t *)link;
    while (self->discard) {
        const size_t received = read_some(self, self->in, self->discard);
        if (received == 0)
            return false;
        self->discard -= received;
    }
    if (!fill(self, PREFIX, SMALL + FRONT))
        return false;
    uint32_t prefix;
    memcpy(&prefix, self->in + self->start, PREFIX);
    self->header_size = le32toh(prefix) & 0xff;
    self->payload_size = le32toh(prefix) >> 8;
    if (self->header_size > ZCOLL_MAX_HEADER || self->payload_size > ZCOLL_MAX_PAYLOAD) {
        link->closed = true;
        link->damage = "it sent an oversized message";
        return false;
    }
    if (!fill(self, PREFIX + self->header_size, SMALL))
        return false;
    *frame =
        (zcoll_frame_t){self->in + self->start + PREFIX, self->header_size, self->payload_size};
    return true;
}

static const void *payload(zcoll_link_t *link, void *landing)
{
    tcp_link_t *self = (tcp_link_t *)link;
    const size_t front = PREFIX + self->header_size, buffered = self->end - self->start - front;
    if (landing && !self->landing && buffered < self->payload_size) {
        self->landing = memcpy(landing, self->in + self->start + front, buffered);
        self->landed = buffered;
        self->end -= buffered;
    }
    if (!self->landing)
        return fill(self, front + self->payload_size, FRONT) ? self->in + self->start + front
                                                             : NULL;
    while (self->landed < self->payload_size) {
        const size_t received =
            read_some(self, self->landing + self->landed, self->payload_size - self->landed);
        if (received == 0)
            return NULL;
        self->landed += received;
    }
    return self->landing;
}

static void release(zcoll_link_t *link)
{
    tcp_link_t *self = (tcp_link_t *)link;
    const size_t size = PREFIX + self->header_size + self->payload_size - self->landed;
    const size_t buffered = MIN(size, self->end - self->start);
    self->start += buffered;
    self->discard = size - buffered;
    self->landing = NULL;
    self->landed = 0;
}

static int queued_bytes(const tcp_link_t *self, unsigned long which)
{
    int count = 0;
    ioctl(zcoll_stream_socket(self->stream), which, &count);
    return count;
}

/* While this is on, the socket counts as writable only once it has sent everything. */
static void wake_when_sent(tcp_link_t *self, bool on)
{
    if (self->waking_when_sent != on)
        setsockopt(zcoll_stream_socket(self->stream), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){on},
                   sizeof(int));
    self->waking_when_sent = on;
}

/* Bytes that only our kernel holds are not safe: after our exit it drops them as soon as the peer
 * sends us anything. */
static bool flush(zcoll_link_t *link)
{
    tcp_link_t *self = (tcp_link_t *)link;
    if (self->unsent)
        self->unsent = zcoll_stream_drain(self->stream) > 0 || queued_bytes(self, SIOCOUTQNSD) > 0;
    if (!self->unsent)
        wake_when_sent(self, false);
    return !self->unsent;
}

/* TCP_USER_TIMEOUT would also end a connection whose reader is merely late. */
static bool host_is_silent(const tcp_link_t *self)
{
    struct tcp_info info = {0};
    getsockopt(zcoll_stream_socket(self->stream), IPPROTO_TCP, TCP_INFO, &info,
               &(socklen_t){sizeof info});
    return MAX(info.tcpi_retransmits, info.tcpi_probes) >= 2 &&
           info.tcpi_last_ack_recv > self->patience * 1e3;
}

static void arm(zcoll_link_t *link, zcoll_pollset_t *set)
{
    tcp_link_t *self = (tcp_link_t *)link;
    if (link->closed)
        return;
    if (host_is_silent(self)) {
        /* What has arrived can still be read; then the stream ends. */
        self->silent = true;
        shutdown(zcoll_stream_socket(self->stream), SHUT_RD);
    }
    zcoll_pollset_wake_by(set, zcoll_now() + fmax(self->patience / LOOKS_IN_PATIENCE, 0.2));
    const bool keeping = zcoll_stream_drain(self->stream) > 0;
    wake_when_sent(self, self->unsent && !keeping);
    zcoll_pollset_add_fd(set, zcoll_stream_socket(self->stream),
                         ZMQ_POLLIN | (self->unsent || self->lacked_room ? ZMQ_POLLOUT : 0));
    self->lacked_room = false;
}

static void destroy(zcoll_link_t *link)
{
    tcp_link_t *self = (tcp_link_t *)link;
    /* Closing with unread input resets the connection, which would end any retransmission. */
    const double give_up = zcoll_now() + CLOSE_PATIENCE;
    while (!link->closed && !self->unsent && queued_bytes(self, SIOCOUTQ) > 0 &&
           zcoll_now() < give_up)
        if (read_some(self, self->in, IN_SIZE) == 0)
            poll(&(struct pollfd){zcoll_stream_socket(self->stream), POLLIN, 0}, 1, 1);
    zcoll_stream_destroy(self->stream);
    free(self);
}

zcoll_link_t *zcoll_tcp_link_new(zcoll_stream_t *stream, double patience)
{
    static const zcoll_link_ops_t ops = {reserve, commit, peek,    payload, release,
                                         flush,   arm,    destroy, NULL};
    tcp_link_t *self = aligned_alloc(_Alignof(tcp_link_t), sizeof *self);
    if (!self)
        return NULL;
    /* The buffers stay untouched, so a link for small messages takes little memory. */
    memset(self, 0, offsetof(tcp_link_t, out));
    self->link.ops = &ops;
    self->stream = stream;
    self->patience = patience;
    const int socket = zcoll_stream_socket(stream);
    /* Within a host there is no path to pace for, and BBR's pacing halves the rate. */
    if (zcoll_stays_on_host(socket))
        setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
    zcoll_keep_alive(socket, patience);
    return &self->link;
}
