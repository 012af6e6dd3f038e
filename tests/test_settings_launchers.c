/* Rank, size and broker from the variables that launchers leave. */
#include "tests/support/environment.h"

#include <stdio.h>
#include <string.h>

/* Each gives another rank, size and leader. A later NAME=VALUE overrides an earlier one. */
#define BATCH "SLURM_JOB_ID=41", "SLURM_NTASKS=10", "SLURM_PROCID=0", "SLURM_JOB_NODELIST=job[1-4]"
#define SRUN                                                                                       \
    BATCH, "SLURM_PROCID=1", "SLURM_STEP_NUM_TASKS=10", "SLURM_STEP_ID=0",                         \
        "SLURM_STEP_NUM_NODES=2", "SLURM_STEP_NODELIST=step[3-4]"
#define MPICH "PMI_RANK=2", "PMI_SIZE=20", "MPI_LOCALNRANKS=10"
#define OPEN_MPI                                                                                   \
    "OMPI_COMM_WORLD_RANK=3", "OMPI_COMM_WORLD_SIZE=30", "OMPI_COMM_WORLD_LOCAL_SIZE=15",          \
        "PMIX_RANK=3", "PMIX_NAMESPACE=prterun-a-7@1"
#define TORCHRUN                                                                                   \
    "RANK=4", "WORLD_SIZE=40", "LOCAL_RANK=4", "LOCAL_WORLD_SIZE=8", "MASTER_ADDR=master",         \
        "MASTER_PORT=29500", "TORCHELASTIC_RUN_ID=none", "TORCHELASTIC_RESTART_COUNT=0"

static const char tf_config[] = "TF_CONFIG={\"cluster\": {\"worker\": [\"tf:1\", \"b:1\"]}, "
                                "\"task\": {\"type\": \"worker\", \"index\": 1}}";

static void assert_place(int rank, int size, const char *leader, const char *const *variables)
{
    const zcoll_config_t *config = config_from(variables);
    assert_int_equal(config->rank, rank);
    assert_int_equal(config->size, size);
    assert_int_equal(config->embed_broker, rank == 0);
    char host[64];
    snprintf(host, sizeof host, "%.*s", (int)(strrchr(config->broker, ':') - config->broker),
             config->broker);
    assert_string_equal(host, leader);
}

static bool same_job(const char *const *one, const char *const *other)
{
    char job[2 * ZCOLL_MAX_NAME], broker[64];
    const zcoll_config_t *config = config_from(one);
    snprintf(job, sizeof job, "%s", config->job);
    snprintf(broker, sizeof broker, "%s", config->broker);
    config = config_from(other);
    if (strcmp(job, config->job) != 0)
        return false;
    assert_string_equal(broker, config->broker);
    return true;
}

static void the_innermost_launcher_counts(void **state)
{
    (void)state;
    assert_place(1, 10, "step3", VARIABLES(SRUN));
    assert_place(2, 20, "job1", VARIABLES(SRUN, MPICH));
    assert_place(3, 30, "job1", VARIABLES(SRUN, MPICH, OPEN_MPI));
    assert_place(4, 40, "master", VARIABLES(SRUN, MPICH, OPEN_MPI, TORCHRUN));
    assert_place(1, 2, "tf", VARIABLES(SRUN, MPICH, OPEN_MPI, TORCHRUN, tf_config));
    assert_place(0, 60, "own",
                 VARIABLES(SRUN, MPICH, OPEN_MPI, TORCHRUN, tf_config, "ZCOLL_RANK=0",
                           "ZCOLL_SIZE=60", "ZCOLL_LEADER=own"));
}

static void variables_that_only_look_like_an_inner_launcher_do_not(void **state)
{
    (void)state;
    assert_place(1, 10, "step3", VARIABLES(SRUN, "PMI_RANK=1", "PMI_SIZE=10", "PMIX_RANK=1"));
    assert_place(1, 10, "step3", VARIABLES(SRUN, "WORLD_SIZE=10", "MASTER_ADDR=master"));
    assert_place(1, 10, "step3", VARIABLES(SRUN, "TF_CONFIG={}"));
}

