#include "launch_process.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static bool detach_stdin(void)
{
    const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return nothing >= 0 && dup2(nothing, STDIN_FILENO) >= 0;
}

/* By its path, so that the process is listed as zcoll; by the link if that file was replaced. */
static void become_ps(void)
{
    static const char self[] = "/proc/self/exe";
    char *path = realpath(self, NULL);
    if (path)
        execl(path, "zcoll", "ps", (char *)NULL);
    free(path);
    execl(self, "zcoll", "ps", (char *)NULL);
}

/* Returns only on failure, with errno set. */
static void become_task(const process_setup_t *setup, const process_order_t *order,
                        const task_t *task, pid_t parent)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
    setpgid(0, setup->process_group);

    if (!environment_export(setup->launch, task, &order->broker, order->restarts))
        return;
    if (!(task->trains && task->rank == 0) && !detach_stdin())
        return;
    if (setup->output && !output_redirect(setup->output, order->task))
        return;

    setrlimit(RLIMIT_NOFILE, &setup->descriptor_limit);
    sigprocmask(SIG_SETMASK, &setup->signal_mask, NULL);
    if (task->role == ZCOLL_PS)
        become_ps();
    else
        execvp(setup->launch->argv[0], setup->launch->argv);
}

int process_start(const process_setup_t *setup, const process_order_t *order, pid_t *pid)
{
    int report[2]; /* carries an errno, or is closed by a successful exec */
    if (pipe2(report, O_CLOEXEC) != 0)
        return errno;

    const task_t task = task_numbered(setup->launch, order->task);
    const pid_t parent = getpid();
    const pid_t child = fork();
    int error = child < 0 ? errno : 0;
    if (child == 0) {
        become_task(setup, order, &task, parent);
        error = errno;
        _exit(write(report[1], &error, sizeof error) == sizeof error ? 0 : EXIT_FAILURE);
    }
    close(report[1]);
    if (child > 0 && read(report[0], &error, sizeof error) == 0)
        *pid = child;
    close(report[0]);
    if (setup->output && order->restarts == task_restart_limit(setup->launch, &task))
        output_close_task_side(setup->output, order->task);
    return error;
}
