/* The evaluator, and whole jobs with every role: each ends by itself, and nobody waits for it. */
#include "tests/support/cast.h"

#include <stdio.h>
#include <unistd.h>

enum { READY, GO_ON };

static zcoll_evaluator_t *new_evaluator(const zcoll_config_t *config)
{
    zcoll_evaluator_t *evaluator;
    expect_ok(zcoll_evaluator_new(&evaluator, config));
    return evaluator;
}

/* -1 at the job's end. */
static int next_step(zcoll_evaluator_t *evaluator)
{
    zcoll_checkpoint_t *checkpoint;
    expect_ok(zcoll_evaluator_next(evaluator, &checkpoint, 0));
    const int step = checkpoint ? (int)zcoll_checkpoint_info(checkpoint)->step : -1;
    zcoll_checkpoint_destroy(&checkpoint);
    return step;
}

static void save(zcoll_ps_t *ps, uint64_t step, bool final)
{
    expect_ok(zcoll_ps_checkpoint(ps, &(zcoll_ps_save_t){step, final, 0}, NULL, NULL));
}

static void train_until_reported(zcoll_ps_t *ps)
{
    make_vector(ps, "w", 4, ZCOLL_ASYNC);
    cast_await(GO_ON);
    save(ps, 10, false);
    uint64_t step;
    double value;
    while (!zcoll_ps_metric(ps, "accuracy", &step, &value))
        usleep(1000);
    expect(step == 10 && value == 0.5);
    expect(strcmp(cast_status("metrics", "name", "accuracy", "value"), "0.5") == 0);
    expect(strcmp(cast_status("tasks", "role", "evaluator", "present"), "true") == 0);
    save(ps, 20, false);
    save(ps, 30, false);
}

static void evaluate_slowly(void)
{
    const zcoll_config_t config = cast_config("evaluator", 0);
    zcoll_evaluator_t *evaluator = new_evaluator(&config);
    zcoll_checkpoint_t *none;
    expect_error(zcoll_evaluator_next(evaluator, &none, 0.01), ZCOLL_ETIMEDOUT, "chief", FOLDER);
    cast_signal(GO_ON);
    expect(next_step(evaluator) == 10);
    expect_error(zcoll_evaluator_report(evaluator, "", 10, 0), ZCOLL_EINVAL, "name");
    expect_ok(zcoll_evaluator_report(evaluator, "accuracy", 10, 0.5));
    cast_await(READY);
    expect(next_step(evaluator) == 30);
    expect(next_step(evaluator) == -1);
    zcoll_evaluator_destroy(&evaluator);
}

static void a_slow_evaluator_reports_skips_and_gets_the_last(void **state)
{
    (void)state;
    cast_begin((cast_t){.ps_count = 1, .trainers = 1});
    cast_start(evaluate_slowly);
    cast_start_trainer(0, train_until_reported);
    cast_wait(cast_ps(0));
    cast_signal(READY);
    cast_end();
}

/* Rank r pushes 1 + 20r times. */
static void work_unequally(zcoll_ps_t *ps)
{
    make_vector(ps, "w", 4, ZCOLL_ASYNC);
    for (int i = 0; i <= 20 * zcoll_ps_rank(ps); i++)
        expect_ok(raise_vector(ps, "w", 4, NULL));
    if (zcoll_ps_rank(ps) == 0) {
        expect_ok(zcoll_ps_barrier(ps, NULL));
        save(ps, 1, true);
    }
}

static void evaluate_late(void)
{
    zcoll_config_t config = cast_config("evaluator", 0);
    config.peer_timeout = 0.1;
    zcoll_evaluator_t *evaluator = new_evaluator(&config);
    zcoll_checkpoint_t *checkpoint;
    float values[4];
    expect_ok(zcoll_evaluator_next(evaluator, &checkpoint, 0));
    expect_ok(zcoll_checkpoint_read_rows(checkpoint, "w", 0, 4, values));
    expect(even_value(values, 4) == 1 + 21 + 41);
    zcoll_checkpoint_destroy(&checkpoint);
    expect(next_step(evaluator) == -1);
    zcoll_evaluator_destroy(&evaluator);
}

