/* What the launcher that started this process says about its job. */
#pragma once

#include "support/address.h"
#include "support/error.h"

typedef struct {
    const char *name; /* NULL if there is no launcher */
    int rank, size;
    const char *role;
    bool alone;              /* it stands outside the job, as an evaluator does */
    zcoll_endpoint_t leader; /* rank 0's host, or "" if unknown; a port, or 0 */
    uint64_t run;            /* tells this run and attempt from others; 0 if nothing does */
} zcoll_launch_t;

/* Launchers nest, so the innermost that has left its variables counts. */
zcoll_status_t zcoll_launch_detect(zcoll_launch_t *launch);
