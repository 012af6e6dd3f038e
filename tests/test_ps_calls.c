/* A trainer's calls: what they refuse, whom they wait for, and what they cost a ps. */
#include "tests/support/cast.h"
#include "tests/support/usage.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { READY, GO_ON };

static const zcoll_ps_options_t briefly = {.timeout = 0.3};

static void use_odd_tensors(zcoll_ps_t *ps)
{
    enum { MANY = 300 };
    int64_t counter = INT64_MAX;
    uint16_t halves[] = {0x3c00, 0x4000}; /* 1 and 2 */
    const zcoll_ps_tensor_t tensors[] = {{"a counter \xc3\xa9", .type = ZCOLL_I64},
                                         {"b", ZCOLL_F16, 1, .shape = {2}},
                                         {"c", ZCOLL_F32, 2, .shape = {0, 3}},
                                         {"d", ZCOLL_F32, 2, .shape = {3, 0}}};
    const zcoll_ps_item_t items[] = {
        {tensors[0].name, &counter, 1, ZCOLL_I64, .kind = ZCOLL_PUSH_ADD},
        {"b", halves, 2, ZCOLL_F16, .kind = ZCOLL_PUSH_ADD},
        {"c", NULL, 0, ZCOLL_F32, .kind = ZCOLL_PUSH_ADD},
        {"d", NULL, 0, ZCOLL_F32, true, (int64_t[]){2}, 0, 1, .kind = ZCOLL_PUSH_ASSIGN}};
    for (size_t i = 0; i < ZCOLL_COUNT(tensors); i++)
        expect_ok(zcoll_ps_create(ps, &tensors[i], items[i].data, NULL));
    expect_ok(zcoll_ps_push_pull(ps, items, 4, items, 4, NULL));
    expect(counter == -2 && halves[0] == 0x4000 && halves[1] == 0x4400);

    for (int i = 0; i < MANY; i++) {
        char name[16];
        snprintf(name, sizeof name, "e%03d", i);
        make_vector(ps, name, 1, ZCOLL_ASYNC);
    }
    expect_ok(zcoll_ps_checkpoint(ps, NULL, NULL, NULL));
    zcoll_config_t config = cast_config(NULL, 0);
    config.trainers = 0;
    zcoll_ps_t *visitor;
    zcoll_ps_tensor_t *listed;
    size_t count;
    expect_ok(zcoll_ps_new(&visitor, &config));
    expect_ok(zcoll_ps_list(visitor, &listed, &count, NULL));
    expect(count == MANY + 4 && strcmp(listed[0].name, tensors[0].name) == 0);
    expect(listed[2].shape[1] == 3 && strcmp(listed[count - 1].name, "e299") == 0);
    expect(listed[4].optimizer.rate == 1 && zcoll_ps_rank(visitor) == -1);
    free(listed);
    zcoll_ps_destroy(&visitor);
}

static void scalars_empty_tensors_and_long_lists_work(void **state)
{
    (void)state;
    cast_run((cast_t){.ps_count = 2, .trainers = 1}, use_odd_tensors);
}

static void save_as_an_all_reduce_job(void)
{
    const zcoll_array_t array = {"w", ZCOLL_F32, 1, {3}, (float[]){5, 5, 5}, "a note of its own"};
    expect_ok(zcoll_checkpoint_save(NULL, FOLDER, &array, 1, NULL, NULL));
}

static void train_on(zcoll_ps_t *ps)
{
    float pulled[3];
    make_vector(ps, "w", 3, ZCOLL_SYNC);
    expect_ok(raise_vector(ps, "w", 3, pulled));
    expect(even_value(pulled, 3) == 6);
}

static void the_checkpoint_of_an_all_reduce_job_can_be_trained_on(void **state)
{
    (void)state;
    cast_wait(cast_start(save_as_an_all_reduce_job));
    cast_run((cast_t){.ps_count = 2, .trainers = 1}, train_on);
}

