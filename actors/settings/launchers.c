#include "actors/settings/launchers.h"

#include "actors/settings/variables.h"
#include "support/basics.h"

#include <sys/socket.h>

static void note_run(zcoll_launch_t *launch, const char *variable)
{
    const char *value = getenv(variable);
    if (value)
        launch->run = zcoll_hash(value, strlen(value), launch->run);
}

/* A launcher is there if either variable is, and then needs both. */
static zcoll_status_t read_place(zcoll_launch_t *launch, const char *name, const char *rank,
                                 const char *size)
{
    const bool has_rank = zcoll_variable_is_set(rank), has_size = zcoll_variable_is_set(size);
    if (has_rank != has_size)
        return zcoll_fail(ZCOLL_EINVAL, "%s is set but %s is not; set it too, or unset %s",
                          has_rank ? rank : size, has_rank ? size : rank, has_rank ? rank : size);
    if (!has_rank)
        return ZCOLL_OK;
    launch->name = name;
    ZCOLL_TRY(zcoll_variable_int(size, 1, ZCOLL_MAX_RANKS, &launch->size));
    return zcoll_variable_int(rank, 0, launch->size - 1, &launch->rank);
}

static zcoll_status_t note_if_local(zcoll_launch_t *launch, const char *variable, int when)
{
    int value = -1;
    ZCOLL_TRY(zcoll_variable_int(variable, 0, ZCOLL_MAX_RANKS, &value));
    launch->on_one_host = value == when;
    return ZCOLL_OK;
}

/* The first host of a list such as "rack[2-3]n[07-12,15],login". */
static void read_first_slurm_host(zcoll_launch_t *launch, const char *variable)
{
    const char *at = getenv(variable);
    while (at && *at && *at != ',') {
        const bool range = *at == '[';
        const size_t length = range ? strcspn(++at, "-,]") : strcspn(at, "[,");
        zcoll_append(launch->leader, sizeof launch->leader, "%.*s", (int)length, at);
        at += range ? strcspn(at, "]") : length;
        at += range && *at;
    }
}

static zcoll_status_t from_zcoll(zcoll_launch_t *launch)
{
    const char *roles[ZCOLL_NO_ROLE + 1];
    for (int i = 0; i <= ZCOLL_NO_ROLE; i++)
        roles[i] = zcoll_role_name((zcoll_role_t)i);
    int role = ZCOLL_NO_ROLE;
    ZCOLL_TRY(zcoll_variable_word("ZCOLL_ROLE", roles, &role));
    ZCOLL_TRY(read_place(launch, "ZCOLL_RANK", "ZCOLL_RANK", "ZCOLL_SIZE"));
    launch->alone = role == ZCOLL_PS || role == ZCOLL_EVALUATOR;
    if (!launch->name && !launch->alone)
        return ZCOLL_OK;
    launch->name = "ZCOLL_RANK";
    launch->role = roles[role];
    launch->supervised = zcoll_variable_is_set("ZCOLL_TRAINERS");
    launch->ps_count = role == ZCOLL_PS ? launch->size : 0;
    launch->trainers = launch->alone ? 0 : launch->size;
    ZCOLL_TRY(zcoll_variable_int("ZCOLL_PS", 0, ZCOLL_PS_MAX_TASKS, &launch->ps_count));
    return zcoll_variable_int("ZCOLL_TRAINERS", 0, ZCOLL_MAX_RANKS, &launch->trainers);
}

static zcoll_status_t from_cluster(zcoll_launch_t *launch, const zcoll_cluster_t *cluster)
{
    zcoll_task_t task;
    ZCOLL_TRY(zcoll_cluster_task(cluster, &task));
    if (task.role == ZCOLL_NO_ROLE && task.collective_leader && *task.collective_leader)
        return zcoll_fail(ZCOLL_EINVAL, "TF_CONFIG: there is no task.type; add \"task\": "
                                        "{\"type\": \"worker\", \"index\": 0}, or the like");
    if (task.role == ZCOLL_NO_ROLE)
        return ZCOLL_OK;
    const zcoll_cluster_job_t chief = zcoll_cluster_job(cluster, "chief"),
                              workers = zcoll_cluster_job(cluster, "worker"),
                              ps = zcoll_cluster_job(cluster, "ps");
    const bool serves = task.role == ZCOLL_PS;
    *launch = (zcoll_launch_t){.name = "TF_CONFIG",
                               .rank = serves ? task.position : task.id_in_cluster,
                               .size = serves ? ps.count : task.worker_count,
                               .role = zcoll_role_name(task.role),
                               .alone = serves || task.role == ZCOLL_EVALUATOR,
                               .ps_count = ps.count,
                               .trainers = chief.count + workers.count};
    if (launch->trainers)
        zcoll_append(launch->leader, sizeof launch->leader, "%s",
                     (chief.count ? chief : workers).addresses[0]);
    if (ps.count)
        zcoll_append(launch->first_ps, sizeof launch->first_ps, "%s", ps.addresses[0]);
    /* Not the whole cluster: tasks that disagree about it should meet, and be told so. */
    launch->run = zcoll_hash(launch->leader, strlen(launch->leader), 0);
    return ZCOLL_OK;
}

