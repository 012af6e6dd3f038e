/* A cluster description in the form of TF_CONFIG, and one task's place in it. */
#pragma once

#include "support/address.h"

typedef enum { ZCOLL_CHIEF, ZCOLL_WORKER, ZCOLL_PS, ZCOLL_EVALUATOR, ZCOLL_NO_ROLE } zcoll_role_t;

typedef struct {
    zcoll_role_t role; /* none for an empty cluster */

    /* The chief and the workers count as one cluster, in that order; an evaluator as its own. */
    int id_in_cluster, worker_count;
    char leader_address[ZCOLL_MAX_ADDRESS]; /* of the task with id 0 */
} zcoll_task_t;

const char *zcoll_role_name(zcoll_role_t role);

/* Parse and validate. */
zcoll_status_t zcoll_cluster_read(zcoll_task_t *task, const char *json);
