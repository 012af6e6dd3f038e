/* How `zcoll run` starts and ends a job. command_finish() fails if any process is left. */
#include "support/command.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

/* Leaves a child, an orphan and a process in another session, none of which heed SIGTERM. */
static const char stubborn_family[] = "trap '' TERM HUP\n"
                                      "sleep 600 &\n"
                                      "(sleep 600 &)\n"
                                      "setsid sh -c 'echo ready; exec sleep 600' &\n"
                                      "wait";

/* Waits for the signal $1, in a way that cannot miss it. */
static const char catcher[] = "trap '' $1; sleep 600 &\n"
                              "trap 'echo caught; kill -9 $!; exit 0' $1; echo ready; wait";

static void await_two_ranks(command_t *command)
{
    command_await(command, "[0] ready");
    command_await(command, "[1] ready");
}

static void describes_the_job_to_each_rank(void **state)
{
    command_t *command = *state;
    command_run(command, 0,
                "ZCOLL_JOB=outer zcoll run -n 3 sh -c "
                "'echo $ZCOLL_RANK/$ZCOLL_SIZE $ZCOLL_JOB ${ZCOLL_BROKER%%:*}' | sort");
    assert_string_equal(command->out.text, "[0] 0/3 default 127.0.0.1\n"
                                           "[1] 1/3 default 127.0.0.1\n"
                                           "[2] 2/3 default 127.0.0.1\n");
    assert_string_equal(command->err.text, "");
}

static void each_job_has_a_fresh_token(void **state)
{
    command_t *command = *state;
    command_run(command, 0,
                "{ zcoll run -n 2 --raw printenv ZCOLL_TOKEN; printenv ZCOLL_TOKEN;"
                "  zcoll run -n 2 --raw printenv ZCOLL_TOKEN; } | sort -u | wc -l");
    assert_string_equal(command->out.text, "3\n");
}

static void only_rank_0_reads_stdin(void **state)
{
    command_t *command = *state;
    write_script("rank",
                 "if [ $ZCOLL_RANK = 0 ]; then read -r _ <turn; cat; else cat; echo >turn; fi");
    command_run(command, 0, "mkfifo turn; echo hello | zcoll run -n 2 ./rank");
    assert_string_equal(command->out.text, "[0] hello\n");
}

static void ranks_inherit_limits_and_signal_mask(void **state)
{
    command_t *command = *state;
    command_run(command, 0,
                "ulimit -Sn 40; zcoll run -n 16 --raw sh -c 'ulimit -Sn' | uniq;"
                "zcoll run -n 1 --raw grep SigBlk /proc/self/status");
    assert_string_equal(command->out.text, "40\nSigBlk:\t0000000000000000\n");
}

static void a_program_that_cannot_run_gives_one_error(void **state)
{
    command_t *command = *state;
    command_run(command, 127, "zcoll run -n 4 ./absent");
    assert_string_equal(command->err.text,
                        "zcoll run: cannot run './absent': No such file or directory\n");
    command_run(command, 126, "touch plain; zcoll run -n 4 ./plain");
    assert_string_equal(command->err.text, "zcoll run: cannot run './plain': Permission denied\n");
}

static void one_rank_exits_7_and_the_rest_are_ended(void **state)
{
    command_t *command = *state;
    write_script("rank", "if [ $ZCOLL_RANK = 2 ]; then exit 7; fi; sleep 600");
    command_run(command, 7, "zcoll run -n 4 --grace 0 --kill-after 0.05 ./rank");
    assert_contains(command->err.text, "zcoll run: rank 2 (pid ");
    assert_contains(command->err.text, ") exited with status 7\n");
}

static void survivors_get_a_grace_to_report(void **state)
{
    command_t *command = *state;
    write_script("rank", "if [ $ZCOLL_RANK = 1 ]; then exec 3>alive; exit 7; fi\n"
                         "cat alive; echo my peer is gone >&2; exit 1");
    command_run(command, 7, "mkfifo alive; zcoll run -n 2 --grace 600 ./rank");
    assert_contains(command->err.text, "[0] my peer is gone\nzcoll run: rank 1 ");
}

