/* The keeper: the process between the launcher and the ranks. It has no threads, so it can fork
 * safely; it adopts the job's orphans; and it survives the launcher for long enough to kill them.
 * It exits when the job has no process left. These functions are the launcher's side. */
#ifndef ZCOLL_CLI_LAUNCH_KEEPER_H
#define ZCOLL_CLI_LAUNCH_KEEPER_H

#include "launch_rank.h"

#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    pid_t pid;
    int socket;
} keeper_t;

/* A rank has exited, or could not be started; after the latter the keeper ends the job. */
typedef struct {
    int rank;
    pid_t pid;
    int wait_status;
    int start_error; /* an errno, or 0 */
} keeper_event_t;

void keeper_start(keeper_t *keeper, const rank_setup_t *setup);
void keeper_start_ranks(keeper_t *keeper, const char *broker, const char *token);

void keeper_signal_ranks(keeper_t *keeper, int number);
void keeper_signal_all(keeper_t *keeper, int number);

/* No events follow this. */
void keeper_kill_all(keeper_t *keeper);

/* Blocks. False once the keeper has exited. */
bool keeper_next_event(keeper_t *keeper, keeper_event_t *event);
void keeper_finish(keeper_t *keeper);

#endif