static void make_mistakes(zcoll_ps_t *ps)
{
    const struct {
        zcoll_ps_tensor_t tensor;
        const char *phrase;
    } tensors[] = {
        {{"", .type = ZCOLL_F32}, "1 to 255 bytes"},
        {{"\xff", .type = ZCOLL_F32}, "UTF-8"},
        {{"w/zcoll:momentum", .type = ZCOLL_F32}, "kept for checkpoints"},
        {{"w", .type = ZCOLL_STRUCT}, "other than struct"},
        {{"w", ZCOLL_F32, 2, .shape = {SIZE_MAX / 2, 4}}, "256 TiB"},
        {{"w", ZCOLL_I32, .optimizer = zcoll_adam(1)}, "not int32"},
        {{"w", ZCOLL_F32, .optimizer = zcoll_sgd(NAN, 0)}, "rate is nan"},
        {{"w", ZCOLL_F32, .optimizer = zcoll_sgd(1, 1)}, "momentum is 1"},
        {{"w", ZCOLL_F32, .mode = ZCOLL_SYNC}, "needs an optimiser"},
    };
    for (size_t i = 0; i < ZCOLL_COUNT(tensors); i++)
        expect_error(zcoll_ps_create(ps, &tensors[i].tensor, NULL, NULL), ZCOLL_EINVAL,
                     tensors[i].phrase);
    make_vector(ps, "w", 4, ZCOLL_ASYNC);
    expect_error(
        zcoll_ps_create(ps, &(zcoll_ps_tensor_t){"w", ZCOLL_F32, 1, .shape = {5}}, NULL, NULL),
        ZCOLL_EMISMATCH, "exists as float32 [4]", "not as float32 [5]");
    expect_ok(zcoll_ps_create(ps, &(zcoll_ps_tensor_t){"bare", .type = ZCOLL_F32}, NULL, NULL));

    float data[4] = {1, 1, 1, 1};
    const struct {
        zcoll_ps_item_t item;
        const char *phrase;
    } items[] = {
        {{"v", data, 4, .type = ZCOLL_F32}, "no tensor \"v\""},
        {{"w", data, 3, .type = ZCOLL_F32}, "3 elements"},
        {{"w", data, 4, .type = ZCOLL_I32}, "float32, not int32"},
        {{"w", NULL, 4, .type = ZCOLL_F32}, "NULL"},
        {{"w", data, 2, ZCOLL_F32, true, (int64_t[]){0, 4}, .row_count = 2}, "no row 4"},
        {{"w", data, 2, ZCOLL_F32, true, (int64_t[]){0, -1}, .row_count = 2}, "no row -1"},
        {{"w", data, 2, ZCOLL_F32, true, NULL, 3, .row_count = 2}, "not 2 from row 3"},
        {{"w", data, 4, ZCOLL_F32, .row_count = 4}, "by_rows"},
        {{"w", data, 4, .type = ZCOLL_F32}, "two gradients"},
        {{"bare", data, 1, .type = ZCOLL_F32}, "no optimiser"},
    };
    for (size_t i = 0; i < ZCOLL_COUNT(items); i++) {
        const zcoll_ps_item_t pushes[] = {{"w", data, 4, .type = ZCOLL_F32}, items[i].item};
        expect_error(zcoll_ps_push(ps, pushes, 2, NULL), ZCOLL_EINVAL, items[i].phrase);
    }
    expect(pull_even_value(ps, "w", 4) == 0);
    expect_error(zcoll_ps_checkpoint(ps, NULL, NULL, NULL), ZCOLL_EINVAL, "ZCOLL_CHECKPOINTS");
    expect_ok(raise_vector(ps, "w", 4, data));
    expect(even_value(data, 4) == 1);
}

static void a_mistake_is_named_and_changes_nothing(void **state)
{
    (void)state;
    cast_run((cast_t){.ps_count = 2, .trainers = 1, .without_folder = true}, make_mistakes);
}

