/* Results on several hosts, and which link each pair of ranks agrees on. */
#include "tests/support/network.h"

#define LEADER "ZCOLL_LEADER=10.77.0.1 "
#define BENCH "zcoll bench --join --rounds 1 --iterations 1 --timeout 60 "

static void run_bench(network_t *network, const char *hosts, const char *settings,
                      const char *bench)
{
    network->program = bench;
    run_job(network, hosts, settings);
    assert_contains(network->ranks[0]->out.text, "Wrong elements    : 0 OK");
}

static int shm_links(network_t *network, int rank)
{
    command_run(network->shell, 0, "cat /proc/%d/maps", network->ranks[rank]->pid);
    return count_occurrences(network->shell->out.text, "memfd:zcoll-link");
}

static void two_hosts_of_two_ranks_share_memory_within_each(void **state)
{
    network_t *network = network_open(state);
    start_job(network, "aabb", LEADER);
    await_job(network, 4);
    for (int rank = 0; rank < 4; rank++)
        assert_int_equal(shm_links(network, rank), 1);
    finish_job(network, 4);
}

static void every_collective_is_right_on_two_hosts_of_two_ranks(void **state)
{
    run_bench(network_open(state), "aabb", LEADER,
              BENCH "-c all -t float32,float16,bfloat16 -s 24,300K -r 3");
}

static void every_collective_is_right_on_uneven_hosts_in_any_order(void **state)
{
    run_bench(network_open(state), "abacb", LEADER,
              BENCH "-c all -t bfloat16 -s 40,600K -r 2 --in-place");
}

static void every_op_is_right_without_encryption(void **state)
{
    run_bench(network_open(state), "abbb", LEADER "ZCOLL_ENCRYPT=off",
              BENCH "-t float16,int64 -o all -s 8,300K");
}

static void bfloat16_on_the_wire_is_right_on_even_and_uneven_hosts(void **state)
{
    network_t *network = network_open(state);
    static const char bench[] =
        BENCH "-c allreduce,allreduce_grouped -o avg -s 64,40K,1200K --bf16-wire";
    run_bench(network, "aabb", LEADER, bench);
    run_bench(network, "abbc", LEADER, bench);
}

static void a_host_that_vanishes_is_named(void **state)
{
    network_t *network = network_open(state);
    start_job(network, "ab", LEADER "ZCOLL_PEER_TIMEOUT=2");
    await_job(network, 2);
    command_run(network->shell, 0, "ip link set to-b down");
    command_finish(network->ranks[1], 1);
    assert_contains(network->ranks[1]->out.text,
                    "ZCOLL_EPEER: allreduce needs rank 0 (worker on a,");
    /* Either the link or the broker in that rank is missed first. */
    assert_contains(network->ranks[1]->out.text, "silent for ZCOLL_PEER_TIMEOUT");
}

static long bytes_sent_by_a(network_t *network)
{
    command_run(network->shell, 0, "ip -json -statistics link show to-a");
    json_t *links = command_json(network->shell);
    json_int_t received;
    assert_int_equal(json_unpack(links, "[{s{s{sI}}}]", "stats64", "rx", "bytes", &received), 0);
    json_decref(links);
    return (long)received;
}

static void data_crosses_once_a_host_and_bfloat16_halves_it(void **state)
{
    network_t *network = network_open(state);
    run_bench(network, "ab", LEADER, BENCH "-s 2M");
    const long one_rank = bytes_sent_by_a(network);
    run_bench(network, "abab", LEADER, BENCH "-s 2M");
    const long two_ranks = bytes_sent_by_a(network) - one_rank;
    run_bench(network, "abab", LEADER, BENCH "-s 2M --bf16-wire");
    const long narrowed = bytes_sent_by_a(network) - one_rank - two_ranks;
    assert_in_range(100 * two_ranks / one_rank, 75, 125);
    assert_in_range(100 * narrowed / one_rank, 35, 65);
}

static void the_zmq_link_works_between_hosts(void **state)
{
    run_bench(network_open(state), "abb", LEADER "ZCOLL_LINK=zmq", BENCH "-s 8,4K");
}

static void shm_alone_between_hosts_is_an_error_that_says_why(void **state)
{
    network_t *network = network_open(state);
    start_job(network, "ab", LEADER "ZCOLL_LINK=shm");
    for (int rank = 0; rank < 2; rank++) {
        command_finish(network->ranks[rank], 1);
        assert_contains(network->ranks[rank]->out.text, "shm needs one host");
    }
}

static void a_tiny_dev_shm_does_not_matter(void **state)
{
    network_t *network = network_open(state);
    command_run(network->shell, 0, "mount -t tmpfs -o size=1M shm /dev/shm");
    start_job(network, "aaa", LEADER);
    await_job(network, 3);
    assert_true(shm_links(network, 0) > 0);
    finish_job(network, 3);
}

static void a_rank_that_declines_shared_memory_is_reached_over_tcp(void **state)
{
    network_t *network = network_open(state);
    for (int rank = 0; rank < 3; rank++)
        start_rank(network, rank, 'a', rank, 3, rank == 1 ? LEADER "ZCOLL_LINK=tcp" : LEADER);
    await_job(network, 3);
    assert_int_equal(shm_links(network, 1), 0);
    finish_job(network, 3);
}

/* A limit on file sizes also stops a memfd from growing. */
static void ranks_that_cannot_make_shared_memory_fall_back_to_tcp(void **state)
{
    network_t *network = network_open(state);
    start_rank(network, 0, 'a', 0, 2, LEADER "prlimit --fsize=4096");
    start_rank(network, 1, 'a', 1, 2, LEADER);
    finish_job(network, 2);
    start_job(network, "aa", LEADER "prlimit --fsize=4096");
    await_job(network, 2);
    assert_int_equal(shm_links(network, 0), 0);
    finish_job(network, 2);
}

static void containers_with_one_host_name_and_pid_are_two_hosts(void **state)
{
    network_t *network = network_open(state);
    run_on(network, 'b', "hostname a");
    run_job(network, "ab", LEADER "unshare --pid --fork --mount-proc");
}

int main(int argc, char **argv)
{
    (void)argv;
    if (argc > 1)
        return job_rank_main();
    const struct CMUnitTest tests[] = {
        network_test(two_hosts_of_two_ranks_share_memory_within_each),
        network_test(a_host_that_vanishes_is_named),
        network_test(every_collective_is_right_on_two_hosts_of_two_ranks),
        network_test(every_collective_is_right_on_uneven_hosts_in_any_order),
        network_test(every_op_is_right_without_encryption),
        network_test(bfloat16_on_the_wire_is_right_on_even_and_uneven_hosts),
        network_test(data_crosses_once_a_host_and_bfloat16_halves_it),
        network_test(the_zmq_link_works_between_hosts),
        network_test(shm_alone_between_hosts_is_an_error_that_says_why),
        network_test(a_tiny_dev_shm_does_not_matter),
        network_test(a_rank_that_declines_shared_memory_is_reached_over_tcp),
        network_test(ranks_that_cannot_make_shared_memory_fall_back_to_tcp),
        network_test(containers_with_one_host_name_and_pid_are_two_hosts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
