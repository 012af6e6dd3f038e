/* How `zcoll run --elastic` treats ranks that fail, and whom plain `zcoll run` blames. */
#include "tests/support/command.h"

#include "zcoll.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- This program as a rank ---- */

static bool is_set(const char *variable, const char *value)
{
    const char *actual = getenv(variable);
    return actual && strcmp(actual, value) == 0;
}

/* Rank 1 leaves the job first, but exits only after the others, who fail for lack of it. */
static int leave_early_and_exit_last(zcoll_device_t *device)
{
    zcoll_set_t *world = zcoll_world(device);
    const bool culprit = zcoll_rank(world) == 1;
    int pids[3], own = getpid();
    if (zcoll_allgather(world, &own, pids, 1, ZCOLL_I32, NULL) != ZCOLL_OK)
        abort();
    const bool failed = !culprit && zcoll_barrier(world, NULL) != ZCOLL_OK;
    zcoll_device_destroy(&device);
    while (culprit && (kill(pids[0], 0) == 0 || kill(pids[2], 0) == 0))
        usleep(1000);
    return culprit ? 1 : 2 * failed;
}

/* The first rank 0 sends itself `number` after one call. The job then ends once it has `size`. */
static int train_until_regrouped(zcoll_device_t *device, int number, int size)
{
    const bool victim = is_set("ZCOLL_RANK", "0") && is_set("ZCOLL_RESTARTS", "0");
    int status = EXIT_SUCCESS;
    for (int calls = 0;; calls++) {
        if (victim && calls == 1)
            raise(number);
        int sum = 1;
        if (zcoll_allreduce(zcoll_world(device), &sum, &sum, 1, ZCOLL_I32, ZCOLL_SUM, NULL)) {
            if (zcoll_regroup(device, NULL) == ZCOLL_OK)
                continue;
            fprintf(stderr, "%s\n", zcoll_last_error());
            status = EXIT_FAILURE;
            break;
        }
        if (sum == size && calls > 0 && zcoll_generation(device) > 0) {
            printf("done with %d\n", sum);
            break;
        }
    }
    zcoll_device_destroy(&device);
    return status;
}

static int run_rank(char **words)
{
    zcoll_device_t *device;
    if (zcoll_device_new(&device, NULL) != ZCOLL_OK)
        abort();
    if (strcmp(words[0], "culprit") == 0)
        return leave_early_and_exit_last(device);
    return train_until_regrouped(device, strcmp(words[0], "kill") == 0 ? SIGKILL : SIGSTOP,
                                 (int)strtol(words[1], NULL, 10));
}

/* ---- With real ranks ---- */

static void the_rank_that_left_first_is_blamed_though_it_exits_last(void **state)
{
    command_t *command = *state;
    command_run(command, 1, "zcoll run -n 3 --grace 600 \"$TEST\" culprit");
    assert_contains(command->err.text, "zcoll run: rank 1 (pid ");
    assert_contains(command->err.text, "exited with status 1; 2 more failed after it\n");
}

static void the_job_goes_on_without_rank_0(void **state)
{
    command_t *command = *state;
    command_run(command, 0, "zcoll run -n 3 --elastic \"$TEST\" kill 2 | sort");
    assert_string_equal(command->out.text, "[1] done with 2\n[2] done with 2\n");
    assert_contains(command->err.text, "(Killed); the job goes on without it\n");
}

static void a_restarted_rank_or_a_spare_takes_its_place(void **state)
{
    command_t *command = *state;
    command_run(command, 0, "zcoll run -n 2 --elastic --restarts 1 \"$TEST\" kill 2");
    assert_contains(command->out.text, "[0] done with 2\n");
    assert_contains(command->err.text, "; starting it again (1 of 1)\n");

    command_run(command, 0, "zcoll run -n 3 --elastic --min-size 2 --max-size 2 \"$TEST\" kill 2");
    assert_contains(command->out.text, "[spare 0] done with 2\n");
}

static void an_evicted_rank_that_never_wakes_is_killed(void **state)
{
    command_t *command = *state;
    command_run(command, 0,
                "ZCOLL_PEER_TIMEOUT=0.3 zcoll run -n 3 --elastic --grace 0 --kill-after 600 "
                "sh -c '\"$TEST\" stop 2; exit'");
    assert_int_equal(count_occurrences(command->out.text, "done with 2"), 2);
    assert_contains(command->err.text, "is stopped, and the job is over; killing it\n");
}

static void a_stopped_rank_that_blocks_the_regroup_is_killed(void **state)
{
    command_t *command = *state;
    command_run(command, 0, "ZCOLL_PEER_TIMEOUT=0.3 zcoll run -n 2 --elastic \"$TEST\" stop 1");
    assert_string_equal(command->out.text, "[1] done with 1\n");
    assert_contains(command->err.text, "the others cannot regroup; killing it\n");

    command_run(command, 0,
                "ZCOLL_PEER_TIMEOUT=0.3 zcoll run -n 3 --elastic --min-size 3 --restarts 1 "
                "\"$TEST\" stop 3");
    assert_int_equal(count_occurrences(command->out.text, "done with 3"), 3);
    assert_int_equal(count_occurrences(command->err.text, "starting it again"), 1);
}

