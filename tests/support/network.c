#include "tests/support/network.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

int network_setup(void **state)
{
    network_t *network = *state = calloc(1, sizeof *network);
    int failed = command_setup((void **)&network->broker);
    for (int i = 0; i < NETWORK_RANKS; i++)
        failed |= command_setup((void **)&network->ranks[i]);
    setenv("HOSTS", ZCOLL_SOURCE_DIR "/tests/support/hosts.sh", 1);
    network->program = "\"$TEST\" rank";
    return failed | command_setup((void **)&network->shell);
}

int network_teardown(void **state)
{
    network_t *network = *state;
    int failed = command_teardown((void **)&network->broker);
    for (int i = 0; i < NETWORK_RANKS; i++)
        failed |= command_teardown((void **)&network->ranks[i]);
    failed |= command_teardown((void **)&network->shell);
    free(network);
    return failed;
}

network_t *network_open(void **state)
{
    if (unshare(CLONE_NEWNET | CLONE_NEWNS) != 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0) {
        print_message("Skipped: hosts are made of namespaces, which need root: %s\n",
                      strerror(errno));
        skip();
    }
    assert_int_equal(mount("run", "/run", "tmpfs", 0, NULL), 0);
    network_t *network = *state;
    command_run(network->shell, 0, "\"$HOSTS\" create a b c");
    return network;
}

const char *run_on(network_t *network, char host, const char *line)
{
    command_run(network->shell, 0, "\"$HOSTS\" on %c sh -ec '%s'", host, line);
    return network->shell->out.text;
}

void start_broker(network_t *network, char host, const char *bind)
{
    command_start(network->broker, "exec \"$HOSTS\" on %c zcoll broker --bind '%s'", host, bind);
    command_await(network->broker, "ZCOLL_BROKER=");
}

void stop_broker(network_t *network)
{
    kill(network->broker->pid, SIGTERM);
    command_finish(network->broker, 0);
}

void start_rank(network_t *network, int slot, char host, int rank, int size, const char *settings)
{
    command_start(network->ranks[slot],
                  "exec \"$HOSTS\" on %c env ZCOLL_RANK=%d ZCOLL_SIZE=%d %s %s", host, rank, size,
                  settings, network->program);
}

void start_job(network_t *network, const char *hosts, const char *settings)
{
    const int size = (int)strlen(hosts);
    for (int rank = 0; rank < size; rank++)
        start_rank(network, rank, hosts[rank], rank, size, settings);
}

void await_job(network_t *network, int size)
{
    for (int rank = 0; rank < size; rank++)
        command_await(network->ranks[rank], "formed");
}

void finish_job(network_t *network, int size)
{
    for (int rank = 0; rank < size; rank++) {
        close(network->ranks[rank]->input);
        network->ranks[rank]->input = -1;
    }
    for (int rank = 0; rank < size; rank++)
        command_finish(network->ranks[rank], 0);
}

void run_job(network_t *network, const char *hosts, const char *settings)
{
    start_job(network, hosts, settings);
    finish_job(network, (int)strlen(hosts));
}
