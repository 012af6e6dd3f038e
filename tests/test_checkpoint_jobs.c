/* Saving and resuming all-reduce jobs through the public API. */
#include "tests/support/job.h"
#include "tests/support/stored.h"

#include <stdio.h>

enum { WEIGHTS = 100000 };

static float weights[WEIGHTS];

static void train_ten_steps(rank_t *self)
{
    static float gradient[WEIGHTS];
    uint64_t ranks_seen = 0;
    const zcoll_array_t state[] = {{"weights", ZCOLL_F32, 1, {WEIGHTS}, .data = weights},
                                   {"ranks seen", ZCOLL_U64, .data = &ranks_seen}};
    const uint64_t *expected = self->job->argument;
    /* Only the first rank needs the folder. */
    const char *folder = self->rank == 0 ? FOLDER : "elsewhere";
    zcoll_checkpoint_info_t info;
    expect_ok(zcoll_checkpoint_resume(self->world, folder, state, 2, &info));
    expect(info.step == expected[0] && ranks_seen == expected[1] && info.final == (info.step > 0));
    expect(weights[0] == (float)ranks_seen && weights[WEIGHTS - 1] == (float)ranks_seen);

    for (uint64_t step = info.step + 1, last = info.step + 10; step <= last; step++) {
        for (int i = 0; i < WEIGHTS; i++)
            gradient[i] = 1;
        expect_ok(
            zcoll_allreduce(self->world, gradient, gradient, WEIGHTS, ZCOLL_F32, ZCOLL_SUM, NULL));
        for (int i = 0; i < WEIGHTS; i++)
            weights[i] += gradient[i];
        ranks_seen += (uint64_t)self->size;
        if (step % 5 != 0)
            continue;
        const zcoll_save_options_t options = {.step = step, .final = step == last};
        expect_ok(zcoll_checkpoint_save(self->world, folder, state, 2, &options, &info));
        expect(info.number == step / 5 && info.step == step);
    }
}

static void a_job_resumes_on_another_number_of_ranks(void **state)
{
    job_run(&(job_t){.size = 3, .argument = (uint64_t[]){0, 0}}, train_ten_steps);
    job_run(&(job_t){.size = 2, .argument = (uint64_t[]){10, 30}}, train_ten_steps);
    job_run(&(job_t){.size = 1, .argument = (uint64_t[]){20, 50}}, train_ten_steps);
    assert_listing(*state, ".", FOLDER " ");
}

static void keep_warning(void *context, const char *line)
{
    snprintf(context, JOB_SHARED_SIZE, "%s", line);
}

static void meet_trouble(rank_t *self)
{
    self->config.log = keep_warning;
    self->config.context = job_shared();
    rank_start(self);
    uint64_t pushes = 1;
    float table[TABLE_ROWS * TABLE_COLUMNS];
    zcoll_array_t state[] = {{"pushes", ZCOLL_U64, .data = &pushes},
                             {"table", ZCOLL_F32, 2, {TABLE_COLUMNS, TABLE_ROWS}, .data = table}};
    expect_error(zcoll_checkpoint_resume(self->world, FOLDER, state, 2, NULL), ZCOLL_EMISMATCH,
                 "\"table\" is float32[10, 3] in", "float32[3, 10] here");
    state[1].name = "chair";
    expect_error(zcoll_checkpoint_resume(self->world, FOLDER, state, 2, NULL), ZCOLL_EMISMATCH,
                 "no array \"chair\"");
    expect_error(zcoll_checkpoint_resume(self->world, FOLDER, state, self->rank ? 1 : 2, NULL),
                 ZCOLL_EMISMATCH, "the ranks differ");
    expect_error(zcoll_checkpoint_save(self->world, "file/below", state, 1, NULL, NULL),
                 ZCOLL_ESYSTEM, "file/below", "Not a directory");
    expect(pushes == 1);

    zcoll_checkpoint_info_t info;
    expect_ok(zcoll_checkpoint_resume(self->world, FOLDER, state, 1, &info));
    expect(pushes == 70 && info.number == 1);
    expect_phrase(info.skipped, "000002 is damaged");
    expect_set_works(self->world);
}

static void every_rank_hears_what_went_wrong_and_the_set_goes_on(void **state)
{
    assert_ok(stored_save(10, 2, 0));
    assert_ok(stored_save(20, 2, 0));
    command_run(*state, 0, "touch file; rm " FOLDER "/*2/shard-00001*");
    job_run(&(job_t){.size = 3, .by_hand = true}, meet_trouble);
    assert_contains((char *)job_shared(), "resuming from zcoll-checkpoint-000001 (step 10), since");
}

static void bad_arrays_are_refused_and_leave_nothing(void **state)
{
    int8_t byte = 3;
    const zcoll_array_t good = {"good", ZCOLL_I8, .data = &byte};
    const struct {
        zcoll_array_t array;
        const char *cause;
    } cases[] = {
        {good, "two arrays are named \"good\""},
        {{NULL, ZCOLL_I8, .data = &byte}, "no name"},
        {{"__metadata__", ZCOLL_I8, .data = &byte}, "keeps the name"},
        {{"caf\xe9", ZCOLL_I8, .data = &byte}, "UTF-8"},
        {{"a", ZCOLL_I8, .data = &byte, .note = "caf\xe9"}, "UTF-8"},
        {{"a", ZCOLL_STRUCT, .data = &byte}, "other than struct"},
        {{"a", ZCOLL_I8, ZCOLL_MAX_DIMS + 1, .data = &byte}, "at most 8 dims"},
        {{"a", ZCOLL_I8, 2, {SIZE_MAX / 2, 4}, .data = &byte}, "2^63 bytes"},
        {{"a", ZCOLL_I8, .data = NULL}, "is NULL"},
    };
    for (size_t i = 0; i < ZCOLL_COUNT(cases); i++)
        assert_fails(zcoll_checkpoint_save(NULL, FOLDER, (zcoll_array_t[]){good, cases[i].array}, 2,
                                           NULL, NULL),
                     ZCOLL_EINVAL, cases[i].cause);
    assert_listing(*state, FOLDER, "");

    assert_fails(zcoll_checkpoint_save(NULL, NULL, &good, 1, NULL, NULL), ZCOLL_EINVAL,
                 "ZCOLL_CHECKPOINTS");
    setenv("ZCOLL_CHECKPOINTS", FOLDER "\r\n", 1);
    assert_ok(zcoll_checkpoint_save(NULL, NULL, &good, 1, NULL, NULL));
    assert_listing(*state, FOLDER, "zcoll-checkpoint-000001 ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        command_test(a_job_resumes_on_another_number_of_ranks),
        command_test(every_rank_hears_what_went_wrong_and_the_set_goes_on),
        command_test(bad_arrays_are_refused_and_leave_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
