/* Trainers that come while others are already at work. */
#include "tests/support/cast.h"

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cast_test(a_trainer_that_comes_back_joins_the_same_round_on_every_ps),
        cast_test(workers_wait_for_the_chiefs_settings_of_a_loaded_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
