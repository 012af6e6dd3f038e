/* Jobs with ps tasks, in which processes are killed, frozen and cut off. */
#include "tests/support/cast.h"

#include <netinet/in.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

enum { READY, GO_ON, PUSHING };            /* events */
enum { STOP, ACKNOWLEDGED, KILLS, ASKED }; /* counters */

/* Several messages for each ps; and more than a stage holds. */
enum { COUNT = 150 * 1000, HUGE_COUNT = 5 * 1000 * 1000 };

static float pulled[COUNT];

static float even_value_of_newest_checkpoint(size_t count)
{
    zcoll_checkpoint_t *checkpoint;
    float *values = malloc(count * sizeof *values);
    expect_ok(zcoll_checkpoint_open_newest(&checkpoint, FOLDER, 0));
    expect_ok(zcoll_checkpoint_read_rows(checkpoint, "w", 0, count, values));
    const float value = even_value(values, count);
    zcoll_checkpoint_destroy(&checkpoint);
    free(values);
    return value;
}

/* ---- Workers ---- */

static void push_until_stopped(zcoll_ps_t *ps)
{
    expect_ok(zcoll_ps_await(ps, "w", NULL, NULL));
    for (bool first = true; !*cast_counter(STOP); first = false) {
        expect_ok(raise_vector(ps, "w", COUNT, NULL));
        ++*cast_counter(ACKNOWLEDGED);
        if (first)
            cast_signal(PUSHING);
    }
}

static void save_until_stopped(zcoll_ps_t *ps)
{
    make_vector(ps, "w", COUNT, ZCOLL_ASYNC);
    do {
        expect_ok(zcoll_ps_checkpoint(ps, NULL, NULL, NULL));
        even_value_of_newest_checkpoint(COUNT);
    } while (!*cast_counter(STOP));
    expect_ok(zcoll_ps_barrier(ps, NULL));
    const long value = (long)pull_even_value(ps, "w", COUNT);
    const long acknowledged = *cast_counter(ACKNOWLEDGED);
    expect(value >= acknowledged && value <= acknowledged + *cast_counter(KILLS));
}

static void killed_workers_push_wholly_or_not_and_checkpoints_cut_between_pushes(void **state)
{
    (void)state;
    for (zcoll_link_kind_t link = ZCOLL_LINK_SHM; link <= ZCOLL_LINK_ZMQ; link++) {
        cast_begin((cast_t){.ps_count = 2, .trainers = 3, .link = link});
        cast_start_trainer(0, save_until_stopped);
        for (int rank = 1; rank <= 2; rank++) {
            cast_start_trainer(rank, push_until_stopped);
            cast_await(PUSHING);
        }
        for (int kill = 0; kill < 5; kill++) {
            usleep(700 * (unsigned)kill); /* to hit another moment of a push */
            ++*cast_counter(KILLS);
            cast_kill(cast_trainer(2));
            cast_start_trainer(2, push_until_stopped);
            cast_await(PUSHING);
        }
        *cast_counter(STOP) = true;
        cast_end();
        command_run(*state, 0, "rm -r " FOLDER);
    }
}

/* The mean gradient is -1 whoever takes part, so each round adds 1. */
static void take_rounds(zcoll_ps_t *ps)
{
    make_vector(ps, "w", COUNT, ZCOLL_SYNC);
    for (int round = 1; round <= 6; round++) {
        if (round == 3 && zcoll_ps_rank(ps) > 0) {
            cast_signal(READY);
            cast_await(GO_ON);
            expect(pull_even_value(ps, "w", COUNT) == 6);
            return;
        }
        expect_ok(raise_vector(ps, "w", COUNT, pulled));
        expect(even_value(pulled, COUNT) == (float)round);
    }
}

static void synchronous_rounds_go_on_without_the_dead_and_the_frozen(void **state)
{
    (void)state;
    cast_begin((cast_t){.ps_count = 2, .trainers = 3, .peer_timeout = 1});
    for (int rank = 0; rank < 3; rank++)
        cast_start_trainer(rank, take_rounds);
    cast_await(READY);
    cast_await(READY);
    cast_kill(cast_trainer(1));
    cast_freeze(cast_trainer(2));
    cast_wait(cast_trainer(0));
    kill(cast_trainer(2), SIGCONT);
    cast_signal(GO_ON);
    cast_end(); /* which nobody tells that rank 1 will not be back */
}

