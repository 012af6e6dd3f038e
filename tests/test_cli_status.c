/* `zcoll status` on real jobs. Those that it must find by itself run in a network namespace of the
 * test's own, where there are no others. */
#include "tests/support/network.h"

#include "support/basics.h"
#include "zcoll.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

enum { OTHER_USER = 12345 };

/* Rank 0 keeps the others waiting in an all-reduce until its stdin ends. */
static int run_late_rank(void)
{
    zcoll_device_t *device;
    zcoll_set_t *pair = NULL;
    if (zcoll_device_new(&device, NULL) != ZCOLL_OK)
        return EXIT_FAILURE;
    zcoll_set_t *world = zcoll_world(device);
    const zcoll_set_spec_t spec = {(int[]){1, 3}, 2, "odd\033[2J\xff"};
    int value = 1;
    zcoll_status_t status = zcoll_set_new(&pair, device, &spec) || zcoll_set_add(pair, NULL) ||
                            zcoll_barrier(world, NULL);
    if (zcoll_rank(world) == 0) {
        printf("formed %s\n", getenv("ZCOLL_BROKER"));
        fflush(stdout);
        getchar();
    }
    status = status || zcoll_allreduce(world, &value, &value, 1, ZCOLL_I32, ZCOLL_SUM, NULL);
    zcoll_set_destroy(&pair);
    zcoll_device_destroy(&device);
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}

static network_t *open_loopback(void **state)
{
    network_t *network = network_open(state);
    command_run(network->shell, 0, "ip link set lo up");
    return network;
}

static void start_late_job(command_t *job)
{
    command_start(job, "exec zcoll run -n 4 \"$TEST\" late");
    command_await(job, "formed");
}

static void watch_until(command_t *command, const char *options, const char *text)
{
    command_start(command, "exec zcoll status --watch --interval 0.02 %s", options);
    command_await(command, text);
    kill(command->pid, SIGTERM);
    command_finish(command, 128 + SIGTERM);
}

static void finds_a_job_and_names_the_rank_that_holds_it_up(void **state)
{
    network_t *network = open_loopback(state);
    command_t *shell = network->shell;
    command_run(shell, 1, "unset ZCOLL_TOKEN; zcoll status");
    assert_contains(shell->err.text, "you have no `zcoll run`");

    start_late_job(network->ranks[0]);
    watch_until(shell, "", "waiting: ranks 1-3 for rank 0, in allreduce 1 on the world\n");
    watch_until(shell, "", "after barrier\n");
    watch_until(shell, "", "slowest: rank 0\n");
    command_run(shell, 0, "zcoll status");
    assert_contains(shell->out.text, "  shm ");
    assert_contains(shell->out.text, "odd\\x1b[2J\ufffd");
    assert_contains(shell->out.text, "job default: 4 of 4 ranks present\n");
    assert_int_equal(count_occurrences(shell->out.text, "  worker  "), 4);
    assert_contains(shell->out.text, "  1,3\n");
    assert_null(strchr(shell->out.text, '\033'));
    command_run(shell, 0, "zcoll status another");
    assert_contains(shell->out.text, ": no such job\n");

    command_finish(network->ranks[0], 0);
    command_run(shell, 1, "zcoll status");
    command_run(shell, 0, "ls -A . /run | grep -v 'hosts\\|:\\|^$' | wc -l");
    assert_string_equal(shell->out.text, "0\n");
}

