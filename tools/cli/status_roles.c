/* The report on a job's tasks and on the metrics that they have sent. */
#include "status_report.h"
#include "status_text.h"

#include <stdlib.h>
#include <string.h>

static bool belongs(const json_t *item, const char *job)
{
    return strcmp(text_in(item, "job"), job) == 0;
}

static phrase_t task_name(const json_t *item)
{
    return phrase("%s %s", text_in(item, "role"), value_in(item, "index").text);
}

static const char *state_of(const json_t *task)
{
    if (flag_in(task, "finished"))
        return "finished";
    if (*text_in(task, "how"))
        return text_in(task, "how");
    return flag_in(task, "present") ? "running" : "absent";
}

/* By the alphabet, workers come last; and they are what a long list should lose. */
static int compare_tasks(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    const int by_role = strcmp(text_in(a, "role"), text_in(b, "role"));
    const json_int_t first = number_in(a, "index"), second = number_in(b, "index");
    return by_role ? by_role : (first > second) - (first < second);
}

void report_tasks(const json_t *status, const char *job, size_t limit)
{
    const json_t *all = json_object_get(status, "tasks"), *task;
    const json_t **tasks = allocate(json_array_size(all), sizeof *tasks);
    size_t count = 0;
    for_each_item(task, all)
        if (belongs(task, job))
            tasks[count++] = task;
    qsort(tasks, count, sizeof *tasks, compare_tasks);

    json_t *rows = json_array();
    table_add(rows, "TASK", "HOST", "PID", "EPOCH", "CHECKPOINT", "STATE", NULL);
    for (size_t i = 0; i < count; i++) {
        task = tasks[i];
        table_add(rows, task_name(task).text, text_in(task, "host"), value_in(task, "pid").text,
                  value_in(task, "epoch").text, value_in(task, "checkpoint").text, state_of(task),
                  NULL);
    }
    free(tasks);
    print_table(rows, limit);
}

void report_metrics(const json_t *status, const char *job, size_t limit)
{
    json_t *rows = json_array();
    table_add(rows, "METRIC", "FROM", "STEP", "VALUE", NULL);
    const json_t *metric;
    for_each_item(metric, json_object_get(status, "metrics"))
        if (belongs(metric, job))
            table_add(rows, text_in(metric, "name"), task_name(metric).text,
                      value_in(metric, "step").text, value_in(metric, "value").text, NULL);
    print_table(rows, limit);
}
