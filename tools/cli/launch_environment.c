#include "launch_environment.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

/* NULL removes it, since this job may have been started by a task of another. */
static bool export_text(const char *name, const char *value)
{
    return (value ? setenv(name, value, 1) : unsetenv(name)) == 0;
}

static bool export_number(const char *name, int value, bool wanted)
{
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    return export_text(name, wanted ? text : NULL);
}

/* Tasks meet through the broker, so these addresses are only there to be counted. */
static void add_job(json_t *cluster, zcoll_role_t role, int count)
{
    if (count == 0)
        return;
    json_t *addresses = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(addresses, json_string("localhost:0"));
    json_object_set_new(cluster, zcoll_role_name(role), addresses);
}

static bool export_tf_config(const launch_t *launch, const task_t *task)
{
    json_t *cluster = json_object();
    add_job(cluster, ZCOLL_CHIEF, launch->chief);
    add_job(cluster, ZCOLL_WORKER, launch->size - launch->chief);
    add_job(cluster, ZCOLL_PS, launch->ps);
    add_job(cluster, ZCOLL_EVALUATOR, launch->evaluator);
    json_t *description = json_pack("{so s{ss si}}", "cluster", cluster, "task", "type",
                                    zcoll_role_name(task->role), "index", task->index);
    char *text = json_dumps(description, JSON_COMPACT);
    const bool exported = text && export_text("TF_CONFIG", text);
    free(text);
    json_decref(description);
    return exported;
}

static bool export_roles(const launch_t *launch, const task_t *task)
{
    const bool roles = has_roles(launch);
    return export_text("ZCOLL_ROLE", roles ? zcoll_role_name(task->role) : NULL) &&
           export_number("ZCOLL_PS", launch->ps, roles) &&
           export_number("ZCOLL_TRAINERS", launch->size, roles) &&
           (!roles || export_tf_config(launch, task)) &&
           (!launch->checkpoints || export_text("ZCOLL_CHECKPOINTS", launch->checkpoints));
}

static bool export_elasticity(const launch_t *launch, const task_t *task)
{
    return !launch->elastic ||
           (export_text("ZCOLL_ELASTIC", task->trains ? "on" : NULL) &&
            (!launch->min_size || export_number("ZCOLL_MIN_SIZE", launch->min_size, true)) &&
            (!launch->max_size || export_number("ZCOLL_MAX_SIZE", launch->max_size, true)));
}

bool environment_export(const launch_t *launch, const task_t *task, const broker_access_t *broker,
                        int restarts)
{
    return export_text("ZCOLL_BROKER", broker->address) &&
           export_text("ZCOLL_TOKEN", broker->token) && export_text("ZCOLL_JOB", "default") &&
           export_number("ZCOLL_RANK", task->rank, task->size > 0) &&
           export_number("ZCOLL_SIZE", task->size, task->size > 0) &&
           export_number("ZCOLL_RESTARTS", restarts, true) && export_roles(launch, task) &&
           export_elasticity(launch, task);
}
