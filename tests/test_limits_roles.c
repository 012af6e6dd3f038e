/* Both sides of the limits of docs/limits.md on jobs with roles, and on their files. */
#include "roles/ps/server.h"
#include "tests/support/stored.h"

static void test_ps_tasks_and_trainers(void **state)
{
    (void)state;
    zcoll_broker_t *broker;
    assert_ok(zcoll_broker_new(&broker, NULL, NULL));
    zcoll_config_t config = {.coordinator = zcoll_broker_address(broker),
                             .token = zcoll_broker_token(broker),
                             .size = ZCOLL_PS_MAX_TRAINERS,
                             .ps_count = ZCOLL_PS_MAX_TASKS + 1};
    zcoll_ps_t *ps;
    assert_fails(zcoll_ps_new(&ps, &config), ZCOLL_EINVAL, "may have 1024 and 4096");
    config.ps_count--;
    assert_ok(zcoll_ps_new(&ps, &config));
    zcoll_ps_abandon(&ps);
    config.size++;
    assert_fails(zcoll_ps_new(&ps, &config), ZCOLL_EINVAL, "may have 1024 and 4096");
    zcoll_broker_destroy(&broker);
}

static void test_tensors(void **state)
{
    (void)state;
    char name[ZCOLL_MAX_NAME + 2] = "";
    zcoll_ps_tensor_t tensor = {.name = name, .type = ZCOLL_F32, .dims = ZCOLL_MAX_DIMS};
    snprintf(name, sizeof name, "%0*d", ZCOLL_MAX_NAME + 1, 0);
    assert_fails(zcoll_spec_check(&tensor), ZCOLL_EINVAL, "255 bytes");
    name[ZCOLL_MAX_NAME] = '\0';
    assert_ok(zcoll_spec_check(&tensor));
    tensor.dims++;
    assert_fails(zcoll_spec_check(&tensor), ZCOLL_EINVAL, "8 dims");
    tensor.dims--;

    zcoll_server_t *server = zcoll_server_new(&(zcoll_server_host_t){.ps_count = 1}, 1);
    zcoll_shard_t *shard;
    for (int i = 0; i < ZCOLL_PS_MAX_TENSORS; i++) {
        snprintf(name, sizeof name, "%d", i);
        assert_ok(zcoll_server_add_shard(server, &tensor, &shard));
    }
    tensor.name = "one more";
    assert_fails(zcoll_server_add_shard(server, &tensor, &shard), ZCOLL_EINVAL, "8192 tensors");
    zcoll_server_destroy(server);
}

static void test_metrics(void **state)
{
    (void)state;
    zcoll_metrics_t metrics = {0};
    zcoll_metric_t metric = {0};
    for (int i = 0; i < ZCOLL_MAX_METRICS; i++) {
        snprintf(metric.name, sizeof metric.name, "%d", i);
        assert_ok(zcoll_metrics_set(&metrics, &metric));
    }
    assert_ok(zcoll_metrics_set(&metrics, &metric));
    assert_fails(zcoll_metrics_set(&metrics, &(zcoll_metric_t){.name = "one more"}), ZCOLL_EINVAL,
                 "256 metrics");
    free(metrics.items);
}

static void test_shards_and_dims(void **state)
{
    (void)state;
    uint64_t draft;
    zcoll_piece_t piece = {.array = {.name = "a", .type = ZCOLL_U8, .dims = ZCOLL_MAX_DIMS}};
    assert_ok(zcoll_draft_begin(FOLDER, &draft));
    assert_ok(zcoll_draft_write(FOLDER, draft, ZCOLL_MAX_SHARDS - 1, &piece, 1));
    assert_fails(zcoll_draft_write(FOLDER, draft, ZCOLL_MAX_SHARDS, &piece, 1), ZCOLL_EINVAL,
                 "4096 shards");
    piece.array.dims++;
    assert_fails(zcoll_draft_write(FOLDER, draft, 0, &piece, 1), ZCOLL_EINVAL, "8 dims");
}

static void test_cluster_file(void **state)
{
    zcoll_cluster_t *cluster;
    const zcoll_cluster_spec_t spec = {.file = "cluster.json"};
    command_run(*state, 0, "printf '%%-16777216s' {} >cluster.json");
    assert_ok(zcoll_cluster_new(&cluster, &spec));
    zcoll_cluster_destroy(&cluster);
    command_run(*state, 0, "echo >>cluster.json");
    assert_fails(zcoll_cluster_new(&cluster, &spec), ZCOLL_EINVAL, "16 MiB");
}

int main(void)
{
    /* The one with threads comes last, since the others fork. */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_tensors), cmocka_unit_test(test_metrics),
        command_test(test_shards_and_dims), command_test(test_cluster_file),
        cmocka_unit_test(test_ps_tasks_and_trainers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
