/* How `zcoll run` starts a mix of roles, and what it does when one of them dies. */
#include "tests/support/command.h"

#include "zcoll.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- This program as a task ---- */

static void must(zcoll_status_t status)
{
    if (status != ZCOLL_OK) {
        fprintf(stderr, "%s\n", zcoll_last_error());
        exit(EXIT_FAILURE);
    }
}

static int evaluate(void)
{
    zcoll_evaluator_t *evaluator;
    must(zcoll_evaluator_new(&evaluator, NULL));
    int count = 0;
    for (zcoll_checkpoint_t *checkpoint;; count++) {
        must(zcoll_evaluator_next(evaluator, &checkpoint, 0));
        if (!checkpoint)
            break;
        zcoll_checkpoint_destroy(&checkpoint);
    }
    puts(count > 0 ? "evaluated" : "saw nothing");
    zcoll_evaluator_destroy(&evaluator);
    return EXIT_SUCCESS;
}

static void kill_a_ps(void)
{
    char *text;
    must(zcoll_broker_status(&text, getenv("ZCOLL_BROKER"), getenv("ZCOLL_TOKEN"), NULL, 100));
    json_t *status = json_loads(text, 0, NULL), *task;
    size_t index;
    json_array_foreach(json_object_get(status, "tasks"), index, task)
    {
        const char *role;
        int pid;
        if (json_unpack(task, "{ss si}", "role", &role, "pid", &pid) == 0 &&
            strcmp(role, "ps") == 0 && pid > 1 && kill(pid, SIGKILL) == 0)
            break;
    }
    json_decref(status);
    free(text);
}

/* The chief saves a checkpoint, and all meet; the `victim` is killed just before they do. */
static zcoll_status_t train_in_epoch(zcoll_ps_t *ps, const char *victim)
{
    const int rank = zcoll_ps_rank(ps);
    const zcoll_ps_tensor_t tensor = {"w", ZCOLL_F32, .dims = 1, .shape = {4}};
    zcoll_epoch_t epoch;
    must(zcoll_ps_resume(ps, &epoch, NULL));
    zcoll_status_t status = rank == 0 ? zcoll_ps_create(ps, &tensor, NULL, NULL) : ZCOLL_OK;
    if (status == ZCOLL_OK && rank == 0)
        status = zcoll_ps_checkpoint(ps, &(zcoll_ps_save_t){.step = 1}, NULL, NULL);
    if (status == ZCOLL_OK && epoch.checkpoint == 0) {
        if (strcmp(victim, rank == 0 ? "chief" : "worker") == 0)
            raise(SIGKILL);
        if (rank == 0 && strcmp(victim, "ps") == 0)
            kill_a_ps();
        if (strcmp(victim, "ps") == 0 || strcmp(victim, "chief") == 0)
            return zcoll_ps_await(ps, "what only a new epoch ends the wait for", NULL, NULL);
    }
    if (status == ZCOLL_OK && (status = zcoll_ps_barrier(ps, NULL)) == ZCOLL_OK)
        printf("finished from checkpoint %d\n", (int)epoch.checkpoint);
    return status;
}

static int run_task(const char *victim)
{
    const char *role = getenv("ZCOLL_ROLE");
    if (role && strcmp(role, "evaluator") == 0)
        return evaluate();
    zcoll_ps_t *ps;
    must(zcoll_ps_new(&ps, NULL));
    zcoll_status_t status;
    while ((status = train_in_epoch(ps, victim)) == ZCOLL_EEPOCH)
        continue;
    must(status);
    zcoll_ps_destroy(&ps);
    return EXIT_SUCCESS;
}

/* ---- Tests ---- */

#define PS_JOB "zcoll run --chief --workers 1 --ps 2 --evaluator --checkpoints saved "

static void describes_each_role(void **state)
{
    command_t *command = *state;
    write_script("task", "echo $ZCOLL_ROLE $ZCOLL_RANK/$ZCOLL_SIZE $ZCOLL_PS $ZCOLL_TRAINERS "
                         "${ZCOLL_CHECKPOINTS#$PWD} $(zcoll cluster | head -n 2)");
    command_run(command, 0,
                "zcoll run --chief -n 3 --ps 2 --evaluator --checkpoints saved ./task >out &&"
                "grep -v '^.ps' out | sort");
    assert_string_equal(command->out.text,
                        "[chief] chief 0/3 2 3 /saved type \"chief\" index 0\n"
                        "[evaluator] evaluator 0/1 2 3 /saved type \"evaluator\" index 0\n"
                        "[worker 0] worker 1/3 2 3 /saved type \"worker\" index 0\n"
                        "[worker 1] worker 2/3 2 3 /saved type \"worker\" index 1\n");
}