static void push_hugely(zcoll_ps_t *ps)
{
    expect_ok(zcoll_ps_await(ps, "w", NULL, NULL));
    while (!*cast_counter(STOP))
        expect_ok(raise_vector(ps, "w", HUGE_COUNT, NULL));
}

static bool is_amid_a_push(zcoll_ps_t *ps)
{
    float ends[2];
    const int64_t rows[] = {0, HUGE_COUNT - 1};
    expect_ok(zcoll_ps_pull(
        ps, &(zcoll_ps_item_t){"w", ends, 2, ZCOLL_F32, true, rows, .row_count = 2}, 1, NULL));
    return ends[0] != ends[1];
}

static void save_around_a_frozen_pusher(zcoll_ps_t *ps)
{
    make_vector(ps, "w", HUGE_COUNT, ZCOLL_ASYNC);
    make_vector(ps, "other", 4, ZCOLL_ASYNC);
    for (zcoll_status_t status = ZCOLL_OK; status == ZCOLL_OK;) {
        while (!is_amid_a_push(ps))
            continue;
        kill(cast_trainer(1), SIGSTOP);
        if ((status = zcoll_ps_checkpoint(ps, NULL, NULL, NULL)) != ZCOLL_OK) {
            expect_error(status, ZCOLL_ETIMEDOUT, "rank 1 (worker", "in the middle of a push");
            expect_ok(raise_vector(ps, "other", 4, NULL));
        }
        kill(cast_trainer(1), SIGCONT);
    }
    expect_ok(zcoll_ps_checkpoint(ps, NULL, NULL, NULL));
    *cast_counter(STOP) = true;
    expect(even_value_of_newest_checkpoint(HUGE_COUNT) >= 1);
}

static void a_checkpoint_names_a_client_that_froze_amid_a_huge_push(void **state)
{
    (void)state;
    cast_begin((cast_t){.ps_count = 1, .trainers = 2, .peer_timeout = 1});
    cast_start_trainer(1, push_hugely);
    cast_start_trainer(0, save_around_a_frozen_pusher);
    cast_end();
}

/* ---- Links and the broker ---- */

