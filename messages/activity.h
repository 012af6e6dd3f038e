/* What a member is doing: the content of its heartbeats, which status passes on. */
#pragma once

#include "messages/signature.h"

typedef struct {
    uint64_t calls;
    zcoll_collective_t call; /* the latest, with its channel */
    uint32_t channel;
    bool in_call, debugged;
    int waiting_percent; /* of recent time, spent waiting for peers */

    /* By kind: the ranks that it has a link to, ascending. */
    struct {
        const int *ranks;
        int count;
    } links[ZCOLL_LINK_ZMQ + 1];
} zcoll_activity_t;

void zcoll_activity_write(zcoll_record_t *record, const zcoll_activity_t *activity);

/* The links live as long as the reader. */
zcoll_activity_t zcoll_activity_read(zcoll_reader_t *reader);

/* Seconds between the heartbeats of a member that counts as lost after `timeout`. */
double zcoll_beat_interval(double timeout);

/* How much of `elapsed` seconds may count as another's silence. Whoever went longer than a
 * heartbeat without looking was itself paused, as by Ctrl-Z, and the other probably with it. */
double zcoll_time_awake(double elapsed, double timeout);

/* Whether that much silence means a loss. The last heartbeat may have come well before it began. */
bool zcoll_is_too_silent(double silence, double timeout);
