#include "launch_keeper.h"

#include "arguments.h"
#include "launch_descendants.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zcoll.h>

typedef struct {
    enum { START_RANKS, SIGNAL_RANKS, SIGNAL_ALL } kind;
    int signal_number;
    char broker[ZCOLL_MAX_NAME + 1];
    char token[ZCOLL_MAX_TOKEN + 1];
} order_t;

/* ---- In the keeper ---- */

typedef struct {
    const rank_setup_t *setup;
    int launcher; /* socket */
    pid_t job_group;
    pid_t *ranks; /* 0 where none is running */
} ward_t;

static void tell_launcher(const ward_t *ward, keeper_event_t event)
{
    send(ward->launcher, &event, sizeof event, MSG_NOSIGNAL);
}

static bool start_ranks(ward_t *ward, const order_t *order)
{
    for (int rank = 0; rank < ward->setup->size; rank++) {
        const rank_place_t place = {rank, order->broker, order->token, ward->job_group};
        const int error = rank_start(ward->setup, &place, &ward->ranks[rank]);
        if (error) {
            tell_launcher(ward, (keeper_event_t){.rank = rank, .start_error = error});
            return false;
        }
    }
    return true;
}

static void signal_ranks(const ward_t *ward, int number)
{
    for (int rank = 0; rank < ward->setup->size; rank++)
        if (ward->ranks[rank])
            kill(ward->ranks[rank], number);
}

/* Without /proc, only the ranks themselves can be found. */
static void signal_all(const ward_t *ward, int number)
{
    if (descendants_signal(number) == 0)
        signal_ranks(ward, number);
}

/* False when the job must be killed. */
static bool obey_launcher(ward_t *ward)
{
    order_t order;
    if (recv(ward->launcher, &order, sizeof order, 0) != sizeof order)
        return false;
    if (order.kind == START_RANKS)
        return start_ranks(ward, &order);
    if (order.kind == SIGNAL_RANKS)
        signal_ranks(ward, order.signal_number);
    else
        signal_all(ward, order.signal_number);
    return true;
}

/* False when no child is left. */
static bool reap_children(ward_t *ward)
{
    pid_t pid;
    int status;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        for (int rank = 0; rank < ward->setup->size; rank++) {
            if (ward->ranks[rank] == pid) {
                ward->ranks[rank] = 0;
                tell_launcher(ward, (keeper_event_t){rank, pid, status, 0});
            }
        }
    }
    return pid == 0;
}

static noreturn void keep(const rank_setup_t *setup, int launcher)
{
    ward_t ward = {setup, launcher, getpgrp(), allocate((size_t)setup->size, sizeof(pid_t))};

    /* With its own name and process group, it is spared by a kill aimed at the launcher's. */
    prctl(PR_SET_NAME, "rank-keeper");
    setpgid(0, 0);
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    const int child_exits = signalfd(-1, &signals, SFD_CLOEXEC);
    if (child_exits < 0) {
        tell_launcher(&ward, (keeper_event_t){.start_error = errno});
        _exit(EXIT_SUCCESS);
    }

    for (;;) {
        struct pollfd ready[] = {{.fd = launcher, .events = POLLIN},
                                 {.fd = child_exits, .events = POLLIN}};
        poll(ready, COUNT_OF(ready), -1);
        struct signalfd_siginfo info;
        if (ready[1].revents && read(child_exits, &info, sizeof info) > 0 && !reap_children(&ward))
            _exit(EXIT_SUCCESS);
        if (ready[0].revents && !obey_launcher(&ward)) {
            descendants_kill();
            _exit(EXIT_SUCCESS);
        }
    }
}

/* ---- In the launcher ---- */

void keeper_start(keeper_t *keeper, const rank_setup_t *setup)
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

void keeper_start_ranks(keeper_t *keeper, const char *broker, const char *token)
{
    order_t order = {.kind = START_RANKS};
    snprintf(order.broker, sizeof order.broker, "%s", broker);
    snprintf(order.token, sizeof order.token, "%s", token);
    give_order(keeper, &order);
}

void keeper_signal_ranks(keeper_t *keeper, int number)
{
    give_order(keeper, &(order_t){.kind = SIGNAL_RANKS, .signal_number = number});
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
