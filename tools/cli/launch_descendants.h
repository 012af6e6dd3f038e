/* Signalling every process below this one. A process group would miss those that leave it; the
 * tree of a child subreaper cannot be left. */
#ifndef ZCOLL_CLI_LAUNCH_DESCENDANTS_H
#define ZCOLL_CLI_LAUNCH_DESCENDANTS_H

/* Returns how many processes were signalled. One that is being forked may be missed. */
int descendants_signal(int number);

/* Kills and reaps them all, also those that are forked meanwhile. */
void descendants_kill(void);

#endif
