/* The processes below another one. A process group would miss those that leave it; the
 * tree of a child subreaper cannot be left. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Whether `pid` is `head`, or descends from it. */
bool in_family(pid_t pid, pid_t head);

/* Whether it, or a process below it, is stopped by a signal. One that a debugger holds is not. */
bool family_is_stopped(pid_t head);

/* Returns how many processes were signalled. One that is being forked may be missed. */
int descendants_signal(pid_t ancestor, int number);

/* Kills and reaps all below this process, also those that are forked meanwhile. */
void descendants_kill(void);
