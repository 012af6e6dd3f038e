/* Help, version, and what the program says about a bad command line. */
#include "support/command.h"

#include <stdio.h>
#include <zcoll.h>

static void prints_its_version(void **state)
{
    command_t *command = *state;
    command_run(command, 0, "zcoll --version");
    assert_string_equal(command->out.text, "zcoll " ZCOLL_VERSION "\n");
}

static void every_help_has_an_example(void **state)
{
    static const char *const names[] = {"", "run", "broker", "status", "bench", "plan"};
    command_t *command = *state;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        char usage[32];
        snprintf(usage, sizeof usage, "Usage: zcoll %s", names[i]);
        command_run(command, 0, "zcoll %s --help", names[i]);
        assert_contains(command->out.text, usage);
        assert_contains(command->out.text, "\nExample");
    }
}

static void names_the_bad_value(void **state)
{
    static const struct {
        const char *arguments, *message;
    } cases[] = {
        {"", "Usage: zcoll COMMAND"},
        {"walk", "unknown command 'walk'"},
        {"run true", "-n is missing"},
        {"run -n 2", "no program"},
        {"run -n", "zcoll run: option requires an argument"},
        {"run -n 0 true", "-n: '0'"},
        {"run -n 2x true", "-n: '2x'"},
        {"run -n 99999999999999999999 true", "'99999999999999999999'"},
        {"run -n 2 --grace nan true", "--grace: 'nan'"},
        {"run -n 2 --kill-after -1 true", "--kill-after: '-1'"},
        {"run --colour", "'--colour'"},
        {"run -n 2 --workers 2 true", "not both"},
        {"run --ps 1 true", "-n is missing"},
        {"run --ps 1 --chief", "no program"},
        {"run --ps 1 --evaluator", "no program"},
        {"run --chief --workers 16384 true", "at most 4096 ranks"},
        {"run -n 2 --checkpoints /dev/null true", "'/dev/null' is not a folder"},
        {"run -n 2 --restarts 1 true", "--restarts needs --elastic"},
        {"run -n 2 --min-size 1 true", "need --elastic"},
        {"run -n 2 --elastic --min-size 3 true", "--min-size is 3, but the job starts with 2"},
        {"run -n 3 --chief --elastic --max-size 2 true", "has no spares"},
        {"status one two", "'two'"},
        {"status --interval 0", "more than 0"},
        {"broker extra", "'extra'"},
        {"bench -c allreduce,shuffle", "'shuffle' is not one of allreduce, "},
        {"bench -t float8", "'float8'"},
        {"bench -o xor", "xor does not apply to float32"},
        {"bench -s 4X", "'4X'"},
        {"bench -s -4", "'-4'"},
        {"bench -s 8,", "''"},
        {"bench -s 99999999999999G", "too large"},
        {"bench -s 1M:1K", "'1M:1K' runs backwards"},
        {"bench -s 1:8:1", "factor: '1'"},
        {"bench -n 3 --root 3", "--root 3"},
        {"bench --link pigeon", "'pigeon'"},
        {"bench -c gather --tensors 4", "--tensors needs"},
        {"bench -t int32 --bf16-wire", "--bf16-wire needs"},
        {"plan", "no layout"},
        {"plan --devices 4,0", "--devices: '0'"},
        {"plan --tasks 3 --devices 4,4", "--tasks is 3, but --devices lists 2"},
        {"plan --devices 4 --root 17", "17"},
        {"plan --devices 4 --max-subdivs -2", "'-2'"},
    };
    command_t *command = *state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        command_run(command, 2, "zcoll %s", cases[i].arguments);
        assert_contains(command->err.text, cases[i].message);
        assert_string_equal(command->out.text, "");
    }
}

static void reports_a_full_disk(void **state)
{
    command_t *command = *state;
    command_run(command, 1, "zcoll plan --devices 4 >/dev/full");
    assert_contains(command->err.text, "cannot write");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        command_test(prints_its_version),
        command_test(every_help_has_an_example),
        command_test(names_the_bad_value),
        command_test(reports_a_full_disk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
