/* Trainers that come and go while others are at work. */
#include "tests/support/cast.h"

#include <unistd.h>

enum { READY };
enum { STOP };

static void keep_rounds_going(zcoll_ps_t *ps)
{
    float pulled[2];
    make_vector(ps, "w", 2, ZCOLL_SYNC);
    for (int step = 1; !*cast_counter(STOP); step++) {
        expect_ok(raise_vector(ps, "w", 2, pulled));
        even_value(pulled, 2);
        if (step % 512 == 0)
            expect_ok(zcoll_ps_checkpoint(ps, NULL, NULL, NULL));
    }
}

/* Its gradient differs from the chief's, so a shard shows in which round it fell. */
static void join_for_a_while(zcoll_ps_t *ps)
{
    float data[2];
    const zcoll_ps_item_t item = {"w", data, 2, .type = ZCOLL_F32};
    expect_ok(zcoll_ps_await(ps, "w", NULL, NULL));
    for (int step = 0; step < 3; step++) {
        data[0] = data[1] = 7;
        expect_ok(zcoll_ps_push_pull(ps, &item, 1, &item, 1, NULL));
        even_value(data, 2);
    }
}

static void a_trainer_that_comes_back_joins_the_same_round_on_every_ps(void **state)
{
    (void)state;
    cast_begin((cast_t){.ps_count = 2, .trainers = 2});
    cast_start_trainer(0, keep_rounds_going);
    for (int time = 0; time < 12; time++) {
        cast_start_trainer(1, join_for_a_while);
        cast_wait(cast_trainer(1));
    }
    *cast_counter(STOP) = true;
    cast_end();
}

static void save_with_one_rate(zcoll_ps_t *ps)
{
    make_vector(ps, "w", 2, ZCOLL_ASYNC);
    expect_ok(zcoll_ps_checkpoint(ps, NULL, NULL, NULL));
}

static void resume_with_another_rate(zcoll_ps_t *ps)
{
    zcoll_ps_tensor_t tensor = {"w", ZCOLL_F32, 1, {2}, zcoll_sgd(0.25, 0), ZCOLL_ASYNC};
    expect_ok(zcoll_ps_resume(ps, NULL, NULL));
    if (zcoll_ps_rank(ps) == 0) {
        cast_await(READY);
        expect_ok(zcoll_ps_create(ps, &tensor, NULL, NULL));
        return;
    }
    expect_error(zcoll_ps_await(ps, "w", NULL, &(zcoll_ps_options_t){.timeout = 0.1}),
                 ZCOLL_ETIMEDOUT, "tensor \"w\"");
    cast_signal(READY);
    expect_ok(zcoll_ps_await(ps, "w", NULL, NULL));
    expect_ok(raise_vector(ps, "w", 2, NULL));
    expect(pull_even_value(ps, "w", 2) == 0.25F);
}

static void workers_wait_for_the_chiefs_settings_of_a_loaded_tensor(void **state)
{
    (void)state;
    cast_run((cast_t){.ps_count = 2, .trainers = 1}, save_with_one_rate);
    cast_run((cast_t){.ps_count = 2, .trainers = 2}, resume_with_another_rate);
}

static void save_amid_a_round(zcoll_ps_t *ps)
{
    make_vector(ps, "w", 2, ZCOLL_SYNC);
    make_vector(ps, "count", 2, ZCOLL_ASYNC);
    float ones[] = {1, 1}, saved[2];
    const zcoll_ps_item_t items[] = {{"w", ones, 2, .type = ZCOLL_F32},
                                     {"count", ones, 2, ZCOLL_F32, .kind = ZCOLL_PUSH_ADD}};
    if (zcoll_ps_rank(ps) > 0) {
        do
            expect(zcoll_ps_push(ps, items, 2, &(zcoll_ps_options_t){.timeout = 0.1}) != ZCOLL_OK);
        while (!strstr(zcoll_last_error(), "were committed"));
        cast_signal(READY);
        expect(pull_even_value(ps, "w", 2) == -1 && pull_even_value(ps, "count", 2) == 2);
        return;
    }
    cast_await(READY);
    zcoll_checkpoint_t *checkpoint;
    expect_ok(zcoll_ps_checkpoint(ps, NULL, NULL, NULL));
    expect_ok(zcoll_checkpoint_open_newest(&checkpoint, FOLDER, 0));
    expect_ok(zcoll_checkpoint_read_rows(checkpoint, "count", 0, 2, saved));
    expect(even_value(saved, 2) == 0);
    zcoll_checkpoint_destroy(&checkpoint);
    expect_ok(zcoll_ps_push(ps, items, 2, NULL));
}

static void a_checkpoint_has_no_part_of_a_call_whose_round_is_open(void **state)
{
    (void)state;
    cast_run((cast_t){.ps_count = 2, .trainers = 2}, save_amid_a_round);
}

static void push_and_leave(zcoll_ps_t *ps)
{
    static float one = 1;
    make_vector(ps, "w", 1, ZCOLL_ASYNC);
    zcoll_ps_request_t *request;
    for (int i = 0; i < 200 * zcoll_ps_rank(ps); i++)
        expect_ok(zcoll_ps_push(ps, &(zcoll_ps_item_t){"w", &one, 1, .type = ZCOLL_F32}, 1,
                                &(zcoll_ps_options_t){.request = &request}));
    if (zcoll_ps_rank(ps) == 0) {
        expect_ok(zcoll_ps_barrier(ps, NULL));
        expect(pull_even_value(ps, "w", 1) == -200);
    }
}

static void a_trainer_that_finishes_delivers_its_pushes_first(void **state)
{
    (void)state;
    cast_run((cast_t){.ps_count = 2, .trainers = 2}, push_and_leave);
}

static void finish_or_hang(zcoll_ps_t *ps)
{
    expect_ok(zcoll_ps_resume(ps, NULL, NULL));
    if (zcoll_ps_rank(ps) > 0) {
        cast_signal(READY);
        pause();
    }
}

static void a_frozen_worker_does_not_keep_the_job_from_ending(void **state)
{
    (void)state;
    cast_begin((cast_t){.ps_count = 1, .trainers = 2, .peer_timeout = 0.25});
    cast_start_trainer(1, finish_or_hang);
    cast_start_trainer(0, finish_or_hang);
    cast_await(READY);
    cast_freeze(cast_trainer(1));
    cast_wait(cast_ps(0));
    cast_kill(cast_trainer(1));
    cast_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cast_test(a_trainer_that_comes_back_joins_the_same_round_on_every_ps),
        cast_test(workers_wait_for_the_chiefs_settings_of_a_loaded_tensor),
        cast_test(a_checkpoint_has_no_part_of_a_call_whose_round_is_open),
        cast_test(a_trainer_that_finishes_delivers_its_pushes_first),
        cast_test(a_frozen_worker_does_not_keep_the_job_from_ending),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
