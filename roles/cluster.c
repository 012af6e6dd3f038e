/* Cluster descriptions in the form of TF_CONFIG, and one task's place in them. */
#include "support/basics.h"
#include "support/error.h"

#include <jansson.h>

static const char *const role_names[] = {"chief", "worker", "ps", "evaluator"};

const char *zcoll_role_name(zcoll_role_t role)
{
    return (unsigned)role < ZCOLL_NO_ROLE ? role_names[role] : NULL;
}

static zcoll_role_t role_named(const char *name)
{
    zcoll_role_t role = 0;
    while (role < ZCOLL_NO_ROLE && strcmp(name, role_names[role]) != 0)
        role++;
    return role;
}

/* -1 unless the text is a decimal number. */
static long index_from_text(const char *text)
{
    char *end;
    const long index = strtol(text, &end, 10);
    return end == text || *end || index < 0 || index > INT32_MAX ? -1 : index;
}

/* Templates write 1 as "1" or 1.0. */
static long index_from_json(const json_t *value)
{
    if (json_is_string(value))
        return index_from_text(json_string_value(value));
    const double number = json_is_number(value) ? json_number_value(value) : -1;
    return number >= 0 && number <= INT32_MAX && number == floor(number) ? (long)number : -1;
}

/* With one spelling for each index, a job cannot list a task twice. */
static long index_from_key(const char *key)
{
    const bool plain = strcmp(key, "0") == 0 || (*key >= '1' && *key <= '9');
    return plain ? index_from_text(key) : -1;
}

/* A job as one task sees it. The indices of a sparse job need not be consecutive. */
typedef struct {
    int count;
    int before; /* tasks with a lower index than the wanted one */
    bool has_wanted;
    long first_index;
    const char *first_address;
} job_t;

static zcoll_status_t add_task(job_t *job, const char *name, long index, const json_t *address,
                               long wanted)
{
    if (index < 0 || !json_is_string(address))
        return zcoll_fail(ZCOLL_EINVAL,
                          "the tasks of job \"%s\" must be addresses, in a list or under keys such "
                          "as \"0\" and \"1\"",
                          name);
    if (job->count++ == 0 || index < job->first_index) {
        job->first_index = index;
        job->first_address = json_string_value(address);
    }
    job->before += index < wanted;
    job->has_wanted |= index == wanted;
    return ZCOLL_OK;
}

static zcoll_status_t read_job(job_t *job, const char *name, json_t *tasks, long wanted)
{
    if (!json_is_array(tasks) && !json_is_object(tasks))
        return add_task(job, name, -1, NULL, wanted);
    for (size_t i = 0; i < json_array_size(tasks); i++)
        ZCOLL_TRY(add_task(job, name, (long)i, json_array_get(tasks, i), wanted));
    const char *key;
    json_t *address;
    json_object_foreach(tasks, key, address)
        ZCOLL_TRY(add_task(job, name, index_from_key(key), address, wanted));
    return ZCOLL_OK;
}

static zcoll_status_t read_jobs(job_t jobs[ZCOLL_NO_ROLE], json_t *cluster, long wanted)
{
    if (cluster && !json_is_object(cluster))
        return zcoll_fail(ZCOLL_EINVAL, "\"cluster\" must be an object of jobs");
    const char *name;
    json_t *tasks;
    json_object_foreach(cluster, name, tasks)
    {
        const zcoll_role_t role = role_named(name);
        if (role == ZCOLL_NO_ROLE)
            return zcoll_fail(ZCOLL_EINVAL,
                              "\"%s\" is not a job; the jobs are chief, worker, ps and "
                              "evaluator, in lower case",
                              name);
        ZCOLL_TRY(read_job(&jobs[role], name, tasks, wanted));
    }
    if (jobs[ZCOLL_CHIEF].count > 1 || jobs[ZCOLL_EVALUATOR].count > 1)
        return zcoll_fail(ZCOLL_EINVAL,
                          "a cluster may have one chief and one evaluator, not %d and %d",
                          jobs[ZCOLL_CHIEF].count, jobs[ZCOLL_EVALUATOR].count);
    return ZCOLL_OK;
}

