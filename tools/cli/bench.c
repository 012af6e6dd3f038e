#include "arguments.h"
#include "bench_sweep.h"
#include "commands.h"
#include "launch.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_RANKS = 2 };

static bool environment_describes_job(void)
{
    zcoll_config_t *config;
    if (zcoll_config_from_env(&config) != ZCOLL_OK)
        fail("%s", zcoll_last_error());
    const bool described = config->broker != NULL;
    zcoll_config_destroy(&config);
    return described;
}

/* Each rank runs this same command line, with --join. */
static int start_ranks(int size, int argc, char **argv)
{
    char program[PATH_MAX] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        fail("cannot find this program to start its ranks: %s", strerror(errno));

    launch_t launch = launch_defaults;
    launch.size = size;
    launch.raw_output = true;
    launch.argv = allocate((size_t)argc + 3, sizeof *launch.argv);
    launch.argv[0] = program;
    launch.argv[1] = argv[0];
    launch.argv[2] = "--join";
    memcpy(launch.argv + 3, argv + 1, (size_t)(argc - 1) * sizeof *argv);

    const int status = launch_job(&launch);
    free(launch.argv);
    return status;
}

int bench_command(int argc, char **argv)
{
    bench_options_t options;
    bench_options_parse(&options, argc, argv);
    if (options.join || (options.ranks == 0 && environment_describes_job()))
        return bench_sweep(&options);

    const int size = options.ranks ? options.ranks : DEFAULT_RANKS;
    bench_options_check_root(&options, size);
    return start_ranks(size, argc, argv);
}
