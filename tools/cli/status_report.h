/* A status record, for people. */
#pragma once

#include <jansson.h>

/* Lists that are longer than `limit` are summed up, or cut. */
void report_job(const json_t *job, size_t limit);

/* Those of the record's tasks and metrics that belong to the named job. */
void report_tasks(const json_t *status, const char *job, size_t limit);
void report_metrics(const json_t *status, const char *job, size_t limit);
