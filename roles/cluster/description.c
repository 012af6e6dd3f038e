/* The jobs, task and addresses that a description holds, whatever their names. */
#include "roles/cluster/cluster.h"
#include "support/basics.h"

/* NULL for null too. */
static json_t *field(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static bool int_from_text(const char *text, int *number)
{
    size_t length;
    text = zcoll_trim(text, &length);
    char *end;
    const long wide = strtol(text, &end, 10);
    *number = (int)wide;
    return length > 0 && end == text + length && *number == wide;
}

/* Templates write 1 as "1" or 1.0. */
static bool int_from_json(const json_t *value, int *number)
{
    if (json_is_string(value))
        return int_from_text(json_string_value(value), number);
    const double real = json_number_value(value);
    if (!json_is_number(value) || fabs(real) > INT32_MAX || real != floor(real))
        return false;
    *number = (int)real;
    return true;
}

/* With one spelling for each index, a job cannot list a task twice. */
static bool index_from_key(const char *key, int *index)
{
    return !key[strspn(key, "0123456789")] && (*key != '0' || !key[1]) && int_from_text(key, index);
}

static zcoll_status_t bad_tasks(const char *job)
{
    return zcoll_fail(ZCOLL_EINVAL,
                      "the tasks of job \"%s\" must be addresses, in a list or under keys such as "
                      "\"0\" and \"1\"",
                      job);
}

static zcoll_status_t read_tasks(zcoll_cluster_job_t *job, json_t *tasks)
{
    int *indices = calloc((size_t)job->count, sizeof *indices);
    const char **addresses = calloc((size_t)job->count, sizeof *addresses);
    job->indices = indices;
    job->addresses = addresses;
    if (!indices || !addresses)
        return zcoll_out_of_memory();

    int *next = indices;
    for (void *at = json_object_iter(tasks); at; at = json_object_iter_next(tasks, at))
        if (!index_from_key(json_object_iter_key(at), next++))
            return bad_tasks(job->name);
    qsort(indices, (size_t)(next - indices), sizeof *indices, zcoll_compare_ints);
    for (int i = 0; i < job->count; i++) {
        const json_t *address = json_array_get(tasks, (size_t)i);
        if (address) {
            indices[i] = i;
        } else {
            char key[16];
            snprintf(key, sizeof key, "%d", indices[i]);
            address = json_object_get(tasks, key);
        }
        if (!(addresses[i] = json_string_value(address)))
            return bad_tasks(job->name);
    }
    return ZCOLL_OK;
}

static zcoll_status_t read_jobs(zcoll_cluster_t *self, json_t *jobs)
{
    if (jobs && !json_is_object(jobs))
        return zcoll_fail(ZCOLL_EINVAL, "\"cluster\" must be an object of jobs");
    if (!(self->view.jobs = self->jobs = calloc(json_object_size(jobs) + 1, sizeof *self->jobs)))
        return zcoll_out_of_memory();
    const char *name;
    json_t *tasks;
    json_object_foreach(jobs, name, tasks)
    {
        if (!json_is_array(tasks) && !json_is_object(tasks))
            return bad_tasks(name);
        const int count = (int)(json_array_size(tasks) + json_object_size(tasks));
        if (count == 0)
            continue;
        zcoll_cluster_job_t *job = &self->jobs[self->view.job_count++];
        *job = (zcoll_cluster_job_t){.name = name, .count = count};
        ZCOLL_TRY(read_tasks(job, tasks));
    }
    return ZCOLL_OK;
}

static zcoll_status_t read_task(zcoll_cluster_t *self, const json_t *task)
{
    const json_t *type = field(task, "type"), *index = field(task, "index");
    if (type) {
        self->task_type = json_is_string(type) ? strdup(json_string_value(type))
                                               : json_dumps(type, JSON_ENCODE_ANY);
        if (!(self->view.task_type = self->task_type))
            return zcoll_out_of_memory();
    }
    if (index && !int_from_json(index, &self->task_index))
        return zcoll_fail(ZCOLL_EINVAL, "task.index must be a whole number from 0 up");
    self->view.task_index = index ? &self->task_index : NULL;
    return ZCOLL_OK;
}

static zcoll_status_t read_text(const json_t *root, const char *key, const char **text)
{
    *text = json_string_value(field(root, key));
    return *text || !field(root, key) ? ZCOLL_OK
                                      : zcoll_fail(ZCOLL_EINVAL, "\"%s\" must be a text", key);
}

static zcoll_status_t find_master(zcoll_cluster_t *self)
{
    zcoll_cluster_view_t *view = &self->view;
    ZCOLL_TRY(read_text(self->root, "session_master", &view->master));
    if (!view->master && (view->job_count == 0 || (view->job_count == 1 && view->jobs->count == 1)))
        view->master = "";
    const char *own =
        view->task_index ? zcoll_cluster_address(self, view->task_type, *view->task_index) : NULL;
    if (view->master || !own)
        return ZCOLL_OK;
    const char *scheme = view->rpc_layer ? view->rpc_layer : "";
    char *master;
    if (asprintf(&master, "%s%s%s", scheme, *scheme ? "://" : "", own) < 0)
        return zcoll_out_of_memory();
    view->master = self->master = master;
    return ZCOLL_OK;
}

static zcoll_status_t read_description(zcoll_cluster_t *self, const zcoll_cluster_spec_t *spec)
{
    ZCOLL_TRY(zcoll_cluster_load(self, spec));
    ZCOLL_TRY(read_jobs(self, field(self->root, "cluster")));
    ZCOLL_TRY(read_task(self, field(self->root, "task")));
    ZCOLL_TRY(read_text(self->root, "rpc_layer", &self->view.rpc_layer));
    self->view.coordination_leader = zcoll_coordination_leader(self);
    return find_master(self);
}

zcoll_status_t zcoll_cluster_new(zcoll_cluster_t **cluster, const zcoll_cluster_spec_t *spec)
{
    static const zcoll_cluster_spec_t from_variable = {0};
    if (!cluster)
        return zcoll_fail(ZCOLL_EINVAL, "the place for the cluster is NULL");
    if (!(*cluster = calloc(1, sizeof **cluster)))
        return zcoll_out_of_memory();
    const zcoll_status_t status =
        zcoll_cluster_blame(*cluster, read_description(*cluster, spec ? spec : &from_variable));
    if (status != ZCOLL_OK)
        zcoll_cluster_destroy(cluster);
    return status;
}

void zcoll_cluster_destroy(zcoll_cluster_t **cluster)
{
    if (!cluster || !*cluster)
        return;
    zcoll_cluster_t *self = *cluster;
    for (int i = 0; i < self->view.job_count; i++) {
        free((void *)self->jobs[i].addresses);
        free((void *)self->jobs[i].indices);
    }
    free(self->jobs);
    free(self->source);
    free(self->task_type);
    free(self->master);
    json_decref(self->root);
    free(self);
    *cluster = NULL;
}

const zcoll_cluster_view_t *zcoll_cluster_view(const zcoll_cluster_t *self)
{
    return self ? &self->view : NULL;
}

zcoll_cluster_job_t zcoll_cluster_job(const zcoll_cluster_t *self, const char *name)
{
    for (int i = 0; self && name && i < self->view.job_count; i++)
        if (strcmp(self->jobs[i].name, name) == 0)
            return self->jobs[i];
    return (zcoll_cluster_job_t){.name = name};
}

int zcoll_cluster_position(const zcoll_cluster_job_t *job, int index)
{
    const int *found = job->count ? bsearch(&index, job->indices, (size_t)job->count, sizeof index,
                                            zcoll_compare_ints)
                                  : NULL;
    return found ? (int)(found - job->indices) : -1;
}

const char *zcoll_cluster_address(const zcoll_cluster_t *self, const char *job, int index)
{
    const zcoll_cluster_job_t found = zcoll_cluster_job(self, job);
    const int position = zcoll_cluster_position(&found, index);
    return position < 0 ? NULL : found.addresses[position];
}