/* The pushes are too large to be staged, with three trainers. */
static void push_in_the_background(zcoll_ps_t *ps)
{
    enum { COUNT = 2 << 20, REQUESTS = 3 };
    make_vector(ps, "w", COUNT, ZCOLL_ASYNC);
    float *ones = malloc(COUNT * sizeof *ones);
    for (int i = 0; i < COUNT; i++)
        ones[i] = 1;
    const zcoll_ps_item_t item = {"w", ones, COUNT, ZCOLL_F32, .kind = ZCOLL_PUSH_ADD};
    zcoll_ps_request_t *requests[REQUESTS];
    for (int i = 0; i < REQUESTS; i++)
        expect_ok(zcoll_ps_push(ps, &item, 1, &(zcoll_ps_options_t){.request = &requests[i]}));
    while (!zcoll_ps_request_test(requests[0]))
        usleep(1000);
    expect_ok(zcoll_ps_request_wait(requests[REQUESTS - 1]));
    expect(zcoll_ps_request_test(requests[1]));
    zcoll_ps_request_destroy(&requests[0]);
    expect_ok(zcoll_ps_barrier(ps, NULL));
    expect(pull_even_value(ps, "w", COUNT) == 3 * REQUESTS);
    free(ones);
}

/* A cancelled pull's buffer is freed at once, which a sanitizer would see being written. */
static void cancel_pulls(zcoll_ps_t *ps)
{
    enum { COUNT = 1 << 20 };
    make_vector(ps, "w", COUNT, ZCOLL_ASYNC);
    expect_ok(raise_vector(ps, "w", COUNT, NULL));
    for (unsigned time = 0; time < 10; time++) {
        float *values = malloc(COUNT * sizeof *values);
        zcoll_ps_request_t *request;
        expect_ok(zcoll_ps_pull(ps, &(zcoll_ps_item_t){"w", values, COUNT, .type = ZCOLL_F32}, 1,
                                &(zcoll_ps_options_t){.request = &request}));
        usleep(150 * time);
        zcoll_ps_request_destroy(&request);
        free(values);
        expect(pull_even_value(ps, "w", COUNT) == 1);
    }
}

static void a_cancelled_pull_lets_go_of_its_buffer(void **state)
{
    (void)state;
    cast_run((cast_t){.ps_count = 1, .trainers = 1, .link = ZCOLL_LINK_TCP}, cancel_pulls);
}

static void requests_run_in_order_without_their_caller(void **state)
{
    (void)state;
    cast_run((cast_t){.ps_count = 1, .trainers = 3}, push_in_the_background);
}

/* Until a ps has said whom it waits for, a timeout can name only the ps. */
#define expect_timeout(call, ...)                                                                  \
    do {                                                                                           \
        while ((call) == ZCOLL_ETIMEDOUT && strstr(zcoll_last_error(), "has not answered"))        \
            continue;                                                                              \
        expect_error(ZCOLL_OK, ZCOLL_OK, "timed out", __VA_ARGS__);                                \
    } while (0)

static void wait_in_vain(zcoll_ps_t *ps)
{
    expect_ok(zcoll_ps_resume(ps, NULL, NULL));
    expect_error(zcoll_ps_await(ps, "w", NULL, &briefly), ZCOLL_ETIMEDOUT, "tensor \"w\"");
    make_vector(ps, "w", 4, ZCOLL_SYNC);
    expect_timeout(zcoll_ps_barrier(ps, &briefly), "ps 0", "waits for rank 1", "has not come");
    cast_signal(READY);

    cast_await(GO_ON); /* ps 1 is frozen */
    float data[4] = {-1, -1, -1, -1};
    const zcoll_ps_item_t item = {"w", data, 4, .type = ZCOLL_F32};
    do
        expect_error(zcoll_ps_push(ps, &item, 1, &briefly), ZCOLL_ETIMEDOUT, "do not count");
    while (!strstr(zcoll_last_error(), "ps 1 (on"));
    cast_signal(READY);
    do
        expect(zcoll_ps_push(ps, &item, 1, &briefly) == ZCOLL_ETIMEDOUT);
    while (!strstr(zcoll_last_error(), "were committed"));
    zcoll_ps_request_t *request;
    expect_ok(zcoll_ps_push(ps, &item, 1, &(zcoll_ps_options_t){.request = &request}));
    cast_signal(READY);
    expect_ok(zcoll_ps_request_wait(request));
    expect(pull_even_value(ps, "w", 4) == 2);
}

