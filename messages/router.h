/* A ROUTER socket that admits only holders of the token, and tells when a client has gone. */
#pragma once

#include "messages/sockets.h"
#include "support/pollset.h"

typedef struct zcoll_router zcoll_router_t;
typedef struct zcoll_client zcoll_client_t;

typedef struct {
    zcoll_client_t *client;
    void **state;      /* the owner's own pointer for this client; NULL at first */
    int frame_count;   /* 0: the client has gone, after all its messages, and is freed next */
    zmq_msg_t *frames; /* the first two, to read or move before the next call */
} zcoll_delivery_t;

/* One to a context. It listens at `address`, or a later port up to `last_port`, and leaves the
 * port there. The secrets must outlive it. */
zcoll_status_t zcoll_router_new(zcoll_router_t **router, void *context,
                                const zcoll_secrets_t *secrets, zcoll_address_t *address,
                                int last_port);
void zcoll_router_destroy(zcoll_router_t *router);

void zcoll_router_arm(zcoll_router_t *router, zcoll_pollset_t *set);
bool zcoll_router_next(zcoll_router_t *router, zcoll_delivery_t *delivery);
bool zcoll_router_has_clients(const zcoll_router_t *router);

int zcoll_client_descriptor(const zcoll_client_t *client);

/* Make every client's `state` NULL again. */
void zcoll_router_clear_states(zcoll_router_t *router);

/* A record that goes to several clients in a row is held in memory once. */
void zcoll_router_send(zcoll_router_t *router, zcoll_client_t *const *clients, int count,
                       const zcoll_record_t *record);
