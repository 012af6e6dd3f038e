#include "bench_sweep.h"

#include "arguments.h"
#include "bench_report.h"
#include "bench_serve.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_CALLS = COLLECTIVE_COUNT * TYPE_COUNT * OP_COUNT };

static bool is_wanted(const bench_options_t *options, int collective, int type, int op)
{
    if (!is_chosen(options->collectives, collective) || !is_chosen(options->types, type) ||
        !is_chosen(options->ops, op))
        return false;
    if (has_trait(collective, REDUCES))
        return op_applies(op, type);
    return op == __builtin_ctz(options->ops) &&
           (collective != BARRIER || type == __builtin_ctz(options->types));
}

static int list_calls(const bench_options_t *options, bench_call_t *calls)
{
    int count = 0;
    for (int collective = 0; collective < COLLECTIVE_COUNT; collective++)
        for (int type = 0; type < TYPE_COUNT; type++)
            for (int op = 0; op < OP_COUNT; op++)
                if (is_wanted(options, collective, type, op))
                    calls[count++] = work_call_for(options, collective, type, op);
    return count;
}

static void sweep_sizes(report_t *report, const bench_call_t *call, int calls_done, int call_count)
{
    const bench_options_t *options = report->options;
    size_t previous_block = SIZE_MAX;
    for (int i = 0; i < options->size_count; i++) {
        const size_t block = work_block_for(call, report->backend->size, options->sizes[i]);
        if (block == previous_block)
            continue;
        previous_block = block;

        work_t work;
        work_init(&work, call, report->backend, options->tensors, block);
        report_progress(report, &work, calls_done * options->size_count + i,
                        call_count * options->size_count);
        const char *refusal = backend_prepare(&work.call);
        if (refusal) {
            report_skipped(report, &work, refusal);
        } else {
            const measurement_t measurement = measure(&work, options);
            report_result(report, &work, &measurement);
        }
        work_free(&work);
    }
}

int bench_sweep(const bench_options_t *options)
{
    if (options->serve)
        return bench_serve(options);
    const backend_t backend = backend_open(options);
    bench_options_check_root(options, backend.size);
    if (options->cuda && !backend.gpu)
        fail_usage("%s is timed on the CPU only", backend.library);

    report_t report;
    report_begin(&report, options, &backend);
    bench_call_t *calls = allocate(MAX_CALLS, sizeof *calls);
    const int call_count = list_calls(options, calls);
    for (int i = 0; i < call_count; i++)
        sweep_sizes(&report, &calls[i], i, call_count);
    free(calls);
    report_end(&report);
    if (report.wrong > 0 && backend.rank == 0)
        complain("%" PRIu64 " elements were wrong", report.wrong);

    /* Some launchers end the job at the first failing exit, even if rank 0 is still printing. */
    backend_barrier();
    backend_close();
    return report.wrong > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