static void joins_all_local_brokers_in_one_json_record(void **state)
{
    network_t *network = open_loopback(state);
    start_late_job(network->ranks[0]);
    start_late_job(network->ranks[1]);
    command_start(network->broker, "exec zcoll broker --bind 127.0.0.1:0");
    command_await(network->broker, "ZCOLL_BROKER=");

    command_run(network->shell, 0, "zcoll status --json");
    json_t *status = command_json(network->shell);
    const char *first, *second;
    json_t *members;
    assert_int_equal(json_array_size(json_object_get(status, "brokers")), 3);
    assert_int_equal(json_unpack(status, "{s[{ss so} {ss} !]}", "jobs", "broker", &first, "members",
                                 &members, "broker", &second),
                     0);
    assert_string_not_equal(first, second);
    assert_int_equal(json_array_size(members), 4);
    json_decref(status);
    assert_null(strstr(network->shell->out.text, "token of the tests"));

    watch_until(network->shell, "--json", "}\n{\"brokers\":[");

    kill(network->broker->pid, SIGSTOP);
    waitpid(network->broker->pid, NULL, WUNTRACED);
    command_run(network->shell, 0, "zcoll status --timeout 1");
    assert_contains(network->shell->err.text, "is it suspended?");
    kill(network->broker->pid, SIGCONT);
    stop_broker(network);
    finish_job(network, 2);
}

static void a_named_broker_needs_its_token(void **state)
{
    network_t *network = open_loopback(state);
    command_t *shell = network->shell;
    command_start(network->broker, "exec zcoll broker --bind 127.0.0.1:7733");
    command_await(network->broker, "ZCOLL_BROKER=");
    command_run(shell, 0, "ZCOLL_BROKER=' localhost:7733\r' zcoll status");
    assert_string_equal(shell->out.text, "broker localhost:7733: no job is running\n");
    command_run(shell, 1, "ZCOLL_TOKEN=other zcoll status -b 127.0.0.1:7733");
    assert_contains(shell->err.text, "has another token");
    command_run(shell, 1, "zcoll status -b 127.0.0.1");
    assert_contains(shell->err.text, "127.0.0.1");
    stop_broker(network);
    command_run(shell, 1, "zcoll status -b 127.0.0.1:7733");
    assert_contains(shell->err.text, "no broker can be reached at 127.0.0.1:7733");
}

static socklen_t abstract_address(struct sockaddr_un *address, const char *name)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    const size_t length = strcspn(name, "\n");
    memcpy(address->sun_path + 1, name, length);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

/* The kernel notes the user at connect() and at listen(). */
static int socket_of(uid_t user, const char *name, bool listens)
{
    struct sockaddr_un address;
    const socklen_t size = abstract_address(&address, name);
    const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    const uid_t own = geteuid();
    assert_int_equal(seteuid(user), 0);
    const int failed = listens ? bind(fd, (struct sockaddr *)&address, size) || listen(fd, 1)
                               : connect(fd, (struct sockaddr *)&address, size);
    assert_int_equal(seteuid(own), 0);
    assert_false(failed);
    return fd;
}

static void another_user_neither_gets_the_token_nor_is_believed(void **state)
{
    network_t *network = open_loopback(state);
    command_t *shell = network->shell;
    start_late_job(network->ranks[0]);
    command_run(shell, 0, "grep -o 'zcoll-broker/.*' /proc/net/unix");
    const uid_t users[] = {geteuid(), OTHER_USER};
    for (size_t i = 0; i < ZCOLL_COUNT(users); i++) {
        char answer[2048];
        const int connection = socket_of(users[i], shell->out.text, false);
        assert_int_equal(recv(connection, answer, sizeof answer, 0) > 0, users[i] != OTHER_USER);
        close(connection);
    }
    command_finish(network->ranks[0], 0);

    char name[64];
    snprintf(name, sizeof name, "zcoll-broker/%u/0", geteuid());
    const int impostor = socket_of(OTHER_USER, name, true);
    command_run(shell, 1, "zcoll status");
    assert_contains(shell->err.text, "you have no `zcoll run`");
    assert_int_equal(poll(&(struct pollfd){.fd = impostor, .events = POLLIN}, 1, 0), 1);
    close(impostor);
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "late") == 0)
        return run_late_rank();
    const struct CMUnitTest tests[] = {
        network_test(finds_a_job_and_names_the_rank_that_holds_it_up),
        network_test(joins_all_local_brokers_in_one_json_record),
        network_test(a_named_broker_needs_its_token),
        network_test(another_user_neither_gets_the_token_nor_is_believed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
