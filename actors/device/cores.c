#include "actors/device/cores.h"

#include <math.h>
#include <sched.h>
#include <sys/resource.h>

enum { YIELDS_BEFORE_MOVING = 4 };

/* Seconds between moves. They grow rarer while they do not help, as when every core is busy. */
static const double MIN_INTERVAL = 0.5e-3, MAX_INTERVAL = 64e-3;

/* The thread's affinity is what it was afterwards. */
static void leave_core(void)
{
    cpu_set_t allowed, others;
    const int core = sched_getcpu();
    if (core < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    others = allowed;
    CPU_CLR((size_t)core, &others);
    if (CPU_COUNT(&others) > 0 && sched_setaffinity(0, sizeof others, &others) == 0)
        sched_setaffinity(0, sizeof allowed, &allowed);
}

void zcoll_yield_or_move(zcoll_core_watch_t *watch, double now)
{
    struct rusage usage = {0};
    sched_yield();
    getrusage(RUSAGE_THREAD, &usage);
    const bool contested = usage.ru_nivcsw != watch->switches;
    watch->switches = usage.ru_nivcsw;
    if (!contested)
        watch->contested_yields = 0;
    else if (watch->contested_yields < YIELDS_BEFORE_MOVING)
        watch->contested_yields++;
    if (watch->contested_yields < YIELDS_BEFORE_MOVING ||
        now < watch->moved_at + watch->move_interval)
        return;

    const bool last_move_helped = now > watch->moved_at + 4 * watch->move_interval;
    watch->move_interval =
        last_move_helped ? MIN_INTERVAL : fmin(2 * watch->move_interval, MAX_INTERVAL);
    watch->moved_at = now;
    watch->contested_yields = 0;
    leave_core();
}
