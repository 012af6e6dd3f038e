/* Ps 0's door for scripts: an actor that takes their records about whole tensors, and makes the
 * calls of an ordinary client for them. docs/protocol.md lists the records. */
#pragma once

#include "messages/router.h"

typedef struct zcoll_gateway zcoll_gateway_t;

/* The router and the ps's config must outlive it. It calls `end_job` when a script finishes. */
zcoll_status_t zcoll_gateway_new(zcoll_gateway_t **gateway, zcoll_router_t *router,
                                 const zcoll_config_t *config, const zcoll_endpoint_t *broker,
                                 void (*end_job)(void *context), void *context);

/* Accepts NULL. False as zcoll_actor_stop() is. */
bool zcoll_gateway_destroy(zcoll_gateway_t *gateway);
