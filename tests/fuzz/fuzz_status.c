/* A status record, as one value, on its way through JSON to the report of `zcoll status`. */
#include "messages/record_json.h"
#include "tests/fuzz/fuzz.h"
#include "tools/cli/status_report.h"
#include "tools/cli/status_text.h"

enum { ROWS = 2 };

static void print_report(const json_t *status)
{
    json_t *job;
    for_each_item(job, json_object_get(status, "jobs")) {
        report_job(job, ROWS);
        report_job(job, INT32_MAX);
        report_tasks(status, text_in(job, "job"), ROWS);
        report_metrics(status, text_in(job, "job"), ROWS);
    }
}

static void check_report(const json_t *status)
{
    char *report;
    size_t size;
    FILE *const screen = stdout;
    require(stdout = open_memstream(&report, &size));
    print_report(status);
    fclose(stdout);
    stdout = screen;
    for (script_t text = {report, report + size}, line; script_line(&text, &line);) {
        char *printed = script_text(&line);
        if (*printed)
            require_message(printed);
        free(printed);
    }
    free(report);
}

void fuzz_one(script_t input)
{
    zcoll_record_t record = script_value(&input);
    msgpack_zone *zone = msgpack_zone_new(1024);
    msgpack_object object;
    if (zcoll_unpack(&object, zone, record.bytes, record.size)) {
        char *text = zcoll_json_of(&object);
        json_t *status = json_loads(text, JSON_DECODE_ANY, NULL);
        require(status);
        check_report(status);
        json_decref(status);
        free(text);
    }
    msgpack_zone_free(zone);
    zcoll_record_free(&record);
}

#define MEMBER(rank, more)                                                                         \
    "{ rank " #rank " role worker host h pid 7 calls 9 call allreduce channel 0 " more " } "

void fuzz_add_seeds(void)
{
    /* clang-format off */
    fuzz_seed("{ jobs [ { job j formed true generation 1 elastic true regrouping rank slowest 1 "
              "last_failure \x1b[2J members [ "
              MEMBER(0, "present true in_call true waiting_percent 90 shm_links [ 1 2 ]")
              MEMBER(1, "present true silent_ms 9000 debugged true ready true tcp_links [ 0 ]")
              MEMBER(2, "present false how left")
              "] newcomers [ { host h pid 8 } ] "
              "sets [ { id 1 channel 1 name \xff\xe2\x80\xae ranks [ 0 2 ] failure why } ] "
              "stalls [ { rank 0 waits_for 1 call allreduce channel 0 sequence 4 } "
              "{ rank 1 waits_for 0 call barrier channel 1 sequence 0 } ] } ] }");
    fuzz_seed("{ jobs [ { job j members [ ] } ] "
              "tasks [ { job j role ps index 0 host h pid 7 present true epoch 1 checkpoint c } "
              "{ job j role worker index 0 finished true how left } ] "
              "metrics [ { job j role evaluator index 0 name loss step 3 value 2.5 } ] }");
    /* clang-format on */
    fuzz_seed("! \x82\xa1x\xca\x7f\xc0\x01\x01\x01\xc4\x01x");
}
