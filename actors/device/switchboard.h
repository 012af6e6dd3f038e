/* A device's links: listening for peers, dialing them when first needed, and noticing their end.
 * It runs on the actor, owns every link, and tells the driver of each by letter. */
#pragma once

#include "actors/device/driver.h"
#include "actors/device/uplink.h"

typedef struct zcoll_switchboard zcoll_switchboard_t;

typedef struct {
    void *context; /* ZeroMQ's */
    const zcoll_secrets_t *secrets;
    zcoll_driver_t *driver;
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

/* Answer the peers of this roster, which must stay until the switchboard is closed. */
zcoll_status_t zcoll_switchboard_open(zcoll_switchboard_t *switchboard,
                                      const zcoll_roster_t *roster, int rank);

/* Answer nobody and post no letter until it is opened again. Its links go on working. */
void zcoll_switchboard_pause(zcoll_switchboard_t *switchboard);

/* Destroy every link, with whatever is still on its way. It goes on listening. */
void zcoll_switchboard_close(zcoll_switchboard_t *switchboard);

/* ZCOLL_LINK_AUTO if there is no link to that rank. */
zcoll_link_kind_t zcoll_switchboard_link_kind(const zcoll_switchboard_t *switchboard, int rank);

void zcoll_switchboard_connect(zcoll_switchboard_t *switchboard, int rank);
void zcoll_switchboard_serve(zcoll_switchboard_t *switchboard);
void zcoll_switchboard_arm(zcoll_switchboard_t *switchboard, zcoll_pollset_t *set);
