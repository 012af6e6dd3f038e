#include "support/pollset.h"

#include "support/basics.h"

void zcoll_pollset_reset(zcoll_pollset_t *set)
{
    set->count = 0;
    set->wake_at = ZCOLL_NEVER;
}

void zcoll_pollset_free(zcoll_pollset_t *set)
{
    free(set->items);
    *set = (zcoll_pollset_t){0};
}

void zcoll_pollset_wake_by(zcoll_pollset_t *set, double time)
{
    set->wake_at = fmin(set->wake_at, time);
}

static void add(zcoll_pollset_t *set, zmq_pollitem_t item)
{
    if (set->count == set->capacity) {
        const size_t capacity = 2 * set->capacity + 16;
        zmq_pollitem_t *items = realloc(set->items, capacity * sizeof *items);
        if (!items) {
            /* Whoever wakes looks at everything, so a short sleep loses only time. */
            zcoll_pollset_wake_by(set, zcoll_now() + 0.001);
            return;
        }
        set->items = items;
        set->capacity = capacity;
    }
    set->items[set->count++] = item;
}

void zcoll_pollset_add_socket(zcoll_pollset_t *set, void *zmq_socket)
{
    add(set, (zmq_pollitem_t){.socket = zmq_socket, .events = ZMQ_POLLIN});
}

void zcoll_pollset_add_fd(zcoll_pollset_t *set, int descriptor, short zmq_events)
{
    add(set, (zmq_pollitem_t){.fd = descriptor, .events = zmq_events});
}

void zcoll_pollset_sleep(zcoll_pollset_t *set)
{
    zmq_poll(set->items, (int)set->count, zcoll_milliseconds_until(set->wake_at));
}
