/* One JSON object from a text, a file or TF_CONFIG, with the caller's settings laid over it. */
#include "roles/cluster/cluster.h"
#include "support/basics.h"

#include <errno.h>

enum { MAX_FILE_MIB = 16 };

static zcoll_status_t parse(zcoll_cluster_t *self, const char *text)
{
    size_t length;
    const char *start = zcoll_trim(text, &length);
    /* Blank lines before it stay, so that a message gives the line that an editor shows. */
    while (start > text && strchr(" \t\r\n", start[-1]))
        start--;
    json_error_t error;
    self->root =
        json_loads(length ? start : "{}", JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &error);
    if (!self->root)
        return zcoll_fail(ZCOLL_EINVAL, "it is not JSON: %s (line %d, column %d)", error.text,
                          error.line, error.column);
    return json_is_object(self->root) ? ZCOLL_OK
                                      : zcoll_fail(ZCOLL_EINVAL, "it must be a JSON object");
}

static zcoll_status_t parse_file(zcoll_cluster_t *self, const char *path, char *text, size_t limit)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return zcoll_fail(ZCOLL_EINVAL, "%s", strerror(errno));
    const size_t size = fread(text, 1, limit + 1, file);
    const int error = ferror(file) ? errno : 0;
    (void)fclose(file);
    if (error)
        return zcoll_fail(ZCOLL_EINVAL, "%s", strerror(error));
    text[size] = '\0';
    if (size > limit || strlen(text) != size)
        return zcoll_fail(ZCOLL_EINVAL, "it must be UTF-8 text (not UTF-16) of at most %d MiB",
                          MAX_FILE_MIB);
    size_t length;
    zcoll_trim(text, &length);
    return length ? parse(self, text) : zcoll_fail(ZCOLL_EINVAL, "it is empty");
}

static zcoll_status_t read_source(zcoll_cluster_t *self, const zcoll_cluster_spec_t *spec)
{
    if (spec->json)
        return parse(self, spec->json);
    const char *variable = getenv("TF_CONFIG");
    if (!spec->file && !variable)
        return parse(self, "");
    if (!(self->source = strdup(spec->file ? spec->file : "TF_CONFIG")))
        return zcoll_out_of_memory();
    if (!spec->file)
        return parse(self, variable);
    const size_t limit = MAX_FILE_MIB * ZCOLL_MIB;
    char *text = malloc(limit + 2);
    const zcoll_status_t status =
        text ? parse_file(self, spec->file, text, limit) : zcoll_out_of_memory();
    free(text);
    return status;
}

/* Unknown keys are ignored, but a known one misspelt would quietly turn a cluster into lone tasks.
 */
static zcoll_status_t check_spelling(json_t *object, const char *wanted)
{
    if (json_object_get(object, wanted))
        return ZCOLL_OK;
    const char *key;
    const json_t *value;
    json_object_foreach(object, key, value)
    {
        size_t length;
        const char *word = zcoll_trim(key, &length);
        if (length == strlen(wanted) && strncasecmp(word, wanted, length) == 0)
            return zcoll_fail(ZCOLL_EINVAL, "the key \"%s\" must be written \"%s\"", key, wanted);
        if (strcmp(wanted, "cluster") == 0 && zcoll_role_named(key) != ZCOLL_NO_ROLE &&
            (json_is_array(value) || json_is_object(value)))
            return zcoll_fail(ZCOLL_EINVAL, "job \"%s\" must be inside {\"cluster\": {...}}", key);
    }
    return ZCOLL_OK;
}

static zcoll_status_t check_keys(json_t *root)
{
    json_t *task = json_object_get(root, "task");
    if (task && !json_is_null(task) && !json_is_object(task))
        return zcoll_fail(ZCOLL_EINVAL, "\"task\" must be an object with a type and an index");
    ZCOLL_TRY(check_spelling(root, "cluster"));
    ZCOLL_TRY(check_spelling(root, "task"));
    ZCOLL_TRY(check_spelling(task, "type"));
    return check_spelling(task, "index");
}

/* Takes the value. */
static zcoll_status_t put(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) == 0
               ? ZCOLL_OK
               : zcoll_fail(ZCOLL_EINVAL, "a name or address is NULL, or is not UTF-8");
}

static zcoll_status_t put_job(json_t *jobs, const zcoll_cluster_job_t *job)
{
    if (!job->name || job->count < 0 || (job->count && !job->addresses))
        return zcoll_fail(ZCOLL_EINVAL, "a job needs a name and a list of addresses");
    if (json_object_get(jobs, job->name))
        return zcoll_fail(ZCOLL_EINVAL, "job \"%s\" is listed twice", job->name);
    json_t *tasks = json_object();
    ZCOLL_TRY(put(jobs, job->name, tasks));
    for (int i = 0; i < job->count; i++) {
        char key[16];
        snprintf(key, sizeof key, "%d", job->indices ? job->indices[i] : i);
        if (json_object_get(tasks, key))
            return zcoll_fail(ZCOLL_EINVAL, "job \"%s\" lists task %s twice", job->name, key);
        ZCOLL_TRY(put(tasks, key, json_string(job->addresses[i])));
    }
    return ZCOLL_OK;
}

zcoll_status_t zcoll_cluster_load(zcoll_cluster_t *self, const zcoll_cluster_spec_t *spec)
{
    ZCOLL_TRY(read_source(self, spec));
    json_t *root = self->root;
    ZCOLL_TRY(check_keys(root));
    if (spec->jobs) {
        ZCOLL_TRY(put(root, "cluster", json_object()));
        for (int i = 0; i < spec->job_count; i++)
            ZCOLL_TRY(put_job(json_object_get(root, "cluster"), &spec->jobs[i]));
    }
    if (!json_is_object(json_object_get(root, "task")))
        ZCOLL_TRY(put(root, "task", json_object()));
    json_t *task = json_object_get(root, "task");
    if (spec->task_type)
        ZCOLL_TRY(put(task, "type", json_string(spec->task_type)));
    if (spec->task_index)
        ZCOLL_TRY(put(task, "index", json_integer(*spec->task_index)));
    return spec->rpc_layer ? put(root, "rpc_layer", json_string(spec->rpc_layer)) : ZCOLL_OK;
}

zcoll_status_t zcoll_cluster_blame(const zcoll_cluster_t *self, zcoll_status_t status)
{
    return status != ZCOLL_OK && self->source
               ? zcoll_fail(status, "%s: %s", self->source, zcoll_last_error())
               : status;
}
