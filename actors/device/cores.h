/* Sharing a core. A wake-up tends to put a rank on its waker's core, and Linux then leaves the two
 * spinning there for a long time, taking turns, while other cores are idle. */
#pragma once

#include <stdbool.h>

typedef struct {
    long switches;
    int contested_yields; /* in a row */
    double moved_at, move_interval;
} zcoll_core_watch_t;

/* Yield, and move this thread to another of its cores if this one keeps being wanted. */
void zcoll_yield_or_move(zcoll_core_watch_t *watch, double now);

/* Whether spinning would only keep another thread from running. */
static inline bool zcoll_core_is_contested(const zcoll_core_watch_t *watch)
{
    return watch->contested_yields >= 2;
}