static void a_job_ends_without_its_evaluator_which_may_come_after_all_are_gone(void **state)
{
    (void)state;
    cast_run((cast_t){.ps_count = 1, .trainers = 3}, work_unequally);
    cast_wait(cast_start(evaluate_late));
}

/* An all-reduce job under a launcher, which resumes a run that had ended. */
static void launch_and_evaluate(void)
{
    zcoll_broker_t *broker;
    expect_ok(zcoll_broker_new(&broker, NULL, NULL));
    expect_ok(
        zcoll_checkpoint_save(NULL, FOLDER, NULL, 0, &(zcoll_save_options_t){5, true, 0}, NULL));
    zcoll_evaluator_t *evaluator =
        new_evaluator(&(zcoll_config_t){.coordinator = zcoll_broker_address(broker),
                                        .token = zcoll_broker_token(broker),
                                        .trainers = 2,
                                        .checkpoints = FOLDER,
                                        .supervised = true});
    expect(next_step(evaluator) == 5);
    expect_ok(zcoll_broker_report_exit(broker, NULL, 1, "exited"));
    zcoll_checkpoint_t *none;
    expect_error(zcoll_evaluator_next(evaluator, &none, 0.2), ZCOLL_ETIMEDOUT, "after number 1");
    expect_ok(stored_save(6, 1, 0));
    expect_ok(zcoll_broker_report_exit(broker, NULL, 0, "exited"));
    expect(next_step(evaluator) == 6);
    expect(next_step(evaluator) == -1);
    zcoll_evaluator_destroy(&evaluator);
    zcoll_broker_destroy(&broker);
}

static void an_all_reduce_job_ends_when_its_launcher_says_so(void **state)
{
    (void)state;
    cast_wait(cast_start(launch_and_evaluate));
}

static void the_example_runs_from_one_command(void **state)
{
    command_t *command = *state;
    command_run(command, 0,
                "zcoll run --chief --workers 2 --ps 2 --evaluator --checkpoints " FOLDER
                " -- ps_regression");
    assert_contains(command->out.text, "[evaluator] step 600: loss 0.0000");
}

/* The port is one that a broker has just given up. */
static void the_example_runs_under_tf_config_alone_where_ps_0_has_the_broker(void **state)
{
    command_t *command = *state;
    cast_begin((cast_t){0});
    cast_end();
    char script[1024];
    snprintf(script, sizeof script,
             "export ZCOLL_TOKEN=secret ZCOLL_CHECKPOINTS=" FOLDER "\n"
             "start() {\n"
             "  TF_CONFIG='{\"cluster\": {\"chief\": [\"localhost:1\"], \"worker\": "
             "[\"localhost:2\"], \"ps\": [\"%s\", \"localhost:3\"]}, "
             "\"task\": {\"type\": \"'$1'\", \"index\": '$2'}}' $3 &\n"
             "  tasks=\"$tasks $!\"\n"
             "}\n"
             "start worker 0 ps_regression; start evaluator 0 ps_regression\n"
             "start ps 1 'zcoll ps'; start chief 0 ps_regression; start ps 0 'zcoll ps'\n"
             "for task in $tasks; do wait $task || exit 1; done\n",
             cast_config(NULL, 0).broker);
    write_script("job", script);
    command_run(command, 0, "./job");
    assert_contains(command->out.text, "step 600: loss 0.0000");
    command_run(command, 1, "zcoll ps");
    assert_contains(command->err.text, "this task is no ps");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cast_test(a_slow_evaluator_reports_skips_and_gets_the_last),
        cast_test(a_job_ends_without_its_evaluator_which_may_come_after_all_are_gone),
        cast_test(an_all_reduce_job_ends_when_its_launcher_says_so),
        cast_test(the_example_runs_from_one_command),
        cast_test(the_example_runs_under_tf_config_alone_where_ps_0_has_the_broker),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
