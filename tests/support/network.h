/* Tests on the hosts a, b and c of hosts.sh: 10.77.0.1 to 3, and fd77::1 to 3. Each test gets new
 * ones, which no other process can see. Commands find hosts.sh in $HOSTS. */
#pragma once

#include "tests/support/command.h"
#include "tests/support/job_rank.h"

#define network_test(test) cmocka_unit_test_setup_teardown(test, network_setup, network_teardown)

enum { NETWORK_RANKS = 5 };

typedef struct {
    command_t *ranks[NETWORK_RANKS], *broker, *shell;
    const char *program; /* of a rank; at first job_rank.h's */
} network_t;

int network_setup(void **state);
int network_teardown(void **state);

/* Makes the hosts, or skips the test where namespaces are not allowed. */
network_t *network_open(void **state);

/* Run a shell line, without single quotes, on a host. It must succeed. Returns its stdout. */
const char *run_on(network_t *network, char host, const char *line);

/* `zcoll broker`, once it listens. */
void start_broker(network_t *network, char host, const char *bind);
void stop_broker(network_t *network);

/* Starts network->ranks[slot]. `settings` is what env(1) takes before a program: NAME=VALUE words,
 * then perhaps a wrapper.
 */
void start_rank(network_t *network, int slot, char host, int rank, int size, const char *settings);

/* One rank for each letter of `hosts`. */
void start_job(network_t *network, const char *hosts, const char *settings);

/* Until the ranks have made their first call, after which they wait for finish_job(). */
void await_job(network_t *network, int size);

/* Let the ranks go on, and wait for all to succeed. */
void finish_job(network_t *network, int size);

void run_job(network_t *network, const char *hosts, const char *settings);