/* Of this process's own connections, all but the one to the broker. */
static int break_links(void)
{
    const int broker_port = (int)strtol(strrchr(cast_config(NULL, 0).broker, ':') + 1, NULL, 10);
    int broken = 0;
    for (int descriptor = 3; descriptor < 256; descriptor++) {
        struct sockaddr_in peer = {0};
        if (getpeername(descriptor, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0 &&
            peer.sin_family == AF_INET && ntohs(peer.sin_port) != broker_port)
            broken += shutdown(descriptor, SHUT_RDWR) == 0;
    }
    return broken;
}

static void push_through_broken_links(zcoll_ps_t *ps)
{
    make_vector(ps, "w", HUGE_COUNT + 4000 * 1000, ZCOLL_ASYNC);
    float *ones = malloc(HUGE_COUNT * sizeof *ones);
    for (int i = 0; i < HUGE_COUNT; i++)
        ones[i] = 1;
    enum { TIMES = 4 };
    /* Staged on both ps tasks; then streamed. */
    const size_t counts[] = {COUNT, HUGE_COUNT}, firsts[] = {4500 * 1000 - COUNT / 2, 0};
    for (int form = 0; form < 2; form++) {
        zcoll_ps_item_t item = {"w",          ones,         counts[form],
                                ZCOLL_F32,    true,         NULL,
                                firsts[form], counts[form], .kind = ZCOLL_PUSH_ADD};
        for (unsigned time = 0; time < TIMES; time++) {
            zcoll_ps_request_t *request;
            expect_ok(zcoll_ps_barrier(ps, NULL));
            expect_ok(zcoll_ps_push(ps, &item, 1, &(zcoll_ps_options_t){.request = &request}));
            usleep(time * (form ? 2000 : 100));
            expect(break_links() > 0);
            expect_ok(zcoll_ps_request_wait(request));
        }
        float *values = malloc(item.count * sizeof *values);
        item.data = values;
        expect_ok(zcoll_ps_pull(ps, &item, 1, NULL));
        for (size_t i = 0; form == 1 && i < COUNT; i++)
            values[firsts[0] + i] -= TIMES;
        expect(even_value(values, item.count) == TIMES);
        free(values);
    }
    free(ones);
}

static void a_push_counts_once_across_reconnections(void **state)
{
    (void)state;
    cast_run((cast_t){.ps_count = 2, .trainers = 1, .link = ZCOLL_LINK_TCP},
             push_through_broken_links);
}

static void outlive_the_broker(zcoll_ps_t *ps)
{
    make_vector(ps, "w", 4, ZCOLL_ASYNC);
    expect_ok(raise_vector(ps, "w", 4, NULL));
    if (zcoll_ps_rank(ps) > 0)
        return;
    cast_signal(READY);
    cast_await(GO_ON);
    expect_ok(raise_vector(ps, "w", 4, NULL));
    expect_ok(zcoll_ps_checkpoint(ps, NULL, NULL, NULL));
    cast_signal(READY);
    cast_await(GO_ON);
    expect(pull_even_value(ps, "w", 4) == 4);
    while (strcmp(cast_status("tasks", "role", "ps", "checkpoint"), "1") != 0)
        usleep(1000);
    expect(strcmp(cast_status("tasks", "role", "ps", "epoch"), "1") == 0);
}

static void a_job_goes_on_without_its_broker_and_tells_the_next_one(void **state)
{
    (void)state;
    cast_begin((cast_t){.ps_count = 2, .trainers = 3});
    cast_start_trainer(0, outlive_the_broker);
    cast_start_trainer(1, outlive_the_broker);
    cast_await(READY);
    cast_wait(cast_trainer(1));
    cast_kill(cast_broker());
    cast_signal(GO_ON);
    cast_await(READY);
    cast_start_broker();
    cast_start_trainer(2, outlive_the_broker);
    cast_wait(cast_trainer(2));
    cast_signal(GO_ON);
    cast_end();
}

/* ---- Epochs ---- */

static void lose_a_ps_twice(zcoll_ps_t *ps)
{
    zcoll_epoch_t epoch;
    make_vector(ps, "w", COUNT, ZCOLL_ASYNC);
    cast_signal(READY);
    cast_await(GO_ON);
    do
        expect(zcoll_ps_barrier(ps, &(zcoll_ps_options_t){.timeout = 0.05}) == ZCOLL_ETIMEDOUT);
    while (!strstr(zcoll_last_error(), "was lost"));
    expect_phrase(zcoll_last_error(), "ps 1 (on");
    cast_signal(READY);
    expect_error(raise_vector(ps, "w", COUNT, NULL), ZCOLL_EEPOCH, "epoch 2 began empty");
    expect_error(zcoll_ps_barrier(ps, NULL), ZCOLL_EEPOCH, "epoch 1 is over");
    expect_ok(zcoll_ps_resume(ps, &epoch, NULL));
    expect_error(raise_vector(ps, "w", COUNT, NULL), ZCOLL_EINVAL, "no tensor");

    make_vector(ps, "w", COUNT, ZCOLL_ASYNC);
    expect_ok(raise_vector(ps, "w", COUNT, NULL));
    expect_ok(zcoll_ps_checkpoint(ps, &(zcoll_ps_save_t){.step = 70}, NULL, NULL));
    expect_ok(raise_vector(ps, "w", COUNT, NULL));
    cast_signal(READY);
    cast_await(GO_ON);
    expect_error(raise_vector(ps, "w", COUNT, pulled), ZCOLL_EEPOCH,
                 "epoch 3 began from checkpoint 1 (step 70)");
    expect_ok(zcoll_ps_resume(ps, &epoch, NULL));
    expect(epoch.number == 3 && epoch.checkpoint == 1 && epoch.step == 70);
    expect(pull_even_value(ps, "w", COUNT) == 1);
}

static void a_restarted_ps_takes_every_shard_back_and_says_where_to(void **state)
{
    for (zcoll_link_kind_t link = ZCOLL_LINK_SHM; link <= ZCOLL_LINK_ZMQ; link++) {
        cast_begin((cast_t){.ps_count = 2, .trainers = 1, .link = link});
        cast_start_trainer(0, lose_a_ps_twice);
        cast_await(READY);
        cast_kill(cast_ps(1));
        cast_signal(GO_ON);
        cast_await(READY);
        cast_start_ps(1);
        cast_await(READY);
        cast_kill(cast_ps(0));
        cast_start_ps(0);
        cast_signal(GO_ON);
        cast_end();
        command_run(*state, 0, "rm -r " FOLDER);
    }
}

static void make_and_hang(zcoll_ps_t *ps)
{
    make_vector(ps, "w", 4, ZCOLL_ASYNC);
    cast_signal(READY);
    pause();
}

static void finish_after_the_chief(zcoll_ps_t *ps)
{
    if (zcoll_ps_rank(ps) > 0) {
        expect_ok(raise_vector(ps, "w", 4, NULL));
        cast_signal(READY);
        expect_error(zcoll_ps_barrier(ps, NULL), ZCOLL_EEPOCH, "epoch 2 began empty");
        expect_ok(zcoll_ps_resume(ps, NULL, NULL));
    }
    expect_ok(zcoll_ps_barrier(ps, NULL));
}

static void workers_outlive_the_chief_and_hear_of_its_restart_before_they_finish(void **state)
{
    (void)state;
    cast_begin((cast_t){.ps_count = 2, .trainers = 2});
    cast_start_trainer(0, make_and_hang);
    cast_await(READY);
    cast_kill(cast_trainer(0));
    cast_start_trainer(1, finish_after_the_chief);
    cast_await(READY);
    cast_start_trainer(0, finish_after_the_chief);
    cast_end();
}

/* The chief saves after every round, so most kills hit a checkpoint. Its step is the value. */
static zcoll_status_t train_one_epoch(zcoll_ps_t *ps)
{
    const zcoll_ps_tensor_t tensor = {"w", ZCOLL_F32, 1, {COUNT}, zcoll_sgd(1, 0), ZCOLL_SYNC};
    const bool is_chief = zcoll_ps_rank(ps) == 0;
    zcoll_epoch_t epoch;
    expect_ok(zcoll_ps_resume(ps, &epoch, NULL));
    zcoll_status_t status = zcoll_ps_create(ps, &tensor, NULL, NULL);
    expect(!is_chief || (long)epoch.step >= *cast_counter(ACKNOWLEDGED));
    for (uint64_t step = epoch.step + 1; status == ZCOLL_OK && !*cast_counter(STOP); step++) {
        if ((status = raise_vector(ps, "w", COUNT, pulled)) != ZCOLL_OK)
            break;
        expect(even_value(pulled, COUNT) == (float)step);
        if (!is_chief)
            continue;
        if (step > epoch.step + 1 && (long)epoch.number == *cast_counter(ASKED)) {
            *cast_counter(ASKED) = 0;
            cast_signal(READY);
        }
        status = zcoll_ps_checkpoint(ps, &(zcoll_ps_save_t){.step = step}, NULL, NULL);
        if (status == ZCOLL_OK)
            *cast_counter(ACKNOWLEDGED) = (long)step;
    }
    return status;
}

static void train_through_epochs(zcoll_ps_t *ps)
{
    zcoll_status_t status;
    while ((status = train_one_epoch(ps)) == ZCOLL_EEPOCH)
        continue;
    expect_ok(status);
}

static void killing_a_ps_or_the_chief_amid_checkpoints_never_mixes_shards(void **state)
{
    (void)state;
    enum { KILLINGS = 9 };
    cast_begin((cast_t){.ps_count = 2, .trainers = 2});
    *cast_counter(ASKED) = 1;
    cast_start_trainer(0, train_through_epochs);
    cast_start_trainer(1, train_through_epochs);
    for (int kill = 0; kill < KILLINGS; kill++) {
        cast_await(READY);
        usleep(300 * (unsigned)(kill * kill));
        *cast_counter(ASKED) = kill + 2;
        cast_kill(kill % 3 == 2 ? cast_trainer(0) : cast_ps(kill % 3));
        if (kill % 3 == 2)
            cast_start_trainer(0, train_through_epochs);
        else
            cast_start_ps(kill % 3);
    }
    cast_await(READY);
    *cast_counter(STOP) = true;
    cast_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cast_test(killed_workers_push_wholly_or_not_and_checkpoints_cut_between_pushes),
        cast_test(synchronous_rounds_go_on_without_the_dead_and_the_frozen),
        cast_test(a_checkpoint_names_a_client_that_froze_amid_a_huge_push),
        cast_test(a_push_counts_once_across_reconnections),
        cast_test(a_job_goes_on_without_its_broker_and_tells_the_next_one),
        cast_test(a_restarted_ps_takes_every_shard_back_and_says_where_to),
        cast_test(workers_outlive_the_chief_and_hear_of_its_restart_before_they_finish),
        cast_test(killing_a_ps_or_the_chief_amid_checkpoints_never_mixes_shards),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
