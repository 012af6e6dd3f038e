/* Cluster descriptions through the C API, and the workers' barrier. JSON has ' for " here. */
#include "tests/support/job.h"
#include "tests/support/stored.h"

#include <stdatomic.h>
#include <stdio.h>

#define TWO_JOBS "'cluster':{'ps':['p:1'],'worker':{'7':'w7:1','2':'w2:1'}}"

static zcoll_cluster_t *cluster;

static const zcoll_cluster_view_t *view_of(const char *json, zcoll_cluster_spec_t spec)
{
    char text[512];
    snprintf(text, sizeof text, "%s", json);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    setenv("TF_CONFIG", text, 1);
    zcoll_cluster_destroy(&cluster);
    assert_ok(zcoll_cluster_new(&cluster, &spec));
    unsetenv("TF_CONFIG");
    return zcoll_cluster_view(cluster);
}

static const zcoll_cluster_view_t *view(const char *json)
{
    return view_of(json, (zcoll_cluster_spec_t){0});
}

static void tasks_are_counted_and_found_by_their_keys(void **state)
{
    (void)state;
    assert_int_equal(view("{" TWO_JOBS "}")->job_count, 2);
    const zcoll_cluster_job_t workers = zcoll_cluster_job(cluster, "worker");
    assert_int_equal(workers.count, 2);
    assert_memory_equal(workers.indices, ((int[]){2, 7}), 2 * sizeof(int));
    assert_string_equal(workers.addresses[0], "w2:1");
    assert_string_equal(zcoll_cluster_address(cluster, "worker", 7), "w7:1");
    assert_null(zcoll_cluster_address(cluster, "worker", 0));
    assert_int_equal(zcoll_cluster_job(cluster, "chief").count, 0);
    assert_int_equal(view("{'cluster':{'chief':[],'ps':{}},'other':[1]}")->job_count, 0);
    assert_int_equal(view("{'cluster':null,'task':null}")->job_count, 0);
}

static void reading_does_not_check_roles(void **state)
{
    (void)state;
    const zcoll_cluster_view_t *legacy =
        view("{'cluster':{'master':['m:1'],'ps':['p:1']},'task':{'type':7,'index':' -3 '}}");
    assert_string_equal(legacy->task_type, "7");
    assert_int_equal(*legacy->task_index, -3);
    assert_string_equal(legacy->coordination_leader, "/job:ps/replica:0/task:0");
    assert_string_equal(zcoll_cluster_address(cluster, "master", 0), "m:1");
    assert_null(view("{'task':{'type':'worker'}}")->task_index);
    assert_null(view("{'task':{'index':0}}")->task_type);
}

static void faults_are_found_in_a_fixed_order(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"'master':['m'],'chief':['a','b']", "boss", "TF_CONFIG: \"master\" is not a job"},
        {"'chief':['a','b']", "boss", "task.type is \"boss\""},
        {"'chief':['a','b']", "ps", "no ps with index 9; it lists 0"},
        {"'chief':['a','b']", "chief", "one chief"},
        {"'chief':['a']", "chief", "no chief with index 9; it lists 1"},
    };
    for (size_t i = 0; i < ZCOLL_COUNT(cases); i++) {
        char json[128];
        snprintf(json, sizeof json, "{'cluster':{%s},'task':{'type':'%s','index':9}}", cases[i][0],
                 cases[i][1]);
        view(json);
        zcoll_task_t task;
        assert_fails(zcoll_cluster_task(cluster, &task), ZCOLL_EINVAL, cases[i][2]);
    }
}

static void the_master_is_given_or_local_or_the_tasks_own_address(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{'session_master':'there'," TWO_JOBS "}", "there"},
        {"", ""},
        {"{'cluster':{'worker':['a:1']},'rpc_layer':'grpc'}", ""},
        {"{" TWO_JOBS ",'task':{'type':'worker','index':7}}", "w7:1"},
        {"{" TWO_JOBS ",'task':{'type':'ps','index':'0'},'rpc_layer':'grpc'}", "grpc://p:1"},
    };
    for (size_t i = 0; i < ZCOLL_COUNT(cases); i++)
        assert_string_equal(view(cases[i][0])->master, cases[i][1]);
    assert_null(view("{" TWO_JOBS "}")->master);
}

static void explicit_settings_override_the_description(void **state)
{
    (void)state;
    static const char json[] = "{" TWO_JOBS ",'task':{'type':'ps','index':7},'rpc_layer':'grpc'}";
    assert_string_equal(view_of(json, (zcoll_cluster_spec_t){.task_type = "worker"})->master,
                        "grpc://w7:1");
    assert_string_equal(
        view_of(json, (zcoll_cluster_spec_t){.task_index = &(int){0}, .rpc_layer = ""})->master,
        "p:1");
    assert_null(view_of(json, (zcoll_cluster_spec_t){.json = ""})->task_type);

    zcoll_cluster_job_t jobs[] = {{"chief", (const char *[]){"c:1"}, 1, NULL},
                                  {"worker", (const char *[]){"b:1", "a:1"}, 2, (int[]){7, 3}}};
    const zcoll_cluster_spec_t spec = {.jobs = jobs, .job_count = 2, .task_type = "worker"};
    assert_string_equal(view_of(json, spec)->master, "grpc://b:1");
    zcoll_task_t task;
    assert_ok(zcoll_cluster_task(cluster, &task));
    assert_int_equal(task.id_in_cluster, 2);
    assert_int_equal(task.position, 1);
    assert_true(task.loads_checkpoints); /* the variable's ps is gone */

    zcoll_cluster_destroy(&cluster);
    jobs[1].indices = (int[]){3, 3};
    assert_fails(zcoll_cluster_new(&cluster, &spec), ZCOLL_EINVAL, "lists task 3 twice");
    jobs[1].name = "chief";
    assert_fails(zcoll_cluster_new(&cluster, &spec), ZCOLL_EINVAL, "listed twice");
    jobs[0].addresses = (const char *[]){NULL};
    assert_fails(zcoll_cluster_new(&cluster, &spec), ZCOLL_EINVAL, "is NULL");
    assert_null(cluster);
}

static void meet_again_and_again(rank_t *self)
{
    atomic_int *arrivals = job_shared();
    for (int round = 1; round <= 20; round++) {
        ++*arrivals;
        expect_ok(zcoll_wait_for_workers(self->device, NULL));
        expect(*arrivals >= round * self->size);
    }
}

static void evaluate(rank_t *self)
{
    self->config.role = "evaluator";
    rank_start(self);
    expect_error(zcoll_wait_for_workers(self->device, NULL), ZCOLL_EINVAL, "evaluator");
    expect_error(zcoll_wait_for_workers(NULL, NULL), ZCOLL_EINVAL, "NULL");
}

static void the_workers_barrier_waits_and_refuses_the_evaluator(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 3}, meet_again_and_again);
    job_run(&(job_t){.size = 1, .by_hand = true}, evaluate);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tasks_are_counted_and_found_by_their_keys),
        cmocka_unit_test(reading_does_not_check_roles),
        cmocka_unit_test(faults_are_found_in_a_fixed_order),
        cmocka_unit_test(the_master_is_given_or_local_or_the_tasks_own_address),
        cmocka_unit_test(explicit_settings_override_the_description),
        cmocka_unit_test(the_workers_barrier_waits_and_refuses_the_evaluator),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
