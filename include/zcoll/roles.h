/* Clusters that are described as in TF_CONFIG, and a task's place in one. Part of <zcoll.h>;
 * include that. */
#ifndef ZCOLL_ROLES_H
#define ZCOLL_ROLES_H

#include "../zcoll.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The description. Reading it does not check roles. ---- */

typedef struct zcoll_cluster zcoll_cluster_t;

typedef struct {
    const char *name;
    const char *const *addresses;
    int count;
    const int *indices; /* of the tasks; NULL: 0, 1, ... */
} zcoll_cluster_job_t;

/* The description is `json`, else the content of `file`, else the variable TF_CONFIG; a blank text
 * or variable is {}. Each other field that is set overrides it. */
typedef struct {
    const char *json, *file;
    const zcoll_cluster_job_t *jobs; /* in place of all the jobs */
    int job_count;
    const char *task_type;
    const int *task_index;
    const char *rpc_layer;
} zcoll_cluster_spec_t;

/* `spec` may be NULL, and is copied. A message begins with the file's or the variable's name. */
ZCOLL_API zcoll_status_t zcoll_cluster_new(zcoll_cluster_t **cluster,
                                           const zcoll_cluster_spec_t *spec);

/* Accepts an empty handle. */
ZCOLL_API void zcoll_cluster_destroy(zcoll_cluster_t **cluster);

/* What a cluster holds, for as long as it lives. NULL stands for "none". */
typedef struct {
    const zcoll_cluster_job_t *jobs; /* those that have tasks, each with ascending `indices` */
    int job_count;
    const char *task_type;
    const int *task_index;
    const char *rpc_layer;

    /* `session_master`; else "" with at most one task; else this task's address after the
     * rpc_layer and "://". */
    const char *master;
    const char *coordination_leader; /* as in zcoll_task_t, which a cluster may fail to give */
} zcoll_cluster_view_t;

ZCOLL_API const zcoll_cluster_view_t *zcoll_cluster_view(const zcoll_cluster_t *cluster);

/* A job that is absent has a count of 0; a task that is absent has the address NULL. */
ZCOLL_API zcoll_cluster_job_t zcoll_cluster_job(const zcoll_cluster_t *cluster, const char *name);
ZCOLL_API const char *zcoll_cluster_address(const zcoll_cluster_t *cluster, const char *job,
                                            int index);

/* ---- Roles ---- */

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

    int position; /* among its job's tasks: the index, unless the job is sparse */
} zcoll_task_t;

/* Validate the cluster and its task, and answer the queries. */
ZCOLL_API zcoll_status_t zcoll_cluster_task(const zcoll_cluster_t *cluster, zcoll_task_t *task);

/* The same in one step, from a text; NULL stands for the variable TF_CONFIG. */
ZCOLL_API zcoll_status_t zcoll_task_read(zcoll_task_t *task, const char *json);

/* "chief" and so on; NULL for ZCOLL_NO_ROLE. */
ZCOLL_API const char *zcoll_role_name(zcoll_role_t role);

/* A barrier over the chief and the workers, which are the world. ZCOLL_EINVAL on an evaluator,
 * which could never wait for them. Trainers of a parameter server have zcoll_ps_barrier(). */
ZCOLL_API zcoll_status_t zcoll_wait_for_workers(zcoll_device_t *device,
                                                const zcoll_options_t *options);

#ifdef __cplusplus
}
#endif

#endif
