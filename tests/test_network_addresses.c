/* How ranks find the broker and each other: names, families, start order, interfaces and ports. */
#include "tests/support/network.h"

#include <unistd.h>

static void name_host(network_t *network, char host, const char *line)
{
    command_run(network->shell, 0, "\"$HOSTS\" name %c '%s'", host, line);
}

static const char *failure_of(network_t *network, int rank)
{
    command_finish(network->ranks[rank], 1);
    return network->ranks[rank]->out.text;
}

/* As Debian sets up /etc/hosts. */
static void hosts_whose_own_names_map_to_loopback(void **state)
{
    network_t *network = network_open(state);
    name_host(network, 'a', "127.0.1.1 a");
    name_host(network, 'b', "127.0.1.1 b\n10.77.0.1 a");
    run_job(network, "abab", "ZCOLL_LEADER=a");
    start_broker(network, 'a', "*:7733");
    run_job(network, "baa", "ZCOLL_BROKER=a:7733");
    stop_broker(network);
}

static void hosts_whose_own_names_map_to_nothing(void **state)
{
    network_t *network = network_open(state);
    name_host(network, 'b', "10.77.0.1 a");
    run_job(network, "abab", "ZCOLL_LEADER=a");
}

static void tf_config_alone_forms_a_job(void **state)
{
    network_t *network = network_open(state);
    name_host(network, 'b', "10.77.0.1 a");
    for (int rank = 0; rank < 2; rank++)
        command_start(
            network->ranks[rank],
            "TF_CONFIG='{\"cluster\": {\"chief\": [\"a:2222\"], \"worker\": [\"b:2222\"]}, "
            "\"task\": {\"type\": \"%s\", \"index\": 0}}' exec \"$HOSTS\" on %c %s",
            rank ? "worker" : "chief", "ab"[rank], network -> program);
    await_job(network, 2);
    assert_contains(run_on(network, 'b', "ss -Htn"), "10.77.0.1:2222");
    finish_job(network, 2);
}

static void workers_start_before_the_broker_and_its_name_exist(void **state)
{
    network_t *network = network_open(state);
    start_job(network, "bc", "ZCOLL_BROKER=head:7733");
    command_await(network->ranks[0], "started");
    command_await(network->ranks[1], "started");
    /* The delays are the scenario: b then meets a closed port, while c still has no name. */
    sleep(2);
    name_host(network, 'b', "10.77.0.1 head");
    sleep(1);
    start_broker(network, 'a', "*:7733");
    name_host(network, 'c', "10.77.0.1 head");
    finish_job(network, 2);
    stop_broker(network);
}

static void the_leader_may_start_first_last_or_between(void **state)
{
    network_t *network = network_open(state);
    for (int first = 0; first < 3; first++) {
        for (int i = 0; i < 3; i++) {
            const int rank = (first + i) % 3;
            start_rank(network, rank, "aba"[rank], rank, 3, "ZCOLL_LEADER=10.77.0.1");
            command_await(network->ranks[rank], "started");
        }
        finish_job(network, 3);
    }
}

static void a_broker_that_never_starts_is_named_with_the_last_cause(void **state)
{
    network_t *network = network_open(state);
    start_rank(network, 0, 'b', 0, 2, "TIMEOUT=1 ZCOLL_BROKER=head:7733");
    start_rank(network, 1, 'b', 0, 2, "TIMEOUT=1 ZCOLL_BROKER=10.77.0.2:7733");
    start_rank(network, 2, 'b', 0, 2, "TIMEOUT=1 ZCOLL_BROKER=10.78.0.1:7733");
    static const char *const causes[] = {"the broker at head:7733: cannot resolve \"head\"",
                                         "the broker at 10.77.0.2:7733: Connection refused",
                                         "the broker at 10.78.0.1:7733: Network is unreachable"};
    for (int i = 0; i < 3; i++) {
        const char *failure = failure_of(network, i);
        assert_contains(failure, "ZCOLL_ETIMEDOUT");
        assert_contains(failure, causes[i]);
    }
}

static void hosts_with_ipv6_alone(void **state)
{
    network_t *network = network_open(state);
    run_on(network, 'a', "ip -4 address flush dev eth0");
    run_on(network, 'b', "ip -4 address flush dev eth0");
    run_job(network, "abab", "ZCOLL_LEADER=fd77::1");
    network->program = "zcoll bench --join --sizes 8 --rounds 1 --iterations 1";
    run_job(network, "ab", "ZCOLL_LEADER=[fd77::1]:7000 ZCOLL_LINK=zmq");
}

static void a_broker_on_ipv6_loopback(void **state)
{
    network_t *network = network_open(state);
    start_broker(network, 'a', "[::1]:7733");
    run_job(network, "aa", "ZCOLL_BROKER=[::1]:7733 ZCOLL_LINK=tcp");
    run_job(network, "aa", "ZCOLL_BROKER=localhost:7733");
    stop_broker(network);
}

