/* Sleeping and waking costs tens of microseconds, so a ps and its clients first spin. */
#pragma once

#include "actors/device/cores.h"

typedef enum { ZCOLL_MOVED, ZCOLL_IDLED, ZCOLL_SPUN_ENOUGH } zcoll_spin_step_t;

/* Take steps until one says that it is enough, or for two milliseconds, so that the thread's other
 * duties get their turn. True if it ended because nothing had moved for `patience` seconds. */
bool zcoll_spin(zcoll_spin_step_t (*step)(void *context), void *context, double patience,
                zcoll_core_watch_t *core);
