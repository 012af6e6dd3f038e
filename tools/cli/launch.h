/* Running the tasks of a job on this host.
 *
 *   launcher      holds the broker, relays output, and decides what each exit means
 *     keeper      starts, reaps and signals; kills everything when the launcher is gone
 *       tasks     and whatever they start
 */
#pragma once

#include <stdbool.h>

typedef struct {
    int size;   /* of the world: the chief and the workers. 0 if only scripts train */
    bool chief; /* rank 0 has that role */
    int ps;
    bool evaluator;
    const char *checkpoints; /* an absolute path, or NULL */

    bool elastic;
    int spares;             /* processes that have no rank until they are admitted */
    int min_size, max_size; /* 0 where not given */
    int restarts;           /* of each task; -1: the default for its role */

    char **argv;
    bool raw_output;   /* tasks inherit stdout and stderr */
    double grace;      /* seconds from the job's failure to SIGTERM */
    double kill_after; /* seconds from there to SIGKILL */
} launch_t;

extern const launch_t launch_defaults;

/* Returns the job's exit status, once all its processes are gone. The caller has no threads. */
int launch_job(const launch_t *launch);