static void a_job_within_a_job_has_no_roles(void **state)
{
    command_t *command = *state;
    command_run(command, 0, "zcoll run --chief zcoll run -n 1 sh -c 'echo =$ZCOLL_ROLE$ZCOLL_PS'");
    assert_string_equal(command->out.text, "[chief] [0] =\n");
}

static void every_role_exits_0(void **state)
{
    command_t *command = *state;
    command_run(command, 0, PS_JOB "\"$TEST\" nobody");
    assert_int_equal(count_occurrences(command->out.text, "finished from checkpoint 0\n"), 2);
    assert_contains(command->out.text, "[evaluator] evaluated\n");
    assert_null(strstr(command->err.text, "zcoll run:"));
}

static void a_killed_worker_does_not_stop_the_job(void **state)
{
    command_t *command = *state;
    command_run(command, 0, PS_JOB "--grace 0 \"$TEST\" worker");
    assert_contains(command->err.text, "zcoll run: worker 0 (pid ");
    assert_contains(command->out.text, "[chief] finished from checkpoint 0\n");
    assert_contains(command->out.text, "[evaluator] evaluated\n");
}

static void a_stopped_worker_and_evaluator_do_not_keep_the_job_from_ending(void **state)
{
    command_t *command = *state;
    write_script("task", "case $ZCOLL_ROLE$ZCOLL_RANK$ZCOLL_RESTARTS in\n"
                         "worker10 | evaluator00) kill -STOP $$ ;;\n"
                         "evaluator*) exec \"$TEST\" nobody ;;\n"
                         "esac");
    command_run(command, 0, PS_JOB "--grace 0 ./task");
    assert_int_equal(count_occurrences(command->err.text, "is stopped, and the job is over"), 2);
    assert_contains(command->out.text, "[evaluator] saw nothing\n");
}

static void a_killed_ps_or_chief_is_started_again(void **state)
{
    static const char *const victims[] = {"ps", "chief"};
    command_t *command = *state;
    for (size_t i = 0; i < sizeof victims / sizeof *victims; i++) {
        command_run(command, 0, "rm -rf saved;" PS_JOB "\"$TEST\" %s", victims[i]);
        assert_contains(command->err.text, "(Killed); starting it again (1 of 3)\n");
        assert_int_equal(count_occurrences(command->out.text, "finished from checkpoint 1\n"), 2);
    }
}

static void a_chief_that_keeps_dying_fails_the_job(void **state)
{
    command_t *command = *state;
    command_run(command, 128 + SIGKILL,
                "zcoll run -n 1 --ps 1 --restarts 2 --grace 0 sh -c 'echo try; kill -9 $$'");
    assert_int_equal(count_occurrences(command->out.text, "[worker 0] try\n"), 3);
}

static void an_error_in_a_trainer_fails_the_job(void **state)
{
    command_t *command = *state;
    for (int rank = 0; rank < 2; rank++) {
        command_run(command, 7,
                    "zcoll run -n 2 --ps 1 --grace 0 sh -c '[ $ZCOLL_RANK = %d ] && exit 7; "
                    "exec sleep 600'",
                    rank);
        assert_null(strstr(command->err.text, "again"));
    }
}

static void training_outlives_the_evaluator(void **state)
{
    command_t *command = *state;
    write_script("task", "if [ $ZCOLL_ROLE = evaluator ]; then echo $$ >pid; exit 7; fi\n"
                         "read -r other <pid; while kill -0 $other 2>&-; do :; done\n"
                         "sleep 0.1; echo trained");
    command_run(command, 7, "mkfifo pid; zcoll run -n 1 --evaluator --grace 0 ./task");
    assert_string_equal(command->out.text, "[worker 0] trained\n");
}

static void with_no_program_it_serves_scripts(void **state)
{
    command_t *command = *state;
    command_start(command, "zcoll run --ps 2 >lines & launcher=$!\n"
                           "until grep -qs TOKEN lines; do sleep 0.01; done\n"
                           "export $(head -n 2 lines)\n"
                           "until [ $(zcoll status | grep -c '^  ps .*running') = 2 ]; do :; done\n"
                           "kill $launcher; wait $launcher");
    command_finish(command, 128 + SIGTERM);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return run_task(argv[1]);
    const struct CMUnitTest tests[] = {
        command_test(describes_each_role),
        command_test(a_job_within_a_job_has_no_roles),
        command_test(every_role_exits_0),
        command_test(a_killed_worker_does_not_stop_the_job),
        command_test(a_stopped_worker_and_evaluator_do_not_keep_the_job_from_ending),
        command_test(a_killed_ps_or_chief_is_started_again),
        command_test(a_chief_that_keeps_dying_fails_the_job),
        command_test(an_error_in_a_trainer_fails_the_job),
        command_test(training_outlives_the_evaluator),
        command_test(with_no_program_it_serves_scripts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