static void term_comes_before_kill(void **state)
{
    command_t *command = *state;
    write_script("catcher", catcher);
    write_script("rank", "if [ $ZCOLL_RANK = 0 ]; then read -r _; exit 3; fi; exec ./catcher TERM");
    command_start(command, "zcoll run -n 2 --grace 0.05 --kill-after 600 ./rank");
    command_await(command, "[1] ready");
    command_finish(command, 3);
    assert_contains(command->out.text, "[1] caught\n");
}

static void a_stopped_rank_is_woken_for_term(void **state)
{
    write_script("rank",
                 "if [ $ZCOLL_RANK = 0 ]; then echo $$ >pid; kill -STOP $$; fi\n"
                 "read -r other <pid; until grep -q stopped /proc/$other/status; do :; done\n"
                 "exit 3");
    command_run(*state, 3, "mkfifo pid; zcoll run -n 2 --grace 0 --kill-after 600 ./rank");
}

static void what_ignores_term_is_killed(void **state)
{
    command_t *command = *state;
    write_script("family", stubborn_family);
    write_script("rank", "if [ $ZCOLL_RANK = 0 ]; then read -r _; exit 3; fi; exec ./family");
    command_start(command, "zcoll run -n 2 --grace 0 --kill-after 0.05 ./rank");
    command_await(command, "[1] ready");
    command_finish(command, 3);
}

static void what_a_good_job_leaves_behind_is_ended(void **state)
{
    command_run(*state, 0, "zcoll run -n 2 --grace 0 --kill-after 0.05 sh -c 'setsid sleep 600 &'");
}

static void failures_close_together_are_judged_by_their_kind(void **state)
{
    static const struct {
        const char *first, *second;
        int status;
        const char *culprit;
    } cases[] = {
        {"exit 1", "kill -KILL $$", 128 + SIGKILL, "zcoll run: rank 1 "},
        {"exit 1", "exit 7", 7, "zcoll run: rank 1 "},
        {"exit 1", "exit 1", 1, "zcoll run: rank 0 "},
        {"exit 7", "exit 9", 7, "zcoll run: rank 0 "},
        {"exit 7", "ulimit -c 0; kill -ABRT $$", 7, "zcoll run: rank 0 "},
    };
    command_t *command = *state;
    /* Rank 1 fails only once rank 0 has been reaped. */
    write_script("rank", "if [ $ZCOLL_RANK = 0 ]; then echo $$ >pid; eval \"$1\"; fi\n"
                         "read -r other <pid; while kill -0 $other 2>&-; do :; done; eval \"$2\"");
    command_run(command, 0, "mkfifo pid");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        command_run(command, cases[i].status, "zcoll run -n 2 --grace 600 ./rank '%s' '%s'",
                    cases[i].first, cases[i].second);
        assert_contains(command->err.text, cases[i].culprit);
        assert_contains(command->err.text, "; 1 more failed after it");
    }
}

static void a_rank_killed_in_a_call_is_named_by_all(void **state)
{
    command_t *command = *state;
    write_script("rank", "if [ $ZCOLL_RANK = 2 ]; then echo $$ >pid; fi\n"
                         "exec zcoll bench -c all -t all -s 4:4K --time 0.05");
    command_start(command,
                  "zcoll run -n 4 --grace 600 ./rank & read -r _; kill -9 $(cat pid); wait $!");
    command_await(command, "float16");
    command_finish(command, 128 + SIGKILL);
    assert_int_equal(count_occurrences(command->err.text, "] zcoll bench: "), 3);
    assert_true(count_occurrences(command->err.text, "rank 2") >= 4);
    assert_contains(command->err.text, "zcoll run: rank 2 ");
}

static void nobody_waits_for_a_rank_that_exits_before_joining(void **state)
{
    command_t *command = *state;
    write_script("rank", "if [ $ZCOLL_RANK = 1 ]; then exit $1; fi; exec zcoll bench -s 8");
    command_run(command, 7, "zcoll run -n 3 --grace 600 ./rank 7");
    assert_contains(command->err.text, "[0] zcoll bench: ");
    assert_contains(command->err.text, "[2] zcoll bench: ");
    assert_true(count_occurrences(command->err.text, "exited with status 7") >= 3);

    command_run(command, 1, "zcoll run -n 2 --grace 600 ./rank 0");
    assert_contains(command->err.text, "rank 1");
    assert_contains(command->err.text, "exited with status 0");
}

