/* A link that is as awkward as the interface allows: little room, late and piecemeal delivery. */
#pragma once

#include "messages/link.h"

typedef struct message message_t;

typedef struct simulated_link {
    zcoll_link_t link;
    struct simulated_link *other_end;
    message_t *incoming; /* whether delivered or still on their way */
    size_t incoming_size, capacity, total_sent;
    char *room, *landing;
    size_t room_size;
    bool like_tcp; /* payloads arrive in parts, and land where they are due */
    bool dying;    /* it closes when all has been delivered */
    void (*on_transfer)(void *context);
    void *context;
} simulated_link_t;

void simulated_link_pair(simulated_link_t *one, simulated_link_t *other, uint64_t *random);
void simulated_link_free(simulated_link_t *link);

/* Bring the next message a step nearer. False if nothing is on its way. */
bool simulated_link_deliver(simulated_link_t *link);
