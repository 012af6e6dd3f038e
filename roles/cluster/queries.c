/* Validating a cluster's roles, and one task's place among them. */
#include "roles/cluster/cluster.h"
#include "support/basics.h"

static const char *const role_names[] = {"chief", "worker", "ps", "evaluator"};

const char *zcoll_role_name(zcoll_role_t role)
{
    return (unsigned)role < ZCOLL_NO_ROLE ? role_names[role] : NULL;
}

zcoll_role_t zcoll_role_named(const char *name)
{
    zcoll_role_t role = 0;
    while (role < ZCOLL_NO_ROLE && strcmp(name, role_names[role]) != 0)
        role++;
    return role;
}

static zcoll_cluster_job_t job_of(const zcoll_cluster_t *self, zcoll_role_t role)
{
    return zcoll_cluster_job(self, zcoll_role_name(role));
}

static const char *collective_leader(const zcoll_cluster_t *self)
{
    if (self->view.job_count == 0)
        return "";
    if (job_of(self, ZCOLL_CHIEF).count)
        return "/job:chief/replica:0/task:0";
    return job_of(self, ZCOLL_WORKER).count ? "/job:worker/replica:0/task:0" : NULL;
}

const char *zcoll_coordination_leader(const zcoll_cluster_t *self)
{
    return job_of(self, ZCOLL_PS).count ? "/job:ps/replica:0/task:0" : collective_leader(self);
}

static zcoll_status_t validate(const zcoll_cluster_t *self, zcoll_task_t *task)
{
    const zcoll_cluster_view_t *view = &self->view;
    for (int i = 0; i < view->job_count; i++)
        if (zcoll_role_named(view->jobs[i].name) == ZCOLL_NO_ROLE)
            return zcoll_fail(ZCOLL_EINVAL,
                              "\"%s\" is not a job; the jobs are chief, worker, ps and "
                              "evaluator, in lower case",
                              view->jobs[i].name);

    const char *type = view->task_type;
    *task = (zcoll_task_t){.role = type ? zcoll_role_named(type) : ZCOLL_NO_ROLE,
                           .index = view->task_index ? MAX(*view->task_index, -1) : -1,
                           .position = -1};
    if (type && task->role == ZCOLL_NO_ROLE)
        return zcoll_fail(ZCOLL_EINVAL,
                          "task.type is \"%s\"; it must be chief, worker, ps or evaluator", type);

    const zcoll_cluster_job_t job = job_of(self, task->role);
    const bool is_absent = type && job.count == 0 && task->role != ZCOLL_EVALUATOR;
    const int chiefs = job_of(self, ZCOLL_CHIEF).count;
    const int evaluators = job_of(self, ZCOLL_EVALUATOR).count;
    if (!is_absent && (chiefs > 1 || evaluators > 1))
        return zcoll_fail(ZCOLL_EINVAL,
                          "a cluster may have one chief and one evaluator, not %d and %d", chiefs,
                          evaluators);
    if (!type)
        return ZCOLL_OK;
    if (task->index < 0)
        return zcoll_fail(ZCOLL_EINVAL, "task.index must be a whole number from 0 up");
    const bool is_unlisted_evaluator = !is_absent && job.count == 0 && task->index == 0;
    task->position = is_unlisted_evaluator ? 0 : zcoll_cluster_position(&job, task->index);
    if (task->position < 0)
        return zcoll_fail(ZCOLL_EINVAL, "the cluster has no %s with index %d; it lists %d", type,
                          task->index, job.count);
    return ZCOLL_OK;
}

static void answer(const zcoll_cluster_t *self, zcoll_task_t *task)
{
    const zcoll_cluster_job_t chief = job_of(self, ZCOLL_CHIEF);
    const zcoll_cluster_job_t workers = job_of(self, ZCOLL_WORKER);
    const int trainers = chief.count + workers.count;
    const bool trains = task->role <= ZCOLL_WORKER, evaluates = task->role == ZCOLL_EVALUATOR;
    const bool runs_alone = self->view.job_count == 0 && !evaluates;

    task->id_in_cluster = task->role == ZCOLL_WORKER ? chief.count + task->position
                          : trains || evaluates      ? 0
                                                     : -1;
    task->worker_count = trains ? trainers : evaluates ? 1 : -1;
    task->is_chief = task->id_in_cluster == 0;
    task->collective_leader = evaluates ? "" : collective_leader(self);
    task->coordination_leader = self->view.coordination_leader;
    if (trainers && !evaluates)
        zcoll_append(task->leader_address, sizeof task->leader_address, "%s",
                     (chief.count ? chief : workers).addresses[0]);
    task->saves_checkpoints = runs_alone || (trains && task->is_chief);
    task->loads_checkpoints =
        task->saves_checkpoints || evaluates || (trains && job_of(self, ZCOLL_PS).count == 0);
}

zcoll_status_t zcoll_cluster_task(const zcoll_cluster_t *self, zcoll_task_t *task)
{
    if (!self || !task)
        return zcoll_fail(ZCOLL_EINVAL, "the cluster or the place for the task is NULL");
    ZCOLL_TRY(zcoll_cluster_blame(self, validate(self, task)));
    answer(self, task);
    return ZCOLL_OK;
}

zcoll_status_t zcoll_task_read(zcoll_task_t *task, const char *json)
{
    zcoll_cluster_t *cluster;
    ZCOLL_TRY(zcoll_cluster_new(
        &cluster, &(zcoll_cluster_spec_t){.json = json ? json : getenv("TF_CONFIG")}));
    const zcoll_status_t status = zcoll_cluster_task(cluster, task);
    zcoll_cluster_destroy(&cluster);
    return status;
}
