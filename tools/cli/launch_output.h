/* Relaying what ranks print, a whole line at a time and with the rank in front. It has its own
 * thread, so a reader that stalls holds up only those ranks that print. */
#ifndef ZCOLL_CLI_LAUNCH_OUTPUT_H
#define ZCOLL_CLI_LAUNCH_OUTPUT_H

#include <stdbool.h>

typedef struct output output_t;

output_t *output_new(int size);

/* In a rank's process, before exec. False, with errno set, on failure. */
bool output_redirect(const output_t *output, int rank);

/* In the parent of a rank that has been started. */
void output_close_rank_side(const output_t *output, int rank);

/* In the launcher. If the reader of its output goes away, the launcher gets SIGPIPE. */
void output_start(output_t *output);

/* Relay what is left, and free. Returns the errno of the first failed write, or 0.
 * Accepts an empty handle. */
int output_finish(output_t **handle);

#endif
