/* The environment, with the addresses, host lists and cluster description in it. Each line is
 * NAME=VALUE; the value of ZCOLL_TOKEN_FILE stands for what that file holds. */
#include "support/address.h"
#include "tests/fuzz/fuzz.h"

#include <unistd.h>

enum { MAX_VARIABLES = 16 };

static void check_address(const char *text)
{
    zcoll_endpoint_t endpoint, again;
    char formatted[ZCOLL_MAX_ADDRESS];
    if (zcoll_endpoint_parse_host(&endpoint, text) != ZCOLL_OK) {
        require_message(zcoll_last_error());
        return;
    }
    zcoll_endpoint_format(formatted, endpoint.host, endpoint.port);
    require(zcoll_endpoint_parse(&again, formatted) == ZCOLL_OK);
    require(strcmp(again.host, endpoint.host) == 0 && again.port == endpoint.port);
}

static void check_cluster(void)
{
    zcoll_task_t task;
    if (zcoll_task_read(&task, NULL) != ZCOLL_OK)
        require_message(zcoll_last_error());
    else if (task.role == ZCOLL_CHIEF || task.role == ZCOLL_WORKER)
        require(task.id_in_cluster >= 0 && task.id_in_cluster < task.worker_count);
}

static void check_config(void)
{
    zcoll_config_t *config;
    if (zcoll_config_from_env(&config) != ZCOLL_OK) {
        require(!config);
        require_message(zcoll_last_error());
        return;
    }
    require(config->rank >= 0 && config->rank < MAX(config->size, 1));
    require(config->first_port <= config->last_port && config->peer_timeout >= 0);
    require(!config->broker || (*config->token && strlen(config->token) <= ZCOLL_MAX_TOKEN));
    zcoll_config_destroy(&config);
}

/* No input may name a file to read or create. */
static char *read_variable(script_t line)
{
    static const char token_file[] = "ZCOLL_TOKEN_FILE=";
    const size_t size = script_size(line), name_size = sizeof token_file - 1;
    char *variable = NULL;
    if (size >= name_size && memcmp(line.at, token_file, name_size) == 0)
        require(asprintf(&variable, "%s%s", token_file,
                         fuzz_file(0, line.at + name_size, size - name_size)) > 0);
    else if (size >= 5 && memcmp(line.at, "HOME=", 5) == 0)
        variable = strdup("HOME=");
    else
        variable = script_text(&line);
    return variable;
}

void fuzz_one(script_t input)
{
    char *variables[MAX_VARIABLES + 1] = {0}, **const outside = environ;
    script_t line;
    for (int i = 0; i < MAX_VARIABLES && script_line(&input, &line); i++) {
        variables[i] = read_variable(line);
        const char *equals = strchr(variables[i], '=');
        check_address(equals ? equals + 1 : variables[i]);
    }
    environ = variables;
    check_cluster();
    check_config();
    environ = outside;
    for (int i = 0; i < MAX_VARIABLES; i++)
        free(variables[i]);
}

void fuzz_add_seeds(void)
{
    fuzz_seed("ZCOLL_RANK=1\nZCOLL_SIZE=2\nZCOLL_BROKER=tcp://[::1]:7\nZCOLL_TOKEN=t\nZCOLL_JOB=j\n"
              "ZCOLL_LINK=tcp\nZCOLL_ENCRYPT=on\nZCOLL_PEER_TIMEOUT=2.5 s\nZCOLL_PORTS=7-9\n");
    fuzz_seed("ZCOLL_ELASTIC=on\nZCOLL_MIN_SIZE=2\nZCOLL_MAX_SIZE=3\nZCOLL_RESTARTS=1\n"
              "ZCOLL_BROKER=h:7\nZCOLL_TOKEN_FILE=\xef\xbb\xbft\r\n");
    fuzz_seed("ZCOLL_ROLE=ps\nZCOLL_RANK=0\nZCOLL_SIZE=1\nZCOLL_PS=1\nZCOLL_TRAINERS=2\n"
              "ZCOLL_BROKER=h:7\nZCOLL_TOKEN=t\n");
    fuzz_seed("RANK=0\nWORLD_SIZE=2\nMASTER_ADDR=::1\nLOCAL_WORLD_SIZE=1\nZCOLL_TOKEN=t\n");
    fuzz_seed("SLURM_PROCID=1\nSLURM_STEP_NUM_TASKS=4\nZCOLL_LEADER=:7\nZCOLL_TOKEN=t\n"
              "SLURM_STEP_NODELIST=rack[2-3]n[07-12,15],login\n");
    fuzz_seed("OMPI_COMM_WORLD_RANK=0\nOMPI_COMM_WORLD_SIZE=2\nOMPI_COMM_WORLD_LOCAL_SIZE=2\n");
    fuzz_seed("PMI_RANK=0\nPMI_SIZE=2\nMPI_LOCALNRANKS=2\nZCOLL_TOKEN=t\n");
    fuzz_seed("TF_CONFIG={\"cluster\":{\"chief\":[\"a:1\"],\"worker\":{\"0\":\"b:1\",\"2\":\"c\"},"
              "\"ps\":[\"d:1\"]},\"task\":{\"type\":\"worker\",\"index\":2}}\nZCOLL_TOKEN=t\n");
    fuzz_seed("TF_CONFIG={\"cluster\":{},\"task\":{\"type\":\"evaluator\",\"index\":\"0\"}}\n");
}
