/* The switchboard's insides, shared by the files of this folder. */
#pragma once

#include "actors/device/switchboard.h"
#include "messages/links/stream.h"
#include "support/basics.h"

#include <sys/un.h>

typedef struct zcoll_line zcoll_line_t;

typedef struct {
    zcoll_link_t *link;
    zcoll_link_kind_t kind;
    bool wanted;        /* this side has begun to connect, and has not given up */
    zcoll_line_t *dial; /* its attempt that is under way */
    double give_up_at;  /* if by then the peer has not answered; else 0 */
    void **route;       /* zmq: the router's pointer to this contact */
} zcoll_contact_t;

enum { ZCOLL_GREETING_SIZE = 128 };

/* A socket of the shm or tcp kind: a listener, one being set up, or the lifeline of a shm link. */
struct zcoll_line {
    zcoll_line_t *prev, *next;
    enum { ZCOLL_LISTENING, ZCOLL_DIALING, ZCOLL_ANSWERING, ZCOLL_LIFELINE, ZCOLL_DROPPED } state;
    zcoll_link_kind_t kind;
    int socket, rank;
    double give_up_at;

    zcoll_stream_t *stream; /* tcp: it owns the socket */
    int memory, peer_bell;  /* shm */
    zcoll_link_t *mapped;   /* shm: before the greeting, so that neither end commits in vain */
    bool greeted;
    size_t heard;
    uint8_t greeting[ZCOLL_GREETING_SIZE];
};

struct zcoll_switchboard {
    zcoll_switchboard_settings_t settings;
    const zcoll_roster_t *roster; /* NULL while it is paused or closed */
    int rank, size;               /* the size counts the places for guests */
    zcoll_route_t route;
    zcoll_contact_t *contacts;
    int waiting_contacts; /* those with a `give_up_at` */
    int epoll;
    zcoll_line_t *lines, *dropped;
    int answering;
    zcoll_tls_t *tls;
    zcoll_router_t *router;
    zcoll_address_t local;
    zcoll_member_t addresses;
    bool listening;
};

/* On a busy machine a handshake takes longer than the shortest useful peer timeouts. */
static inline double zcoll_setup_deadline(const zcoll_switchboard_t *self)
{
    return zcoll_now() + fmax(self->settings.peer_timeout, 2);
}

/* ---- switchboard.c ---- */

void zcoll_contact_linked(zcoll_switchboard_t *self, int rank, zcoll_link_t *link,
                          zcoll_link_kind_t kind);
void zcoll_contact_ended(zcoll_switchboard_t *self, int rank, const char *why);

/* The contact for a caller of this rank: a free one if it is a guest, or -1 if there is none. */
int zcoll_contact_of_caller(const zcoll_switchboard_t *self, int rank);

void zcoll_contact_set_patience(zcoll_switchboard_t *self, int rank, bool waiting);

/* Try the next kind of link after `failed`, or give up because of `why`. */
void zcoll_contact_try_next(zcoll_switchboard_t *self, int rank, zcoll_link_kind_t failed,
                            const char *why);

/* Where a peer listens. False, with a last error, if that is no address. */
bool zcoll_peer_address(const zcoll_switchboard_t *self, const char *text,
                        zcoll_address_t *address);

/* ---- lines.c: shm and tcp ---- */

socklen_t zcoll_abstract_address(struct sockaddr_un *address, const char *name);

/* Owns the socket, also on failure. */
zcoll_line_t *zcoll_line_new(zcoll_switchboard_t *self, int socket, zcoll_link_kind_t kind,
                             int state);
void zcoll_line_drop(zcoll_switchboard_t *self, zcoll_line_t *line);

/* False, with a last error, if the attempt could not begin. */
bool zcoll_line_dial(zcoll_switchboard_t *self, int rank, zcoll_link_kind_t kind);
void zcoll_line_serve(zcoll_switchboard_t *self, zcoll_line_t *line);

/* ---- routed.c: zmq ---- */

bool zcoll_routed_dial(zcoll_switchboard_t *self, int rank, const zcoll_member_t *peer);
void zcoll_routed_serve(zcoll_switchboard_t *self);