static void a_spare_that_is_never_admitted_is_killed(void **state)
{
    command_t *command = *state;
    write_script("rank", "[ -z \"$ZCOLL_RANK\" ] && exec sleep 600; exec \"$TEST\" kill 1");
    command_run(command, 0, "zcoll run -n 3 --elastic --max-size 2 --grace 0 ./rank");
    assert_contains(command->err.text, "zcoll run: spare 0 (pid ");
    assert_contains(command->err.text, "was never admitted");
}

/* ---- With scripts ---- */

/* Defines `after_exit_of RANK`, which returns once that rank's first process has been reaped. */
static const char prologue[] =
    "echo $$ >>pid$ZCOLL_RANK\n"
    "after_exit_of() { until read -r pid <pid$1 && ! kill -0 $pid; do sleep 0.01; done 2>&-; }\n";

static void write_rank(const char *body)
{
    char script[1024];
    snprintf(script, sizeof script, "%s%s", prologue, body);
    write_script("rank", script);
}

static void describes_an_elastic_job(void **state)
{
    command_t *command = *state;
    command_run(command, 0,
                "ZCOLL_RANK=9 zcoll run -n 3 --elastic --min-size 1 --max-size 2 sh -c 'echo "
                "$ZCOLL_RANK/$ZCOLL_SIZE $ZCOLL_ELASTIC $ZCOLL_MIN_SIZE $ZCOLL_MAX_SIZE' | sort");
    assert_string_equal(command->out.text, "[0] 0/2 on 1 2\n[1] 1/2 on 1 2\n[spare 0] / on 1 2\n");
}

static void restarts_are_counted_and_bounded(void **state)
{
    command_t *command = *state;
    command_run(command, 7,
                "zcoll run -n 1 --elastic --restarts 2 sh -c 'echo $ZCOLL_RESTARTS; exit 7'");
    assert_string_equal(command->out.text, "[0] 0\n[0] 1\n[0] 2\n");
}

static void many_ranks_can_restart_at_once(void **state)
{
    command_t *command = *state;
    command_run(command, 1, "zcoll run -n 300 --raw --elastic --restarts 1 false");
    assert_int_equal(count_occurrences(command->err.text, "starting it again"), 300);
}

static void nothing_is_restarted_once_a_rank_has_finished(void **state)
{
    command_t *command = *state;
    write_rank("[ $ZCOLL_RANK = 0 ] && exit; after_exit_of 0; echo failing; exit 7");
    command_run(command, 0, "zcoll run -n 2 --elastic --restarts 5 ./rank");
    assert_string_equal(command->out.text, "[1] failing\n");
    assert_contains(command->err.text, "exited with status 7; the job goes on without it\n");
}

static void a_rank_that_runs_on_is_waited_for(void **state)
{
    command_t *command = *state;
    write_rank("[ $ZCOLL_RANK = 0 ] && exit; after_exit_of 0; sleep 0.6; echo saved");
    command_run(command, 0, "zcoll run -n 2 --elastic --grace 0 ./rank");
    assert_string_equal(command->out.text, "[1] saved\n");
}

static void the_job_fails_with_too_few_ranks(void **state)
{
    command_t *command = *state;
    write_rank("case $ZCOLL_RANK in 0) exit 5;; 1) after_exit_of 0; exit 6;; esac; sleep 600");
    command_run(command, 6, "zcoll run -n 3 --elastic --min-size 2 --grace 0 ./rank");
    assert_contains(command->err.text, "only 1 of the 2 ranks that --min-size asks for are left\n");
    assert_contains(command->err.text, "ended 1 still running");
}

static void the_job_fails_if_only_a_stopped_rank_is_left(void **state)
{
    write_rank("[ $ZCOLL_RANK = 0 ] && kill -STOP $$\n"
               "until grep -qs stopped /proc/$(cat pid0)/status; do :; done; exit 5");
    command_run(*state, 5, "zcoll run -n 2 --elastic --grace 0 ./rank");
}

static void a_signal_to_the_launcher_restarts_nothing(void **state)
{
    command_t *command = *state;
    command_start(command, "exec zcoll run -n 1 --elastic --restarts 5 "
                           "sh -c 'echo ready; exec sleep 600'");
    command_await(command, "ready");
    kill(command->pid, SIGTERM);
    command_finish(command, 128 + SIGTERM);
    assert_string_equal(command->out.text, "[0] ready\n");
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return run_rank(argv + 1);
    const struct CMUnitTest tests[] = {
        command_test(the_rank_that_left_first_is_blamed_though_it_exits_last),
        command_test(the_job_goes_on_without_rank_0),
        command_test(a_restarted_rank_or_a_spare_takes_its_place),
        command_test(an_evicted_rank_that_never_wakes_is_killed),
        command_test(a_stopped_rank_that_blocks_the_regroup_is_killed),
        command_test(a_spare_that_is_never_admitted_is_killed),
        command_test(describes_an_elastic_job),
        command_test(restarts_are_counted_and_bounded),
        command_test(many_ranks_can_restart_at_once),
        command_test(nothing_is_restarted_once_a_rank_has_finished),
        command_test(a_rank_that_runs_on_is_waited_for),
        command_test(the_job_fails_with_too_few_ranks),
        command_test(the_job_fails_if_only_a_stopped_rank_is_left),
        command_test(a_signal_to_the_launcher_restarts_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
