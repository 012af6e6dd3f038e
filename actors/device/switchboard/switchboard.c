/* Listening, and the choice of link for each peer. */
#include "actors/device/switchboard/state.h"
#include "support/forks.h"

#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

zcoll_status_t zcoll_switchboard_new(zcoll_switchboard_t **switchboard,
                                     const zcoll_switchboard_settings_t *settings)
{
    zcoll_switchboard_t *self = *switchboard = malloc(sizeof *self);
    if (!self)
        return zcoll_out_of_memory();
    *self = (zcoll_switchboard_t){.settings = *settings, .epoll = epoll_create1(EPOLL_CLOEXEC)};
    if (self->epoll < 0)
        return zcoll_fail(ZCOLL_ESYSTEM, "cannot prepare for links: %s", strerror(errno));
    return ZCOLL_OK;
}

static void free_dropped(zcoll_switchboard_t *self)
{
    zcoll_line_t *line, *later;
    DL_FOREACH_SAFE(self->dropped, line, later)
        free(line);
    self->dropped = NULL;
}

static void free_contacts(zcoll_switchboard_t *self)
{
    for (int rank = 0; rank < self->size; rank++)
        if (self->contacts[rank].link)
            self->contacts[rank].link->ops->destroy(self->contacts[rank].link);
    free(self->contacts);
    self->contacts = NULL;
    self->size = self->waiting_contacts = 0;
}

void zcoll_switchboard_destroy(zcoll_switchboard_t *self)
{
    if (!self)
        return;
    while (self->lines)
        zcoll_line_drop(self, self->lines);
    free_dropped(self);
    free_contacts(self);
    zcoll_router_destroy(self->router);
    zcoll_tls_destroy(self->tls);
    if (self->epoll >= 0)
        close(self->epoll);
    free(self);
}

/* ---- Listening ---- */

static bool offers(const zcoll_switchboard_t *self, zcoll_link_kind_t kind)
{
    return self->settings.link == ZCOLL_LINK_AUTO || self->settings.link == kind;
}

static zcoll_status_t listen_for_shm(zcoll_switchboard_t *self)
{
    ZCOLL_TRY(zcoll_random_text(self->addresses.shm, 16));
    struct sockaddr_un address;
    const socklen_t size = zcoll_abstract_address(&address, self->addresses.shm);
    const int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    zcoll_close_on_fork(listener);
    if (listener >= 0 && zcoll_line_new(self, listener, ZCOLL_LINK_SHM, ZCOLL_LISTENING) &&
        bind(listener, (struct sockaddr *)&address, size) == 0 &&
        listen(listener, ZCOLL_MAX_RANKS) == 0)
        return ZCOLL_OK;
    return zcoll_fail(ZCOLL_ESYSTEM, "cannot listen for shm links: %s", strerror(errno));
}

static void advertise(char text[sizeof((zcoll_member_t){0}.tcp)], const zcoll_address_t *address)
{
    char host[ZCOLL_MAX_HOST] = "", endpoint[ZCOLL_MAX_ADDRESS];
    if (!zcoll_address_is_wildcard(address))
        zcoll_address_host(host, address);
    zcoll_endpoint_format(endpoint, host, zcoll_address_port(address));
    zcoll_append(text, sizeof((zcoll_member_t){0}.tcp), "%s", endpoint);
}

zcoll_status_t zcoll_switchboard_add_router(const zcoll_switchboard_t *self, void *context,
                                            zcoll_router_t **router, char advertised[64])
{
    const zcoll_switchboard_settings_t *settings = &self->settings;
    zcoll_address_t address = self->local;
    zcoll_address_set_port(&address, settings->first_port);
    ZCOLL_TRY(zcoll_router_new(router, context, settings->secrets, &address, settings->last_port));
    advertise(advertised, &address);
    return ZCOLL_OK;
}

static zcoll_status_t listen_on_network(zcoll_switchboard_t *self)
{
    const zcoll_switchboard_settings_t *settings = &self->settings;
    zcoll_address_t address = self->route.local;
    if (*settings->interface)
        ZCOLL_TRY(zcoll_address_of_interface(&address, settings->interface, address.any.sa_family));
    else if (zcoll_address_is_loopback(&address) && self->route.public)
        address = zcoll_address_wildcard(); /* others find this rank where they find the broker */

    if (offers(self, ZCOLL_LINK_TCP)) {
        zcoll_address_set_port(&address, settings->first_port);
        const int listener = zcoll_listen(&address, settings->last_port);
        if (listener < 0 || !zcoll_line_new(self, listener, ZCOLL_LINK_TCP, ZCOLL_LISTENING))
            return zcoll_fail(ZCOLL_ESYSTEM, "cannot listen for tcp links on ports %d to %d: %s",
                              settings->first_port,
                              settings->last_port ? settings->last_port : UINT16_MAX,
                              strerror(errno));
        advertise(self->addresses.tcp, &address);
    }
    self->local = address;
    return offers(self, ZCOLL_LINK_ZMQ)
               ? zcoll_switchboard_add_router(self, settings->context, &self->router,
                                              self->addresses.zmq)
               : ZCOLL_OK;
}

