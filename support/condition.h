/* Waiting on a condition that uses the monotonic clock. */
#pragma once

#include <pthread.h>

/* How often a waiting thread asks whether it is interrupted, in seconds. */
#define ZCOLL_INTERRUPT_INTERVAL 0.1

void zcoll_condition_init(pthread_cond_t *condition);
void zcoll_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double until);
