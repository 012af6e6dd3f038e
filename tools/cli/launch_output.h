/* Relaying what tasks print, a whole line at a time and with their label in front. It has its own
 * thread, so a reader that stalls holds up only those tasks that print. */
#pragma once

#include "launch.h"

typedef struct output output_t;

output_t *output_new(const launch_t *launch);

/* In a task's process, before exec. False, with errno set, on failure. */
bool output_redirect(const output_t *output, int task);

/* In the parent of a task that has been started for the last time. */
void output_close_task_side(const output_t *output, int task);

/* In the launcher. If the reader of its output goes away, the launcher gets SIGPIPE. */
void output_start(output_t *output);

/* Relay what is left, and free. Returns the errno of the first failed write, or 0.
 * Accepts an empty handle. */
int output_finish(output_t **handle);
