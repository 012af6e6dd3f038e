/* The broker, through which a job forms. Part of <zcoll.h>; include that. */
#ifndef ZCOLL_BROKER_H
#define ZCOLL_BROKER_H

#include "../zcoll.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct zcoll_broker zcoll_broker_t;

/* Run a broker on a thread of this process. `bind` is HOST:PORT, where the host * stands for every
 * interface and port 0 for any free one; NULL is 127.0.0.1:0. A NULL token makes a fresh one. */
ZCOLL_API zcoll_status_t zcoll_broker_new(zcoll_broker_t **broker, const char *bind,
                                          const char *token);

/* HOST:PORT for devices to join (with this host's name for *), and the token that they need. */
ZCOLL_API const char *zcoll_broker_address(const zcoll_broker_t *broker);
ZCOLL_API const char *zcoll_broker_token(const zcoll_broker_t *broker);

/* For launchers: a rank's process has ended and will not come back, so nobody should wait for it
 * to join. `how` completes "rank 3 ...", as in "exited with status 7". A NULL job is "default".
 * The broker remembers this for good, so give each run a job name of its own. */
ZCOLL_API zcoll_status_t zcoll_broker_report_exit(zcoll_broker_t *broker, const char *job, int rank,
                                                  const char *how);

/* Once it is destroyed, or the process exits, serve on for up to this many seconds while members
 * of a formed job remain. The default is 0. */
ZCOLL_API void zcoll_broker_set_linger(zcoll_broker_t *broker, double seconds);

ZCOLL_API void zcoll_broker_destroy(zcoll_broker_t **broker);

/* Ask the broker at HOST:PORT about one job, or all (NULL), for up to `timeout` seconds (0: 5).
 * *json gets the status record of docs/protocol.md, in ASCII, for the caller to free(). What JSON
 * cannot hold is a string there: bytes in hexadecimal, numbers from 2^63, "NaN" and "Infinity".
 * Invalid UTF-8 becomes U+FFFD.
 *
 * ZCOLL_EPEER      nothing listens there.
 * ZCOLL_EAUTH      it holds another token, or is not a broker.
 * ZCOLL_ETIMEDOUT  no answer came. */
ZCOLL_API zcoll_status_t zcoll_broker_status(char **json, const char *address, const char *token,
                                             const char *job, double timeout);

#ifdef __cplusplus
}
#endif

#endif
