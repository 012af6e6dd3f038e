#include "arguments.h"
#include "commands.h"
#include "launch_tasks.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_RESTARTS = 1000000 };

static const char help[] =
    "Usage: zcoll run -n N [OPTION]... -- PROGRAM [ARGUMENT]...\n"
    "       zcoll run --ps N [OPTION]...\n"
    "Start N ranks of PROGRAM on this host, with a broker of their own. With no program, start\n"
    "only a broker and ps tasks, and print how a script reaches them.\n"
    "\n"
    "  -n, --ranks N          how many ranks, the chief included\n"
    "      --raw              let tasks write straight to stdout and stderr, with no prefix\n"
    "      --grace S          seconds from the job's failure until SIGTERM (default 5)\n"
    "      --kill-after S     seconds from SIGTERM, or a signal passed on, until SIGKILL\n"
    "                         (default 5)\n"
    "Roles:\n"
    "      --chief            rank 0 is the chief\n"
    "      --workers N        in place of -n: how many ranks besides the chief\n"
    "      --ps N             start N parameter servers, which need no program\n"
    "      --evaluator        start PROGRAM once more, as the evaluator\n"
    "      --checkpoints DIR  the job's checkpoint folder\n"
    "Failures:\n"
    "      --elastic          go on when a rank dies\n"
    "      --min-size N       but not with fewer ranks than this\n"
    "      --max-size N       nor with more; ranks beyond it wait as spares\n"
    "      --restarts K       how often each task may be started again (default 3 for a ps,\n"
    "                         its chief and the evaluator; 0 for an elastic rank)\n"
    "\n"
    "Each line of output begins with its rank or role. Rank 0 gets stdin. The exit status is that\n"
    "of the task that made the job fail, or 128 plus the signal that killed it. No process\n"
    "outlives the job.\n"
    "\n"
    "Example:\n"
    "  zcoll run -n 4 -- ./train data.txt\n"
    "  zcoll run -n 4 --elastic --restarts 3 -- python train.py\n"
    "  zcoll run --chief --workers 2 --ps 2 --evaluator --checkpoints saved -- python train.py\n";

/* Tasks may change their working folder, and ps tasks must agree with them. */
static const char *absolute_folder(const char *path)
{
    static char absolute[PATH_MAX];
    char here[PATH_MAX] = "";
    struct stat info;
    if (!*path || (stat(path, &info) == 0 && !S_ISDIR(info.st_mode)))
        fail_usage("--checkpoints: '%s' is not a folder", path);
    if (strcmp(path, "~") == 0 || strncmp(path, "~/", 2) == 0)
        fail_usage("--checkpoints: the shell has not expanded the ~ in '%s'", path);
    if (*path != '/' && !getcwd(here, sizeof here))
        fail("cannot find the working folder: %s", strerror(errno));
    if (snprintf(absolute, sizeof absolute, "%s%s%s", here, *here ? "/" : "", path) >= PATH_MAX)
        fail_usage("--checkpoints: the path is too long");
    return absolute;
}

/* Returns the number of --workers, or -1. */
static int read_options(launch_t *launch, int argc, char **argv)
{
    enum { RAW = 256, GRACE, KILL_AFTER, CHIEF, WORKERS, PS, EVALUATOR, CHECKPOINTS };
    enum { ELASTIC = 512, MIN_SIZE, MAX_SIZE, RESTARTS };
    static const struct option options[] = {
        {"ranks", required_argument, NULL, 'n'},
        {"raw", no_argument, NULL, RAW},
        {"grace", required_argument, NULL, GRACE},
        {"kill-after", required_argument, NULL, KILL_AFTER},
        {"chief", no_argument, NULL, CHIEF},
        {"workers", required_argument, NULL, WORKERS},
        {"ps", required_argument, NULL, PS},
        {"evaluator", no_argument, NULL, EVALUATOR},
        {"checkpoints", required_argument, NULL, CHECKPOINTS},
        {"elastic", no_argument, NULL, ELASTIC},
        {"min-size", required_argument, NULL, MIN_SIZE},
        {"max-size", required_argument, NULL, MAX_SIZE},
        {"restarts", required_argument, NULL, RESTARTS},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    int workers = -1;
    for (int option; (option = next_option(argc, argv, "+n:h", options, help)) != -1;) {
        if (option == 'n')
            launch->size = parse_int("-n", optarg, 1, ZCOLL_MAX_RANKS);
        else if (option == RAW)
            launch->raw_output = true;
        else if (option == GRACE)
            launch->grace = parse_seconds("--grace", optarg);
        else if (option == KILL_AFTER)
            launch->kill_after = parse_seconds("--kill-after", optarg);
        else if (option == CHIEF)
            launch->chief = true;
        else if (option == WORKERS)
            workers = parse_int("--workers", optarg, 0, ZCOLL_MAX_RANKS);
        else if (option == PS)
            launch->ps = parse_int("--ps", optarg, 0, ZCOLL_PS_MAX_TASKS);
        else if (option == EVALUATOR)
            launch->evaluator = true;
        else if (option == CHECKPOINTS)
            launch->checkpoints = absolute_folder(optarg);
        else if (option == ELASTIC)
            launch->elastic = true;
        else if (option == MIN_SIZE)
            launch->min_size = parse_int("--min-size", optarg, 1, ZCOLL_MAX_RANKS);
        else if (option == MAX_SIZE)
            launch->max_size = parse_int("--max-size", optarg, 1, ZCOLL_MAX_RANKS);
        else
            launch->restarts = parse_int("--restarts", optarg, 0, MAX_RESTARTS);
    }
    return workers;
}

static void settle_roles(launch_t *launch, int workers)
{
    if (workers >= 0 && launch->size > 0)
        fail_usage("give -n or --workers, not both");
    if (launch->size == 0)
        launch->size = launch->chief + (workers > 0 ? workers : 0);

    const bool has_program = launch->argv[0];
    if (launch->size == 0 && (has_program || launch->ps == 0))
        fail_usage("-n is missing: how many ranks?");
    if (!has_program && (launch->size > 0 || launch->evaluator || launch->elastic))
        fail_usage("no program to run");
    if (has_roles(launch) && launch->size > ZCOLL_PS_MAX_TRAINERS)
        fail_usage("a job with roles has at most %d ranks", ZCOLL_PS_MAX_TRAINERS);
}

static void settle_elasticity(launch_t *launch)
{
    if (!launch->elastic && (launch->min_size || launch->max_size))
        fail_usage("--min-size and --max-size need --elastic");
    if (!launch->elastic && launch->restarts > 0 && launch->ps == 0 && !launch->evaluator)
        fail_usage("--restarts needs --elastic, --ps or --evaluator");
    if (launch->max_size && launch->max_size < launch->size) {
        if (has_roles(launch))
            fail_usage("--max-size is less than the ranks, and a job with roles has no spares");
        launch->spares = launch->size - launch->max_size;
        launch->size = launch->max_size;
    }
    if (launch->min_size > launch->size)
        fail_usage("--min-size is %d, but the job starts with %d", launch->min_size, launch->size);
}

int run_command(int argc, char **argv)
{
    launch_t launch = launch_defaults;
    const int workers = read_options(&launch, argc, argv);
    launch.argv = argv + optind;
    settle_roles(&launch, workers);
    settle_elasticity(&launch);
    return launch_job(&launch);
}