zcoll_status_t zcoll_switchboard_listen(zcoll_switchboard_t *self, const zcoll_route_t *route,
                                        zcoll_member_t *member)
{
    self->route = *route;
    if (!self->listening && !self->settings.alone) {
        if (offers(self, ZCOLL_LINK_SHM))
            ZCOLL_TRY(listen_for_shm(self));
        ZCOLL_TRY(listen_on_network(self));
    }
    self->listening = true;
    memcpy(member->shm, self->addresses.shm, sizeof member->shm);
    memcpy(member->tcp, self->addresses.tcp, sizeof member->tcp);
    memcpy(member->zmq, self->addresses.zmq, sizeof member->zmq);
    return ZCOLL_OK;
}

zcoll_status_t zcoll_switchboard_open(zcoll_switchboard_t *self, const zcoll_roster_t *roster,
                                      int rank)
{
    const int size = roster->size + self->settings.host.guests;
    if (!(self->contacts = calloc((size_t)size, sizeof *self->contacts)))
        return zcoll_out_of_memory();
    self->roster = roster;
    self->rank = rank;
    self->size = size;
    return ZCOLL_OK;
}

void zcoll_switchboard_pause(zcoll_switchboard_t *self)
{
    self->roster = NULL;
}

void zcoll_switchboard_close(zcoll_switchboard_t *self)
{
    zcoll_switchboard_pause(self);
    zcoll_line_t *line, *later;
    DL_FOREACH_SAFE(self->lines, line, later) {
        if (line->state != ZCOLL_LISTENING)
            zcoll_line_drop(self, line);
    }
    free_dropped(self);
    /* An open link would wait for its peer, which may be the one that was lost. */
    for (int rank = 0; rank < self->size; rank++)
        if (self->contacts[rank].link)
            self->contacts[rank].link->closed = true;
    free_contacts(self);
    if (self->router)
        zcoll_router_clear_states(self->router);
}

zcoll_link_kind_t zcoll_switchboard_link_kind(const zcoll_switchboard_t *self, int rank)
{
    return rank < self->size && self->contacts[rank].link ? self->contacts[rank].kind
                                                          : ZCOLL_LINK_AUTO;
}

/* ---- Contacts ---- */

bool zcoll_peer_address(const zcoll_switchboard_t *self, const char *text, zcoll_address_t *address)
{
    zcoll_endpoint_t endpoint;
    if (zcoll_endpoint_parse(&endpoint, text) != ZCOLL_OK)
        return false;
    *address = self->route.broker;
    zcoll_address_set_port(address, endpoint.port);
    return !*endpoint.host || zcoll_address_resolve(address, 1, endpoint.host, endpoint.port);
}

void zcoll_contact_set_patience(zcoll_switchboard_t *self, int rank, bool waiting)
{
    zcoll_contact_t *contact = &self->contacts[rank];
    self->waiting_contacts += waiting - (contact->give_up_at != 0);
    contact->give_up_at = waiting ? zcoll_setup_deadline(self) : 0;
}

void zcoll_contact_linked(zcoll_switchboard_t *self, int rank, zcoll_link_t *link,
                          zcoll_link_kind_t kind)
{
    zcoll_contact_t *contact = &self->contacts[rank];
    contact->link = link;
    contact->kind = kind;
    zcoll_contact_set_patience(self, rank, false);
    self->settings.host.linked(self->settings.host.context, rank, link);
}

void zcoll_contact_ended(zcoll_switchboard_t *self, int rank, const char *why)
{
    self->settings.host.ended(self->settings.host.context, rank, why);
}

int zcoll_contact_of_caller(const zcoll_switchboard_t *self, int rank)
{
    if (!self->settings.host.guests || rank < self->roster->size - 1)
        return rank;
    for (int guest = self->roster->size; guest < self->size; guest++)
        if (!self->contacts[guest].link)
            return guest;
    return -1;
}

void zcoll_switchboard_forget(zcoll_switchboard_t *self, int rank)
{
    zcoll_contact_t *contact = &self->contacts[rank];
    zcoll_line_t *line, *later;
    DL_FOREACH_SAFE(self->lines, line, later) {
        if ((line->state == ZCOLL_DIALING || line->state == ZCOLL_LIFELINE) && line->rank == rank)
            zcoll_line_drop(self, line);
    }
    if (contact->link) {
        contact->link->closed = true;
        contact->link->ops->destroy(contact->link);
    }
    if (contact->route)
        *contact->route = NULL;
    zcoll_contact_set_patience(self, rank, false);
    *contact = (zcoll_contact_t){0};
}