static zcoll_status_t from_tf_config(zcoll_launch_t *launch)
{
    if (!zcoll_variable_is_set("TF_CONFIG"))
        return ZCOLL_OK;
    zcoll_cluster_t *cluster;
    ZCOLL_TRY(zcoll_cluster_new(&cluster, NULL));
    const zcoll_status_t status = from_cluster(launch, cluster);
    zcoll_cluster_destroy(&cluster);
    return status;
}

static zcoll_status_t from_torchrun(zcoll_launch_t *launch)
{
    /* Job scripts often export WORLD_SIZE for all tasks, and leave the rank to srun or mpirun. */
    if (!zcoll_variable_is_set("RANK"))
        return ZCOLL_OK;
    ZCOLL_TRY(read_place(launch, "torchrun", "RANK", "WORLD_SIZE"));
    ZCOLL_TRY(zcoll_variable_text("MASTER_ADDR", launch->leader, sizeof launch->leader));
    note_run(launch, "MASTER_PORT");
    note_run(launch, "TORCHELASTIC_RUN_ID");
    ZCOLL_TRY(note_if_local(launch, "LOCAL_WORLD_SIZE", launch->size));
    /* Each host counts only the restarts that it caused, so hosts disagree about the attempt. */
    if (launch->on_one_host)
        note_run(launch, "TORCHELASTIC_RESTART_COUNT");
    return ZCOLL_OK;
}

static zcoll_status_t from_open_mpi(zcoll_launch_t *launch)
{
    ZCOLL_TRY(read_place(launch, "mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"));
    if (!launch->name)
        return ZCOLL_OK;
    note_run(launch, "PMIX_NAMESPACE");
    read_first_slurm_host(launch, "SLURM_JOB_NODELIST");
    return note_if_local(launch, "OMPI_COMM_WORLD_LOCAL_SIZE", launch->size);
}

static zcoll_status_t from_mpich(zcoll_launch_t *launch)
{
    /* srun sets the PMI variables too, but not this one. */
    if (zcoll_variable_is_set("SLURM_STEP_NUM_TASKS") && !zcoll_variable_is_set("MPI_LOCALNRANKS"))
        return ZCOLL_OK;
    ZCOLL_TRY(read_place(launch, "mpirun", "PMI_RANK", "PMI_SIZE"));
    if (!launch->name)
        return ZCOLL_OK;
    read_first_slurm_host(launch, "SLURM_JOB_NODELIST");
    ZCOLL_TRY(note_if_local(launch, "MPI_LOCALNRANKS", launch->size));

    /* No variable names the run, but on one host all ranks have a socket to the same proxy. */
    int socket = -1;
    struct ucred proxy;
    ZCOLL_TRY(zcoll_variable_int("PMI_FD", 0, INT32_MAX, &socket));
    if (launch->on_one_host &&
        getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &proxy, &(socklen_t){sizeof proxy}) == 0)
        launch->run = zcoll_hash(&proxy.pid, sizeof proxy.pid, 0);
    else
        note_run(launch, "SLURM_JOB_ID");
    return ZCOLL_OK;
}

static zcoll_status_t from_slurm(zcoll_launch_t *launch)
{
    /* A batch script has a SLURM_PROCID too, but no step. */
    if (!zcoll_variable_is_set("SLURM_STEP_NUM_TASKS"))
        return ZCOLL_OK;
    ZCOLL_TRY(read_place(launch, "srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"));
    note_run(launch, "SLURM_JOB_ID");
    note_run(launch, "SLURM_STEP_ID");
    note_run(launch, "SLURM_RESTART_COUNT");
    read_first_slurm_host(launch, "SLURM_STEP_NODELIST");
    return note_if_local(launch, "SLURM_STEP_NUM_NODES", 1);
}

/* Without this, the ranks of a launcher that is only half understood would each run alone. */
static zcoll_status_t refuse_signs_of_a_job(void)
{
    static const struct {
        const char *variable, *missing;
        int when_alone;
    } signs[] = {
        {"WORLD_SIZE", "RANK", 1},
        {"LOCAL_RANK", "RANK", 0},
        {"MPI_LOCALNRANKS", "PMI_RANK", 1},
        {"PMI_ID", "PMI_RANK", 0},
        {"PMIX_RANK", "OMPI_COMM_WORLD_RANK", 0},
        {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", 0},
    };
    for (size_t i = 0; i < ZCOLL_COUNT(signs); i++) {
        int value = 0;
        ZCOLL_TRY(zcoll_variable_int(signs[i].variable, -1, INT32_MAX, &value));
        if (value > signs[i].when_alone)
            return zcoll_fail(ZCOLL_EINVAL,
                              "%s is %d but %s is not set; set ZCOLL_RANK and ZCOLL_SIZE",
                              signs[i].variable, value, signs[i].missing);
    }
    return ZCOLL_OK;
}

zcoll_status_t zcoll_launch_detect(zcoll_launch_t *launch)
{
    static zcoll_status_t (*const readers[])(zcoll_launch_t *) = {
        from_zcoll, from_tf_config, from_torchrun, from_open_mpi, from_mpich, from_slurm};
    *launch = (zcoll_launch_t){.size = 1};
    for (size_t i = 0; i < ZCOLL_COUNT(readers) && !launch->name; i++)
        ZCOLL_TRY(readers[i](launch));
    return launch->name ? ZCOLL_OK : refuse_signs_of_a_job();
}
