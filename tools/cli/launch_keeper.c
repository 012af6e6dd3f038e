#include "launch_keeper.h"

#include "arguments.h"
#include "launch_descendants.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    enum { START_TASK, KILL_TASK, SIGNAL_TASKS, SIGNAL_ALL, DISMISS } kind;
    int signal_number;
    process_order_t process;
} order_t;

/* ---- In the keeper ---- */

typedef struct {
    const process_setup_t *setup;
    int launcher; /* socket */
    int task_count;
    pid_t *tasks; /* 0 where none is running */
    bool dismissed;
} ward_t;

static void tell_launcher(const ward_t *ward, keeper_event_t event)
{
    send(ward->launcher, &event, sizeof event, MSG_NOSIGNAL);
}

static bool start_task(ward_t *ward, const process_order_t *order)
{
    pid_t *pid = &ward->tasks[order->task];
    const int error = process_start(ward->setup, order, pid);
    tell_launcher(
        ward, (keeper_event_t){error ? TASK_UNSTARTABLE : TASK_STARTED, order->task, *pid, error});
    return !error;
}

static void kill_task(const ward_t *ward, int task)
{
    if (!ward->tasks[task])
        return;
    kill(ward->tasks[task], SIGSTOP); /* so that a wrapper does not go on to its next command */
    descendants_signal(ward->tasks[task], SIGKILL);
    kill(ward->tasks[task], SIGKILL);
}

static void signal_tasks(const ward_t *ward, int number)
{
    for (int task = 0; task < ward->task_count; task++)
        if (ward->tasks[task])
            kill(ward->tasks[task], number);
}

/* Without /proc, only the tasks themselves can be found. */
static void signal_all(const ward_t *ward, int number)
{
    if (descendants_signal(getpid(), number) == 0)
        signal_tasks(ward, number);
}

/* False when the job must be killed. */
static bool obey_launcher(ward_t *ward)
{
    order_t order;
    if (recv(ward->launcher, &order, sizeof order, 0) != sizeof order)
        return false;
    if (order.kind == START_TASK)
        return start_task(ward, &order.process);
    if (order.kind == KILL_TASK)
        kill_task(ward, order.process.task);
    else if (order.kind == SIGNAL_TASKS)
        signal_tasks(ward, order.signal_number);
    else if (order.kind == SIGNAL_ALL)
        signal_all(ward, order.signal_number);
    else
        ward->dismissed = true;
    return true;
}

/* False when no child is left. */
static bool reap_children(ward_t *ward)
{
    pid_t pid;
    int status;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        for (int task = 0; task < ward->task_count; task++) {
            if (ward->tasks[task] == pid) {
                ward->tasks[task] = 0;
                tell_launcher(ward, (keeper_event_t){TASK_EXITED, task, pid, status});
            }
        }
    }
    return pid == 0;
}

static noreturn void keep(const process_setup_t *setup, int launcher)
{
    const int count = task_count(setup->launch);
    ward_t ward = {setup, launcher, count, allocate((size_t)count, sizeof(pid_t)), false};

    /* With its own name and process group, it is spared by a kill aimed at the launcher's. */
    prctl(PR_SET_NAME, "rank-keeper");
    setpgid(0, 0);
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    const int child_exits = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (child_exits < 0) {
        tell_launcher(&ward, (keeper_event_t){.kind = TASK_UNSTARTABLE, .status = errno});
        _exit(EXIT_SUCCESS);
    }

    for (;;) {
        struct pollfd ready[] = {{.fd = launcher, .events = POLLIN},
                                 {.fd = child_exits, .events = POLLIN}};
        poll(ready, COUNT_OF(ready), -1);
        if (ready[0].revents && !obey_launcher(&ward)) {
            descendants_kill();
            _exit(EXIT_SUCCESS);
        }
        struct signalfd_siginfo info;
        const bool some_exited = read(child_exits, &info, sizeof info) > 0;
        if ((some_exited || ward.dismissed) && !reap_children(&ward) && ward.dismissed)
            _exit(EXIT_SUCCESS);
    }
}

/* ---- In the launcher ---- */

void keeper_start(keeper_t *keeper, const process_setup_t *setup)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        fail("cannot make a socket pair: %s", strerror(errno));
    signal(SIGCHLD, SIG_DFL);         /* ignoring it would discard exit statuses */
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* in case the keeper is killed */

    *keeper = (keeper_t){.pid = fork(), .socket = ends[0]};
    if (keeper->pid < 0)
        fail("cannot start a process: %s", strerror(errno));
    if (keeper->pid == 0) {
        close(ends[0]);
        keep(setup, ends[1]);
    }
    close(ends[1]);
}

/* If the keeper is gone, keeper_next_event() says so. */
static void give_order(const keeper_t *keeper, const order_t *order)
{
    send(keeper->socket, order, sizeof *order, MSG_NOSIGNAL);
}

void keeper_start_task(keeper_t *keeper, const process_order_t *order)
{
    give_order(keeper, &(order_t){.kind = START_TASK, .process = *order});
}

void keeper_kill_task(keeper_t *keeper, int task)
{
    give_order(keeper, &(order_t){.kind = KILL_TASK, .process.task = task});
}

void keeper_dismiss(keeper_t *keeper)
{
    give_order(keeper, &(order_t){.kind = DISMISS});
}

void keeper_signal_tasks(keeper_t *keeper, int number)
{
    give_order(keeper, &(order_t){.kind = SIGNAL_TASKS, .signal_number = number});
}

void keeper_signal_all(keeper_t *keeper, int number)
{
    give_order(keeper, &(order_t){.kind = SIGNAL_ALL, .signal_number = number});
}

/* To the keeper this looks like the launcher's death. */
void keeper_kill_all(keeper_t *keeper)
{
    shutdown(keeper->socket, SHUT_WR);
}

bool keeper_next_event(keeper_t *keeper, keeper_event_t *event)
{
    ssize_t received;
    do /* a keeper that exits with an order unread causes one reset, ahead of its last events */
        received = recv(keeper->socket, event, sizeof *event, 0);
    while (received < 0 && errno == ECONNRESET);
    return received == sizeof *event;
}

void keeper_finish(keeper_t *keeper)
{
    int status = 0;
    close(keeper->socket);
    waitpid(keeper->pid, &status, 0);
    if (status != 0)
        descendants_kill();
}
