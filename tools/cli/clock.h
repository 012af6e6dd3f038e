#pragma once

#include <math.h>
#include <time.h>

static inline double now_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* A timeout for poll(), which has none if the deadline is INFINITY. */
static inline int milliseconds_until(double deadline)
{
    return isinf(deadline) ? -1 : (int)ceil(fmax(deadline - now_seconds(), 0) * 1000);
}
