/* What `zcoll status` makes of large and odd records, which a stand-in for a broker sends. */
#include "tests/support/command.h"

#include "messages/router.h"
#include "support/basics.h"

#include <poll.h>
#include <stdio.h>
#include <unistd.h>

enum { MANY = 1000, RANKS_A_HOST = 8, LATE = 613, LOST = 77 };

/* Until the command, which asks once, has printed something. */
static void serve(command_t *command, const char *options, const zcoll_record_t *record)
{
    zcoll_secrets_t secrets;
    zcoll_address_t address;
    zcoll_router_t *router;
    void *context = zcoll_context_new();
    assert_int_equal(zcoll_secrets_derive(&secrets, getenv("ZCOLL_TOKEN")), ZCOLL_OK);
    assert_int_equal(zcoll_address_resolve(&address, 1, "127.0.0.1", 0), 1);
    assert_int_equal(zcoll_router_new(&router, context, &secrets, &address, 0), ZCOLL_OK);
    command_start(command, "zcoll status --timeout 100 -b 127.0.0.1:%d %s 2>&1",
                  zcoll_address_port(&address), options);
    struct pollfd output = {.fd = command->out.fd, .events = POLLIN};
    while (poll(&output, 1, 2) == 0)
        for (zcoll_delivery_t delivery; zcoll_router_next(router, &delivery);)
            if (delivery.frame_count > 0)
                zcoll_router_send(router, &delivery.client, 1, record);
    zcoll_router_destroy(router);
    zcoll_context_destroy(context);
    command_finish(command, 0);
}

static zcoll_record_t member_of_many(int rank)
{
    char host[16];
    snprintf(host, sizeof host, "node%d", rank / RANKS_A_HOST);
    zcoll_record_t member = zcoll_record_new(NULL);
    zcoll_record_add_number(&member, "rank", (uint64_t)rank);
    zcoll_record_add_text(&member, "host", host);
    zcoll_record_add_flag(&member, "present", rank != LOST);
    if (rank == LOST)
        zcoll_record_add_text(&member, "how", "was lost");
    zcoll_record_add_text(&member, "call", "allreduce");
    zcoll_record_add_flag(&member, "in_call", rank != LATE);
    zcoll_record_add_number(&member, "silent_ms", rank == LATE ? 7000 : 10);
    zcoll_record_add_ranks(&member, "shm_links", (int[]){1, 2, 3, 9}, 4);
    return member;
}

static zcoll_record_t stall_in_ring(int rank)
{
    zcoll_record_t stall = zcoll_record_new(NULL);
    zcoll_record_add_number(&stall, "rank", (uint64_t)(rank + LATE + 1) % MANY);
    zcoll_record_add_number(&stall, "waits_for", (uint64_t)(rank + LATE) % MANY);
    zcoll_record_add_text(&stall, "call", "allreduce");
    zcoll_record_add_number(&stall, "channel", 0);
    zcoll_record_add_number(&stall, "sequence", 5);
    return stall;
}

static zcoll_record_t metric_of_big_job(int index)
{
    zcoll_record_t metric = zcoll_record_new(NULL);
    zcoll_record_add_text(&metric, "job", "big");
    zcoll_record_add_text(&metric, "role", "evaluator");
    zcoll_record_add_number(&metric, "index", 0);
    zcoll_record_add_text(&metric, "name", index ? "right" : "loss");
    zcoll_record_add_number(&metric, "step", 40);
    zcoll_record_add_number(&metric, "value", (uint64_t)index);
    return metric;
}

static void add_list(zcoll_record_t *record, const char *name, int count,
                     zcoll_record_t (*item_at)(int))
{
    zcoll_record_add_list(record, name, (size_t)count);
    for (int i = 0; i < count; i++) {
        zcoll_record_t item = item_at(i);
        zcoll_record_add_item(record, &item);
    }
}

static zcoll_record_t big_job(int index)
{
    (void)index;
    zcoll_record_t job = zcoll_record_new(NULL);
    zcoll_record_add_text(&job, "job", "big");
    zcoll_record_add_flag(&job, "formed", true);
    zcoll_record_add_number(&job, "generation", 3);
    zcoll_record_add_number(&job, "slowest", 500);
    zcoll_record_add_text(&job, "last_failure", "rank 77 was lost");
    add_list(&job, "members", MANY, member_of_many);
    add_list(&job, "stalls", MANY - 1, stall_in_ring);
    return job;
}

