/* The role queries, through `zcoll cluster`. */
#include "tests/support/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORKERS "'worker':['w0:1','w1:1']"
#define FULL WORKERS ",'chief':['c:1'],'ps':['p:1'],'evaluator':['e:1']"

static void describe(const char *jobs, const char *type, int index)
{
    char text[512];
    snprintf(text, sizeof text, "{'cluster':{%s},'task':{'type':%s,'index':%d}}", jobs, type,
             index);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    setenv("TF_CONFIG", text, 1);
}

/* The five queries and the two checkpoint questions, with a leader cut to its job. */
static void each_role_gets_its_answers(void **state)
{
    static const struct {
        const char *jobs, *type;
        int index;
        const char *answers;
    } cases[] = {
        {WORKERS, "'worker'", 0, "true 0 2 worker worker true true"},
        {WORKERS, "'worker'", 1, "false 1 2 worker worker false true"},
        {WORKERS ",'chief':[]", "'worker'", 0, "true 0 2 worker worker true true"},
        {WORKERS, "'evaluator'", 0, "true 0 1 \"\" worker false true"},
        {WORKERS, "null", 0, "false null null worker worker false false"},
        {FULL, "'chief'", 0, "true 0 3 chief ps true true"},
        {FULL, "'worker'", 0, "false 1 3 chief ps false false"},
        {FULL, "'ps'", 0, "false null null chief ps false false"},
        {FULL, "'evaluator'", 0, "true 0 1 \"\" ps false true"},
        {"'worker':{'10':'b:1','2':'a:1'}", "'worker'", 10, "false 1 2 worker worker false true"},
        {"'ps':['p:1']", "'ps'", 0, "false null null null ps false false"},
        {"'evaluator':['e:1']", "'evaluator'", 0, "true 0 1 \"\" null false true"},
        {"", "null", 0, "false null null \"\" \"\" true true"},
    };
    command_t *command = *state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        describe(cases[i].jobs, cases[i].type, cases[i].index);
        command_run(
            command, 0,
            "zcoll cluster | sed -E '1,2d; 10,$d; s/.* //; s|\"/job:(.*)/replica:0/task:0\"|\\1|' "
            "| paste -s -d ' ' | tr -d '\\n'");
        assert_string_equal(command->out.text, cases[i].answers);
    }
}

static void an_invalid_cluster_or_task_is_refused_with_its_cause(void **state)
{
    static const struct {
        const char *jobs, *type;
        int index;
        const char *cause;
    } cases[] = {
        {"'master':['m:1']," WORKERS, "'worker'", 0, "\"master\" is not a job"},
        {WORKERS, "'Worker'", 0, "task.type is \"Worker\""},
        {WORKERS, "7", 0, "task.type"},
        {WORKERS, "'ps'", 0, "no ps with index 0"},
        {WORKERS, "'worker'", 2, "no worker with index 2"},
        {WORKERS, "'worker'", -1, "task.index"},
        {WORKERS, "'evaluator'", 5, "no evaluator with index 5"},
        {"'chief':['a:1','b:1']", "'chief'", 0, "one chief"},
    };
    command_t *command = *state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        describe(cases[i].jobs, cases[i].type, cases[i].index);
        command_run(command, 1, "zcoll cluster --json");
        assert_contains(command->err.text, cases[i].cause);
    }
}

static void a_file_saved_on_windows_gives_the_same_json(void **state)
{
    command_t *command = *state;
    describe(FULL, "'worker'", 1);
    command_run(command, 0,
                "printf '\\357\\273\\277%%s\\r\\n' \"$TF_CONFIG\" >cluster.json; TF_CONFIG=x zcoll "
                "cluster --json cluster.json");
    json_t *answers = command_json(command);
    assert_int_equal(json_integer_value(json_object_get(answers, "id_in_cluster")), 2);
    assert_string_equal(json_string_value(json_object_get(answers, "collective_leader")),
                        "/job:chief/replica:0/task:0");
    json_decref(answers);
    command_run(command, 1, "zcoll cluster missing.json");
    assert_contains(command->err.text, "missing.json: No such file");
}

static void options_pick_a_task_from_a_shared_file(void **state)
{
    command_t *command = *state;
    describe(FULL, "'chief'", 0);
    command_run(command, 0,
                "echo \"$TF_CONFIG\" >shared.json; zcoll cluster --type worker --index 1 "
                "--rpc-layer grpc shared.json | tr -s ' '");
    assert_contains(command->out.text, "id_in_cluster 2\n");
    assert_contains(command->out.text,
                    "address \"w1:1\"\nrpc_layer \"grpc\"\nmaster \"grpc://w1:1\"\ntask_counts "
                    "{\"chief\": 1, \"worker\": 2, \"ps\": 1, \"evaluator\": 1}\n");
}

static void a_file_that_would_be_misread_is_refused_with_its_cause(void **state)
{
    static const char *const cases[][2] = {
        {"printf '\\r\\n'", "file: it is empty"},
        {"echo '{}' | iconv -t UTF-16", "not UTF-16"},
        {"printf '\\n\\n{\"cluster\": {},}'", "line 3"},
        {"echo '{\"worker\": [\"a:1\"]}'", "must be inside {\"cluster\""},
        {"echo '{\"Cluster\": {\"worker\": [\"a:1\"]}}'", "must be written \"cluster\""},
        {"echo '{\"task\": {\"type \": \"ps\"}}'", "must be written \"type\""},
        {"echo '{\"task\": \"worker\"}'", "\"task\" must be an object"},
    };
    command_t *command = *state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        command_run(command, 1, "%s >file; zcoll cluster file", cases[i][0]);
        assert_contains(command->err.text, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        command_test(each_role_gets_its_answers),
        command_test(an_invalid_cluster_or_task_is_refused_with_its_cause),
        command_test(a_file_saved_on_windows_gives_the_same_json),
        command_test(options_pick_a_task_from_a_shared_file),
        command_test(a_file_that_would_be_misread_is_refused_with_its_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
