/* zcoll bench --device cuda, on the stand-ins. */
#include "support/command.h"

#define BENCH                                                                                      \
    "LD_LIBRARY_PATH=\"${TEST%%/*}/stand-ins\" zcoll bench --device cuda --iterations 1 --rounds " \
    "1 "

static void checks_every_collective(void **state)
{
    command_t *command = *state;
    command_run(command, 0, BENCH "-n 3 -c all -s 0,12,200K --root 1 --fresh");
    assert_contains(command->out.text, "# Buffers on a stand-in");
    assert_contains(command->out.text, "# Wrong elements    : 0 OK\n");
}

static void reports_the_gpu_in_json(void **state)
{
    command_t *command = *state;
    command_run(command, 0, BENCH "-c all -s 100K --in-place --hint nccl --json");
    assert_string_equal(command->err.text, "");
    json_t *document = command_json(command);
    assert_true(json_number_value(json_object_get(json_object_get(document, "gpu"), "copy_bw")) >
                0);
    json_decref(document);
}

static void says_what_is_amiss(void **state)
{
    command_t *command = *state;
    command_run(command, 2, BENCH "--alloc");
    assert_contains(command->err.text, "--alloc");
    command_run(command, 1, "CUDA_VISIBLE_DEVICES= zcoll bench -n 1 --device cuda");
    assert_contains(command->err.text, "--device cuda");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        command_test(checks_every_collective),
        command_test(reports_the_gpu_in_json),
        command_test(says_what_is_amiss),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
