/* How `zcoll status` finds the brokers that this user's commands run on this host. Each listens on
 * an abstract Unix socket, which leaves no file, and both ends check who the other is. */
#pragma once

#include <sys/types.h>
#include <zcoll.h>

typedef struct {
    char address[ZCOLL_MAX_NAME + 9];
    char token[ZCOLL_MAX_TOKEN + 1];
} broker_access_t;

broker_access_t access_to(const zcoll_broker_t *broker);

/* A socket to poll, and to pass to local_answer() when it is readable; or -1. */
int local_announce(void);
void local_answer(int listener, const zcoll_broker_t *broker);

typedef struct {
    pid_t pid;
    bool answered; /* a command that is suspended does not */
    broker_access_t access;
} local_broker_t;

/* Returns how many there are, and leaves them in order of pid for the caller to free(). */
int local_find(local_broker_t **found, double timeout);