static const char *listed_address(const zcoll_member_t *member, zcoll_link_kind_t kind)
{
    return kind == ZCOLL_LINK_TCP ? member->tcp : member->zmq;
}

/* Both ends' addresses show a mix of families or networks, and the ports that a firewall blocks. */
static void append_addresses(const zcoll_switchboard_t *self, int rank, char *text, size_t capacity)
{
    const zcoll_link_kind_t kind = self->contacts[rank].kind;
    zcoll_address_t address;
    if (kind < ZCOLL_LINK_TCP ||
        !zcoll_peer_address(self, listed_address(&self->roster->members[rank], kind), &address))
        return;
    char remote[ZCOLL_MAX_ADDRESS];
    zcoll_address_format(remote, &address);
    const char *own = listed_address(&self->addresses, kind);
    zcoll_append(text, capacity, " (it listens on %s, and rank %d on %s%s)", remote, self->rank,
                 *own == ':' ? "*" : "", own);
}

static void give_up_on(zcoll_switchboard_t *self, int rank, const char *why)
{
    zcoll_contact_t *contact = &self->contacts[rank];
    char text[ZCOLL_MAX_TEXT / 2] = "";
    zcoll_append(text, sizeof text, "%s", why);
    append_addresses(self, rank, text, sizeof text);
    if (contact->dial)
        zcoll_line_drop(self, contact->dial);
    contact->wanted = false;
    zcoll_contact_set_patience(self, rank, false);
    zcoll_contact_ended(self, rank, text);
}

void zcoll_contact_try_next(zcoll_switchboard_t *self, int rank, zcoll_link_kind_t failed,
                            const char *why)
{
    const zcoll_member_t *own = &self->roster->members[self->rank];
    const zcoll_member_t *peer = &self->roster->members[rank];
    const bool tcp = *own->tcp && *peer->tcp;
    /* The two ends open a zmq link without a word, so it cannot be one end's fallback. */
    const bool possible[] = {[ZCOLL_LINK_SHM] = *own->shm && *peer->shm && own->node == peer->node,
                             [ZCOLL_LINK_TCP] = tcp,
                             [ZCOLL_LINK_ZMQ] = *own->zmq && *peer->zmq && !tcp};
    for (zcoll_link_kind_t kind = failed + 1; kind <= ZCOLL_LINK_ZMQ; kind++) {
        if (!possible[kind])
            continue;
        self->contacts[rank].kind = kind;
        zcoll_contact_set_patience(self, rank, true);
        if (kind == ZCOLL_LINK_ZMQ ? zcoll_routed_dial(self, rank, peer)
                                   : zcoll_line_dial(self, rank, kind))
            return;
        why = zcoll_last_error();
    }
    give_up_on(self, rank, why);
}

void zcoll_switchboard_connect(zcoll_switchboard_t *self, int rank)
{
    zcoll_contact_t *contact = self->roster ? &self->contacts[rank] : NULL;
    if (!contact || contact->link || contact->wanted)
        return;
    contact->wanted = true;
    zcoll_contact_try_next(self, rank, ZCOLL_LINK_AUTO,
                           "the two have no kind of link in common; compare their ZCOLL_LINK, and "
                           "note that shm needs one host");
}

/* ---- Turns ---- */

void zcoll_switchboard_serve(zcoll_switchboard_t *self)
{
    if (!self->roster)
        return;
    struct epoll_event events[64];
    const int count = epoll_wait(self->epoll, events, ZCOLL_COUNT(events), 0);
    for (int i = 0; i < count; i++)
        zcoll_line_serve(self, events[i].data.ptr);
    if (self->router)
        zcoll_routed_serve(self);

    const double now = zcoll_now();
    for (int rank = 0; self->waiting_contacts && rank < self->size; rank++)
        if (self->contacts[rank].give_up_at && now >= self->contacts[rank].give_up_at)
            give_up_on(self, rank, "it did not answer within ZCOLL_PEER_TIMEOUT");
    for (zcoll_line_t *line = self->lines, *later; line && self->answering; line = later) {
        later = line->next;
        if (line->state == ZCOLL_ANSWERING && now >= line->give_up_at)
            zcoll_line_drop(self, line);
    }
    free_dropped(self);
}

void zcoll_switchboard_arm(zcoll_switchboard_t *self, zcoll_pollset_t *set)
{
    if (!self->roster)
        return;
    zcoll_pollset_add_fd(set, self->epoll, ZMQ_POLLIN);
    if (self->router)
        zcoll_router_arm(self->router, set);
    if (self->waiting_contacts || self->answering)
        zcoll_pollset_wake_by(set, zcoll_now() + fmin(self->settings.peer_timeout / 10, 0.25));
}
