#include "messages/router.h"

#include "support/basics.h"
#include "support/forks.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <stdatomic.h>
#include <unistd.h>

/* The monitor names a closed connection by its descriptor, which may be in use again by then, and
 * ZeroMQ forgets the client a little later. So clients on that descriptor are pinged, at growing
 * intervals, and those that can no longer be addressed have gone. */
static const double FIRST_PING = 0.0005, LAST_PING = 2;

/* ZeroMQ encrypts a whole copy of a record for each client, all at once: 170 MiB for the roster of
 * 1,024 ranks. So only this much of such a burst is under way at a time. */
enum { BURST_BUDGET = 2 * 1024 * 1024 };
static const double BURST_POLL = 0.001, BURST_PATIENCE = 0.1; /* with a client that reads nothing */

typedef struct held_record {
    struct held_record *prev, *next;
    zmq_msg_t message;
} held_record_t;

/* A ping that follows a client's share of a burst. ZeroMQ lets go of it once that is written. */
typedef struct trailer {
    struct trailer *prev, *next;
    atomic_int owners; /* the router and ZeroMQ, either of which may be the last */
    size_t follows;    /* bytes */
    double expires;
    char ping[];
} trailer_t;

struct zcoll_client {
    UT_hash_handle hh;
    zcoll_client_t *prev, *next; /* among those that have gone */
    zcoll_client_t *prev_held, *next_held;
    held_record_t *held; /* its share of a burst, and whatever was sent after that */
    void *state;
    int descriptor;
    bool gone;
    size_t id_size;
    char id[];
};

typedef struct closure {
    struct closure *prev, *next;
    int descriptor;
    double ping_at, interval;
} closure_t;

struct zcoll_router {
    const zcoll_secrets_t *secrets;
    void *socket, *monitor, *gatekeeper;
    zcoll_client_t *clients, *gone, *reported, *held;
    closure_t *closures;
    trailer_t *trailers;
    zmq_msg_t frames[3];
};

/* ---- Sending ---- */

