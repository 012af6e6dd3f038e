/* Rank, size and broker from TF_CONFIG. The JSON is written here with ' for ". */
#include "tests/support/environment.h"

#include <stdio.h>
#include <string.h>

#define KUBEFLOW(task)                                                                             \
    "{'cluster':{'chief':['mnist-chief-0.team.svc:2222'],'ps':['mnist-ps-0.team.svc:2222'],"       \
    "'worker':['mnist-worker-0.team.svc:2222','mnist-worker-1.team.svc:2222']},'task':" task       \
    ",'environment':'cloud'}"
#define WORKERS(workers, index)                                                                    \
    "{'cluster':{'worker':" workers "},'task':{'type':'worker','index':" index "}}"

static const char *tf_config(const char *json)
{
    static char variable[512];
    snprintf(variable, sizeof variable, "TF_CONFIG=%s", json);
    for (char *quote = variable; (quote = strchr(quote, '\''));)
        *quote = '"';
    return variable;
}

static const zcoll_config_t *assert_place(int rank, int size, const char *broker, const char *json)
{
    const zcoll_config_t *config = config_from(VARIABLES(tf_config(json)));
    assert_int_equal(config->rank, rank);
    assert_int_equal(config->size, size);
    assert_string_equal(config->broker ? config->broker : "", broker);
    assert_int_equal(config->embed_broker, rank == 0 && size > 1);
    return config;
}

static void the_world_is_the_chief_and_then_the_workers(void **state)
{
    (void)state;
    static const char chief[] = "mnist-chief-0.team.svc:2222";
    assert_string_equal(assert_place(0, 3, chief, KUBEFLOW("{'type':'chief','index':0}"))->role,
                        "chief");
    assert_string_equal(assert_place(2, 3, chief, KUBEFLOW("{'type':'worker','index':1}"))->role,
                        "worker");
    assert_place(0, 2, "a:1", WORKERS("['a:1','b:1']", "0"));
    assert_place(
        0, 2, "a:1",
        "{'cluster':{'chief':[],'worker':['a:1','b:1']},'task':{'type':'worker','index':0}}");
}

static void an_evaluator_stands_alone_and_a_ps_has_no_rank(void **state)
{
    (void)state;
    const char *evaluator = tf_config(KUBEFLOW("{'type':'evaluator','index':0}"));
    const zcoll_config_t *config = config_from(VARIABLES(evaluator, "ZCOLL_BROKER=head:7733"));
    assert_int_equal(config->size, 1);
    assert_null(config->broker);
    assert_string_equal(config->role, "evaluator");
    assert_string_equal(config->coordinator, "head:7733");

    config = config_from(VARIABLES(tf_config(KUBEFLOW("{'type':'ps','index':0}"))));
    assert_string_equal(config->coordinator, "mnist-ps-0.team.svc:2222");
    assert_true(config->embed_coordinator);
    zcoll_device_t *device;
    assert_int_equal(zcoll_device_new(&device, config), ZCOLL_EINVAL);
    assert_contains(zcoll_last_error(), "a ps task has no rank");

    config = config_from(VARIABLES(tf_config("{'cluster':{'worker':['a:1'],'ps':['grpc://h:2']},"
                                             "'task':{'type':'worker','index':0}}")));
    assert_string_equal(config->coordinator, "h:2");
    config = config_from(VARIABLES(tf_config("{'cluster':{'worker':['a:1'],'ps':['h:port']},"
                                             "'task':{'type':'worker','index':0}}")));
    assert_null(config->broker);
}

static void an_empty_cluster_or_a_single_task_is_a_world_of_one(void **state)
{
    (void)state;
    assert_place(0, 1, "", "{}");
    assert_place(0, 1, "", "{'cluster':{},'task':{},'environment':'cloud'}");
    assert_place(0, 1, "", WORKERS("['a:1']", "0"));
}

static void a_sparse_job_is_ranked_by_number(void **state)
{
    (void)state;
    assert_place(0, 3, "two:1", WORKERS("{'10':'ten:1','2':'two:1','9':'nine:1'}", "2"));
    assert_place(2, 3, "two:1", WORKERS("{'10':'ten:1','2':'two:1','9':'nine:1'}", "10"));
}

