/* Who can join a job, and what the network sees of it. */
#include "tests/support/network.h"

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define LEADER "ZCOLL_LEADER=10.77.0.1:7733 "
#define BROKER "ZCOLL_BROKER=10.77.0.3:7733 "

static void one_broker_keeps_two_jobs_apart(void **state)
{
    network_t *network = network_open(state);
    start_broker(network, 'c', "*:7733");
    /* In this order, a broker that ignored names would pair the first two. */
    start_rank(network, 0, 'a', 0, 2, BROKER "ZCOLL_JOB=red SALT=100");
    start_rank(network, 1, 'b', 1, 2, BROKER "ZCOLL_JOB=blue SALT=7000");
    command_await(network->ranks[0], "started");
    command_await(network->ranks[1], "started");
    start_rank(network, 2, 'b', 1, 2, BROKER "ZCOLL_JOB=red SALT=100");
    start_rank(network, 3, 'a', 0, 2, BROKER "ZCOLL_JOB=blue SALT=7000");
    await_job(network, 4);
    finish_job(network, 4);
    stop_broker(network);
}

static void a_formed_job_runs_on_without_its_broker(void **state)
{
    network_t *network = network_open(state);
    start_broker(network, 'c', "*:7733");
    start_job(network, "abab", BROKER);
    await_job(network, 4);
    stop_broker(network);
    finish_job(network, 4);
}

static void try_a_wrong_token(network_t *network)
{
    start_rank(network, 2, 'c', 1, 2, LEADER "ZCOLL_TOKEN=wrong TIMEOUT=2");
    command_finish(network->ranks[2], 1);
    assert_contains(network->ranks[2]->out.text, "ZCOLL_EAUTH");
    assert_contains(network->ranks[2]->out.text, "which came from ZCOLL_TOKEN");
}

static void a_wrong_token_is_refused_within_two_seconds_and_disturbs_nobody(void **state)
{
    network_t *network = network_open(state);
    start_rank(network, 0, 'a', 0, 2, LEADER);
    command_await(network->ranks[0], "started");
    try_a_wrong_token(network);
    start_rank(network, 1, 'b', 1, 2, LEADER);
    await_job(network, 2);
    try_a_wrong_token(network);
    finish_job(network, 2);
    assert_string_equal(network->ranks[0]->err.text, "");
    assert_string_equal(network->ranks[1]->err.text, "");
}

static void hosts_need_no_token_setting_if_they_share_a_home(void **state)
{
    network_t *network = network_open(state);
    unsetenv("ZCOLL_TOKEN");
    start_job(network, "abab", LEADER "HOME=.");
    await_job(network, 4);
    start_rank(network, 4, 'c', 1, 4, LEADER "HOME=/run");
    command_finish(network->ranks[4], 1);
    assert_contains(network->ranks[4]->out.text, "ZCOLL_EAUTH");
    assert_contains(network->ranks[4]->out.text, "the file /run/.zcoll/token");
    finish_job(network, 4);
}

/* On the broker's port and both of rank 0's. The silent callers stay until stdin ends. */
static void start_strangers(command_t *command)
{
    write_script("strangers", "exec bash -ec '\n"
                              "until [ $(ss -Htln | wc -l) = 3 ]; do sleep 0.01; done\n"
                              "for port in 7733 7000 7001; do\n"
                              "    target=/dev/tcp/10.77.0.1/$port\n"
                              "    : >$target\n"
                              "    printf \"GET / HTTP/1.1\\r\\n\\r\\n\" >$target || :\n"
                              "    printf \"\\x83\\xa4type\\xa4jo\" >$target\n"
                              "    for _ in {1..25}; do exec {silent}<>$target; done\n"
                              "done\n"
                              "echo called; cat'");
    command_start(command, "trap '' PIPE; \"$HOSTS\" on a ./strangers");
    command_await(command, "called");
}

static void strangers_take_no_rank_and_delay_nobody(void **state)
{
    network_t *network = network_open(state);
    start_rank(network, 0, 'a', 0, 2, LEADER "ZCOLL_PORTS=7000-7001");
    command_await(network->ranks[0], "started");
    start_strangers(network->ranks[2]);
    start_rank(network, 1, 'b', 1, 2, LEADER);
    await_job(network, 2);
    start_strangers(network->ranks[3]);
    finish_job(network, 2);
    command_finish(network->ranks[2], 0);
    command_finish(network->ranks[3], 0);
}

