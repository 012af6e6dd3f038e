#include "actors/device/driver.h"

#include "collectives/cuda/nccl.h"
#include "support/basics.h"
#include "support/bell.h"

#include <sched.h>

/* All in seconds. Sleeping and waking costs tens of microseconds, so a short wait spins. */
static const double SPIN = 400e-6, YIELD_AFTER = 10e-6;
static const double RATIONED_SPIN = 30e-6; /* a quota that runs out stops all who share it */
static const double ACTOR_SPIN = 30e-6; /* the actor shares its core with the caller's own work */
static const double TICK_EVERY = 2e-3;  /* while calls keep moving */
static const double PATROL_EVERY = 1e-3, DELIVERY_PATIENCE = 10e-3;
static const double IDLE = 10e-3; /* after so long without a call, look for failures first */

enum { SPINS_A_CLOCK = 64 };

bool zcoll_driver_init(zcoll_driver_t *driver, int actor_bell, const zcoll_config_t *config)
{
    *driver = (zcoll_driver_t){.lock = PTHREAD_MUTEX_INITIALIZER,
                               .actor_bell = actor_bell,
                               .traces = config->trace,
                               .interrupted = config->interrupted,
                               .context = config->context};
    zcoll_condition_init(&driver->changed);
    return zcoll_mailbox_init(&driver->news);
}

void zcoll_driver_free(zcoll_driver_t *driver)
{
    zcoll_engine_destroy(driver->engine);
    zcoll_nccl_await_aborts();
    zcoll_mailbox_free(&driver->news);
    zcoll_pollset_free(&driver->pollset);
    pthread_cond_destroy(&driver->changed);
    pthread_mutex_destroy(&driver->lock);
}

static bool read_news(zcoll_driver_t *driver)
{
    const bool has_mail = zcoll_mailbox_has_mail(&driver->news);
    if (has_mail)
        zcoll_driver_read_letters(driver);
    return has_mail;
}

/* ---- Gauges. They have one writer at a time, so none needs an atomic addition. ---- */

#define GAUGE(gauge) atomic_load_explicit(&driver->gauges.gauge, memory_order_relaxed)
#define SET_GAUGE(gauge, value)                                                                    \
    atomic_store_explicit(&driver->gauges.gauge, value, memory_order_relaxed)

zcoll_activity_t zcoll_driver_activity(zcoll_driver_t *driver)
{
    zcoll_gauges_t *gauges = &driver->gauges;
    const double asleep_since = GAUGE(asleep_since), now = zcoll_now();
    const double waited = GAUGE(waited) + (asleep_since ? now - asleep_since : 0);
    const double share = (waited - gauges->waited_before) / (now - gauges->looked_at);
    gauges->share = (gauges->share + fmin(fmax(share, 0), 1)) / 2;
    gauges->waited_before = waited;
    gauges->looked_at = now;
    const uint64_t latest = GAUGE(latest);
    return (zcoll_activity_t){.calls = GAUGE(calls),
                              .call = (zcoll_collective_t)(latest & 0xff),
                              .channel = (uint32_t)(latest >> 8),
                              .in_call = GAUGE(busy),
                              .waiting_percent = (int)lround(gauges->share * 100)};
}

/* ---- The lock ---- */

static void lock(zcoll_driver_t *driver)
{
    if (pthread_mutex_trylock(&driver->lock) == 0)
        return;
    driver->contenders++;
    pthread_mutex_lock(&driver->lock);
    driver->contenders--;
}

static void let_others_in(zcoll_driver_t *driver)
{
    pthread_mutex_unlock(&driver->lock);
    for (int tries = 0; tries < 100 && driver->contenders > 0; tries++)
        sched_yield();
    pthread_mutex_lock(&driver->lock);
}

void zcoll_driver_enter(zcoll_driver_t *driver)
{
    lock(driver);
    read_news(driver);
}

void zcoll_driver_leave(zcoll_driver_t *driver)
{
    const bool busy = zcoll_engine_busy(driver->engine), orphaned = busy && driver->waiters == 0;
    SET_GAUGE(busy, busy);
    if (driver->waiters > 0) {
        pthread_cond_broadcast(&driver->changed);
        zcoll_bell_ring(driver->news.bell);
    }
    pthread_mutex_unlock(&driver->lock);
    if (!orphaned)
        return;
    atomic_store_explicit(&driver->left_calls, true, memory_order_relaxed);
    if (!driver->actor_summoned && !atomic_exchange(&driver->actor_summoned, true))
        zcoll_bell_ring(driver->actor_bell);
}

