/* Which of the ranks that failed is to blame. */
#ifndef ZCOLL_CLI_LAUNCH_VERDICT_H
#define ZCOLL_CLI_LAUNCH_VERDICT_H

#include "launch_keeper.h"

enum { VERDICT_TEXT_SIZE = 96 };

typedef struct {
    keeper_event_t *failures; /* in the order seen */
    int count;
    int culprit; /* index of the one to blame */
    double first_seen, tie_seconds;
} verdict_t;

/* A rank's links close before its exit can be seen, so the ranks that it takes down may be reaped
 * first. Failures within `tie_seconds` of the first are therefore judged by their kind. */
void verdict_init(verdict_t *verdict, int size, double tie_seconds);
void verdict_free(verdict_t *verdict);
void verdict_add(verdict_t *verdict, const keeper_event_t *failure, double now);

/* Names the culprit on stderr, and returns the exit status that stands for its failure. */
int verdict_report(const verdict_t *verdict);

/* Completes "rank 3 ...". */
void verdict_describe(int wait_status, char text[VERDICT_TEXT_SIZE]);

#endif
