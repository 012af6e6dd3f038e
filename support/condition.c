#include "support/condition.h"

#include "support/basics.h"

void zcoll_condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

void zcoll_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double until)
{
    double seconds;
    const double fraction = modf(fmin(until, zcoll_now() + 3600), &seconds);
    pthread_cond_timedwait(condition, lock,
                           &(struct timespec){(time_t)seconds, (long)(fraction * 1e9)});
}
