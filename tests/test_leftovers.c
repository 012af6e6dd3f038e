/* A job that is killed, whole or in part, leaves nothing behind and does not spoil the next. */
#include "tests/support/network.h"

#include "support/basics.h"
#include "zcoll.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>

static const char *const links[] = {"shm", "tcp", "zmq"};

/* All-reduces until that fails. The rank named by $QUITTER exits with 7 after a few calls. */
static int run_busy_rank(void)
{
    static int values[100000];
    zcoll_device_t *device;
    if (zcoll_device_new(&device, NULL) != ZCOLL_OK)
        return EXIT_FAILURE;
    const char *quitter = getenv("QUITTER");
    int calls = 0;
    while (zcoll_allreduce(zcoll_world(device), values, values, ZCOLL_COUNT(values), ZCOLL_I32,
                           ZCOLL_SUM, NULL) == ZCOLL_OK) {
        if (++calls == 1)
            dprintf(1, "formed\n");
        if (calls == 3 && quitter && strtol(quitter, NULL, 10) == zcoll_rank(zcoll_world(device)))
            return 7;
    }
    fprintf(stderr, "%s\n", zcoll_last_error());
    zcoll_device_destroy(&device);
    return 2;
}

static void kill_ranks(network_t *network, int count)
{
    for (int rank = 0; rank < count; rank++)
        kill(network->ranks[rank]->pid, SIGSTOP); /* or some would exit before they are killed */
    for (int rank = 0; rank < count; rank++)
        kill(network->ranks[rank]->pid, SIGKILL);
    for (int rank = 0; rank < count; rank++)
        command_finish(network->ranks[rank], 128 + SIGKILL);
}

static void assert_nothing_is_left(network_t *network)
{
    assert_string_equal(
        run_on(network, 'a',
               "find . /dev/shm /run/home -mindepth 1; tail -n +2 /proc/sysvipc/shm;"
               "grep @ /proc/net/unix | grep -v zcoll-broker/ || :"),
        "");
}

static void await_two_members(network_t *network)
{
    run_on(network, 'a',
           "until zcoll status -b 127.0.0.1:7733 | grep -q \": 2 of 3\"; do sleep 0.01; done");
}

static void every_rank_is_killed_in_set_up_and_in_a_call(void **state)
{
    network_t *network = network_open(state);
    assert_int_equal(unshare(CLONE_NEWIPC), 0);
    command_run(network->shell, 0, "mount -t tmpfs none /dev/shm && mkdir /run/home");
    start_broker(network, 'a', "127.0.0.1:7733");
    const char *whole_rank = network->program;
    for (size_t link = 0; link < ZCOLL_COUNT(links); link++) {
        char settings[128];
        snprintf(settings, sizeof settings,
                 "HOME=/run/home TMPDIR=/run/home ZCOLL_BROKER=127.0.0.1:7733 ZCOLL_LINK=%s",
                 links[link]);
        network->program = "\"$TEST\" busy";
        for (int rank = 0; rank < 2; rank++)
            start_rank(network, rank, 'a', rank, 3, settings);
        await_two_members(network);
        kill_ranks(network, 2);
        assert_nothing_is_left(network);

        start_job(network, "aaa", settings);
        await_job(network, 3);
        kill_ranks(network, 3);
        assert_nothing_is_left(network);

        network->program = whole_rank;
        run_job(network, "aaa", settings);
    }
    stop_broker(network);
}

/* command_finish() waits for every process, and fails if one remains. */
static void the_launcher_is_killed_during_a_call(void **state)
{
    command_t *command = *state;
    command_start(command, "exec zcoll run -n 3 \"$TEST\" busy");
    command_await(command, "formed");
    kill(command->pid, SIGKILL);
    command_finish(command, 128 + SIGKILL);
}

static void one_rank_exits_7_between_calls(void **state)
{
    command_t *command = *state;
    for (size_t link = 0; link < ZCOLL_COUNT(links); link++) {
        command_run(command, 7, "QUITTER=2 ZCOLL_LINK=%s zcoll run -n 3 --grace 600 \"$TEST\" busy",
                    links[link]);
        assert_contains(command->err.text, "zcoll run: rank 2 (pid ");
        assert_contains(command->err.text, "exited with status 7; 2 more failed after it\n");
    }
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return strcmp(argv[1], "busy") == 0 ? run_busy_rank() : job_rank_main();
    const struct CMUnitTest tests[] = {
        command_test(the_launcher_is_killed_during_a_call),
        command_test(one_rank_exits_7_between_calls),
        network_test(every_rank_is_killed_in_set_up_and_in_a_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