static void a_thousand_ranks_fit_on_a_screen(void **state)
{
    static const char *const lines[] = {
        "job big: 999 of 1000 ranks present, generation 3\n",
        "  last failure: rank 77 was lost\n",
        "  slowest: rank 500\n",
        "  waiting: ranks 0-612,614-999 for rank 613, in allreduce 5 on the world\n",
        "  613   node76  shm 1-3,9             silent for 7 s, after allreduce\n",
        "  77    node9   shm 1-3,9  76         was lost\n",
        "  998    0-76,78-612,614-999\n",
        "  node1  8      8-15\n",
        "  loss    evaluator 0  40    0\n",
        "  right   evaluator 0  40    1\n",
    };
    command_t *command = *state;
    zcoll_record_t status = zcoll_record_new("status");
    add_list(&status, "jobs", 1, big_job);
    add_list(&status, "metrics", 2, metric_of_big_job);
    serve(command, "", &status);
    for (size_t i = 0; i < ZCOLL_COUNT(lines); i++)
        assert_contains(command->out.text, lines[i]);
    assert_in_range(count_occurrences(command->out.text, "\n"), 1, 40);

    serve(command, "--all", &status);
    assert_int_equal(count_occurrences(command->out.text, "shm 1-3,9"), MANY);
    zcoll_record_free(&status);
}

static const char odd_name[] =
    "a\033]0;x\007\n\"\x7f\xc2\x9b\xe2\x80\xae\xff\xc3(\xed\xa0\x80\xc3\xa9";

static zcoll_record_t odd_item(int index)
{
    static const char *const keys[] = {"job",  "role",    "host",       "how",          "name",
                                       "call", "failure", "regrouping", "last_failure", "value"};
    zcoll_record_t item = zcoll_record_new(NULL);
    for (size_t i = 0; i < ZCOLL_COUNT(keys); i++)
        zcoll_record_add_text(&item, keys[i], odd_name);
    zcoll_record_add_number(&item, "rank", index ? INT64_MAX : 0);
    return item;
}

static zcoll_record_t odd_job(int index)
{
    zcoll_record_t job = odd_item(index);
    add_list(&job, "members", 2, odd_item);
    add_list(&job, "newcomers", 1, odd_item);
    add_list(&job, "sets", 1, odd_item);
    add_list(&job, "stalls", 2, odd_item);
    return job;
}

static void names_stay_plain_text(void **state)
{
    command_t *command = *state;
    zcoll_record_t status = zcoll_record_new("status");
    add_list(&status, "jobs", 1, odd_job);
    add_list(&status, "tasks", 1, odd_item);
    add_list(&status, "metrics", 1, odd_item);
    serve(command, "", &status);
    const int names = count_occurrences(
        command->out.text,
        "a\\x1b]0;x\\x07\\x0a\"\\x7f\\u009b\\u202e\ufffd\ufffd(\ufffd\ufffd\ufffd\u00e9");
    assert_true(names >= 20);
    assert_int_equal(count_occurrences(command->out.text, "]0;x"), names);

    serve(command, "--json", &status);
    for (const char *at = command->out.text; *at; at++)
        assert_true(*at == '\n' || (unsigned char)(*at - ' ') <= 0x7f - ' ');
    json_t *document = command_json(command);
    const char *name;
    assert_int_equal(json_unpack(document, "{s[{ss}]}", "jobs", "job", &name), 0);
    assert_string_equal(
        name, "a\033]0;x\007\n\"\x7f\xc2\x9b\xe2\x80\xae\ufffd\ufffd(\ufffd\ufffd\ufffd\u00e9");
    json_decref(document);
    zcoll_record_free(&status);
}

static void every_run_of_a_job_is_shown(void **state)
{
    command_t *command = *state;
    zcoll_record_t status = zcoll_record_new("status");
    add_list(&status, "jobs", 2, odd_job);
    serve(command, "", &status);
    assert_int_equal(count_occurrences(command->out.text, "ranks present"), 2);
    zcoll_record_free(&status);
}

static void fields_of_any_type_reach_the_json(void **state)
{
    static char bytes[] = "\x82\xa4type\xa6status\xa3new\x81\xa1x\x99"
                          "\xc0\xc3\xff\xca\x3f\xc0\x00\x00\xca\x7f\xc0\x00\x00\xca\xff\x80\x00\x00"
                          "\xcf\xff\xff\xff\xff\xff\xff\xff\xff\xc4\x02\x00\xab\xa2\x00z";
    command_t *command = *state;
    serve(command, "--json", &(zcoll_record_t){.bytes = bytes, .size = sizeof bytes - 1});
    json_t *document = command_json(command), *values;
    assert_int_equal(json_unpack(document, "{s[{s{so}}]}", "brokers", "new", "x", &values), 0);
    char *text = json_dumps(values, JSON_COMPACT);
    assert_string_equal(text, "[null,true,-1,1.5,\"NaN\",\"-Infinity\",\"18446744073709551615\","
                              "\"00ab\",\"\ufffdz\"]");
    free(text);
    json_decref(document);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        command_test(a_thousand_ranks_fit_on_a_screen),
        command_test(names_stay_plain_text),
        command_test(every_run_of_a_job_is_shown),
        command_test(fields_of_any_type_reach_the_json),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
