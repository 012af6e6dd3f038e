#include "support/command.h"

static void prints_rings_and_trees(void **state)
{
    command_t *command = *state;
    command_run(command, 0, "zcoll plan --devices 4,4,2 --offsets 0,-1 --root 5");
    assert_string_equal(command->out.text, "10 ranks in 3 tasks\n"
                                           "\n"
                                           "All-reduce of 1048576 bytes:\n"
                                           "  ring 0, offset 0: 0 1 2 3 4 5 6 7 8 9\n"
                                           "  ring 1, offset -1: 2 1 0 3 6 5 4 7 8 9\n"
                                           "\n"
                                           "Broadcast from rank 5:\n"
                                           "  tree 0, between tasks:\n"
                                           "    0 -> 8\n"
                                           "    5 -> 0\n"
                                           "  tree 1, within task 0:\n"
                                           "    0 -> 1 2\n"
                                           "    1 -> 3\n"
                                           "  tree 2, within task 1:\n"
                                           "    4 -> 6 7\n"
                                           "    5 -> 4\n"
                                           "  tree 3, within task 2:\n"
                                           "    8 -> 9\n");
}

static void prints_json(void **state)
{
    command_t *command = *state;
    command_run(command, 0, "zcoll plan --tasks 2 --devices 2 --bytes 4K --offsets 1 --json");
    assert_string_equal(
        command->out.text,
        "{\"size\": 4, \"devices\": [2, 2], \"bytes\": 4096, \"root\": 0, "
        "\"rings\": [{\"offset\": 1, \"ranks\": [1, 0, 3, 2]}], "
        "\"broadcast\": [{\"from\": 0, \"to\": 1, \"tree\": 1}, "
        "{\"from\": 0, \"to\": 2, \"tree\": 0}, {\"from\": 2, \"to\": 3, \"tree\": 2}]}\n");
}

static void the_size_sets_the_number_of_rings(void **state)
{
    static const struct {
        const char *arguments;
        int rings;
    } cases[] = {
        {"--bytes 1K", 1},
        {"--bytes 384M", 4},
        {"--bytes 64G", 16},
        {"--bytes 64G --max-subdivs 1", 8},
        {"--bytes 64G --max-subdivs -1", 1},
    };
    command_t *command = *state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        command_run(command, 0, "zcoll plan --tasks 3 --devices 8 %s", cases[i].arguments);
        assert_int_equal(count_occurrences(command->out.text, "  ring "), cases[i].rings);
    }
}

static void prints_every_link_as_a_dot_edge(void **state)
{
    command_t *command = *state;
    command_run(command, 0, "zcoll plan --tasks 3 --dot");
    const char *graph = command->out.text;
    assert_contains(graph, "digraph plan {");
    assert_contains(graph, "ring0_0 -> ring0_1;\n    ring0_1 -> ring0_2;\n    ring0_2 -> ring0_0;");
    assert_contains(graph, "tree_0 -> tree_1;\n    tree_0 -> tree_2;");
    assert_int_equal(count_occurrences(graph, "->"), 5);
    assert_int_equal(count_occurrences(graph, "{"), count_occurrences(graph, "}"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        command_test(prints_rings_and_trees),
        command_test(prints_json),
        command_test(the_size_sets_the_number_of_rings),
        command_test(prints_every_link_as_a_dot_edge),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
