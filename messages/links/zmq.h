/* The zmq link: a DEALER to the peer's ROUTER, with the header and the payload as two frames.
 * What arrives at this device's ROUTER is handed in by its actor, which also acknowledges it, so
 * that a sender can leave while this rank computes. */
#pragma once

#include "messages/link.h"
#include "messages/sockets.h"

/* On success it owns the dealer. It rings `bell` to wake this device. */
zcoll_link_t *zcoll_zmq_link_new(void *dealer, int bell);

/* These are for the actor, and need no lock. The first moves the two frames, and is false if
 * the payload is too large or memory is short. */
bool zcoll_zmq_link_deliver(zcoll_link_t *link, zmq_msg_t frames[2]);
void zcoll_zmq_link_acknowledge(zcoll_link_t *link);
void zcoll_zmq_link_acknowledged(zcoll_link_t *link, uint64_t count);
