#include "messages/sockets.h"

#include "support/basics.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>

static void *fail(const char *what)
{
    zcoll_error_set("cannot %s: %s", what, zmq_strerror(errno));
    return NULL;
}

static void set_int(void *socket, int option, int value)
{
    zmq_setsockopt(socket, option, &value, sizeof value);
}

void *zcoll_context_new(void)
{
    void *context = zmq_ctx_new();
    if (!context)
        return fail("make a ZeroMQ context");
    zmq_ctx_set(context, ZMQ_MAX_SOCKETS, ZCOLL_MAX_RANKS + 16);
    return context;
}

void zcoll_context_destroy(void *context)
{
    while (context && zmq_ctx_term(context) != 0 && errno == EINTR)
        continue;
}

void *zcoll_socket_new(void *context, int type)
{
    void *socket = zmq_socket(context, type);
    if (!socket)
        return fail("make a ZeroMQ socket");
    /* Queues are bounded by credits, and whatever must arrive is acknowledged. */
    set_int(socket, ZMQ_SNDHWM, 0);
    set_int(socket, ZMQ_RCVHWM, 0);
    set_int(socket, ZMQ_LINGER, 0);
    zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &(int64_t){ZCOLL_MAX_RECORD}, sizeof(int64_t));
    return socket;
}

void *zcoll_monitor_new(void *context, void *socket, int events)
{
    static atomic_uint serial;
    char name[40];
    (void)snprintf(name, sizeof name, "inproc://monitor-%u", atomic_fetch_add(&serial, 1));
    void *monitor = zcoll_socket_new(context, ZMQ_PAIR);
    if (monitor && (zmq_socket_monitor(socket, name, events) || zmq_connect(monitor, name))) {
        fail("monitor a ZeroMQ socket");
        zmq_socket_monitor(socket, NULL, 0);
        zmq_close(monitor);
        return NULL;
    }
    return monitor;
}

bool zcoll_monitor_next(void *monitor, int *event, int *value)
{
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    const bool received = zcoll_socket_receive(monitor, &frame, 1) > 0;
    if (received) {
        uint16_t number;
        memcpy(&number, zmq_msg_data(&frame), sizeof number);
        memcpy(value, (char *)zmq_msg_data(&frame) + sizeof number, sizeof *value);
        *event = number;
    }
    zmq_msg_close(&frame);
    return received;
}

void zcoll_socket_close(void *socket, void *monitor)
{
    if (monitor) {
        /* First, or the I/O thread could block on an event that nobody reads. */
        zmq_socket_monitor(socket, NULL, 0);
        zmq_close(monitor);
    }
    if (socket)
        zmq_close(socket);
}

void *zcoll_dealer_new(void *context, const zcoll_secrets_t *secrets,
                       const zcoll_address_t *address, void **monitor)
{
    void *socket = zcoll_socket_new(context, ZMQ_DEALER);
    if (!socket)
        return NULL;
    set_int(socket, ZMQ_IPV6, address->any.sa_family == AF_INET6);
    /* Not -1, with which a disconnection discards what has arrived but is unread. */
    set_int(socket, ZMQ_RECONNECT_IVL, INT32_MAX / 4);
    zmq_setsockopt(socket, ZMQ_CURVE_SERVERKEY, secrets->server_public, ZCOLL_KEY_SIZE);
    zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, secrets->client_public, ZCOLL_KEY_SIZE);
    zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, secrets->client_secret, ZCOLL_KEY_SIZE);

    char endpoint[ZCOLL_MAX_ADDRESS + 6] = "tcp://";
    zcoll_address_format(endpoint + 6, address);
    void *events = monitor ? zcoll_monitor_new(context, socket, ZMQ_EVENT_ALL) : NULL;
    if ((monitor && !events) || (zmq_connect(socket, endpoint) != 0 && !fail("connect"))) {
        zcoll_socket_close(socket, events);
        return NULL;
    }
    if (monitor)
        *monitor = events;
    return socket;
}

bool zcoll_socket_send_record(void *socket, const zcoll_record_t *record)
{
    return !record->failed && zmq_send(socket, record->bytes, record->size, ZMQ_DONTWAIT) >= 0;
}

int zcoll_socket_receive(void *socket, zmq_msg_t *frames, int capacity)
{
    zmq_msg_t extra;
    zmq_msg_init(&extra);
    int count = 0;
    for (bool more = true; more; count++) {
        zmq_msg_t *frame = count < capacity ? &frames[count] : &extra;
        if (zmq_msg_recv(frame, socket, ZMQ_DONTWAIT) < 0)
            break;
        more = zmq_msg_more(frame);
    }
    zmq_msg_close(&extra);
    return count;
}