static void a_job_on_one_host_meets_on_loopback(void **state)
{
    (void)state;
    assert_place(1, 10, "127.0.0.1", VARIABLES(SRUN, "SLURM_STEP_NUM_NODES=1"));
    assert_place(2, 20, "127.0.0.1", VARIABLES(BATCH, MPICH, "MPI_LOCALNRANKS=20"));
    assert_place(3, 30, "127.0.0.1", VARIABLES(OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_SIZE=30"));
    assert_place(4, 40, "127.0.0.1", VARIABLES(TORCHRUN, "LOCAL_WORLD_SIZE=40"));
}

static void a_batch_script_without_srun_is_a_world_of_one(void **state)
{
    (void)state;
    const char *const *const cases[] = {VARIABLES(BATCH),
                                        VARIABLES(SRUN, "SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=1"),
                                        VARIABLES("WORLD_SIZE=1", "LOCAL_RANK=-1")};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const zcoll_config_t *config = config_from(cases[i]);
        assert_int_equal(config->size, 1);
        assert_null(config->broker);
    }
}

static void incomplete_variables_never_make_separate_worlds(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"RANK=0", "RANK is set but WORLD_SIZE is not"},
        {"WORLD_SIZE=2", "WORLD_SIZE is 2 but RANK is not set"},
        {"LOCAL_RANK=1", "LOCAL_RANK is 1 but RANK is not set"},
        {"OMPI_COMM_WORLD_RANK=0", "OMPI_COMM_WORLD_SIZE is not"},
        {"OMPI_COMM_WORLD_SIZE=2", "OMPI_COMM_WORLD_RANK is not"},
        {"PMI_RANK=0", "PMI_SIZE is not"},
        {"PMI_ID=1", "set ZCOLL_RANK and ZCOLL_SIZE"},
        {"MPI_LOCALNRANKS=2", "set ZCOLL_RANK and ZCOLL_SIZE"},
        {"PMIX_RANK=1", "set ZCOLL_RANK and ZCOLL_SIZE"},
        {"SLURM_PROCID=1", "SLURM_STEP_NUM_TASKS is not set"},
        {"SLURM_STEP_NUM_TASKS=2", "SLURM_PROCID is not"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_refused(cases[i][1], VARIABLES(cases[i][0]));
    assert_refused("RANK is \"40\"", VARIABLES(TORCHRUN, "RANK=40"));
}

static void a_launcher_that_names_no_host_needs_a_leader_or_a_broker(void **state)
{
    (void)state;
    assert_refused("mpirun makes this rank 2 of 20", VARIABLES(MPICH));
    assert_refused("set ZCOLL_LEADER", VARIABLES(OPEN_MPI));
    assert_refused("set ZCOLL_LEADER", VARIABLES(TORCHRUN, "MASTER_ADDR="));
    assert_place(3, 30, "a", VARIABLES(OPEN_MPI, "ZCOLL_LEADER=a"));
    assert_place(2, 20, "b", VARIABLES(MPICH, "ZCOLL_BROKER=b:7733"));
}

static void zcoll_leader_replaces_the_host_the_port_or_both(void **state)
{
    (void)state;
    assert_string_equal(config_from(VARIABLES(SRUN, "ZCOLL_LEADER=:7000"))->broker, "step3:7000");
    assert_string_equal(config_from(VARIABLES(SRUN, "ZCOLL_LEADER=a:7000"))->broker, "a:7000");
    assert_string_equal(config_from(VARIABLES(tf_config, "ZCOLL_LEADER=a"))->broker, "a:1");
}

static void master_addr_may_be_ipv6(void **state)
{
    (void)state;
    assert_place(4, 40, "[fd00::1]", VARIABLES(TORCHRUN, "MASTER_ADDR=fd00::1"));
    assert_place(4, 40, "[fd00::1]", VARIABLES(TORCHRUN, "MASTER_ADDR=[fd00::1]"));
    assert_refused("from torchrun: \"n[1-2]\"", VARIABLES(TORCHRUN, "MASTER_ADDR=n[1-2]"));
}

static void the_leader_is_the_first_host_of_a_slurm_list(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"a,b", "a"},
        {"gpu-1,gpu-2", "gpu-1"},
        {"n[007-012]", "n007"},
        {"n[5,7-9],login", "n5"},
        {"login,n[1-2]", "login"},
        {"rack[2-3]n[07-12,15],login", "rack2n07"},
        {"n[1-2]-ib.example", "n1-ib.example"},
        {"n[1", "n1"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char list[64];
        snprintf(list, sizeof list, "SLURM_STEP_NODELIST=%s", cases[i][0]);
        assert_place(1, 10, cases[i][1], VARIABLES(SRUN, list));
    }
}

