/* Asynchronous calls, and tagged messages. */
#include "tests/support/job.h"
#include "tests/support/trial.h"

#include <poll.h>

static void await_descriptor(zcoll_request_t *request)
{
    expect(poll(&(struct pollfd){zcoll_request_fd(request), POLLIN, 0}, 1, -1) == 1);
    expect(zcoll_request_test(request));
}

/* No rank is ever inside zcoll while the data moves. */
static void leave_it_to_the_actors(rank_t *self)
{
    for (uint64_t seed = 0; seed < 30; seed++) {
        zcoll_request_t *request;
        trial_t trial;
        trial_spec_t spec = trial_random(seed, self->size, seed % 10 ? 100000 : 8 * ZCOLL_MIB);
        spec.options.request = &request;
        trial_init_on(&trial, &spec, self->world);
        expect_ok(trial_call(&trial, self->world));
        await_descriptor(request);
        expect_ok(zcoll_request_wait(request));
        zcoll_request_destroy(&request);
        trial_expect_right(&trial);
    }
}

static void test_calls_progress_while_the_caller_is_elsewhere(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 3}, leave_it_to_the_actors);
}

static void start_many(rank_t *self)
{
    enum { CALLS = 2000 };
    static _Thread_local zcoll_request_t *requests[CALLS];
    static _Thread_local int sums[CALLS];
    for (int keyed = 0; keyed < 2; keyed++) {
        for (int turn = 0; turn < CALLS; turn++) {
            const int i = keyed && self->rank ? CALLS - 1 - turn : turn;
            const char key[] = {(char)('a' + i % 50), (char)('A' + i / 50), '\0'};
            sums[i] = i + self->rank;
            expect_ok(zcoll_allreduce(
                self->world, &sums[i], &sums[i], 1, ZCOLL_I32, ZCOLL_SUM,
                &(zcoll_options_t){.request = &requests[i], .key = keyed ? key : NULL}));
        }
        for (int i = 0; i < CALLS; i++) {
            expect_ok(zcoll_request_wait(requests[i]));
            expect(sums[i] == 2 * i + 1);
            zcoll_request_destroy(&requests[i]);
        }
    }
}

static void test_thousands_of_calls_in_flight(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 2}, start_many);
}

static void cancel_calls(rank_t *self)
{
    zcoll_request_t *request;
    const zcoll_options_t later = {.request = &request};
    int value = 0;
    if (self->rank == 0) {
        expect_ok(zcoll_recv(self->world, &value, 1, ZCOLL_I32, 1, 5, NULL, &later));
        expect(!zcoll_request_test(request));
        zcoll_request_cancel(request);
        await_descriptor(request);
        expect_error(zcoll_request_wait(request), ZCOLL_EABORTED, "cancelled its recv");
    }
    expect_set_works(self->world);
    job_meet();

    if (self->rank == 0) {
        /* Under ASan, a later touch of this buffer would show. */
        char *buffer = calloc(8, ZCOLL_MIB);
        expect_ok(zcoll_allreduce(self->world, buffer, buffer, 8 * ZCOLL_MIB, ZCOLL_U8, ZCOLL_OR,
                                  &later));
        zcoll_request_destroy(&request);
        free(buffer);
    }
    expect_error(zcoll_recv(self->world, &value, 1, ZCOLL_I32, !self->rank, 5, NULL, NULL),
                 ZCOLL_EABORTED, "rank 0", "cancelled its allreduce");
}

static void test_cancelling_fails_the_set_unless_nothing_matched(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 2}, cancel_calls);
}

static uint32_t *numbers(size_t count, uint32_t first)
{
    uint32_t *made = malloc(count * sizeof *made + 1);
    expect(made);
    for (size_t i = 0; i < count; i++)
        made[i] = first + (uint32_t)i;
    return made;
}

