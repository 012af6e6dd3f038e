/* How `zcoll run` relays what ranks print. */
#include "support/command.h"

static void keeps_stdout_and_stderr_apart(void **state)
{
    command_t *command = *state;
    command_run(command, 0, "zcoll run -n 1 sh -c 'echo out; echo; echo err >&2'");
    assert_string_equal(command->out.text, "[0] out\n[0] \n");
    assert_string_equal(command->err.text, "[0] err\n");
}

static void keeps_their_order_in_one_file(void **state)
{
    command_t *command = *state;
    command_run(command, 0, "zcoll run -n 1 sh -c 'echo 1; echo 2 >&2; echo 3' 2>&1");
    assert_string_equal(command->out.text, "[0] 1\n[0] 2\n[0] 3\n");
}

static void passes_every_byte_unchanged(void **state)
{
    command_run(
        *state, 0,
        "printf 'a\\0\\r\\t\\3\\4\\23\\377\\n' >bytes; { printf '[0] '; cat bytes; } >expected;"
        "zcoll run -n 1 cat bytes | cmp - expected");
}

static void lines_stay_whole(void **state)
{
    command_t *command = *state;
    write_script("rank",
                 "for i in $(seq 500); do printf from; printf ' %s' $ZCOLL_RANK; echo; done");
    command_run(command, 0, "zcoll run -n 3 ./rank");
    assert_int_equal(count_occurrences(command->out.text, "[0] from 0\n"), 500);
    assert_int_equal(count_occurrences(command->out.text, "[1] from 1\n"), 500);
    assert_int_equal(count_occurrences(command->out.text, "[2] from 2\n"), 500);
}

static void long_lines_stay_whole(void **state)
{
    command_t *command = *state;
    write_script("rank", "head -c $1 /dev/zero | tr '\\0' $ZCOLL_RANK; echo");
    command_run(command, 0, "zcoll run -n 2 ./rank 300000 >out; wc -c <out; tr -s 01 <out | sort");
    assert_string_equal(command->out.text, "600010\n[0] 0\n[1] 1\n");

    /* Longer than the launcher will hold. */
    command_run(command, 0, "zcoll run -n 1 ./rank 5000000 >out; wc -c <out; tr -s 0 <out");
    assert_string_equal(command->out.text, "5000005\n[0] 0\n");
}

static void a_last_line_gets_its_newline(void **state)
{
    command_t *command = *state;
    command_run(command, 0, "zcoll run -n 2 printf end | sort");
    assert_string_equal(command->out.text, "[0] end\n[1] end\n");
}

static void stdio_does_not_hold_lines_back(void **state)
{
    command_t *command = *state;
    command_start(command, "zcoll run -n 1 sed s/ping/pong/");
    command_type(command, "ping\n");
    command_await(command, "[0] pong\n");
    command_finish(command, 0);
}

static void a_prompt_is_shown_and_continued(void **state)
{
    command_t *command = *state;
    command_start(command, "zcoll run -n 1 sh -c 'printf Name:; read -r name; echo \" $name\"'");
    command_await(command, "[0] Name:");
    command_type(command, "Ada\n");
    command_finish(command, 0);
    assert_string_equal(command->out.text, "[0] Name: Ada\n");
}

static void another_rank_never_continues_a_prompt(void **state)
{
    command_t *command = *state;
    write_script("rank", "if [ $ZCOLL_RANK = 1 ]; then cat news; exit; fi\n"
                         "printf Name:; read -r _; echo hello >news; read -r name; echo $name");
    command_start(command, "mkfifo news; zcoll run -n 2 ./rank");
    command_await(command, "[0] Name:");
    command_type(command, "\n");
    command_await(command, "hello\n");
    command_type(command, "Ada\n");
    command_finish(command, 0);
    assert_string_equal(command->out.text, "[0] Name:\n[1] hello\n[0] Ada\n");
}

static void ranks_are_told_not_to_colour_a_log(void **state)
{
    command_t *command = *state;
    command_run(command, 0, "zcoll run -n 1 printenv TERM");
    assert_string_equal(command->out.text, "[0] dumb\n");
    command->on_terminal = true;
    command_run(command, 0, "zcoll run -n 1 printenv TERM");
    assert_contains(command->out.text, "[0] xterm");
}

static void the_job_ends_when_its_reader_does(void **state)
{
    command_t *command = *state;
    command_run(command, 0, "{ zcoll run -n 2 yes; echo $? >&2; } | head -n 1");
    assert_contains(command->out.text, "] y\n");
    assert_string_equal(command->err.text, "141\n");
}

static void closed_streams_are_harmless(void **state)
{
    command_run(*state, 0, "zcoll run -n 2 zcoll bench -s 8 --time 0 <&- >&- 2>&-");
}

static void lost_output_is_an_error(void **state)
{
    command_t *command = *state;
    command_run(command, 1, "zcoll run -n 2 echo hello >/dev/full");
    assert_contains(command->err.text, "No space left on device");
}

static void a_stalled_reader_does_not_delay_the_end_of_a_failed_job(void **state)
{
    command_t *command = *state;
    /* Nothing is read until rank 0 is gone. Before rank 1 fails, it fills the pipe. */
    write_script("rank", "if [ $ZCOLL_RANK = 0 ]; then exec sleep 600 3>alive; fi\n"
                         "read -r _ <reading; yes '' | head -c 16384; exit 7");
    command_run(command, 0,
                "mkfifo alive reading; { zcoll run -n 2 --grace 0 ./rank; echo $? >&2; } |"
                "{ exec 3<alive; echo >reading; cat <&3; wc -l; }");
    assert_string_equal(command->out.text, "16384\n");
    assert_contains(command->err.text, "\n7\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        command_test(keeps_stdout_and_stderr_apart),
        command_test(keeps_their_order_in_one_file),
        command_test(passes_every_byte_unchanged),
        command_test(lines_stay_whole),
        command_test(long_lines_stay_whole),
        command_test(a_last_line_gets_its_newline),
        command_test(stdio_does_not_hold_lines_back),
        command_test(a_prompt_is_shown_and_continued),
        command_test(another_rank_never_continues_a_prompt),
        command_test(ranks_are_told_not_to_colour_a_log),
        command_test(the_job_ends_when_its_reader_does),
        command_test(closed_streams_are_harmless),
        command_test(lost_output_is_an_error),
        command_test(a_stalled_reader_does_not_delay_the_end_of_a_failed_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
