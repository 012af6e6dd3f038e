#include "actors/device/cores.h"

#include "support/basics.h"

#include <sched.h>
#include <sys/resource.h>

/* Seconds between moves. They grow rarer while they do not help, as when every core is busy. */
static const double MIN_INTERVAL = 0.5e-3, MAX_INTERVAL = 64e-3;

static bool may_move(zcoll_core_watch_t *watch, double now)
{
    if (now < watch->moved_at + watch->move_interval)
        return false;
    const bool last_move_helped = now > watch->moved_at + 4 * watch->move_interval;
    watch->move_interval =
        last_move_helped ? MIN_INTERVAL : fmin(2 * watch->move_interval, MAX_INTERVAL);
    watch->moved_at = now;
    return true;
}

/* The thread's affinity is what it was afterwards. */
static void move_to(const cpu_set_t *cores, const cpu_set_t *allowed)
{
    if (CPU_COUNT(cores) > 0 && sched_setaffinity(0, sizeof *cores, cores) == 0)
        sched_setaffinity(0, sizeof *allowed, allowed);
}

static void leave_core(void)
{
    cpu_set_t allowed, others;
    const int core = sched_getcpu();
    if (core < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    others = allowed;
    CPU_CLR((size_t)core, &others);
    move_to(&others, &allowed);
}

void zcoll_yield_or_move(zcoll_core_watch_t *watch, double now)
{
    struct rusage usage = {0};
    sched_yield();
    getrusage(RUSAGE_THREAD, &usage);
    const bool contested = usage.ru_nivcsw != watch->switches;
    watch->switches = usage.ru_nivcsw;
    if (!contested) {
        watch->contested_yields = 0;
        return;
    }
    /* Two ranks that were equally patient would both leave, and meet again on the next core. */
    if (watch->contested_yields == 0)
        watch->patience = 4 + 2 * (int)(zcoll_hash(&now, sizeof now, 0) % 6);
    if (watch->contested_yields < watch->patience) {
        watch->contested_yields++;
    } else if (may_move(watch, now)) {
        watch->contested_yields = 0;
        leave_core();
    }
}

static void go_home(zcoll_core_watch_t *watch)
{
    cpu_set_t allowed, home;
    watch->home_plus_1 = -1;
    /* Under a CPU quota there may be cores enough, and other containers on the first of them. */
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 ||
        watch->neighbours <= CPU_COUNT(&allowed))
        return;
    int core = -1;
    for (int skipped = 0; skipped <= watch->place % CPU_COUNT(&allowed);) {
        core++;
        skipped += CPU_ISSET((size_t)core, &allowed) != 0;
    }
    watch->home_plus_1 = core + 1;
    CPU_ZERO(&home);
    CPU_SET((size_t)core, &home);
    move_to(&home, &allowed);
}

void zcoll_yield_at_home(zcoll_core_watch_t *watch, double now)
{
    if (watch->neighbours && watch->home_plus_1 >= 0 && sched_getcpu() + 1 != watch->home_plus_1 &&
        may_move(watch, now))
        go_home(watch);
    sched_yield();
}