/* Takes the message's content, unless the client has gone. */
static void transmit(zcoll_router_t *self, zcoll_client_t *client, zmq_msg_t *message)
{
    if (client->gone)
        return;
    if (zmq_send(self->socket, client->id, client->id_size, ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0) {
        zmq_msg_send(message, self->socket, ZMQ_DONTWAIT);
    } else if (errno == EHOSTUNREACH) {
        client->gone = true;
        DL_APPEND(self->gone, client);
    }
}

static bool hold(zcoll_router_t *self, zcoll_client_t *client, zmq_msg_t *message)
{
    held_record_t *record = malloc(sizeof *record);
    if (!record)
        return false;
    zmq_msg_init(&record->message);
    zmq_msg_move(&record->message, message);
    if (!client->held)
        DL_APPEND2(self->held, client, prev_held, next_held);
    DL_APPEND(client->held, record);
    return true;
}

/* Returns how many bytes were held. */
static size_t transmit_held(zcoll_router_t *self, zcoll_client_t *client)
{
    size_t size = 0;
    if (client->held)
        DL_DELETE2(self->held, client, prev_held, next_held);
    held_record_t *record, *later;
    DL_FOREACH_SAFE(client->held, record, later) {
        size += zmq_msg_size(&record->message);
        transmit(self, client, &record->message);
        zmq_msg_close(&record->message);
        free(record);
    }
    client->held = NULL;
    return size;
}

static void disown_trailer(void *ping, void *trailer)
{
    (void)ping;
    if (atomic_fetch_sub(&((trailer_t *)trailer)->owners, 1) == 1)
        free(trailer);
}

static void transmit_trailer(zcoll_router_t *self, zcoll_client_t *client, size_t follows)
{
    zcoll_record_t ping = zcoll_record_new("ping");
    trailer_t *trailer = ping.failed ? NULL : malloc(sizeof *trailer + ping.size);
    zmq_msg_t message;
    if (trailer &&
        zmq_msg_init_data(&message, trailer->ping, ping.size, disown_trailer, trailer) == 0) {
        atomic_init(&trailer->owners, 2);
        trailer->follows = follows;
        trailer->expires = zcoll_now() + BURST_PATIENCE;
        memcpy(trailer->ping, ping.bytes, ping.size);
        DL_APPEND(self->trailers, trailer);
        transmit(self, client, &message);
        zmq_msg_close(&message);
    } else {
        free(trailer);
    }
    zcoll_record_free(&ping);
}

static void continue_bursts(zcoll_router_t *self)
{
    size_t under_way = 0;
    trailer_t *trailer, *later;
    DL_FOREACH_SAFE(self->trailers, trailer, later) {
        if (atomic_load(&trailer->owners) == 2 && zcoll_now() < trailer->expires) {
            under_way += trailer->follows;
        } else {
            DL_DELETE(self->trailers, trailer);
            disown_trailer(NULL, trailer);
        }
    }
    while (self->held && under_way < BURST_BUDGET) {
        zcoll_client_t *client = self->held;
        const size_t size = transmit_held(self, client);
        transmit_trailer(self, client, size);
        under_way += size;
    }
}

void zcoll_router_send(zcoll_router_t *self, zcoll_client_t *const *clients, int count,
                       const zcoll_record_t *record)
{
    zmq_msg_t message, copy;
    if (record->failed || zmq_msg_init_size(&message, record->size) != 0)
        return;
    memcpy(zmq_msg_data(&message), record->bytes, record->size);
    zmq_msg_init(&copy);
    const bool burst = count > 1 && record->size * (size_t)count > BURST_BUDGET;
    for (int i = 0; i < count; i++) {
        zmq_msg_copy(&copy, &message);
        if ((burst || clients[i]->held) && hold(self, clients[i], &copy))
            continue;
        transmit_held(self, clients[i]); /* without memory, keep at least the order */
        transmit(self, clients[i], &copy);
    }
    zmq_msg_close(&copy);
    zmq_msg_close(&message);
}

/* ---- Life cycle ---- */

zcoll_status_t zcoll_router_new(zcoll_router_t **router, void *context,
                                const zcoll_secrets_t *secrets, zcoll_address_t *address,
                                int last_port)
{
    char endpoint[ZCOLL_MAX_ADDRESS + 6] = "tcp://";
    zcoll_address_format(endpoint + 6, address);
    const int listener = zcoll_listen(address, last_port);
    if (listener < 0)
        return zcoll_fail(ZCOLL_ESYSTEM, "cannot listen on %s%s: %s", endpoint + 6,
                          last_port ? " or a later port of the range" : "", strerror(errno));
    zcoll_router_t *self = calloc(1, sizeof *self);
    if (!self) {
        close(listener);
        return zcoll_out_of_memory();
    }
    self->secrets = secrets;
    for (size_t i = 0; i < ZCOLL_COUNT(self->frames); i++)
        zmq_msg_init(&self->frames[i]);
    if ((self->gatekeeper = zcoll_socket_new(context, ZMQ_REP)) &&
        zmq_bind(self->gatekeeper, "inproc://zeromq.zap.01") == 0 &&
        (self->socket = zcoll_socket_new(context, ZMQ_ROUTER)) &&
        (self->monitor = zcoll_monitor_new(context, self->socket,
                                           ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED))) {
        zmq_setsockopt(self->socket, ZMQ_ROUTER_MANDATORY, &(int){1}, sizeof(int));
        zmq_setsockopt(self->socket, ZMQ_CURVE_SERVER, &(int){1}, sizeof(int));
        zmq_setsockopt(self->socket, ZMQ_CURVE_SECRETKEY, secrets->server_secret, ZCOLL_KEY_SIZE);
        zmq_setsockopt(self->socket, ZMQ_USE_FD, &listener, sizeof listener);
        /* With ZMQ_USE_FD the endpoint only names the transport. */
        if (zmq_bind(self->socket, "tcp://127.0.0.1:0") == 0) {
            *router = self;
            return ZCOLL_OK;
        }
        zcoll_error_set("cannot serve %s: %s", endpoint + 6, zmq_strerror(errno));
    }
    close(listener);
    zcoll_router_destroy(self);
    return ZCOLL_ESYSTEM;
}

void zcoll_router_destroy(zcoll_router_t *self)
{
    if (!self)
        return;
    while (self->held)
        transmit_held(self, self->held);
    trailer_t *trailer, *later_trailer;
    DL_FOREACH_SAFE(self->trailers, trailer, later_trailer)
        disown_trailer(NULL, trailer);
    zcoll_socket_close(self->socket, self->monitor);
    zcoll_socket_close(self->gatekeeper, NULL);
    ZCOLL_HASH_FREE(self->clients, free);
    closure_t *closure, *later;
    DL_FOREACH_SAFE(self->closures, closure, later)
        free(closure);
    for (size_t i = 0; i < ZCOLL_COUNT(self->frames); i++)
        zmq_msg_close(&self->frames[i]);
    free(self->reported);
    free(self);
}

void zcoll_router_arm(zcoll_router_t *self, zcoll_pollset_t *set)
{
    zcoll_pollset_add_socket(set, self->socket);
    zcoll_pollset_add_socket(set, self->monitor);
    zcoll_pollset_add_socket(set, self->gatekeeper);
    const closure_t *closure;
    DL_FOREACH(self->closures, closure)
        zcoll_pollset_wake_by(set, closure->ping_at);
    if (self->gone)
        zcoll_pollset_wake_by(set, 0);
    if (self->held)
        zcoll_pollset_wake_by(set, zcoll_now() + BURST_POLL);
}

/* ---- Receiving ---- */

/* Answer ZeroMQ's questions about new connections (RFC 27). */
static void keep_gate(zcoll_router_t *self)
{
    enum { REQUEST_ID = 1, CLIENT_KEY = 6, FRAMES };
    zmq_msg_t request[FRAMES];
    for (int i = 0; i < FRAMES; i++)
        zmq_msg_init(&request[i]);
    for (int count; (count = zcoll_socket_receive(self->gatekeeper, request, FRAMES)) > 0;) {
        const bool admitted = count == FRAMES &&
                              zmq_msg_size(&request[CLIENT_KEY]) == ZCOLL_KEY_SIZE &&
                              CRYPTO_memcmp(zmq_msg_data(&request[CLIENT_KEY]),
                                            self->secrets->client_public, ZCOLL_KEY_SIZE) == 0;
        zmq_send(self->gatekeeper, "1.0", 3, ZMQ_SNDMORE);
        zmq_msg_send(&request[REQUEST_ID], self->gatekeeper, ZMQ_SNDMORE);
        zmq_send(self->gatekeeper, admitted ? "200" : "400", 3, ZMQ_SNDMORE);
        for (int empty = 3; empty > 0; empty--)
            zmq_send(self->gatekeeper, "", 0, empty > 1 ? ZMQ_SNDMORE : 0);
    }
    for (int i = 0; i < FRAMES; i++)
        zmq_msg_close(&request[i]);
}

static void read_monitor(zcoll_router_t *self)
{
    for (int event, descriptor; zcoll_monitor_next(self->monitor, &event, &descriptor);) {
        if (event == ZMQ_EVENT_ACCEPTED) {
            zcoll_close_on_fork(descriptor);
            continue;
        }
        closure_t *closure;
        DL_SEARCH_SCALAR(self->closures, closure, descriptor, descriptor);
        if (!closure && (closure = calloc(1, sizeof *closure)))
            DL_APPEND(self->closures, closure);
        if (closure) {
            closure->descriptor = descriptor;
            closure->ping_at = 0;
            closure->interval = FIRST_PING;
        }
    }
}

static void ping_suspects(zcoll_router_t *self)
{
    const double now = zcoll_now();
    closure_t *closure, *later;
    DL_FOREACH_SAFE(self->closures, closure, later) {
        if (now < closure->ping_at)
            continue;
        zcoll_record_t ping = zcoll_record_new("ping");
        for (zcoll_client_t *client = self->clients; client; client = client->hh.next)
            if (client->descriptor == closure->descriptor)
                zcoll_router_send(self, &client, 1, &ping);
        zcoll_record_free(&ping);
        closure->ping_at = now + closure->interval;
        closure->interval *= 3;
        if (closure->interval > 3 * LAST_PING) {
            DL_DELETE(self->closures, closure);
            free(closure);
        }
    }
}

static zcoll_client_t *sender(zcoll_router_t *self)
{
    const void *id = zmq_msg_data(&self->frames[0]);
    const size_t id_size = zmq_msg_size(&self->frames[0]);
    zcoll_client_t *client;
    HASH_FIND(hh, self->clients, id, id_size, client);
    if (client || !(client = calloc(1, sizeof *client + id_size)))
        return client;
    client->descriptor = zmq_msg_get(&self->frames[1], ZMQ_SRCFD);
    client->id_size = id_size;
    memcpy(client->id, id, id_size);
    HASH_ADD_KEYPTR(hh, self->clients, client->id, id_size, client);
    if (ZCOLL_HASHED(client))
        return client;
    free(client);
    return NULL;
}

static bool receive(zcoll_router_t *self, zcoll_delivery_t *delivery)
{
    const int count = zcoll_socket_receive(self->socket, self->frames, ZCOLL_COUNT(self->frames));
    zcoll_client_t *client = count >= 2 ? sender(self) : NULL;
    if (client)
        *delivery = (zcoll_delivery_t){client, &client->state, count - 1, self->frames + 1};
    return client;
}

bool zcoll_router_next(zcoll_router_t *self, zcoll_delivery_t *delivery)
{
    free(self->reported);
    self->reported = NULL;
    if (self->held)
        continue_bursts(self);
    if (receive(self, delivery))
        return true;
    keep_gate(self);
    read_monitor(self);
    ping_suspects(self);
    if (!self->gone)
        return false;
    /* Its last messages may have come in since the look above. */
    if (receive(self, delivery))
        return true;
    zcoll_client_t *client = self->reported = self->gone;
    transmit_held(self, client); /* which only frees it now */
    DL_DELETE(self->gone, client);
    HASH_DELETE(hh, self->clients, client);
    *delivery = (zcoll_delivery_t){.client = client, .state = &client->state};
    return true;
}

bool zcoll_router_has_clients(const zcoll_router_t *self)
{
    return self->clients != NULL;
}

void zcoll_router_clear_states(zcoll_router_t *self)
{
    for (zcoll_client_t *client = self->clients; client; client = client->hh.next)
        client->state = NULL;
}

int zcoll_client_descriptor(const zcoll_client_t *client)
{
    return client->descriptor;
}
