/* A job with every role, spread over three hosts and described by TF_CONFIG alone. */
#include "tests/support/network.h"

static void start_task(command_t *command, char host, const char *role, int index)
{
    command_start(command,
                  "export ZCOLL_TOKEN=secret ZCOLL_CHECKPOINTS=saved TF_CONFIG='{\"cluster\": {"
                  "\"chief\": [\"10.77.0.1:2222\"], \"worker\": [\"10.77.0.3:2222\"], "
                  "\"ps\": [\"10.77.0.2:2222\", \"10.77.0.3:2223\"]}, "
                  "\"task\": {\"type\": \"%s\", \"index\": %d}}'; "
                  "exec \"$HOSTS\" on %c ps_regression 200",
                  role, index, host);
}

static void the_roles_find_each_other_across_hosts(void **state)
{
    network_t *network = network_open(state);
    start_task(network->ranks[0], 'a', "evaluator", 0);
    start_task(network->ranks[1], 'a', "chief", 0);
    start_task(network->ranks[2], 'c', "worker", 0);
    start_task(network->ranks[3], 'c', "ps", 1);
    start_task(network->ranks[4], 'b', "ps", 0);
    for (int task = 0; task < NETWORK_RANKS; task++)
        command_finish(network->ranks[task], 0);
    assert_contains(network->ranks[0]->out.text, "step 200: loss 0.0000");
}

int main(void)
{
    const struct CMUnitTest tests[] = {network_test(the_roles_find_each_other_across_hosts)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
