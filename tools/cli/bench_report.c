#include "bench_report.h"

#include "arguments.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    const char *op;
    int root;
    double microseconds, algbw, busbw;
} row_t;

static bool is_silent(const report_t *report)
{
    return report->backend->rank != 0;
}

/* The share of the buffer that each rank must move, as nccl-tests defines it. */
static double bus_factor(collective_t collective, int ranks)
{
    const double others = (double)(ranks - 1) / ranks;
    if (collective == ALLREDUCE || collective == ALLREDUCE_GROUPED)
        return 2 * others;
    return has_trait(collective, INPUT_BLOCKS | OUTPUT_BLOCKS) ? others : 1;
}

static void clear_progress(const report_t *report)
{
    if (report->shows_progress)
        fputs("\r\033[K", stderr);
}

void report_begin(report_t *report, const bench_options_t *options, const backend_t *backend)
{
    const char *terminal = getenv("TERM");
    *report = (report_t){.options = options, .backend = backend, .titled = -1};
    if (is_silent(report))
        return;
    report->shows_progress = isatty(STDERR_FILENO) && terminal && strcmp(terminal, "dumb") != 0;
    if (options->json) {
        report->results = json_array();
        return;
    }
    printf("# %s, %d rank%s", backend->library, backend->size, backend->size == 1 ? "" : "s");
    if (backend->link)
        printf(", link %s", backend->link);
    if (options->call.hint != ZCOLL_HINT_AUTO)
        printf(", hint %s", hint_names[options->call.hint]);
    if (options->alloc)
        printf(", buffers from the library");
    printf("%s, %s calls %s\n", options->call.reproducible ? ", reproducible" : "",
           options->async ? "asynchronous" : "blocking",
           options->fresh ? "on fresh input" : "back to back");
    if (backend->gpu)
        printf("# Buffers on %s, where a copy of %zu bytes runs at %.2f GB/s\n", backend->gpu->name,
               backend->gpu->copy_size, backend->gpu->copy_rate / 1e9);
    fflush(stdout);
}

/* The cursor goes back to the margin, so that an error message overwrites the line. */
void report_progress(const report_t *report, const work_t *work, int done, int total)
{
    if (report->shows_progress)
        fprintf(stderr, "\033[K%3d%% %s, %zu B\r", 100 * done / total,
                collective_infos[work->call.collective].name, work_bytes(work));
}

static void print_title(const bench_call_t *call)
{
    printf("#\n# %s", collective_infos[call->collective].name);
    if (call->tensors)
        printf(" of %zu tensors", call->tensor_count);
    if (call->collective != BARRIER)
        fputs(call->in_place ? ", in place" : ", out of place", stdout);
    puts(call->options.bf16_wire ? ", bfloat16 on the wire" : "");
    puts(
        "#       size         count      type   redop    root        time   algbw   busbw  #wrong");
    puts("#        (B)    (elements)                                  (us)  (GB/s)  (GB/s)");
}

static json_t *json_result(const work_t *work, const measurement_t *measurement, const row_t *row)
{
    const bench_call_t *call = &work->call;
    json_t *result = json_object();
    json_object_set_new(result, "collective", json_string(collective_infos[call->collective].name));
    json_object_set_new(result, "size", json_integer((json_int_t)work_bytes(work)));
    json_object_set_new(result, "count", json_integer((json_int_t)work->block));
    json_object_set_new(result, "type", json_string(type_infos[call->type].name));
    json_object_set_new(result, "op", row->op ? json_string(row->op) : json_null());
    json_object_set_new(result, "root", row->root >= 0 ? json_integer(row->root) : json_null());
    json_object_set_new(result, "tensors",
                        json_integer(call->tensors ? (json_int_t)call->tensor_count : 1));
    json_object_set_new(result, "in_place", json_boolean(call->in_place));
    json_object_set_new(result, "bf16_wire", json_boolean(call->options.bf16_wire));
    json_object_set_new(result, "iterations", json_integer(measurement->iterations));
    json_object_set_new(result, "time_us", json_real(row->microseconds));
    json_object_set_new(result, "algbw", json_real(row->algbw));
    json_object_set_new(result, "busbw", json_real(row->busbw));
    json_object_set_new(result, "wrong", json_integer((json_int_t)measurement->wrong));
    return result;
}

void report_result(report_t *report, const work_t *work, const measurement_t *measurement)
{
    const bench_call_t *call = &work->call;
    const double seconds = measurement->seconds;
    row_t row = {
        .op = has_trait(call->collective, REDUCES) ? op_names[call->op] : NULL,
        .root = has_trait(call->collective, FROM_ROOT | TO_ROOT) ? call->root : -1,
        .microseconds = seconds * 1e6,
        .algbw = seconds > 0 ? (double)work_bytes(work) / seconds / 1e9 : 0,
    };
    row.busbw = row.algbw * bus_factor(call->collective, report->backend->size);
    report->rows++;
    report->busbw_total += row.busbw;
    report->wrong += measurement->wrong;
    if (is_silent(report))
        return;
    if (report->results) {
        json_array_append_new(report->results, json_result(work, measurement, &row));
        return;
    }

    clear_progress(report);
    if (report->titled != (int)call->collective)
        print_title(call);
    report->titled = (int)call->collective;
    printf("%12zu  %12zu  %8s  %6s  %6d  %10.2f  %6.2f  %6.2f  %6" PRIu64 "\n", work_bytes(work),
           work->block, type_infos[call->type].name, row.op ? row.op : "none", row.root,
           row.microseconds, row.algbw, row.busbw, measurement->wrong);
    fflush(stdout);
}

void report_skipped(const report_t *report, const work_t *work, const char *reason)
{
    if (is_silent(report))
        return;
    clear_progress(report);
    complain("skipped %s of %zu bytes of %s: %s", collective_infos[work->call.collective].name,
             work_bytes(work), type_infos[work->call.type].name, reason);
}

static void print_json(const report_t *report)
{
    const bench_options_t *options = report->options;
    const char *link = report->backend->link;
    json_t *document = json_object();
    json_object_set_new(document, "library", json_string(report->backend->library));
    json_object_set_new(document, "ranks", json_integer(report->backend->size));
    json_object_set_new(document, "link", link ? json_string(link) : json_null());
    json_object_set_new(document, "hint", json_string(hint_names[options->call.hint]));
    json_object_set_new(document, "reproducible", json_boolean(options->call.reproducible));
    json_object_set_new(document, "async", json_boolean(options->async));
    json_object_set_new(document, "fresh", json_boolean(options->fresh));
    json_object_set_new(document, "alloc", json_boolean(options->alloc));
    const bench_gpu_t *gpu = report->backend->gpu;
    json_object_set_new(document, "gpu",
                        gpu ? json_pack("{sssIsf}", "name", gpu->name, "copy_size",
                                        (json_int_t)gpu->copy_size, "copy_bw", gpu->copy_rate / 1e9)
                            : json_null());
    json_object_set_new(document, "wrong", json_integer((json_int_t)report->wrong));
    json_object_set_new(document, "results", report->results);
    json_dumpf(document, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    putchar('\n');
    json_decref(document);
}

void report_end(report_t *report)
{
    if (is_silent(report))
        return;
    clear_progress(report);
    if (report->results) {
        print_json(report);
    } else {
        printf("#\n# Wrong elements    : %" PRIu64 " %s\n", report->wrong,
               report->wrong ? "FAILED" : "OK");
        printf("# Avg bus bandwidth : %.2f\n",
               report->rows ? report->busbw_total / report->rows : 0);
    }
    fflush(stdout);
}
