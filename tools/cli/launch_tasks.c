#include "launch_tasks.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

enum { DEFAULT_RESTARTS = 3 };

bool has_roles(const launch_t *launch)
{
    return launch->chief || launch->ps > 0 || launch->evaluator;
}

int task_count(const launch_t *launch)
{
    return launch->size + launch->spares + launch->ps + launch->evaluator;
}

static task_t place_of(const launch_t *launch, int number)
{
    const int first_ps = launch->size + launch->spares;
    if (number == 0 && launch->chief)
        return (task_t){.role = ZCOLL_CHIEF, .size = launch->size, .trains = true};
    if (number < first_ps)
        return (task_t){.role = ZCOLL_WORKER,
                        .index = number - launch->chief,
                        .rank = number,
                        .size = number < launch->size ? launch->size : 0,
                        .trains = true};
    const int index = number - first_ps;
    if (index < launch->ps)
        return (task_t){.role = ZCOLL_PS, .index = index, .rank = index, .size = launch->ps};
    return (task_t){.role = ZCOLL_EVALUATOR, .size = 1};
}

task_t task_numbered(const launch_t *launch, int number)
{
    task_t task = place_of(launch, number);
    const char *role = zcoll_role_name(task.role);
    if (task.size == 0)
        snprintf(task.name, sizeof task.name, "spare %d", number - launch->size);
    else if (!has_roles(launch))
        snprintf(task.name, sizeof task.name, "rank %d", number);
    else if (task.role == ZCOLL_CHIEF || task.role == ZCOLL_EVALUATOR)
        snprintf(task.name, sizeof task.name, "%s", role);
    else
        snprintf(task.name, sizeof task.name, "%s %d", role, task.index);

    if (task.size == 0 || has_roles(launch))
        snprintf(task.label, sizeof task.label, "%s", task.name);
    else
        snprintf(task.label, sizeof task.label, "%d", number);
    return task;
}

/* Where there is no chief, worker 0 does its work. */
static bool leads_ps_job(const launch_t *launch, const task_t *task)
{
    return launch->ps > 0 && task->trains && task->rank == 0;
}

/* A shell that wraps the program turns its SIGKILL into a status. */
static bool was_killed(int wait_status)
{
    return WIFSIGNALED(wait_status) || WEXITSTATUS(wait_status) == 128 + SIGKILL;
}

int task_restart_limit(const launch_t *launch, const task_t *task)
{
    if (!task->trains || leads_ps_job(launch, task))
        return launch->restarts < 0 ? DEFAULT_RESTARTS : launch->restarts;
    return launch->elastic && launch->restarts > 0 ? launch->restarts : 0;
}

/* A program that gives up by itself would do so again, unless it did because it was evicted. */
bool task_merits_restart(const launch_t *launch, const task_t *task, int wait_status)
{
    return was_killed(wait_status) || (launch->elastic && task->trains);
}

bool task_is_dispensable(const launch_t *launch, const task_t *task, int wait_status)
{
    if (!task->trains || leads_ps_job(launch, task))
        return task->role == ZCOLL_EVALUATOR;
    return launch->elastic || (launch->ps > 0 && was_killed(wait_status));
}
