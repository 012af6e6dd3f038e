/* Starting the process of one rank. */
#ifndef ZCOLL_CLI_LAUNCH_RANK_H
#define ZCOLL_CLI_LAUNCH_RANK_H

#include "launch_output.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/types.h>

/* What all ranks have in common. */
typedef struct {
    int size;
    char **argv;
    output_t *output; /* NULL: they inherit stdout and stderr */

    /* As they were before the launcher changed its own. */
    sigset_t signal_mask;
    struct rlimit descriptor_limit;
} rank_setup_t;

typedef struct {
    int rank;
    const char *broker, *token;
    pid_t process_group; /* the launcher's, so that the terminal treats the job as one program */
} rank_place_t;

/* Returns 0 once the program is running, or else an errno. The caller has no threads. */
int rank_start(const rank_setup_t *setup, const rank_place_t *place, pid_t *pid);

#endif