static void spelling_does_not_split_a_job(void **state)
{
    (void)state;
    static const char *const spellings[] = {
        WORKERS("['a:1','b:1']", "'1'"),
        WORKERS("{'1':'b:1','0':'a:1'}", "1.0"),
        WORKERS("['a:1','localhost:1']", "1"),
        ("\xef\xbb\xbf{\r\n 'task': {'index': 1, 'type': 'worker'},\r\n 'rpc_layer': 'grpc',\r\n"
         " 'cluster': {'ps': [], 'worker': ['a:1', 'b:1']}\r\n}\r\n"),
    };
    char job[ZCOLL_MAX_NAME];
    snprintf(job, sizeof job, "%s", assert_place(0, 2, "a:1", WORKERS("['a:1','b:1']", "0"))->job);
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++)
        assert_string_equal(assert_place(1, 2, "a:1", spellings[i])->job, job);
    assert_string_not_equal(assert_place(0, 2, "a:2", WORKERS("['a:2','b:2']", "0"))->job, job);
}

static void only_the_leaders_address_is_checked_and_only_if_needed(void **state)
{
    (void)state;
    assert_place(1, 2, "[fd00::1]:2222", WORKERS("['[fd00::1]:2222','?']", "1"));
    const char *variable = tf_config(WORKERS("['grpc://a:1','b:1']", "1"));
    assert_refused("from TF_CONFIG: \"grpc://a:1\" is not HOST:PORT", VARIABLES(variable));
    assert_int_equal(config_from(VARIABLES(variable, "ZCOLL_BROKER=head:7733"))->size, 2);
}

static void an_invalid_cluster_or_task_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{cluster: {}}", "TF_CONFIG: it is not JSON"},
        {"{'cluster':{'worker':['a:1'],'worker':['b:1']}}", "duplicate"},
        {"[]", "it must be a JSON object"},
        {"{'cluster':['a:1']}", "\"cluster\" must be an object"},
        {"{'cluster':{'master':['a:1']}}", "\"master\" is not a job"},
        {"{'cluster':{'Worker':['a:1']}}", "in lower case"},
        {"{'cluster':{'chief':['a:1','b:1']}}", "one chief and one evaluator, not 2 and 0"},
        {"{'cluster':{'evaluator':['a:1','b:1']}}", "one chief and one evaluator, not 0 and 2"},
        {"{'cluster':{'worker':['a:1','b:1']}}", "there is no task.type"},
        {"{'task':{'type':'worker','index':0}}", "no worker with index 0; it lists 0"},
        {WORKERS("'a:1,b:1'", "0"), "must be addresses"},
        {WORKERS("['a:1',2222]", "0"), "must be addresses"},
        {WORKERS("{'first':'a:1'}", "0"), "under keys such as"},
        {WORKERS("{'1':'a:1','01':'b:1'}", "1"), "under keys such as"},
        {WORKERS("{'0':'a:1','5':'b:1'}", "1"), "no worker with index 1"},
        {KUBEFLOW("{'type':'','index':0}"), "task.type is \"\""},
        {KUBEFLOW("{'type':'worker'}"), "task.index must be a whole number"},
        {KUBEFLOW("{'type':'worker','index':-1}"), "task.index must be a whole number"},
        {KUBEFLOW("{'type':'worker','index':0.5}"), "task.index must be a whole number"},
        {KUBEFLOW("{'type':'worker','index':2}"), "no worker with index 2; it lists 2"},
        {KUBEFLOW("{'type':'evaluator','index':1}"), "no evaluator with index 1"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_refused(cases[i][1], VARIABLES(tf_config(cases[i][0])));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_world_is_the_chief_and_then_the_workers),
        cmocka_unit_test(an_evaluator_stands_alone_and_a_ps_has_no_rank),
        cmocka_unit_test(an_empty_cluster_or_a_single_task_is_a_world_of_one),
        cmocka_unit_test(a_sparse_job_is_ranked_by_number),
        cmocka_unit_test(spelling_does_not_split_a_job),
        cmocka_unit_test(only_the_leaders_address_is_checked_and_only_if_needed),
        cmocka_unit_test(an_invalid_cluster_or_task_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
