#include "launch_rank.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static bool export_text(const char *name, const char *value)
{
    return setenv(name, value, 1) == 0;
}

static bool export_number(const char *name, int value)
{
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    return export_text(name, text);
}

static bool detach_stdin(void)
{
    const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return nothing >= 0 && dup2(nothing, STDIN_FILENO) >= 0;
}

/* Returns only on failure, with errno set. */
static void become_rank(const rank_setup_t *setup, const rank_place_t *place, pid_t parent)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
    setpgid(0, place->process_group);

    if (!export_text("ZCOLL_BROKER", place->broker) || !export_text("ZCOLL_TOKEN", place->token) ||
        !export_text("ZCOLL_JOB", "default") || !export_number("ZCOLL_RANK", place->rank) ||
        !export_number("ZCOLL_SIZE", setup->size))
        return;
    if (place->rank != 0 && !detach_stdin())
        return;
    if (setup->output && !output_redirect(setup->output, place->rank))
        return;

    setrlimit(RLIMIT_NOFILE, &setup->descriptor_limit);
    sigprocmask(SIG_SETMASK, &setup->signal_mask, NULL);
    execvp(setup->argv[0], setup->argv);
}

int rank_start(const rank_setup_t *setup, const rank_place_t *place, pid_t *pid)
{
    int report[2]; /* carries an errno, or is closed by a successful exec */
    if (pipe2(report, O_CLOEXEC) != 0)
        return errno;

    const pid_t parent = getpid();
    const pid_t child = fork();
    int error = child < 0 ? errno : 0;
    if (child == 0) {
        become_rank(setup, place, parent);
        error = errno;
        _exit(write(report[1], &error, sizeof error) == sizeof error ? 0 : EXIT_FAILURE);
    }
    close(report[1]);
    if (child > 0 && read(report[0], &error, sizeof error) == 0)
        *pid = child;
    close(report[0]);
    if (setup->output)
        output_close_rank_side(setup->output, place->rank);
    return error;
}
