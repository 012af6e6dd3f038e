/* The benchmark's table or JSON, and its progress line. Only rank 0 prints. */
#pragma once

#include "bench_timing.h"

#include <jansson.h>

typedef struct {
    const bench_options_t *options;
    const backend_t *backend;
    bool shows_progress;
    int titled; /* the collective that the table has reached */
    int rows;
    double busbw_total;
    uint64_t wrong;
    json_t *results;
} report_t;

void report_begin(report_t *report, const bench_options_t *options, const backend_t *backend);
void report_progress(const report_t *report, const work_t *work, int done, int total);
void report_result(report_t *report, const work_t *work, const measurement_t *measurement);
void report_skipped(const report_t *report, const work_t *work, const char *reason);
void report_end(report_t *report);
