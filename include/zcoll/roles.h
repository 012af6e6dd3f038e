/* A task's place in a cluster that is described as in TF_CONFIG. Part of <zcoll.h>; include that.
 */
#ifndef ZCOLL_ROLES_H
#define ZCOLL_ROLES_H

#include "../zcoll.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { ZCOLL_CHIEF, ZCOLL_WORKER, ZCOLL_PS, ZCOLL_EVALUATOR, ZCOLL_NO_ROLE } zcoll_role_t;

/* A question that has no answer for this task gets -1 or NULL. */
typedef struct {
    zcoll_role_t role;
    int index;
    bool is_chief; /* also worker 0 where there is no chief, and the evaluator */

    /* The chief and the workers count as one cluster, in that order; the evaluator as its own. */
    int id_in_cluster, worker_count;

    /* Such as "/job:chief/replica:0/task:0"; "" where none is needed. The texts are static. */
    const char *collective_leader, *coordination_leader;
    char leader_address[ZCOLL_MAX_NAME + 9]; /* of the collective leader, or "" */

    /* The chief saves. With ps tasks it alone loads; without, every worker does. */
    bool saves_checkpoints, loads_checkpoints;
} zcoll_task_t;

/* Parse and validate a description; NULL stands for the variable TF_CONFIG. */
ZCOLL_API zcoll_status_t zcoll_task_read(zcoll_task_t *task, const char *json);

/* "chief" and so on; NULL for ZCOLL_NO_ROLE. */
ZCOLL_API const char *zcoll_role_name(zcoll_role_t role);

#ifdef __cplusplus
}
#endif

#endif
