#include "support/command.h"

#include <string.h>

#define QUICK "--iterations 2 --rounds 1"

enum { COLLECTIVES = 18 };

static double number_in(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    assert_true(json_is_number(value));
    return json_number_value(value);
}

static const char *text_in(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* The results of a run that found nothing wrong, for the caller to json_decref(). */
static json_t *good_results(command_t *command, const char *arguments, size_t expected_count)
{
    command_run(command, 0, "zcoll bench " QUICK " --json %s", arguments);
    assert_string_equal(command->err.text, "");
    json_t *document = command_json(command);
    assert_true(number_in(document, "wrong") == 0);
    json_t *results = json_incref(json_object_get(document, "results"));
    json_decref(document);
    assert_int_equal(json_array_size(results), expected_count);
    return results;
}

static void prints_a_table_for_two_ranks(void **state)
{
    command_t *command = *state;
    command_run(command, 0, "zcoll bench -s 1K --time 0.01");
    assert_contains(command->out.text, ", 2 ranks");
    assert_contains(command->out.text, "algbw   busbw  #wrong\n");
    assert_contains(command->out.text, "\n        1024           256   float32     sum      -1 ");
    assert_contains(command->out.text, "# Wrong elements    : 0 OK\n");
    assert_string_equal(command->err.text, "");
}

static void is_one_rank_under_a_launcher(void **state)
{
    command_t *command = *state;
    command_run(command, 0, "zcoll run -n 3 zcoll bench -s 8 " QUICK);
    assert_int_equal(count_occurrences(command->out.text, "# zcoll "), 1);
    assert_contains(command->out.text, ", 3 ranks");
}

static void checks_every_collective_in_every_mode(void **state)
{
    static const char *const modes[] = {
        "-n 3 -c all -s 0,12,40K --root 1",
        "-n 3 -c all -s 0,12,40K --root 2 --in-place",
        "-n 2 -c all -s 0,12,40K --in-place --fresh --async --link tcp",
        "-n 3 -c all -s 0,12,400K --alloc --fresh",
        "-n 4 -c all -s 0,12,40K --hint ring --reproducible --link zmq --timeout 100",
    };
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++)
        json_decref(good_results(*state, modes[i], (COLLECTIVES - 1) * 3 + 1));
}

static void one_rank_skips_what_needs_two(void **state)
{
    command_t *command = *state;
    command_run(command, 0, "zcoll bench -n 1 -c all -s 40K --json " QUICK);
    assert_int_equal(count_occurrences(command->out.text, "\"collective\""), COLLECTIVES - 1);
    assert_contains(command->err.text, "skipped sendrecv");
}

static void checks_every_type_and_op(void **state)
{
    const size_t pairs = 4 * 5 + 8 * 8 + 7; /* floats, integers, bool */
    json_decref(good_results(*state, "-n 3 -t all -o all -s 5000", pairs));
    json_decref(good_results(*state, "-n 2 -t all -o all -s 64 --in-place", pairs));
    json_decref(good_results(*state, "-n 3 -o sum,avg -s 5000 --bf16-wire --link tcp", 2));
}

static void values_do_not_drift_in_place(void **state)
{
    json_decref(good_results(*state, "-t float16 -o all -s 64 --in-place --iterations 100", 5));
}

/* Ranks with different seeds each expect other values than their peer sends. */
static void counts_wrong_elements(void **state)
{
    command_t *command = *state;
    write_script("rank", "exec zcoll bench --seed $ZCOLL_RANK " QUICK " --json \"$@\"");
    command_run(command, 1, "zcoll run -n 2 --raw --grace 600 ./rank -c all -s 4000");
    assert_contains(command->err.text, "elements were wrong");

    json_t *document = command_json(command);
    const json_t *results = json_object_get(document, "results");
    assert_int_equal(json_array_size(results), COLLECTIVES);
    assert_true(number_in(json_array_get(results, 0), "wrong") == 2000);
    for (size_t i = 0; i < COLLECTIVES; i++) {
        const json_t *result = json_array_get(results, i);
        if (strcmp(text_in(result, "collective"), "barrier") != 0)
            assert_true(number_in(result, "wrong") >= 250);
    }
    json_decref(document);

    command_run(command, 1, "zcoll run -n 2 --raw --grace 600 ./rank -t all -o all -s 512");
    assert_int_equal(count_occurrences(command->out.text, "\"wrong\": 0"), 0);
}

static void expands_sizes(void **state)
{
    static const double sizes[] = {0, 4, 8, 12, 1024, 4096, 16384, 1048576};
    json_t *results = good_results(*state, "-n 1 -s 0:8,13,1k:20K:4,1M", 8);
    for (size_t i = 0; i < 8; i++)
        assert_true(number_in(json_array_get(results, i), "size") == sizes[i]);
    json_decref(results);
}

static void derives_bandwidth_as_nccl_tests_does(void **state)
{
    static const double counts[] = {1024, 1024, 256};
    static const double bus_factors[] = {1.5, 1, 0.75};
    json_t *results = good_results(*state, "-n 4 -c allreduce,broadcast,allgather -s 4K", 3);
    for (size_t i = 0; i < 3; i++) {
        const json_t *result = json_array_get(results, i);
        const double algbw = number_in(result, "algbw");
        assert_true(number_in(result, "count") == counts[i]);
        assert_float_equal(algbw * number_in(result, "time_us"), 4.096, 1e-3);
        assert_float_equal(number_in(result, "busbw") / algbw, bus_factors[i], 1e-3);
    }
    json_decref(results);
}

static void tensors_make_a_grouped_call(void **state)
{
    json_t *results = good_results(*state, "--tensors 100 -s 40,10001", 2);
    assert_string_equal(text_in(json_array_get(results, 0), "collective"), "allreduce_grouped");
    assert_true(number_in(json_array_get(results, 0), "tensors") == 100);
    json_decref(results);
}

static void shows_progress_on_a_terminal(void **state)
{
    command_t *command = *state;
    command->on_terminal = true;
    command_run(command, 0, "zcoll bench -s 8,16 --json " QUICK " >results");
    assert_contains(command->out.text, " 50% allreduce, 16 B");
}

static void names_a_bad_environment_value(void **state)
{
    command_t *command = *state;
    command_run(command, 1, "ZCOLL_LINK=pigeon zcoll bench");
    assert_int_equal(count_occurrences(command->err.text, "pigeon"), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        command_test(prints_a_table_for_two_ranks),
        command_test(is_one_rank_under_a_launcher),
        command_test(checks_every_collective_in_every_mode),
        command_test(one_rank_skips_what_needs_two),
        command_test(checks_every_type_and_op),
        command_test(values_do_not_drift_in_place),
        command_test(counts_wrong_elements),
        command_test(expands_sizes),
        command_test(derives_bandwidth_as_nccl_tests_does),
        command_test(tensors_make_a_grouped_call),
        command_test(shows_progress_on_a_terminal),
        command_test(names_a_bad_environment_value),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
