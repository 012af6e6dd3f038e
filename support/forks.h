/* Living in a host that forks. A child has none of our threads, and must not keep our sockets
 * open: peers learn of a death when those close. */
#pragma once

/* Differs between a process and its forked children, and costs no system call. */
unsigned zcoll_fork_depth(void);

/* Close this socket in every child forked from now on. It may be closed without notice. */
void zcoll_close_on_fork(int socket);

/* Call before relying on either of the above. */
void zcoll_watch_forks(void);
