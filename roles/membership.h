/* A device's side of belonging to a job: heartbeats, regrouping, and all that it must tell a
 * restarted broker. Every record between the device and the broker passes through here. It has no
 * socket, clock or thread. */
#pragma once

#include "messages/activity.h"
#include "messages/member.h"

typedef struct zcoll_membership zcoll_membership_t;

typedef struct {
    void *context;
    void (*send)(void *context, const void *bytes, size_t size);

    /* A record for the rest of the device: from the broker, or made here in its place. */
    void (*deliver)(void *context, zcoll_reader_t *record, const void *bytes, size_t size);

    /* A generation begins. */
    void (*begin)(void *context, const zcoll_roster_t *roster, int rank);

    /* Every set of this generation has failed. */
    void (*end)(void *context, const zcoll_cause_t *cause);

    /* Why the broker is not heard from; NULL when it is again. */
    void (*trouble)(void *context, const char *text);

    /* Add the activity to a heartbeat. */
    void (*describe)(void *context, zcoll_record_t *beat);
    zcoll_fate_t (*fate)(void *context, const zcoll_member_t *member);
} zcoll_membership_host_t;

/* `join` has all but the member, and is consumed. The member must outlive the membership, and be
 * complete by the first connection. With size 0 it can only be a newcomer. NULL without memory. */
zcoll_membership_t *zcoll_membership_new(const zcoll_membership_host_t *host, zcoll_record_t *join,
                                         const zcoll_member_t *member, int rank, int size,
                                         bool elastic);
void zcoll_membership_destroy(zcoll_membership_t *membership);

/* The first record of each connection. */
zcoll_record_t zcoll_membership_introduction(zcoll_membership_t *membership);

/* That record has been sent; or, with a text, there is no connection. */
void zcoll_membership_set_trouble(zcoll_membership_t *membership, const char *text);

/* The broker has refused this device, or can never be reached. */
void zcoll_membership_refused(zcoll_membership_t *membership, const zcoll_cause_t *cause);

bool zcoll_membership_is_regrouping(const zcoll_membership_t *membership);

/* False once no broker could be of use any more. */
bool zcoll_membership_wants_broker(const zcoll_membership_t *membership);

/* A record from the device. "add", "remove" and "regroup" have a ticket, and are answered with
 * "done" or "refused"; the first two also name their "generation". "withdraw" takes a "regroup"
 * back. */
void zcoll_membership_tell(zcoll_membership_t *membership, const void *bytes, size_t size);

void zcoll_membership_hear(zcoll_membership_t *membership, zcoll_reader_t *record,
                           const void *bytes, size_t size);

/* Returns when to call it next. */
double zcoll_membership_tick(zcoll_membership_t *membership, double now);
