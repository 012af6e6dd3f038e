/* Seeded faults against a real elastic job, on the hosts of network.h. The run fails on a wrong
 * result, a lost or doubled step, two jobs at once, a hang, a crash, an orphan or a file. */
#pragma once

#include "tests/support/network.h"
#include "zcoll.h"

typedef struct {
    zcoll_link_kind_t link; /* AUTO mixes shm and tcp */
    unsigned seed;          /* decides the faults; the machine decides where each lands */
    int faults;
    double peer_timeout;

    /* Of five ranks. With 2, only the rule of the majority stops a second job. With 3, a machine so
     * busy that healthy ranks are evicted cannot shrink the job until one kill ends it. */
    int min_size;
} chaos_plan_t;

/* The body of a network_test(). Returns after a line of totals, or fails the test. */
void chaos_run(void **state, const chaos_plan_t *plan);
