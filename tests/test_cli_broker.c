#include "support/command.h"

#include <signal.h>

static void stops_cleanly_on_a_signal(void **state)
{
    command_t *command = *state;
    const int numbers[] = {SIGINT, SIGTERM};
    for (int i = 0; i < 2; i++) {
        command_start(command, "exec zcoll broker --bind 127.0.0.1:0");
        command_await(command, "ZCOLL_BROKER=127.0.0.1:");
        kill(command->pid, numbers[i]);
        command_finish(command, 0);
        assert_string_equal(command->err.text, "");
    }
}

/* Runs ./client with the broker's address in its environment, and exits as it does. */
static void run_with_broker(command_t *command, int status, const char *client)
{
    write_script("client", client);
    command_run(command, status,
                "mkfifo address; zcoll broker --bind 127.0.0.1:0 >address &"
                "env $(head -n 1 address) ./client; status=$?; kill $!; wait $! && exit $status");
}

static void serves_ranks_that_were_started_by_hand(void **state)
{
    command_t *command = *state;
    run_with_broker(command, 0,
                    "export ZCOLL_SIZE=2; ZCOLL_RANK=1 zcoll bench -s 1K --time 0 &\n"
                    "ZCOLL_RANK=0 zcoll bench -s 1K --time 0 && wait $!");
    assert_contains(command->out.text, "2 ranks");
    assert_contains(command->out.text, ": 0 OK");
}

static void refuses_another_token(void **state)
{
    command_t *command = *state;
    run_with_broker(command, 1, "ZCOLL_TOKEN=other ZCOLL_RANK=0 ZCOLL_SIZE=2 zcoll bench -s 8");
    assert_contains(command->err.text, "token");
}

static void names_an_address_that_is_taken(void **state)
{
    command_t *command = *state;
    run_with_broker(command, 1, "zcoll broker --bind $ZCOLL_BROKER");
    assert_contains(command->err.text, "127.0.0.1");
}

static void names_a_bad_setting(void **state)
{
    command_t *command = *state;
    command_run(command, 1, "zcoll broker --bind 127.0.0.1:port");
    assert_contains(command->err.text, "127.0.0.1:port");
    command_run(command, 1, "ZCOLL_TOKEN= zcoll broker --bind 127.0.0.1:0");
    assert_contains(command->err.text, "ZCOLL_TOKEN");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        command_test(stops_cleanly_on_a_signal),
        command_test(serves_ranks_that_were_started_by_hand),
        command_test(refuses_another_token),
        command_test(names_an_address_that_is_taken),
        command_test(names_a_bad_setting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
