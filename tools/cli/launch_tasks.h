/* Who the processes of a job are, and what the end of one means. Tasks are numbered: the world's
 * ranks first, then spares, ps tasks and the evaluator. */
#pragma once

#include "launch.h"

#include <zcoll.h>

typedef struct {
    zcoll_role_t role;
    int index;      /* among those of its role */
    int rank, size; /* in the set of its role; the size is 0 for a spare */
    bool trains;    /* it is the chief, a worker or a spare */
    char name[24];  /* in messages: "rank 3", "ps 1" */
    char label[24]; /* before its output: "3", "ps 1" */
} task_t;

bool has_roles(const launch_t *launch);
int task_count(const launch_t *launch);
task_t task_numbered(const launch_t *launch, int number);

/* How often it may be started again. */
int task_restart_limit(const launch_t *launch, const task_t *task);

/* Whether another try is worth it, after a failure with this status. */
bool task_merits_restart(const launch_t *launch, const task_t *task, int wait_status);

/* Whether the others can go on when it has failed for good. */
bool task_is_dispensable(const launch_t *launch, const task_t *task, int wait_status);