void zcoll_driver_summon(zcoll_driver_t *driver)
{
    zcoll_bell_ring(driver->actor_bell);
}

/* ---- Callers ---- */

static double coarse_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static bool should_yield(const zcoll_driver_t *driver)
{
    return zcoll_engine_crowded(driver->engine) || zcoll_core_is_contested(&driver->core);
}

void zcoll_driver_start(zcoll_driver_t *driver, zcoll_group_t *group, uint32_t channel,
                        zcoll_args_t *args, bool will_wait, zcoll_outcome_t *outcome)
{
    SET_GAUGE(calls, GAUGE(calls) + 1);
    SET_GAUGE(latest, (uint64_t)channel << 8 | args->signature.collective);
    SET_GAUGE(busy, true);
    if (driver->traces)
        args->started = zcoll_now();
    const double deadline = args->timeout > 0 ? zcoll_now() + args->timeout : ZCOLL_NEVER;
    /* A late rank must not finish on the chunk of a peer whose timeout stands right behind it. */
    const double now = coarse_now();
    if (now > driver->last_start + IDLE)
        zcoll_engine_sweep(driver->engine);
    /* A run of quick calls must not keep those in the background from their work or deadlines. */
    if (now != driver->last_start && zcoll_engine_busy(driver->engine)) {
        zcoll_engine_progress(driver->engine);
        zcoll_engine_tick(driver->engine, zcoll_now());
    }
    driver->last_start = now;
    const int polls = !will_wait ? ZCOLL_WAITS_LATER : should_yield(driver) ? 0 : SPINS_A_CLOCK;
    zcoll_engine_start(driver->engine, group, args, deadline, polls, outcome);
}

void zcoll_driver_nudge(zcoll_driver_t *driver)
{
    if (pthread_mutex_trylock(&driver->lock) != 0)
        return;
    if (driver->waiters == 0) {
        read_news(driver);
        zcoll_engine_progress(driver->engine);
        atomic_store_explicit(&driver->has_waited, true, memory_order_relaxed);
    }
    zcoll_driver_leave(driver);
}

static bool is_done(const zcoll_outcome_t *outcome)
{
    return outcome && !outcome->call;
}

/* Run the engine until the outcome (if any) is done, or nothing has moved for `spin` seconds, or
 * it is time for a tick. Returns whether it ended idle. */
static bool run_a_while(zcoll_driver_t *driver, const zcoll_outcome_t *outcome, double spin)
{
    const bool crowded = !outcome || zcoll_engine_crowded(driver->engine);
    double began = 0, idle_since = 0, last_look = 0;
    for (unsigned spins = 1; !is_done(outcome); spins++) {
        const bool heard = read_news(driver);
        const bool moved = zcoll_engine_progress(driver->engine) || heard;
        if (is_done(outcome) || (!outcome && !zcoll_engine_busy(driver->engine)))
            break;
        if (moved) {
            idle_since = 0;
            if (driver->waiters > 1)
                pthread_cond_broadcast(&driver->changed);
        }
        if (atomic_load_explicit(&driver->contenders, memory_order_relaxed) > 0 ||
            (moved && driver->waiters > 1)) {
            if (!outcome)
                break;
            let_others_in(driver);
        }
        const bool yields = crowded || zcoll_core_is_contested(&driver->core);
        if (!moved && !yields && spins % SPINS_A_CLOCK != 0) {
            zcoll_relax();
            continue;
        }
        const double now = zcoll_now();
        began = began ? began : now;
        if (idle_since && outcome)
            SET_GAUGE(waited, GAUGE(waited) + now - last_look);
        last_look = now;
        if (now > began + TICK_EVERY)
            break;
        if (moved)
            continue;
        idle_since = idle_since ? idle_since : now;
        if (now > idle_since + spin)
            return true;
        if (!outcome)
            sched_yield();
        else if (crowded)
            zcoll_yield_at_home(&driver->core, now);
        else if (yields || now > idle_since + YIELD_AFTER)
            zcoll_yield_or_move(&driver->core, now);
    }
    return false;
}

/* Fill `set` for sleeping. False if something has moved meanwhile. */
static bool prepare_to_sleep(zcoll_driver_t *driver, zcoll_pollset_t *set)
{
    zcoll_bell_silence(driver->news.bell);
    if (read_news(driver) || !zcoll_engine_arm(driver->engine, set))
        return false;
    zcoll_pollset_wake_by(set, zcoll_engine_tick(driver->engine, zcoll_now()));
    zcoll_pollset_add_fd(set, driver->news.bell, ZMQ_POLLIN);
    return true;
}