static void push_twice(zcoll_ps_t *ps)
{
    expect_ok(raise_vector(ps, "w", 4, NULL));
    expect_ok(raise_vector(ps, "w", 4, NULL));
}

static void a_timeout_names_whom_it_waited_for_and_the_handle_goes_on(void **state)
{
    (void)state;
    cast_begin((cast_t){.ps_count = 2, .trainers = 2});
    cast_start_trainer(0, wait_in_vain);
    cast_await(READY);
    cast_freeze(cast_ps(1));
    cast_signal(GO_ON);
    cast_await(READY);
    kill(cast_ps(1), SIGCONT);
    cast_await(READY);
    cast_start_trainer(1, push_twice);
    cast_end();
}

static void coordinate_or_work(zcoll_ps_t *ps)
{
    float pulled[4];
    if (zcoll_ps_rank(ps) == 0) {
        make_vector(ps, "w", 4, ZCOLL_SYNC_WORKERS);
        expect_error(raise_vector(ps, "w", 4, NULL), ZCOLL_EINVAL, "ranks from 1 up");
        cast_await(READY);
        cast_await(READY);
        expect(pull_even_value(ps, "w", 4) == 5);
        return;
    }
    expect_ok(zcoll_ps_await(ps, "w", NULL, NULL));
    for (int step = 1; step <= 5; step++) {
        expect_ok(raise_vector(ps, "w", 4, pulled));
        expect(even_value(pulled, 4) == (float)step);
    }
    cast_signal(READY);
    expect_error(zcoll_ps_await(ps, "never", NULL, NULL), ZCOLL_EPEER, "rank 0 has finished");
}

static void a_chief_may_leave_the_training_to_its_workers(void **state)
{
    (void)state;
    cast_run((cast_t){.ps_count = 2, .trainers = 3}, coordinate_or_work);
}

static void claim_what_is_taken(zcoll_ps_t *ps)
{
    make_vector(ps, "w", 4, ZCOLL_ASYNC);
    expect_ok(raise_vector(ps, "w", 4, NULL));
    zcoll_config_t config = cast_config("ps", 0);
    expect_error(zcoll_ps_serve(&config), ZCOLL_EMISMATCH, "another process", "the ps on");
    config.ps_count = 2;
    config.rank = 1;
    expect_error(zcoll_ps_serve(&config), ZCOLL_EMISMATCH, "counts 2 ps tasks");
    zcoll_ps_t *second;
    config = cast_config("chief", 0);
    expect_ok(zcoll_ps_new(&second, &config));
    expect_error(zcoll_ps_resume(second, NULL, NULL), ZCOLL_EMISMATCH, "the chief on");
    zcoll_ps_destroy(&second);
    config.token = "another token";
    expect_ok(zcoll_ps_new(&second, &config));
    expect_error(zcoll_ps_resume(second, NULL, NULL), ZCOLL_EAUTH, "token");
    zcoll_ps_destroy(&second);
    expect(pull_even_value(ps, "w", 4) == 1);
}

static void a_second_task_in_one_place_is_refused_and_rolls_nothing_back(void **state)
{
    (void)state;
    cast_run((cast_t){.ps_count = 1, .trainers = 1}, claim_what_is_taken);
}

