/* The timeline of ZCOLL_TRACE. */
#include "tests/support/command.h"
#include "tests/support/regrouping.h"

#include <stdio.h>

static const char key[] = "\"}]<b>\x1b[31m\\\xff";

static void make_calls(rank_t *self)
{
    self->config.trace = "timeline.json";
    rank_start(self);
    float data[3][100] = {0};
    zcoll_request_t *requests[3];
    for (int i = 0; i < 3; i++)
        expect_ok(zcoll_allreduce(self->world, data[i], data[i], 100, ZCOLL_F32, ZCOLL_SUM,
                                  &(zcoll_options_t){.key = key, .request = &requests[i]}));
    for (int i = 0; i < 3; i++)
        expect_ok(zcoll_request_wait(requests[i]));
    job_meet();
    if (self->rank == 0)
        expect_error(zcoll_barrier(self->world, &(zcoll_options_t){.timeout = 0.01}),
                     ZCOLL_ETIMEDOUT, "");
    job_meet();
    expect_ok(zcoll_regroup(self->device, NULL));
    job_meet();
}

static const char *text_of(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

static json_int_t number_of(const json_t *object, const char *name)
{
    return json_integer_value(json_object_get(object, name));
}

static void check_timeline(int runs)
{
    json_t *events = json_load_file("timeline.json", 0, NULL), *event, *other;
    assert_true(json_is_array(events));
    int names = 0, sums = 0, failures = 0, regroups = 0;
    size_t i, j;
    json_array_foreach(events, i, event)
    {
        const char *name = text_of(event, "name");
        const json_t *details = json_object_get(event, "args");
        names += strncmp(text_of(details, "name"), "rank ", 5) == 0;
        regroups += strcmp(name, "regroup") == 0;
        failures += strstr(text_of(details, "error"), "timed out") != NULL;
        if (strcmp(name, "allreduce") != 0)
            continue;
        sums++;
        assert_string_equal(text_of(details, "key"), "\"}]<b>\x1b[31m\\?");
        assert_int_equal(number_of(details, "bytes"), 400);
        json_array_foreach(events, j, other)
        {
            if (j < i && number_of(other, "tid") == number_of(event, "tid"))
                assert_true(*text_of(other, "ph") != 'X' ||
                            number_of(other, "ts") + number_of(other, "dur") <=
                                number_of(event, "ts"));
        }
    }
    assert_int_equal(names, 3 * runs);
    assert_int_equal(sums, 9 * runs);
    assert_int_equal(failures, runs);
    assert_int_equal(regroups, 3 * runs);
    json_decref(events);
}

static void all_ranks_and_later_runs_share_one_whole_file(void **state)
{
    job_run(&(job_t){.size = 3, .by_hand = true}, make_calls);
    check_timeline(1);
    /* As a writer that was killed would leave it. */
    command_run(*state, 0, "truncate -s -2 timeline.json && printf ',{\"ph\":' >> timeline.json");
    job_run(&(job_t){.size = 3, .by_hand = true}, make_calls);
    check_timeline(2);
}

static void another_file_is_refused_and_left_alone(void **state)
{
    command_t *command = *state;
    command_run(
        command, 0,
        "echo '[1]' > notes; ! ZCOLL_TRACE=notes zcoll bench -s 8 && "
        "! ZCOLL_TRACE=1 zcoll bench -s 8 && ZCOLL_TRACE=Off zcoll bench -s 8 && test ! -e Off && "
        "! ZCOLL_TRACE=nowhere/x zcoll bench -s 8 && test \"$(cat notes)\" = '[1]'");
    assert_contains(command->err.text, "ZCOLL_TRACE: notes is not a timeline");
    assert_contains(command->err.text, "it must name a file");
    assert_contains(command->err.text, "ZCOLL_TRACE: cannot open nowhere/x");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        command_test(all_ranks_and_later_runs_share_one_whole_file),
        command_test(another_file_is_refused_and_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
