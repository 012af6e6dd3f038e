/* A device's links: listening for peers, dialing them when first needed, and noticing their end.
 * It runs on the actor, owns every link, and tells its host of each. */
#pragma once

#include "actors/device/uplink.h"
#include "messages/link.h"
#include "messages/member.h"
#include "messages/router.h"

typedef struct zcoll_switchboard zcoll_switchboard_t;

/* None of these may change the switchboard. */
typedef struct {
    void *context;
    int bell; /* which links ring */
    void (*linked)(void *context, int rank, zcoll_link_t *link);
    /* Nothing more will arrive, or the link could not be made. `why` is NULL if the peer went. */
    void (*ended)(void *context, int rank, const char *why);
    void (*fail)(void *context, const zcoll_cause_t *cause);

    /* Not 0: up to so many guests at a time may call as the roster's last rank. The host knows each
     * by a number of its own, from the roster's size on, which is free again once forgotten. */
    int guests;
} zcoll_switchboard_host_t;

typedef struct {
    void *context; /* ZeroMQ's */
    const zcoll_secrets_t *secrets;
    zcoll_switchboard_host_t host;
    bool alone; /* there will never be a peer */
    zcoll_link_kind_t link;
    zcoll_encrypt_t encrypt;
    char interface[ZCOLL_MAX_HOST];
    int first_port, last_port;
    double peer_timeout;
} zcoll_switchboard_settings_t;

zcoll_status_t zcoll_switchboard_new(zcoll_switchboard_t **switchboard,
                                     const zcoll_switchboard_settings_t *settings);
void zcoll_switchboard_destroy(zcoll_switchboard_t *switchboard);

/* Listen on the side that faces the broker, and put the addresses in `member`. */
zcoll_status_t zcoll_switchboard_listen(zcoll_switchboard_t *switchboard,
                                        const zcoll_route_t *route, zcoll_member_t *member);

/* Once it listens: a router beside its own sockets, in another context, for the caller to own. */
zcoll_status_t zcoll_switchboard_add_router(const zcoll_switchboard_t *switchboard, void *context,
                                            zcoll_router_t **router, char advertised[64]);

/* Answer the peers of this roster, which must stay until the switchboard is closed. */
zcoll_status_t zcoll_switchboard_open(zcoll_switchboard_t *switchboard,
                                      const zcoll_roster_t *roster, int rank);

/* Answer nobody and tell the host nothing until it is opened again. Its links go on working. */
void zcoll_switchboard_pause(zcoll_switchboard_t *switchboard);

/* Destroy every link, with whatever is still on its way. It goes on listening. */
void zcoll_switchboard_close(zcoll_switchboard_t *switchboard);

/* ZCOLL_LINK_AUTO if there is no link to that rank. */
zcoll_link_kind_t zcoll_switchboard_link_kind(const zcoll_switchboard_t *switchboard, int rank);

/* Destroy that peer's link, or end the attempt at one, so that another can be made. */
void zcoll_switchboard_forget(zcoll_switchboard_t *switchboard, int rank);

void zcoll_switchboard_connect(zcoll_switchboard_t *switchboard, int rank);
void zcoll_switchboard_serve(zcoll_switchboard_t *switchboard);
void zcoll_switchboard_arm(zcoll_switchboard_t *switchboard, zcoll_pollset_t *set);
