#include "arguments.h"
#include "commands.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zcoll.h>

static const struct {
    const char *name;
    int (*main)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"run", run_command, "start the ranks of a job on this host"},
    {"broker", broker_command, "run a broker, for jobs that span hosts"},
    {"ps", ps_command, "serve tensors as one of a job's parameter servers"},
    {"status", status_command, "show who is in a job, and who waits for whom"},
    {"bench", bench_command, "time collectives and count wrong elements"},
    {"plan", plan_command, "print the rings and trees for a layout of devices"},
    {"cluster", cluster_command, "answer the role queries for TF_CONFIG"},
    {"keys", keys_command, "print the keys that a ZeroMQ client needs"},
};

static void print_help(FILE *stream)
{
    fputs("Usage: zcoll COMMAND [OPTION]...\n"
          "       zcoll --version\n\n"
          "Commands, each with its own --help:\n",
          stream);
    for (int i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-8s %s\n", commands[i].name, commands[i].summary);
    fputs("\nExample:\n  zcoll run -n 4 -- ./train data.txt\n", stream);
}

/* Otherwise the next socket to be opened would receive what is printed. */
static void fill_closed_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            fail("cannot open /dev/null: %s", strerror(errno));
}

static int dispatch(int argc, char **argv)
{
    if (argc == 0) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[0], "--version") == 0) {
        puts("zcoll " ZCOLL_VERSION);
        return EXIT_SUCCESS;
    }
    for (int i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(argv[0], commands[i].name) == 0) {
            snprintf(command_name, sizeof command_name, "zcoll %s", commands[i].name);
            return commands[i].main(argc, argv);
        }
    }
    fail_usage("unknown command '%s'", argv[0]);
}

int main(int argc, char **argv)
{
    fill_closed_standard_streams();
    const int status = dispatch(argc - 1, argv + 1);
    if (fflush(stdout) != 0 || ferror(stdout))
        fail("cannot write to standard output");
    return status;
}
