#include "arguments.h"
#include "commands.h"
#include "descriptors.h"

#include <stdlib.h>
#include <zcoll.h>

static const char help[] =
    "Usage: zcoll ps [--checkpoints DIR]\n"
    "Serve tensors as one of a job's ps tasks, until its trainers have finished.\n"
    "\n"
    "  -c, --checkpoints DIR  where checkpoints are kept, and resumed from\n"
    "                         (default ZCOLL_CHECKPOINTS)\n"
    "\n"
    "`zcoll run --ps N` starts this itself. Otherwise TF_CONFIG says which ps this is, and\n"
    "ps 0 runs the job's broker unless ZCOLL_BROKER names one.\n"
    "\n"
    "Example:\n"
    "  TF_CONFIG='{\"cluster\": {\"worker\": [\"a:2222\"], \"ps\": [\"b:2222\"]},\n"
    "              \"task\": {\"type\": \"ps\", \"index\": 0}}' zcoll ps -c /shared/run1\n";

int ps_command(int argc, char **argv)
{
    static const struct option options[] = {
        {"checkpoints", required_argument, NULL, 'c'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    const char *folder = NULL;
    while (next_option(argc, argv, "c:h", options, help) != -1)
        folder = optarg;
    refuse_operands(argc, argv);

    raise_descriptor_limit();
    zcoll_config_t *config;
    if (zcoll_config_from_env(&config) != ZCOLL_OK)
        fail("%s", zcoll_last_error());
    if (folder)
        config->checkpoints = folder;
    const zcoll_status_t status = zcoll_ps_serve(config);
    zcoll_config_destroy(&config);
    if (status != ZCOLL_OK)
        fail("%s", zcoll_last_error());
    return EXIT_SUCCESS;
}