static double seconds_used_by(pid_t process)
{
    clockid_t clock;
    struct timespec time;
    expect(clock_getcpuclockid(process, &clock) == 0 && clock_gettime(clock, &time) == 0);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void weigh_the_ps(zcoll_ps_t *ps)
{
    enum { MIB = 40, COUNT = MIB << 18, STAGED = 11 << 18 };
    float *data = calloc(COUNT, sizeof *data);
    const zcoll_ps_tensor_t tensor = {"w", ZCOLL_F32, 1, {COUNT}, zcoll_sgd(1, 0.9), ZCOLL_ASYNC};
    const zcoll_ps_item_t items[] = {{"w", data, COUNT, .type = ZCOLL_F32},
                                     {"w", data, STAGED, ZCOLL_F32, true, .row_count = STAGED}};
    expect_ok(zcoll_ps_create(ps, &tensor, NULL, NULL));
    for (int i = 0; i < 2; i++)
        expect_ok(zcoll_ps_push_pull(ps, &items[i], 1, &items[i], 1, NULL));
    free(data);
    expect(status_kib_of(cast_ps(0), "VmHWM:") / 1024 < 2 * MIB + 32);

    const double before = seconds_used_by(cast_ps(0));
    usleep(300 * 1000);
    expect(seconds_used_by(cast_ps(0)) - before < 0.03);
}

/* Rows all over a large table, twice; then with a range that overlaps them. */
static void weigh_sparse_rounds(zcoll_ps_t *ps)
{
    enum { MIB = 64, COLUMNS = 64, ROWS = MIB << 12, LISTED = ROWS / 16 };
    const zcoll_ps_tensor_t tensor = {"w",       ZCOLL_F32, 2, {ROWS, COLUMNS}, zcoll_sgd(1, 0),
                                      ZCOLL_SYNC};
    static int64_t rows[LISTED];
    static float data[LISTED * COLUMNS];
    for (int i = 0; i < LISTED * COLUMNS; i++) {
        rows[i / COLUMNS] = i / COLUMNS * 16;
        data[i] = -2;
    }
    zcoll_ps_item_t item = {"w",  data, LISTED * COLUMNS,   ZCOLL_F32,
                            true, rows, .row_count = LISTED};
    expect_ok(zcoll_ps_create(ps, &tensor, NULL, NULL));
    expect_ok(zcoll_ps_push(ps, &item, 1, NULL));
    const zcoll_ps_item_t first = {"w", data, COLUMNS, ZCOLL_F32, true, .row_count = 1};
    expect_ok(zcoll_ps_push_pull(ps, zcoll_ps_rank(ps) ? &first : &item, 1, &item, 1, NULL));
    expect(even_value(data, COLUMNS) == 4 && even_value(data + COLUMNS, item.count - COLUMNS) == 3);
    expect(status_kib_of(cast_ps(0), "VmHWM:") / 1024 < MIB + 40);
}

static void a_ps_holds_little_more_than_its_shard_and_idles_for_free(void **state)
{
    (void)state;
    skip_if_sanitized();
    for (zcoll_link_kind_t link = ZCOLL_LINK_SHM; link <= ZCOLL_LINK_ZMQ; link++)
        cast_run((cast_t){.ps_count = 1, .trainers = 1, .link = link}, weigh_the_ps);
    cast_run((cast_t){.ps_count = 1, .trainers = 2}, weigh_sparse_rounds);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cast_test(scalars_empty_tensors_and_long_lists_work),
        cast_test(the_checkpoint_of_an_all_reduce_job_can_be_trained_on),
        cast_test(a_mistake_is_named_and_changes_nothing),
        cast_test(a_cancelled_pull_lets_go_of_its_buffer),
        cast_test(requests_run_in_order_without_their_caller),
        cast_test(a_timeout_names_whom_it_waited_for_and_the_handle_goes_on),
        cast_test(a_chief_may_leave_the_training_to_its_workers),
        cast_test(a_second_task_in_one_place_is_refused_and_rolls_nothing_back),
        cast_test(a_ps_holds_little_more_than_its_shard_and_idles_for_free),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
