#include "actors/ps/spinning.h"

#include "support/basics.h"

static const double LONGEST = 2e-3, YIELD_AFTER = 3e-6;

bool zcoll_spin(zcoll_spin_step_t (*step)(void *context), void *context, double patience,
                zcoll_core_watch_t *core)
{
    const double began = zcoll_now();
    double moved_at = began;
    for (zcoll_spin_step_t result; (result = step(context)) != ZCOLL_SPUN_ENOUGH;) {
        const double now = zcoll_now();
        if (result == ZCOLL_MOVED)
            moved_at = now;
        else if (now >= moved_at + patience)
            return true;
        else if (zcoll_core_is_contested(core) || now > moved_at + YIELD_AFTER)
            zcoll_yield_or_move(core, now);
        if (now > began + LONGEST)
            break;
    }
    return false;
}
