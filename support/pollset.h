/* What a thread is about to sleep on: sockets, descriptors and the earliest timer. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <zmq.h>

typedef struct {
    zmq_pollitem_t *items;
    size_t count, capacity;
    double wake_at;
} zcoll_pollset_t;

/* Empty the set. It must be all zero before its first use. */
void zcoll_pollset_reset(zcoll_pollset_t *set);
void zcoll_pollset_free(zcoll_pollset_t *set);

void zcoll_pollset_add_socket(zcoll_pollset_t *set, void *zmq_socket);
void zcoll_pollset_add_fd(zcoll_pollset_t *set, int descriptor, short zmq_events);
void zcoll_pollset_wake_by(zcoll_pollset_t *set, double time);

/* Sleep until something is ready, the timer is due or a signal arrives. */
void zcoll_pollset_sleep(zcoll_pollset_t *set);
