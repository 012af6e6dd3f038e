/* A bad argument gets an error that names it, and leaves the set as it was. */
#include "tests/support/job.h"
#include "tests/support/values.h"

#define expect_refusal(call, ...) expect_error(call, ZCOLL_EINVAL, __VA_ARGS__)
#define OPTIONS(...) (&(zcoll_options_t){__VA_ARGS__})

static void pass_bad_calls(rank_t *self)
{
    zcoll_set_t *world = self->world;
    float a[8] = {0}, b[8] = {0};
    const zcoll_type_t f32 = ZCOLL_F32;
    const zcoll_op_t sum = ZCOLL_SUM;
    const int peer = !self->rank;
    expect_refusal(zcoll_barrier(NULL, NULL), "barrier", "NULL");
    expect_refusal(zcoll_allreduce(world, NULL, b, 1, f32, sum, NULL), "input buffer is NULL");
    expect_refusal(zcoll_allreduce(world, a, NULL, 1, f32, sum, NULL), "output buffer is NULL");
    expect_refusal(zcoll_allreduce(world, a, a + 1, 2, f32, sum, NULL), "overlap");
    expect_refusal(zcoll_allreduce(world, a, b, 1, (zcoll_type_t)99, sum, NULL), "99",
                   "zcoll_type_t");
    expect_refusal(zcoll_allreduce(world, a, b, 1, f32, (zcoll_op_t)-1, NULL), "-1", "zcoll_op_t");
    expect_refusal(zcoll_allreduce(world, a, b, 1, f32, ZCOLL_XOR, NULL), "xor", "float32");
    expect_refusal(
        zcoll_allreduce(world, a, b, 1, f32, ZCOLL_CUSTOM, OPTIONS(.reducer = &best_reducer)),
        "custom");
    expect_refusal(zcoll_allreduce(world, a, b, 1, ZCOLL_STRUCT, ZCOLL_CUSTOM, NULL), "reducer");
    expect_refusal(
        zcoll_broadcast(world, a, 1, ZCOLL_STRUCT, 0, OPTIONS(.reducer = &(zcoll_reducer_t){0})),
        "element_size is 0");
    expect_refusal(zcoll_allreduce(world, a, a, SIZE_MAX / 4 + 2, f32, sum, NULL),
                   "more than memory");
    expect_refusal(zcoll_allgather(world, a, a, SIZE_MAX / 8 + 2, f32, NULL), "more than memory");
    expect_refusal(zcoll_allgatherv(world, a, b, (size_t[]){1, SIZE_MAX}, f32, NULL), "index 1");
    expect_refusal(zcoll_allgatherv(world, a, b, NULL, f32, NULL), "counts is NULL");
    expect_refusal(zcoll_allgather(world, b + 1, b, 2, f32, NULL), "overlap");
    expect_refusal(zcoll_allgather_discover(world, a, 1, NULL, NULL, f32, NULL), "NULL");
    expect_refusal(zcoll_gatherv(world, a, 2, b, (size_t[]){1, 1}, f32, self->rank, NULL),
                   "own count is 2");
    expect_refusal(zcoll_alltoallv(world, a, (size_t[]){1, 1}, b, (size_t[]){2, 2}, f32, NULL),
                   "itself");
    expect_refusal(zcoll_broadcast(world, a, 1, f32, 2, NULL), "root, world rank 2");
    expect_refusal(zcoll_send(world, a, 1, f32, self->rank, 0, NULL), "itself");
    expect_refusal(zcoll_send(world, a, 1, f32, ZCOLL_ANY_RANK, 0, NULL), "rank -1");
    expect_refusal(zcoll_send(world, a, 1, f32, peer, 0, OPTIONS(.key = "k")), "tag");
    expect_refusal(zcoll_barrier(world, OPTIONS(.timeout = -1)), "timeout is -1");
    expect_refusal(zcoll_barrier(world, OPTIONS(.timeout = NAN)), "timeout is nan");
    expect_refusal(zcoll_barrier(world, OPTIONS(.hint = (zcoll_hint_t)7)), "zcoll_hint_t");
    expect_refusal(zcoll_allreduce(world, a, b, 1, f32, sum, OPTIONS(.max_subdivs_per_device = -2)),
                   "-2");
    expect_refusal(zcoll_allreduce(world, a, b, 1, f32, sum, OPTIONS(.subdiv_count = 2)),
                   "subdiv_offsets");
    expect_refusal(zcoll_allgather(world, a, b, 1, f32,
                                   OPTIONS(.subdiv_offsets = (int[]){1}, .subdiv_count = 1)),
                   "only an all-reduce");
    expect_refusal(zcoll_allreduce(world, a, b, 1, ZCOLL_I32, sum, OPTIONS(.bf16_wire = true)),
                   "float32");
    expect_refusal(zcoll_allreduce_grouped(world, (zcoll_tensor_t[]){{a, a, 4}, {a + 3, a + 3, 2}},
                                           2, f32, sum, NULL),
                   "overlaps");
    expect_refusal(zcoll_allreduce_grouped(world, (zcoll_tensor_t[]){{a, b, 4}, {a, NULL, 2}}, 2,
                                           f32, sum, NULL),
                   "tensor 1");
    expect_refusal(zcoll_abort(world, (zcoll_status_t)77, "why"), "77");
    expect_refusal(zcoll_request_wait(NULL), "NULL");

    zcoll_set_t *set;
    expect_refusal(zcoll_set_new(&set, self->device, &(zcoll_set_spec_t){(int[]){0}, 0, NULL}),
                   "at least one");
    expect_refusal(zcoll_set_new(&set, self->device, &(zcoll_set_spec_t){(int[]){1, 1}, 2, NULL}),
                   "rank 1 twice");
    expect_refusal(zcoll_set_new(&set, self->device, &(zcoll_set_spec_t){(int[]){0, 2}, 2, NULL}),
                   "rank 2");
    expect_set_works(world);
}

static void test_calls(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2}, pass_bad_calls);
}

static void pass_bad_configs(rank_t *self)
{
#define expect_bad_config(phrase, ...)                                                             \
    expect_refusal(zcoll_device_new(&self->device, &(zcoll_config_t){__VA_ARGS__}), phrase)
    expect_bad_config("needs a broker", .size = 2);
    expect_bad_config("rank is 1", .rank = 1);
    expect_bad_config("size is -3", .size = -3);
    expect_bad_config("size is 99999", .size = 99999);
    expect_bad_config("no token", .broker = "127.0.0.1:9");
    expect_bad_config("token is empty", .broker = "127.0.0.1:9", .token = "");
    expect_bad_config("no port", .broker = "localhost", .token = "t");
    expect_bad_config("needs a host and a port", .broker = "localhost:0", .token = "t");
    expect_bad_config("link (9)", .link = (zcoll_link_kind_t)9);
    expect_bad_config("range of ports", .first_port = 9, .last_port = 8);
    expect_bad_config("peer timeout", .peer_timeout = -1);
    expect_bad_config("no interface \"nope0\"", .interface = "nope0");
    expect(self->device == NULL);
}

static void test_configs(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 1, .by_hand = true}, pass_bad_configs);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_calls),
                                       cmocka_unit_test(test_configs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