static void receive_tags_in_another_order(rank_t *self)
{
    static const size_t counts[] = {0, 1, 8192, 8193, 2000000};
    enum { TAGS = ZCOLL_COUNT(counts), MESSAGES = 2 * TAGS };
    const int peer = !self->rank;
    zcoll_request_t *requests[MESSAGES];
    uint32_t *sent[MESSAGES];
    for (size_t i = 0; i < MESSAGES; i++) {
        sent[i] = numbers(counts[i % TAGS], (uint32_t)(i * 10 + (size_t)self->rank));
        expect_ok(zcoll_send(self->world, sent[i], counts[i % TAGS], ZCOLL_U32, peer,
                             UINT64_MAX - i % TAGS, &(zcoll_options_t){.request = &requests[i]}));
    }
    for (size_t tag = TAGS; tag-- > 0;)
        for (size_t i = tag; i < MESSAGES; i += TAGS) {
            uint32_t *received = numbers(counts[tag], 777),
                     *due = numbers(counts[tag], (uint32_t)(i * 10 + (size_t)peer));
            int sender = -1;
            expect_ok(zcoll_recv(self->world, received, counts[tag], ZCOLL_U32,
                                 i % 2 ? ZCOLL_ANY_RANK : peer, UINT64_MAX - tag, &sender, NULL));
            expect(sender == peer && memcmp(received, due, counts[tag] * sizeof *due) == 0);
            free(received);
            free(due);
        }
    for (size_t i = 0; i < MESSAGES; i++) {
        expect_ok(zcoll_request_wait(requests[i]));
        free(sent[i]);
    }
}

static void test_tags_match_and_keep_their_order(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 2}, receive_tags_in_another_order);
}

static void send_to_rank_0(rank_t *self)
{
    /* More bytes than the budget of unreceived sends, and more tags than are kept. */
    enum { MESSAGES = 1200, COUNT = 4096 };
    uint32_t message[COUNT] = {0}, next[4] = {0};
    for (uint32_t i = 0; i < MESSAGES * (self->rank ? 1 : 3); i++) {
        int sender;
        message[0] = i;
        if (self->rank) {
            expect_ok(zcoll_send(self->world, message, COUNT, ZCOLL_U32, 0, 7, NULL));
            continue;
        }
        expect_ok(
            zcoll_recv(self->world, message, COUNT, ZCOLL_U32, ZCOLL_ANY_RANK, 7, &sender, NULL));
        expect(message[0] == next[sender]++);
    }
    for (uint64_t tag = 0, value = 0; tag < 600 && self->rank < 2;
         tag++, value = self->rank ? tag : 0) {
        expect_ok(self->rank
                      ? zcoll_send(self->world, &value, 1, ZCOLL_U64, 0, 100 + tag, NULL)
                      : zcoll_recv(self->world, &value, 1, ZCOLL_U64, 1, 100 + tag, NULL, NULL));
        expect(value == tag);
    }
    if (self->rank == 0)
        expect_error(zcoll_recv(self->world, message, 1, ZCOLL_U32, ZCOLL_ANY_RANK, 7, NULL, NULL),
                     ZCOLL_EPEER, "left the job");
}

static void test_receiving_from_any_rank(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 4, .mixed_links = true}, send_to_rank_0);
}

static void post_any_then_one(rank_t *self)
{
    int values[3] = {0};
    zcoll_request_t *requests[3];
    for (int i = 0; i < 3 && self->rank == 0; i++)
        expect_ok(zcoll_recv(self->world, &values[i], 1, ZCOLL_I32, i == 1 ? 1 : ZCOLL_ANY_RANK, 7,
                             NULL, &(zcoll_options_t){.request = &requests[i]}));
    job_meet();
    for (int i = 0; i < 3; i++) {
        expect_ok(self->rank ? zcoll_send(self->world, &(int){10 + i}, 1, ZCOLL_I32, 0, 7, NULL)
                             : zcoll_request_wait(requests[i]));
        expect(self->rank || values[i] == 10 + i);
    }
}

static void test_receives_match_in_the_order_they_were_posted(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2}, post_any_then_one);
}

static void receive_too_little(rank_t *self)
{
    int values[4] = {1, 2, 3, 4};
    /* The send may be over before the receiver has looked at it. */
    if (self->rank == 0)
        zcoll_send(self->world, values, 4, ZCOLL_I32, 1, 0, NULL);
    expect_error(zcoll_recv(self->world, values, 3, ZCOLL_I32, !self->rank, 0, NULL, NULL),
                 ZCOLL_EMISMATCH, "send(count 4", "recv(count 3");
}

static void test_a_receive_must_expect_what_was_sent(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2}, receive_too_little);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_calls_progress_while_the_caller_is_elsewhere),
        cmocka_unit_test(test_thousands_of_calls_in_flight),
        cmocka_unit_test(test_cancelling_fails_the_set_unless_nothing_matched),
        cmocka_unit_test(test_tags_match_and_keep_their_order),
        cmocka_unit_test(test_receiving_from_any_rank),
        cmocka_unit_test(test_receives_match_in_the_order_they_were_posted),
        cmocka_unit_test(test_a_receive_must_expect_what_was_sent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
