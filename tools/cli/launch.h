/* Running the ranks of a job on this host.
 *
 *   launcher      holds the broker, relays output, and decides when the job must end
 *     keeper      starts, reaps and signals; kills everything when the launcher is gone
 *       ranks     and whatever they start
 */
#ifndef ZCOLL_CLI_LAUNCH_H
#define ZCOLL_CLI_LAUNCH_H

#include <stdbool.h>

typedef struct {
    int size;
    char **argv;
    bool raw_output;   /* ranks inherit stdout and stderr */
    double grace;      /* seconds from the first failure to SIGTERM */
    double kill_after; /* seconds from there to SIGKILL */
} launch_t;

extern const launch_t launch_defaults;

/* Returns the job's exit status, once all its processes are gone. The caller has no threads. */
int launch_job(const launch_t *launch);

#endif