static void killing_the_launcher_leaves_no_process(void **state)
{
    command_t *command = *state;
    write_script("family", stubborn_family);
    for (int whole_group = 0; whole_group <= 1; whole_group++) {
        command_start(command, "exec zcoll run -n 2 ./family");
        await_two_ranks(command);
        kill(whole_group ? -command->pid : command->pid, SIGKILL);
        command_finish(command, 128 + SIGKILL);
    }
}

static void killing_the_keeper_leaves_no_process(void **state)
{
    command_t *command = *state;
    write_script("family", stubborn_family);
    command_start(command, "zcoll run -n 2 sh -c 'echo keeper $PPID; exec ./family'");
    await_two_ranks(command);
    const char *number = strstr(command->out.text, "keeper ") + strlen("keeper ");
    const pid_t keeper = (pid_t)strtol(number, NULL, 10);
    assert_true(keeper > 1);
    kill(keeper, SIGKILL);
    command_finish(command, 1);
    assert_contains(command->err.text, "was killed");
}

static void signals_are_passed_on(void **state)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
    command_t *command = *state;
    write_script("rank", catcher);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        command_start(command, "exec zcoll run -n 2 --kill-after 600 ./rank %d", numbers[i]);
        await_two_ranks(command);
        kill(command->pid, numbers[i]);
        command_finish(command, 0);
        assert_int_equal(count_occurrences(command->out.text, "caught"), 2);
    }
}

static void a_job_that_ignores_a_stop_signal_is_killed(void **state)
{
    command_t *command = *state;
    write_script("family", stubborn_family);
    command_start(command, "exec zcoll run -n 2 --kill-after 0.05 ./family");
    await_two_ranks(command);
    kill(command->pid, SIGTERM);
    command_finish(command, 128 + SIGTERM);
    assert_string_equal(command->err.text, "zcoll run: stopped by signal 15 (Terminated)\n");
}

static void nohup_is_respected(void **state)
{
    command_t *command = *state;
    command_start(command, "exec nohup zcoll run -n 2 sh -c 'echo ready; exec sleep 600'");
    await_two_ranks(command);
    kill(command->pid, SIGHUP);
    kill(command->pid, SIGTERM);
    command_finish(command, 128 + SIGTERM);
}

static void the_terminal_reaches_the_job(void **state)
{
    command_t *command = *state;
    command->on_terminal = true;
    command_start(command, "exec zcoll run -n 2 sh -c 'echo ready; cat; exec sleep 600'");
    await_two_ranks(command);
    command_type(command, "typed\n");
    command_await(command, "[0] typed");
    command_type(command, "\003");
    command_finish(command, 128 + SIGINT);
    assert_contains(command->out.text, "stopped by signal 2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        command_test(describes_the_job_to_each_rank),
        command_test(each_job_has_a_fresh_token),
        command_test(only_rank_0_reads_stdin),
        command_test(ranks_inherit_limits_and_signal_mask),
        command_test(a_program_that_cannot_run_gives_one_error),
        command_test(one_rank_exits_7_and_the_rest_are_ended),
        command_test(survivors_get_a_grace_to_report),
        command_test(term_comes_before_kill),
        command_test(a_stopped_rank_is_woken_for_term),
        command_test(what_ignores_term_is_killed),
        command_test(what_a_good_job_leaves_behind_is_ended),
        command_test(failures_close_together_are_judged_by_their_kind),
        command_test(a_rank_killed_in_a_call_is_named_by_all),
        command_test(nobody_waits_for_a_rank_that_exits_before_joining),
        command_test(killing_the_launcher_leaves_no_process),
        command_test(killing_the_keeper_leaves_no_process),
        command_test(signals_are_passed_on),
        command_test(a_job_that_ignores_a_stop_signal_is_killed),
        command_test(nohup_is_respected),
        command_test(the_terminal_reaches_the_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