static void ranks_on_different_families(void **state)
{
    network_t *network = network_open(state);
    start_broker(network, 'c', "*:7733");
    start_rank(network, 0, 'a', 0, 2, "ZCOLL_BROKER=10.77.0.3:7733");
    start_rank(network, 1, 'b', 1, 2, "ZCOLL_BROKER=[fd77::3]:7733");
    finish_job(network, 2);

    run_on(network, 'a', "ip -6 address flush dev eth0");
    run_on(network, 'b', "ip -4 address flush dev eth0");
    start_rank(network, 0, 'a', 0, 2, "ZCOLL_BROKER=10.77.0.3:7733");
    start_rank(network, 1, 'b', 1, 2, "ZCOLL_BROKER=[fd77::3]:7733");
    for (int rank = 0; rank < 2; rank++) {
        const char *failure = failure_of(network, rank);
        assert_contains(failure, "ZCOLL_EPEER");
        assert_contains(failure, "10.77.0.1:");
        assert_contains(failure, "[fd77::2]:");
    }
    stop_broker(network);
}

static void a_host_with_ipv6_off_may_lead_or_follow(void **state)
{
    network_t *network = network_open(state);
    run_on(network, 'a', "echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6");
    name_host(network, 'a', "fd77::2 b\n10.77.0.2 b");
    name_host(network, 'b', "10.77.0.1 a");
    run_job(network, "ab", "ZCOLL_LEADER=a");
    run_job(network, "ba", "ZCOLL_LEADER=b");
}

static void an_interface_override_moves_the_data_to_another_network(void **state)
{
    network_t *network = network_open(state);
    run_on(network, 'a',
           "ip link add name fast up type veth peer name fast netns /run/hosts/b.net;"
           "ip address add 10.88.0.1/24 dev fast");
    run_on(network, 'b', "ip link set fast up; ip address add 10.88.0.2/24 dev fast");
    start_rank(network, 0, 'a', 0, 2, "ZCOLL_LEADER=10.77.0.1:7000 ZCOLL_INTERFACE=fast");
    start_rank(network, 1, 'b', 1, 2, "ZCOLL_LEADER=10.77.0.1:7000 ZCOLL_INTERFACE=10.88.0.2");
    await_job(network, 2);
    const char *links = run_on(network, 'b', "ss -Htn state established dport != 7000");
    assert_contains(links, "10.88.0.1:");
    assert_int_equal(count_occurrences(links, "10.77.0."), 0);
    finish_job(network, 2);
}

static void an_unknown_interface_is_refused_with_the_known_ones(void **state)
{
    network_t *network = network_open(state);
    start_rank(network, 0, 'a', 0, 2, "ZCOLL_LEADER=10.77.0.1 ZCOLL_INTERFACE=ib0");
    const char *failure = failure_of(network, 0);
    assert_contains(failure, "ZCOLL_EINVAL: there is no interface \"ib0\"");
    assert_contains(failure, "eth0 (10.77.0.1)");
}

static void a_port_range_holds_every_listener_the_leaders_too(void **state)
{
    network_t *network = network_open(state);
    start_job(network, "abab", "ZCOLL_LEADER=10.77.0.1 ZCOLL_PORTS=7000-7004");
    await_job(network, 4);
    for (const char *host = "ab"; *host; host++) {
        assert_string_equal(run_on(network, *host, "ss -Htln sport lt 7000 or sport gt 7004"), "");
        assert_contains(run_on(network, *host, "ss -Htln"), ":7000");
    }
    finish_job(network, 4);
}

static void a_full_port_range_is_an_error(void **state)
{
    network_t *network = network_open(state);
    start_rank(network, 0, 'a', 0, 2, "ZCOLL_LEADER=10.77.0.1 ZCOLL_PORTS=7000");
    assert_contains(failure_of(network, 0),
                    "ZCOLL_ESYSTEM: cannot listen for tcp links on ports 7000 to 7000");
}

/* Both hosts reach the broker, but what they send each other is lost, as behind a firewall. */
static void a_peer_that_cannot_be_reached_is_named_with_its_address(void **state)
{
    network_t *network = network_open(state);
    command_run(network->shell, 0,
                "for port in to-a to-b; do bridge link set dev $port isolated on; done");
    start_broker(network, 'c', "*:7733");
    start_job(network, "ab", "ZCOLL_BROKER=10.77.0.3:7733 ZCOLL_PEER_TIMEOUT=0.3");
    for (int rank = 0; rank < 2; rank++) {
        const char *failure = failure_of(network, rank);
        assert_contains(failure, "did not answer within ZCOLL_PEER_TIMEOUT");
        assert_contains(failure, "10.77.0.1:");
        assert_contains(failure, "10.77.0.2:");
    }
    stop_broker(network);
}

int main(int argc, char **argv)
{
    (void)argv;
    if (argc > 1)
        return job_rank_main();
    const struct CMUnitTest tests[] = {
        network_test(hosts_whose_own_names_map_to_loopback),
        network_test(hosts_whose_own_names_map_to_nothing),
        network_test(tf_config_alone_forms_a_job),
        network_test(workers_start_before_the_broker_and_its_name_exist),
        network_test(the_leader_may_start_first_last_or_between),
        network_test(a_broker_that_never_starts_is_named_with_the_last_cause),
        network_test(hosts_with_ipv6_alone),
        network_test(a_broker_on_ipv6_loopback),
        network_test(ranks_on_different_families),
        network_test(a_host_with_ipv6_off_may_lead_or_follow),
        network_test(an_interface_override_moves_the_data_to_another_network),
        network_test(an_unknown_interface_is_refused_with_the_known_ones),
        network_test(a_port_range_holds_every_listener_the_leaders_too),
        network_test(a_full_port_range_is_an_error),
        network_test(a_peer_that_cannot_be_reached_is_named_with_its_address),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
