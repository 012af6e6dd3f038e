#include "arguments.h"
#include "commands.h"
#include "launch.h"

#include <zcoll.h>

static const char help[] =
    "Usage: zcoll run -n N [OPTION]... -- PROGRAM [ARGUMENT]...\n"
    "Start N ranks of PROGRAM on this host, with a broker of their own.\n"
    "\n"
    "  -n, --ranks N         how many ranks\n"
    "      --raw             let ranks write straight to stdout and stderr, with no prefix\n"
    "      --grace S         seconds from the first failure until SIGTERM (default 1)\n"
    "      --kill-after S    seconds from SIGTERM, or a signal passed on, until SIGKILL\n"
    "                        (default 5)\n"
    "\n"
    "Each line of output begins with its rank. Rank 0 gets stdin. The exit status is that of\n"
    "the first rank to fail, or 128 plus the signal that killed it. No process outlives the job.\n"
    "\n"
    "Example:\n"
    "  zcoll run -n 4 -- ./train data.txt\n";

int run_command(int argc, char **argv)
{
    enum { RAW = 256, GRACE, KILL_AFTER };
    static const struct option options[] = {
        {"ranks", required_argument, NULL, 'n'},
        {"raw", no_argument, NULL, RAW},
        {"grace", required_argument, NULL, GRACE},
        {"kill-after", required_argument, NULL, KILL_AFTER},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    launch_t launch = launch_defaults;

    for (int option; (option = next_option(argc, argv, "+n:h", options, help)) != -1;) {
        if (option == 'n')
            launch.size = parse_int("-n", optarg, 1, ZCOLL_MAX_RANKS);
        else if (option == RAW)
            launch.raw_output = true;
        else if (option == GRACE)
            launch.grace = parse_seconds("--grace", optarg);
        else
            launch.kill_after = parse_seconds("--kill-after", optarg);
    }
    if (launch.size == 0)
        fail_usage("-n is missing: how many ranks?");
    if (optind == argc)
        fail_usage("no program to run");
    launch.argv = argv + optind;
    return launch_job(&launch);
}
