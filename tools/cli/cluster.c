#include "arguments.h"
#include "commands.h"

#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <zcoll.h>

static const char help[] =
    "Usage: zcoll cluster [OPTION...] [FILE]\n"
    "Validate the cluster description in FILE, or in TF_CONFIG, and print its task's place.\n"
    "\n"
    "      --json            print JSON; a question that has no answer is null\n"
    "      --type ROLE       in place of the description's task.type\n"
    "      --index N         in place of its task.index\n"
    "      --rpc-layer NAME  in place of its rpc_layer\n"
    "\n"
    "Example:\n"
    "  TF_CONFIG='{\"cluster\": {\"worker\": [\"a:2222\", \"b:2222\"]},\n"
    "              \"task\": {\"type\": \"worker\", \"index\": 1}}' zcoll cluster\n";

static json_t *number_or_null(int number)
{
    return number < 0 ? json_null() : json_integer(number);
}

static json_t *task_counts(const zcoll_cluster_t *cluster)
{
    json_t *counts = json_object();
    for (zcoll_role_t role = 0; role < ZCOLL_NO_ROLE; role++) {
        const zcoll_cluster_job_t job = zcoll_cluster_job(cluster, zcoll_role_name(role));
        json_object_set_new(counts, job.name, json_integer(job.count));
    }
    return counts;
}

static json_t *answers_for(const zcoll_cluster_spec_t *spec)
{
    zcoll_cluster_t *cluster;
    zcoll_task_t task;
    if (zcoll_cluster_new(&cluster, spec) != ZCOLL_OK ||
        zcoll_cluster_task(cluster, &task) != ZCOLL_OK) {
        zcoll_cluster_destroy(&cluster);
        fail("%s", zcoll_last_error());
    }
    const zcoll_cluster_view_t *view = zcoll_cluster_view(cluster);
    json_t *answers =
        json_pack("{ss? so sb so so ss? ss? sb sb ss? ss? ss? so}", "type", view->task_type,
                  "index", number_or_null(task.index), "is_chief", task.is_chief, "id_in_cluster",
                  number_or_null(task.id_in_cluster), "worker_count",
                  number_or_null(task.worker_count), "collective_leader", task.collective_leader,
                  "coordination_leader", task.coordination_leader, "saves_checkpoints",
                  task.saves_checkpoints, "loads_checkpoints", task.loads_checkpoints, "address",
                  zcoll_cluster_address(cluster, view->task_type, task.index), "rpc_layer",
                  view->rpc_layer, "master", view->master, "task_counts", task_counts(cluster));
    zcoll_cluster_destroy(&cluster);
    return answers;
}

int cluster_command(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'},        {"type", required_argument, NULL, 't'},
        {"index", required_argument, NULL, 'i'}, {"rpc-layer", required_argument, NULL, 'r'},
        {"help", no_argument, NULL, 'h'},        {0},
    };
    zcoll_cluster_spec_t spec = {0};
    bool as_json = false;
    int index;
    for (int option; (option = next_option(argc, argv, "h", options, help)) != -1;) {
        switch (option) {
        case 't':
            spec.task_type = optarg;
            break;
        case 'i':
            index = parse_int("--index", optarg, 0, INT_MAX);
            spec.task_index = &index;
            break;
        case 'r':
            spec.rpc_layer = optarg;
            break;
        default:
            as_json = true;
        }
    }
    spec.file = optind < argc ? argv[optind++] : NULL;
    refuse_operands(argc, argv);

    /* Escapes keep an address's control characters from a terminal. */
    json_t *answers = answers_for(&spec);
    if (as_json) {
        json_dumpf(answers, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
        putchar('\n');
    } else {
        for (void *at = json_object_iter(answers); at; at = json_object_iter_next(answers, at)) {
            printf("%-20s ", json_object_iter_key(at));
            json_dumpf(json_object_iter_value(at), stdout, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
            putchar('\n');
        }
    }
    json_decref(answers);
    return EXIT_SUCCESS;
}
