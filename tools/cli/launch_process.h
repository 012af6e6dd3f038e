/* Starting the process of one task. */
#pragma once

#include "launch_environment.h"
#include "launch_output.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/types.h>

/* What all tasks have in common. */
typedef struct {
    const launch_t *launch;
    output_t *output;    /* NULL: they inherit stdout and stderr */
    pid_t process_group; /* the launcher's, so that the terminal treats the job as one program */

    /* As they were before the launcher changed its own. */
    sigset_t signal_mask;
    struct rlimit descriptor_limit;
} process_setup_t;

typedef struct {
    int task, restarts;
    broker_access_t broker;
} process_order_t;

/* Returns 0 once the program is running, or else an errno. The caller has no threads. */
int process_start(const process_setup_t *setup, const process_order_t *order, pid_t *pid);