static void ranks_of_one_run_agree_on_the_job(void **state)
{
    (void)state;
    assert_true(same_job(VARIABLES(SRUN), VARIABLES(SRUN, "SLURM_PROCID=9")));
    assert_true(
        same_job(VARIABLES(SRUN, OPEN_MPI), VARIABLES(BATCH, OPEN_MPI, "OMPI_COMM_WORLD_RANK=0")));
    assert_true(same_job(VARIABLES(SRUN, MPICH), VARIABLES(BATCH, MPICH, "PMI_RANK=0")));
    /* A host that did not cause a restart does not count it. */
    assert_true(same_job(VARIABLES(TORCHRUN),
                         VARIABLES(TORCHRUN, "RANK=39", "TORCHELASTIC_RESTART_COUNT=1")));
}

static void another_run_or_attempt_is_another_job(void **state)
{
    (void)state;
    assert_false(same_job(VARIABLES(SRUN), VARIABLES(SRUN, "ZCOLL_JOB=other")));
    assert_false(same_job(VARIABLES(SRUN), VARIABLES(SRUN, "SLURM_JOB_ID=42")));
    assert_false(same_job(VARIABLES(SRUN), VARIABLES(SRUN, "SLURM_STEP_ID=1")));
    assert_false(same_job(VARIABLES(SRUN), VARIABLES(SRUN, "SLURM_RESTART_COUNT=1")));
    assert_false(same_job(VARIABLES(BATCH, MPICH), VARIABLES(BATCH, MPICH, "SLURM_JOB_ID=42")));
    assert_false(
        same_job(VARIABLES(BATCH, OPEN_MPI), VARIABLES(BATCH, OPEN_MPI, "PMIX_NAMESPACE=other")));
    assert_false(same_job(VARIABLES(TORCHRUN), VARIABLES(TORCHRUN, "MASTER_PORT=29501")));
    assert_false(same_job(VARIABLES(TORCHRUN), VARIABLES(TORCHRUN, "TORCHELASTIC_RUN_ID=7")));
    assert_false(
        same_job(VARIABLES(TORCHRUN, "LOCAL_WORLD_SIZE=40"),
                 VARIABLES(TORCHRUN, "LOCAL_WORLD_SIZE=40", "TORCHELASTIC_RESTART_COUNT=1")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_innermost_launcher_counts),
        cmocka_unit_test(variables_that_only_look_like_an_inner_launcher_do_not),
        cmocka_unit_test(a_job_on_one_host_meets_on_loopback),
        cmocka_unit_test(a_batch_script_without_srun_is_a_world_of_one),
        cmocka_unit_test(incomplete_variables_never_make_separate_worlds),
        cmocka_unit_test(a_launcher_that_names_no_host_needs_a_leader_or_a_broker),
        cmocka_unit_test(zcoll_leader_replaces_the_host_the_port_or_both),
        cmocka_unit_test(master_addr_may_be_ipv6),
        cmocka_unit_test(the_leader_is_the_first_host_of_a_slurm_list),
        cmocka_unit_test(ranks_of_one_run_agree_on_the_job),
        cmocka_unit_test(another_run_or_attempt_is_another_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
