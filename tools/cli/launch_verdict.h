/* Which of the tasks that failed is to blame. */
#pragma once

#include "launch_keeper.h"

enum { VERDICT_TEXT_SIZE = 96 };

/* A rank's links close before its exit can be seen, so the ranks that it takes down may be reaped
 * first. The one that the broker blames is therefore the culprit, if it fails too. Without that,
 * failures within `tie_seconds` of the first are judged by their kind. */
typedef struct {
    double tie_seconds;
    int blamed; /* a task, or -1 */

    int count;
    double first_seen;
    keeper_event_t culprit;
} verdict_t;

void verdict_add(verdict_t *verdict, const keeper_event_t *failure, double now);

/* Names the culprit on stderr, and returns the exit status that stands for its failure. */
int verdict_report(const verdict_t *verdict, const launch_t *launch);

/* Completes "rank 3 ...". */
void verdict_describe(int wait_status, char text[VERDICT_TEXT_SIZE]);
