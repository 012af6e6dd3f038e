/* Sharing a core. A wake-up tends to put a rank on its waker's core, and Linux then leaves the two
 * spinning there for a long time, taking turns, while other cores are idle. */
#pragma once

#include <stdbool.h>

typedef struct {
    long switches;
    int contested_yields; /* in a row */
    int patience;         /* for so many */
    double moved_at, move_interval;

    /* Where ranks outnumber cores: this one's place among those of its node, and its core. */
    int place, neighbours;
    int home_plus_1; /* 0: not yet known; -1: none */
} zcoll_core_watch_t;

/* Yield, and move this thread to another of its cores if this one keeps being wanted. */
void zcoll_yield_or_move(zcoll_core_watch_t *watch, double now);

/* The same where every core is wanted: ranks take the cores in turn, since a call lasts as long as
 * the fullest core needs. */
void zcoll_yield_at_home(zcoll_core_watch_t *watch, double now);

/* Whether spinning would only keep another thread from running. */
static inline bool zcoll_core_is_contested(const zcoll_core_watch_t *watch)
{
    return watch->contested_yields >= 2;
}
