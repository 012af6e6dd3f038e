/* examples/train_bytes.c */
#include "support/command.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TEXTS "'" ZCOLL_SOURCE_DIR "/include/zcoll.h' '" ZCOLL_SOURCE_DIR "/LICENSE'"

enum { WEIGHT_COUNT = 2 * 256 * 256 };

static void load_weights(const char *path, float *weights)
{
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    assert_int_equal(fread(weights, sizeof *weights, WEIGHT_COUNT, file), WEIGHT_COUNT);
    assert_int_equal(fgetc(file), EOF);
    fclose(file);
}

static double loss_at(const command_t *command, const char *step)
{
    assert_contains(command->out.text, step);
    return strtod(strstr(command->out.text, step) + strlen(step), NULL);
}

static void assert_learned(const command_t *command)
{
    assert_true(loss_at(command, "step   1: loss ") > 7.9);
    assert_true(loss_at(command, "step 200: loss ") < 4);
}

static void any_number_of_ranks_ends_at_the_same_weights(void **state)
{
    static float alone[WEIGHT_COUNT], together[WEIGHT_COUNT];
    command_t *command = *state;
    command_run(command, 0, "train_bytes -o alone " TEXTS);
    assert_learned(command);
    load_weights("alone", alone);

    for (int ranks = 2; ranks <= 3; ranks++) { /* 3 does not divide the batch */
        command_run(command, 0, "rm -f together; zcoll run -n %d train_bytes -o together " TEXTS,
                    ranks);
        assert_learned(command);
        load_weights("together", together);
        for (int i = 0; i < WEIGHT_COUNT; i++)
            if (!(fabsf(alone[i] - together[i]) < 1e-4F))
                fail_msg("weight %d: %g alone, %g on %d ranks", i, alone[i], together[i], ranks);
    }
}

static void names_what_is_wrong_with_the_files(void **state)
{
    static const struct {
        const char *arguments;
        int status;
        const char *message;
    } cases[] = {
        {"", 2, "usage: "},
        {"-x tiny", 2, "usage: "},
        {"absent", 1, "cannot read absent: No such file"},
        {".", 1, "cannot read .: Is a directory"},
        {"tiny empty", 1, "empty is empty"},
        {"tiny", 1, "at least 3 bytes"},
    };
    command_t *command = *state;
    command_run(command, 0, "touch empty; printf ab >tiny");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        command_run(command, cases[i].status, "train_bytes %s", cases[i].arguments);
        assert_contains(command->err.text, cases[i].message);
    }
}

static void the_elastic_fit_survives_the_loss_of_rank_0(void **state)
{
    command_t *command = *state;
    command_run(command, 0, "zcoll run -n 4 --elastic --restarts 1 -- elastic_fit --kill-rank 0");
    assert_contains(command->err.text, "regrouping: allreduce needs rank 0 (");
    assert_contains(command->out.text, "y = 3.000x + 1.000");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        command_test(any_number_of_ranks_ends_at_the_same_weights),
        command_test(names_what_is_wrong_with_the_files),
        command_test(the_elastic_fit_survives_the_loss_of_rank_0),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