typedef struct {
    bool payload, token;
} seen_t;

/* What passes host b's port on the switch during a job of two ranks. */
static seen_t capture_job(network_t *network, const char *rank_0, const char *rank_1)
{
    const int tap = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    const struct sockaddr_ll port = {.sll_family = AF_PACKET,
                                     .sll_protocol = htons(ETH_P_ALL),
                                     .sll_ifindex = (int)if_nametoindex("to-b")};
    assert_int_equal(setsockopt(tap, SOL_SOCKET, SO_RCVBUFFORCE, &(int){64 << 20}, sizeof(int)), 0);
    assert_int_equal(bind(tap, (const struct sockaddr *)&port, sizeof port), 0);
    start_rank(network, 0, 'a', 0, 2, rank_0);
    start_rank(network, 1, 'b', 1, 2, rank_1);
    finish_job(network, 2);

    static char packet[1 << 17];
    const char *token = getenv("ZCOLL_TOKEN");
    seen_t seen = {0};
    size_t total = 0;
    for (ssize_t size; (size = recv(tap, packet, sizeof packet, 0)) > 0; total += (size_t)size) {
        seen.payload |= memmem(packet, (size_t)size, JOB_PAYLOAD, strlen(JOB_PAYLOAD)) != NULL;
        seen.token |= token && memmem(packet, (size_t)size, token, strlen(token));
    }
    struct tpacket_stats counts;
    assert_int_equal(
        getsockopt(tap, SOL_PACKET, PACKET_STATISTICS, &counts, &(socklen_t){sizeof counts}), 0);
    close(tap);
    assert_int_equal(counts.tp_drops, 0);
    assert_true(total > 2000000);
    return seen;
}

static void a_capture_holds_neither_payload_nor_token(void **state)
{
    const seen_t seen = capture_job(network_open(state), LEADER, LEADER);
    assert_false(seen.payload);
    assert_false(seen.token);
}

static void without_encryption_a_capture_holds_the_payload_but_not_the_token(void **state)
{
    const seen_t seen =
        capture_job(network_open(state), LEADER "ZCOLL_ENCRYPT=off", LEADER "ZCOLL_ENCRYPT=off");
    assert_true(seen.payload);
    assert_false(seen.token);
}

static void one_end_alone_cannot_turn_encryption_off(void **state)
{
    network_t *network = network_open(state);
    assert_false(capture_job(network, LEADER "ZCOLL_ENCRYPT=off", LEADER).payload);
    assert_false(capture_job(network, LEADER, LEADER "ZCOLL_ENCRYPT=off").payload);
}

static void assert_listens_on_loopback_only(network_t *network)
{
    assert_contains(run_on(network, 'a', "ss -Htuln"), "127.0.0.1:");
    assert_string_equal(run_on(network, 'a', "ss -Htuln not src 127.0.0.1"), "");
}

static void a_job_on_one_host_listens_on_loopback_only(void **state)
{
    network_t *network = network_open(state);
    command_start(network->ranks[0], "exec \"$HOSTS\" on a zcoll run -n 2 -- %s", network->program);
    command_await(network->ranks[0], "formed");
    assert_listens_on_loopback_only(network);
    finish_job(network, 1);

    for (int rank = 0; rank < 2; rank++)
        command_start(network->ranks[rank],
                      "RANK=%d WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_ADDR=10.77.0.1 "
                      "exec \"$HOSTS\" on a %s",
                      rank, network->program);
    await_job(network, 2);
    assert_listens_on_loopback_only(network);
    finish_job(network, 2);
}

int main(int argc, char **argv)
{
    (void)argv;
    if (argc > 1)
        return job_rank_main();
    const struct CMUnitTest tests[] = {
        network_test(one_broker_keeps_two_jobs_apart),
        network_test(a_formed_job_runs_on_without_its_broker),
        network_test(a_wrong_token_is_refused_within_two_seconds_and_disturbs_nobody),
        network_test(hosts_need_no_token_setting_if_they_share_a_home),
        network_test(strangers_take_no_rank_and_delay_nobody),
        network_test(a_capture_holds_neither_payload_nor_token),
        network_test(without_encryption_a_capture_holds_the_payload_but_not_the_token),
        network_test(one_end_alone_cannot_turn_encryption_off),
        network_test(a_job_on_one_host_listens_on_loopback_only),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