/* The first of these roles that the cluster has. */
static const char *leader_among(const job_t *jobs, bool with_ps)
{
    if (with_ps && jobs[ZCOLL_PS].count)
        return "/job:ps/replica:0/task:0";
    if (jobs[ZCOLL_CHIEF].count)
        return "/job:chief/replica:0/task:0";
    return jobs[ZCOLL_WORKER].count ? "/job:worker/replica:0/task:0" : NULL;
}

static void answer(zcoll_task_t *task, const job_t *jobs)
{
    const job_t *chief = &jobs[ZCOLL_CHIEF], *workers = &jobs[ZCOLL_WORKER];
    const int trainers = chief->count + workers->count;
    const bool empty = trainers + jobs[ZCOLL_PS].count + jobs[ZCOLL_EVALUATOR].count == 0;
    const bool trains = task->role <= ZCOLL_WORKER, evaluates = task->role == ZCOLL_EVALUATOR;
    const bool runs_alone = empty && !evaluates;

    task->id_in_cluster = task->role == ZCOLL_WORKER ? chief->count + workers->before
                          : trains || evaluates      ? 0
                                                     : -1;
    task->worker_count = trains ? trainers : evaluates ? 1 : -1;
    task->is_chief = task->id_in_cluster == 0;
    task->collective_leader = empty || evaluates ? "" : leader_among(jobs, false);
    task->coordination_leader = empty ? "" : leader_among(jobs, true);
    if (trainers && !evaluates)
        zcoll_append(task->leader_address, sizeof task->leader_address, "%s",
                     (chief->count ? chief : workers)->first_address);
    task->saves_checkpoints = runs_alone || (trains && task->is_chief);
    task->loads_checkpoints =
        task->saves_checkpoints || evaluates || (trains && jobs[ZCOLL_PS].count == 0);
}

static zcoll_status_t place_task(zcoll_task_t *task, json_t *root)
{
    if (!json_is_object(root))
        return zcoll_fail(ZCOLL_EINVAL, "it must be a JSON object");
    const json_t *own = json_object_get(root, "task"), *type_field = json_object_get(own, "type");
    const char *type = json_string_value(type_field);
    const long index = index_from_json(json_object_get(own, "index"));
    job_t jobs[ZCOLL_NO_ROLE] = {0};
    ZCOLL_TRY(read_jobs(jobs, json_object_get(root, "cluster"), index));
    *task = (zcoll_task_t){.role = type ? role_named(type) : ZCOLL_NO_ROLE, .index = (int)index};
    if (type_field && !json_is_null(type_field)) {
        if (task->role == ZCOLL_NO_ROLE)
            return zcoll_fail(ZCOLL_EINVAL,
                              "task.type is \"%s\"; it must be chief, worker, ps or evaluator",
                              type ? type : "no text");
        if (index < 0)
            return zcoll_fail(ZCOLL_EINVAL, "task.index must be a whole number from 0 up");
        const job_t *job = &jobs[task->role];
        if (!job->has_wanted && !(task->role == ZCOLL_EVALUATOR && job->count == 0 && index == 0))
            return zcoll_fail(ZCOLL_EINVAL, "the cluster has no %s with index %ld; it lists %d",
                              type, index, job->count);
    }
    answer(task, jobs);
    return ZCOLL_OK;
}

zcoll_status_t zcoll_task_read(zcoll_task_t *task, const char *json)
{
    if (!task)
        return zcoll_fail(ZCOLL_EINVAL, "the place for the task is NULL");
    if (!json && !(json = getenv("TF_CONFIG")))
        json = "";
    size_t length;
    json = zcoll_trim(json, &length);
    json_error_t error;
    json_t *root = json_loads(length ? json : "{}", JSON_REJECT_DUPLICATES, &error);
    if (!root)
        return zcoll_fail(ZCOLL_EINVAL, "it is not JSON: %s (line %d, column %d)", error.text,
                          error.line, error.column);
    const zcoll_status_t status = place_task(task, root);
    json_decref(root);
    return status;
}
