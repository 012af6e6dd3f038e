#include "arguments.h"
#include "commands.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zcoll.h>

enum { MAX_FILE_MIB = 16 };

static const char help[] =
    "Usage: zcoll cluster [--json] [FILE]\n"
    "Validate the cluster description in FILE, or in TF_CONFIG, and print its task's place.\n"
    "\n"
    "      --json  print JSON; a question that has no answer is null\n"
    "\n"
    "Example:\n"
    "  TF_CONFIG='{\"cluster\": {\"worker\": [\"a:2222\", \"b:2222\"]},\n"
    "              \"task\": {\"type\": \"worker\", \"index\": 1}}' zcoll cluster\n";

static char *read_file(const char *path)
{
    const size_t limit = (size_t)MAX_FILE_MIB << 20;
    char *text = allocate(limit + 2, 1);
    FILE *file = fopen(path, "r");
    const size_t size = file ? fread(text, 1, limit + 1, file) : 0;
    if (!file || ferror(file))
        fail("cannot read %s: %s", path, strerror(errno));
    fclose(file);
    if (size == 0)
        fail("%s is empty", path);
    if (size > limit || strlen(text) != size)
        fail("%s must be UTF-8 text of at most %d MiB", path, MAX_FILE_MIB);
    return text;
}

static json_t *number_or_null(int number)
{
    return number < 0 ? json_null() : json_integer(number);
}

int cluster_command(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    bool as_json = false;
    while (next_option(argc, argv, "h", options, help) != -1)
        as_json = true;
    const char *path = optind < argc ? argv[optind++] : NULL;
    refuse_operands(argc, argv);

    char *text = path ? read_file(path) : NULL;
    zcoll_task_t task;
    const zcoll_status_t status = zcoll_task_read(&task, text);
    free(text);
    if (status != ZCOLL_OK)
        fail("%s: %s", path ? path : "TF_CONFIG", zcoll_last_error());

    json_t *answers =
        json_pack("{ss? so sb so so ss? ss? sb sb}", "type", zcoll_role_name(task.role), "index",
                  number_or_null(task.index), "is_chief", task.is_chief, "id_in_cluster",
                  number_or_null(task.id_in_cluster), "worker_count",
                  number_or_null(task.worker_count), "collective_leader", task.collective_leader,
                  "coordination_leader", task.coordination_leader, "saves_checkpoints",
                  task.saves_checkpoints, "loads_checkpoints", task.loads_checkpoints);
    if (as_json) {
        json_dumpf(answers, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        for (void *at = json_object_iter(answers); at; at = json_object_iter_next(answers, at)) {
            printf("%-20s ", json_object_iter_key(at));
            json_dumpf(json_object_iter_value(at), stdout, JSON_ENCODE_ANY);
            putchar('\n');
        }
    }
    json_decref(answers);
    return EXIT_SUCCESS;
}
