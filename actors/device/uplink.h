/* A device's connection to its broker: finding it, in any start order, and again after its loss. */
#pragma once

#include "messages/sockets.h"
#include "support/pollset.h"

typedef struct zcoll_uplink zcoll_uplink_t;

/* How this device reached the broker. */
typedef struct {
    zcoll_address_t local, broker;
    bool public; /* other hosts can reach the broker too */
} zcoll_route_t;

typedef struct {
    void *context;
    /* A new connection's broker has answered. Gives its first record, or fails with a last error.
     */
    zcoll_status_t (*introduce)(void *context, const zcoll_route_t *route, zcoll_record_t *join);
    void (*hear)(void *context, zcoll_reader_t *record, const void *bytes, size_t size);
    /* Why the broker cannot be reached. NULL when it can, and has been sent that first record:
     * this is the moment to tell it again whatever else it should know. */
    void (*trouble)(void *context, const char *text);
    /* The broker has refused this client, or can never be reached. */
    void (*fail)(void *context, const zcoll_cause_t *cause);
} zcoll_uplink_host_t;

/* The context and the secrets must outlive it. */
zcoll_uplink_t *zcoll_uplink_new(void *context, const zcoll_secrets_t *secrets,
                                 const zcoll_endpoint_t *broker, const char *token_origin,
                                 double peer_timeout, const zcoll_uplink_host_t *host);
void zcoll_uplink_destroy(zcoll_uplink_t *uplink);

/* Dropped while there is no connection. */
void zcoll_uplink_send(zcoll_uplink_t *uplink, const void *bytes, size_t size);

void zcoll_uplink_serve(zcoll_uplink_t *uplink);
void zcoll_uplink_arm(zcoll_uplink_t *uplink, zcoll_pollset_t *set);

/* Stop looking for a broker that will not be back. */
void zcoll_uplink_close(zcoll_uplink_t *uplink);

/* Leave the job, after all that was sent. Call it on each turn until it returns true. */
bool zcoll_uplink_leave(zcoll_uplink_t *uplink);
