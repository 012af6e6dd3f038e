/* How a device or a role task reaches its job: the uplink to the broker, and links to peers. */
#pragma once

#include "actors/device/switchboard.h"

typedef struct {
    zcoll_endpoint_t endpoint; /* the broker's */
    zcoll_secrets_t secrets;
    zcoll_broker_t *broker; /* if it is embedded here */
    void *context;          /* ZeroMQ's */
    zcoll_uplink_t *uplink;
    zcoll_switchboard_t *switchboard;
} zcoll_connections_t;

/* A config that names no broker gets a private one. Without a `links` host there is no switchboard.
 * `self` begins zeroed and must not move; whatever this returns, it can be freed. */
zcoll_status_t zcoll_connections_init(zcoll_connections_t *self, const zcoll_config_t *config,
                                      const zcoll_uplink_host_t *uplink,
                                      const zcoll_switchboard_host_t *links);
void zcoll_connections_free(zcoll_connections_t *self);
