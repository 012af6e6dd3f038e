/* The receiving half of zmq links: what arrives at this device's ROUTER. */
#include "actors/device/switchboard/state.h"
#include "messages/links/zmq.h"

enum { MESSAGES_A_TURN = 256 };

bool zcoll_routed_dial(zcoll_switchboard_t *self, int rank, const zcoll_member_t *peer)
{
    const zcoll_switchboard_settings_t *settings = &self->settings;
    zcoll_address_t address;
    void *dealer = zcoll_peer_address(self, peer->zmq, &address)
                       ? zcoll_dealer_new(settings->context, settings->secrets, &address, NULL)
                       : NULL;
    if (!dealer)
        return false;
    zcoll_record_t hello = zcoll_record_new("hello");
    zcoll_record_add_bytes(&hello, "formation", self->roster->formation, ZCOLL_FORMATION_ID_SIZE);
    zcoll_record_add_number(&hello, "rank", (uint64_t)self->rank);
    zcoll_record_add_text(&hello, "zmq", self->addresses.zmq);
    zcoll_link_t *link = zcoll_socket_send_record(dealer, &hello)
                             ? zcoll_zmq_link_new(dealer, settings->host.bell)
                             : NULL;
    zcoll_record_free(&hello);
    if (!link) {
        zcoll_socket_close(dealer, NULL);
        return zcoll_fail(false, "out of memory");
    }
    zcoll_contact_linked(self, rank, link, ZCOLL_LINK_ZMQ);
    /* A script answers only when it makes a call. */
    zcoll_contact_set_patience(self, rank, !peer->basic);
    return true;
}

/* The contact that a hello speaks for, or NULL for a stranger. */
static zcoll_contact_t *read_hello(zcoll_switchboard_t *self, zcoll_reader_t *record)
{
    size_t size;
    const void *formation = zcoll_read_bytes(record, "formation", &size);
    int rank = zcoll_read_int(record, "rank", self->roster->size - 1);
    zcoll_member_t guest;
    zcoll_member_read(record, &guest);
    if (!zcoll_reader_is(record, "hello") || !zcoll_reader_ok(record) || rank == self->rank ||
        size != ZCOLL_FORMATION_ID_SIZE || memcmp(formation, self->roster->formation, size) != 0)
        return NULL;
    if ((rank = zcoll_contact_of_caller(self, rank)) < 0)
        return NULL;
    zcoll_contact_t *contact = &self->contacts[rank];
    if (rank < self->roster->size)
        zcoll_switchboard_connect(self, rank);
    else
        contact->wanted = zcoll_routed_dial(self, rank, &guest);
    if (!contact->link || contact->kind != ZCOLL_LINK_ZMQ)
        return NULL;
    /* Still wanted, unless this side had given up waiting. */
    if (!contact->wanted)
        zcoll_contact_linked(self, rank, contact->link, ZCOLL_LINK_ZMQ);
    contact->wanted = true;
    zcoll_contact_set_patience(self, rank, false);
    return contact;
}

static void route(zcoll_contact_t *contact, void **state)
{
    if (!contact)
        return;
    if (contact->route)
        *contact->route = NULL;
    contact->route = state;
    *state = contact;
}

/* NULL, or what is wrong with the message. */
static const char *take(zcoll_switchboard_t *self, const zcoll_delivery_t *delivery)
{
    zcoll_contact_t *contact = *delivery->state;
    if (delivery->frame_count > 1) {
        if (!contact)
            return NULL;
        return delivery->frame_count == 2 && zcoll_zmq_link_deliver(contact->link, delivery->frames)
                   ? NULL
                   : "it sent a message of more than two frames, or of more than 256 KiB";
    }
    zcoll_reader_t record;
    zcoll_reader_open(&record, zmq_msg_data(delivery->frames), zmq_msg_size(delivery->frames));
    const uint64_t count = contact ? zcoll_read_number(&record, "count", UINT64_MAX) : 0;
    const bool acknowledges = zcoll_reader_is(&record, "ack") && zcoll_reader_ok(&record);
    if (!contact)
        route(read_hello(self, &record), delivery->state);
    else if (acknowledges)
        zcoll_zmq_link_acknowledged(contact->link, count);
    zcoll_reader_close(&record);
    return !contact || acknowledges ? NULL : "it sent a single frame that is no acknowledgement";
}

void zcoll_routed_serve(zcoll_switchboard_t *self)
{
    zcoll_contact_t *heard[MESSAGES_A_TURN];
    int heard_count = 0;
    zcoll_delivery_t delivery;
    for (int i = 0; i < MESSAGES_A_TURN && zcoll_router_next(self->router, &delivery); i++) {
        zcoll_contact_t *contact = *delivery.state;
        const char *fault = delivery.frame_count ? take(self, &delivery) : NULL;
        if (contact && (fault || delivery.frame_count == 0)) {
            zcoll_contact_ended(self, (int)(contact - self->contacts), fault);
            contact->route = NULL;
            *delivery.state = NULL;
        } else if (contact) {
            heard[heard_count++] = contact;
        }
    }
    for (int i = 0; i < heard_count; i++)
        zcoll_zmq_link_acknowledge(heard[i]->link);
}
