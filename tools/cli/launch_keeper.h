/* The keeper: the process between the launcher and the tasks. It has no threads, so it can fork
 * safely; it adopts the job's orphans; and it survives the launcher for long enough to kill them.
 * These functions are the launcher's side. */
#pragma once

#include "launch_process.h"

typedef struct {
    pid_t pid;
    int socket;
} keeper_t;

typedef struct {
    enum { TASK_STARTED, TASK_EXITED, TASK_UNSTARTABLE /* the keeper then ends the job */ } kind;
    int task;
    pid_t pid;
    int status; /* from wait(), or the errno of starting */
} keeper_event_t;

void keeper_start(keeper_t *keeper, const process_setup_t *setup);

/* Only when the socket is writable: the keeper may itself be waiting to send events. */
void keeper_start_task(keeper_t *keeper, const process_order_t *order);

void keeper_signal_tasks(keeper_t *keeper, int number);
void keeper_signal_all(keeper_t *keeper, int number);

/* Kills the task and what it has started. */
void keeper_kill_task(keeper_t *keeper, int task);

/* No task will be started any more, so the keeper exits once no process is left. */
void keeper_dismiss(keeper_t *keeper);

/* No events follow this. */
void keeper_kill_all(keeper_t *keeper);

/* Blocks. False once the keeper has exited. */
bool keeper_next_event(keeper_t *keeper, keeper_event_t *event);
void keeper_finish(keeper_t *keeper);