static void steer(zcoll_driver_t *driver, const zcoll_outcome_t *outcome, double until)
{
    zcoll_pollset_t *set = &driver->pollset;
    if (!run_a_while(driver, outcome,
                     zcoll_engine_rationed(driver->engine) ? RATIONED_SPIN : SPIN)) {
        if (!is_done(outcome))
            zcoll_engine_tick(driver->engine, zcoll_now());
        return;
    }
    zcoll_pollset_reset(set);
    zcoll_pollset_wake_by(set, until);
    if (!prepare_to_sleep(driver, set) || is_done(outcome))
        return;
    const double asleep_since = zcoll_now();
    SET_GAUGE(asleep_since, asleep_since);
    pthread_mutex_unlock(&driver->lock);
    zcoll_pollset_sleep(set);
    lock(driver);
    SET_GAUGE(asleep_since, 0);
    SET_GAUGE(waited, GAUGE(waited) + zcoll_now() - asleep_since);
}

static void check_interruption(zcoll_driver_t *driver, zcoll_outcome_t *outcome, double *next)
{
    const double now = zcoll_now();
    if (now < *next && *next != ZCOLL_NEVER)
        return;
    const bool first = *next == ZCOLL_NEVER;
    *next = now + ZCOLL_INTERRUPT_INTERVAL;
    if (first)
        return;
    zcoll_driver_leave(driver);
    const bool interrupted = driver->interrupted(driver->context);
    lock(driver);
    driver->interruptions += interrupted;
    if (interrupted)
        zcoll_engine_cancel(driver->engine, outcome, "was interrupted in");
}

/* Peers hold this call's first chunks. One that comes right after the timeout must find the news of
 * it too, or it would finish on them. */
static void deliver_timeout(zcoll_driver_t *driver)
{
    const double give_up = zcoll_now() + DELIVERY_PATIENCE;
    while (!zcoll_engine_flushed(driver->engine) && zcoll_now() < give_up) {
        let_others_in(driver);
        sched_yield();
        read_news(driver);
        zcoll_engine_progress(driver->engine);
    }
}

void zcoll_driver_wait(zcoll_driver_t *driver, zcoll_outcome_t *outcome)
{
    double next_check = ZCOLL_NEVER;
    atomic_store_explicit(&driver->has_waited, true, memory_order_relaxed);
    for (bool first = true; !is_done(outcome); first = false) {
        /* The first round only spins, so a quick call never reads the clock. */
        const double until = first && driver->interrupted ? 0 : next_check;
        driver->waiters++;
        if (driver->steered) {
            if (first)
                zcoll_bell_ring(driver->news.bell);
            zcoll_condition_wait(&driver->changed, &driver->lock, until);
        } else {
            driver->steered = true;
            steer(driver, outcome, until);
            driver->steered = false;
            if (driver->waiters > 1)
                pthread_cond_broadcast(&driver->changed);
        }
        driver->waiters--;
        if (driver->interrupted && !is_done(outcome))
            check_interruption(driver, outcome, &next_check);
        if (is_done(outcome) && outcome->cause.status == ZCOLL_ETIMEDOUT)
            deliver_timeout(driver);
    }
}

/* ---- The actor ---- */

void zcoll_driver_assist(zcoll_driver_t *driver, zcoll_pollset_t *set)
{
    /* A caller that keeps starting calls and soon waiting for them would wake the actor each time,
     * at many times the cost of a call. While that goes on, the actor looks by the clock. */
    const bool left_calls = atomic_exchange(&driver->left_calls, false);
    const bool patrols = atomic_exchange(&driver->has_waited, false) && left_calls;
    atomic_exchange(&driver->actor_summoned, patrols);
    if (patrols)
        zcoll_pollset_wake_by(set, zcoll_now() + PATROL_EVERY);
    if (pthread_mutex_trylock(&driver->lock) != 0)
        return; /* the holder will see to it that the actor looks again */
    if (driver->waiters == 0) {
        read_news(driver);
        if (zcoll_engine_busy(driver->engine) &&
            !(run_a_while(driver, NULL, ACTOR_SPIN) && prepare_to_sleep(driver, set))) {
            zcoll_engine_tick(driver->engine, zcoll_now());
            if (driver->contenders == 0 && zcoll_engine_busy(driver->engine))
                zcoll_pollset_wake_by(set, 0);
        }
        SET_GAUGE(busy, zcoll_engine_busy(driver->engine));
    }
    pthread_mutex_unlock(&driver->lock);
}
