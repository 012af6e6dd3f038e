/* Numeric rules, on each link and on both sides of each algorithm's threshold. */
#include "actors/device/device.h"
#include "collectives/engine/state.h"
#include "tests/support/job.h"
#include "tests/support/trial.h"
#include "tests/support/values.h"

/* One round; recursive doubling; two rounds or a ring; and many windows of a ring. */
enum { LONGEST = 530000 };
static const size_t lengths[] = {67, 3500, 9000, LONGEST};

static void *buffer_for_longest(void)
{
    void *buffer = calloc(LONGEST, sizeof(double));
    expect(buffer);
    return buffer;
}

static void expect_same_on_all_ranks(rank_t *self, const void *bytes, size_t size)
{
    uint64_t hashes[8], own = zcoll_hash(bytes, size, 0);
    expect_ok(zcoll_allgather(self->world, &own, hashes, 1, ZCOLL_U64, NULL));
    for (int rank = 0; rank < self->size; rank++)
        expect(hashes[rank] == own);
}

static void move_a_nan_around(rank_t *self)
{
    float *data = buffer_for_longest();
    for (size_t l = 0; l < 3; l++)
        for (size_t turn = 0; turn < (l ? 6 : 2 * 67 * (size_t)self->size); turn++) {
            const size_t length = lengths[l], at = turn / 2 * (l ? 1031 : 1) % length;
            const int holder = (int)((l ? turn / 2 : turn / 2 / 67) % (size_t)self->size);
            const zcoll_op_t op = turn % 2 ? ZCOLL_MIN : ZCOLL_MAX;
            for (size_t i = 0; i < length; i++)
                data[i] =
                    i == at && self->rank == holder ? NAN : (float)(i * 8 + (size_t)self->rank);
            expect_ok(zcoll_allreduce(self->world, data, data, length, ZCOLL_F32, op, NULL));
            for (size_t i = 0; i < length; i++)
                expect(i == at
                           ? isnan(data[i])
                           : data[i] ==
                                 (float)(i * 8 + (op == ZCOLL_MAX ? (size_t)self->size - 1 : 0)));
        }
    for (size_t turn = 0; turn < 2 * ZCOLL_COUNT(lengths); turn++) {
        const size_t length = lengths[turn / 2];
        for (size_t i = 0; i < length; i++)
            data[i] = (i + (size_t)self->rank) % 2 ? -0.0F : 0.0F;
        expect_ok(zcoll_allreduce(self->world, data, data, length, ZCOLL_F32,
                                  turn % 2 ? ZCOLL_MIN : ZCOLL_MAX, NULL));
        expect_same_on_all_ranks(self, data, length * sizeof *data);
    }
    free(data);
}

static void test_nan_wins_and_zeros_agree(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 4, .devices = 2}, move_a_nan_around);
}

/* `own[i % period]` from each rank must give `result` everywhere, through every reduction. */
static void expect_halves(rank_t *self, zcoll_type_t type, zcoll_op_t op, const float *own,
                          size_t period, float result)
{
    uint16_t *input = buffer_for_longest(), *output = buffer_for_longest();
    const uint16_t due = narrowed(result, type);
    expect(widened(due, type) == result);
    for (size_t i = 0; i < LONGEST; i++)
        input[i] = i < period ? narrowed(own[i], type) : input[i - period];
    for (size_t turn = 0; turn < 3 * ZCOLL_COUNT(lengths); turn++) {
        const size_t length = lengths[turn / 3], share = length / (size_t)self->size;
        memset(output, 0, LONGEST * sizeof *output);
        expect_ok(turn % 3 == 0
                      ? zcoll_allreduce(self->world, input, output, length, type, op, NULL)
                  : turn % 3 == 1
                      ? zcoll_reduce_scatter(self->world, input, output, share, type, op, NULL)
                      : zcoll_reduce(self->world, input, output, length, type, op, 1, NULL));
        for (size_t i = 0; i < (turn % 3 == 1                      ? share
                                : turn % 3 == 0 || self->rank == 1 ? length
                                                                   : 0);
             i++)
            expect(output[i] == due);
    }
    free(input);
    free(output);
}

static void average_extremes(rank_t *self)
{
    expect_halves(self, ZCOLL_F16, ZCOLL_AVG, (float[]){60000}, 1, 60000);
    expect_halves(self, ZCOLL_F16, ZCOLL_AVG, (float[]){0x1p-24F}, 1, 0x1p-24F);
}

static void sum_in_every_order(rank_t *self)
{
    /* Each column gives the 256 and the 2 to another pair of ranks. */
    float own[12];
    for (int column = 0; column < 12; column++) {
        const int large = column / 3, medium = (large + 1 + column % 3) % 4;
        own[column] = self->rank == large ? 256 : self->rank == medium ? 2 : 1;
    }
    expect_halves(self, ZCOLL_BF16, ZCOLL_SUM, own, 12, 260);
}

static void test_16_bit_floats_are_rounded_once(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 2}, average_extremes);
    job_run_on_each_link((job_t){.size = 5, .devices = 3}, average_extremes);
    job_run_on_each_link((job_t){.size = 4, .devices = 2}, sum_in_every_order);
}

static void add_truths(rank_t *self)
{
    uint8_t *truths = buffer_for_longest();
    for (size_t l = 0; l < ZCOLL_COUNT(lengths); l++) {
        memset(truths, self->size == 1 ? 2 : 1, lengths[l]);
        expect_ok(
            zcoll_allreduce(self->world, truths, truths, lengths[l], ZCOLL_BOOL, ZCOLL_SUM, NULL));
        for (size_t i = 0; i < lengths[l]; i++)
            expect(truths[i] == 1);
    }
    expect_error(zcoll_allreduce(self->world, truths, truths, 1, ZCOLL_BOOL, ZCOLL_AVG, NULL),
                 ZCOLL_EINVAL, "avg", "bool");
    free(truths);
}

static void test_bool_stays_0_or_1(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 2}, add_truths);
    job_run(&(job_t){.size = 1}, add_truths);
}

static void add_cancelling_floats(rank_t *self)
{
    static const float values[] = {1e8F, 1, -1e8F, 1};
    const zcoll_options_t reproducible = {.reproducible = true};
    float *input = buffer_for_longest(), *output = buffer_for_longest();
    for (size_t i = 0; i < LONGEST; i++)
        input[i] = values[self->rank];
    for (size_t l = 0; l < ZCOLL_COUNT(lengths); l++) {
        const size_t length = lengths[l], size = length * sizeof *output;
        uint64_t first_run = 0;
        for (int run = 0; run < 3; run++) {
            expect_ok(
                zcoll_allreduce(self->world, input, output, length, ZCOLL_F32, ZCOLL_SUM, NULL));
            expect_same_on_all_ranks(self, output, size);
            first_run = run ? first_run : zcoll_hash(output, size, 0);
            expect(zcoll_hash(output, size, 0) == first_run);
        }
        const zcoll_tensor_t tensors[] = {{input, output, 5}, {input + 5, output + 5, length - 5}};
        for (int form = 0; form < 4; form++) {
            memset(output, 0, size);
            expect_ok(form == 0   ? zcoll_allreduce(self->world, input, output, length, ZCOLL_F32,
                                                    ZCOLL_SUM, &reproducible)
                      : form == 1 ? zcoll_allreduce_grouped(self->world, tensors, 2, ZCOLL_F32,
                                                            ZCOLL_SUM, &reproducible)
                      : form == 2 ? zcoll_reduce_scatter(self->world, input, output, length / 4,
                                                         ZCOLL_F32, ZCOLL_SUM, &reproducible)
                                  : zcoll_reduce(self->world, input, output, length, ZCOLL_F32,
                                                 ZCOLL_SUM, 2, &reproducible));
            /* In rank order the first 1 is absorbed, and the last is not. */
            for (size_t i = 0; i < (form == 2                     ? length / 4
                                    : form < 2 || self->rank == 2 ? length
                                                                  : 0);
                 i++)
                expect(output[i] == 1);
        }
    }
    free(input);
    free(output);
}

static void test_bits_agree_and_reproducible_is_rank_order(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 4}, add_cancelling_floats);
    job_run(&(job_t){.size = 4, .devices = 2, .mixed_links = true}, add_cancelling_floats);
}

static void average_over_a_narrow_wire(rank_t *self)
{
    float *data = buffer_for_longest();
    for (size_t i = 0; i < LONGEST; i++)
        data[i] = (float)(scramble(i * 8 + (size_t)self->rank) % 100000) / 7;
    expect_ok(zcoll_allreduce(self->world, data, data, LONGEST, ZCOLL_F32, ZCOLL_AVG,
                              &(zcoll_options_t){.bf16_wire = true}));
    expect_same_on_all_ranks(self, data, LONGEST * sizeof *data);
    for (size_t i = 0; i < LONGEST; i++) {
        double mean = 0;
        for (size_t rank = 0; rank < (size_t)self->size; rank++)
            mean += (double)(scramble(i * 8 + rank) % 100000) / 7 / self->size;
        expect(data[i] == widened(narrowed(data[i], ZCOLL_BF16), ZCOLL_BF16));
        expect(fabs(data[i] - mean) <= self->size * 0x1p-8 * mean);
    }
    free(data);
}

static void test_bfloat16_on_the_wire_keeps_its_error_bound(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 3, .link = ZCOLL_LINK_TCP}, average_over_a_narrow_wire);
}

static void count_past_32_bits(rank_t *self)
{
    for (int bits = 31; bits <= 32; bits++) {
        zcoll_driver_enter(&self->device->driver);
        self->world->group->unkeyed.next_sequence = (1ULL << bits) - 10;
        zcoll_driver_leave(&self->device->driver);
        job_meet();
        for (uint64_t seed = 0; seed < 20; seed++) {
            trial_spec_t spec = trial_random(seed, self->size, 100000);
            spec.options.key = NULL;
            trial_run(&spec, self->world);
        }
    }
    /* The counters of a shm link wrap at its 512th message. */
    for (int i = 0; i < 600; i++)
        expect_set_works(self->world);
}

static void test_counters_pass_2_to_the_31_and_32(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 2}, count_past_32_bits);
}

static void call_with_nothing(rank_t *self)
{
    zcoll_set_t *world = self->world;
    const zcoll_type_t type = ZCOLL_I32;
    const size_t none[3] = {0};
    size_t counts[3] = {9, 9, 9};
    void *blocks;
    expect_ok(zcoll_allreduce(world, NULL, NULL, 0, type, ZCOLL_SUM, NULL));
    expect_ok(zcoll_reduce(world, NULL, NULL, 0, type, ZCOLL_SUM, 1, NULL));
    expect_ok(zcoll_broadcast(world, NULL, 0, type, 2, NULL));
    expect_ok(zcoll_allgather(world, NULL, NULL, 0, type, NULL));
    expect_ok(zcoll_allgatherv(world, NULL, NULL, none, type, NULL));
    expect_ok(zcoll_allgather_discover(world, NULL, 0, &blocks, counts, type, NULL));
    expect(memcmp(counts, none, sizeof none) == 0);
    free(blocks);
    expect_ok(zcoll_reduce_scatter(world, NULL, NULL, 0, type, ZCOLL_SUM, NULL));
    expect_ok(zcoll_reduce_scatterv(world, NULL, NULL, none, type, ZCOLL_SUM, NULL));
    expect_ok(zcoll_gather(world, NULL, NULL, 0, type, 0, NULL));
    expect_ok(zcoll_gatherv(world, NULL, 0, NULL, self->rank ? NULL : none, type, 0, NULL));
    expect_ok(zcoll_scatter(world, NULL, NULL, 0, type, 0, NULL));
    expect_ok(zcoll_scatterv(world, NULL, self->rank ? NULL : none, NULL, 0, type, 0, NULL));
    expect_ok(zcoll_alltoall(world, NULL, NULL, 0, type, NULL));
    expect_ok(zcoll_alltoallv(world, NULL, none, NULL, none, type, NULL));
    expect_ok(zcoll_allreduce_grouped(world, NULL, 0, type, ZCOLL_SUM, NULL));
    expect_ok(zcoll_broadcast_grouped(world, &(zcoll_tensor_t){NULL, NULL, 0}, 1, type, 0, NULL));
    expect_ok(zcoll_send(world, NULL, 0, type, (self->rank + 1) % 3, 0, NULL));
    expect_ok(zcoll_recv(world, NULL, 0, type, (self->rank + 2) % 3, 0, NULL, NULL));

    const int three[] = {7, 8, 9};
    int gathered[3] = {0};
    expect_ok(zcoll_allgatherv(world, self->rank == 1 ? three : NULL, gathered, (size_t[]){0, 3, 0},
                               type, NULL));
    expect(memcmp(gathered, three, sizeof three) == 0);
    expect_set_works(world);
}

static void test_count_0_with_null_pointers_keeps_ranks_in_step(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 3}, call_with_nothing);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_nan_wins_and_zeros_agree),
        cmocka_unit_test(test_16_bit_floats_are_rounded_once),
        cmocka_unit_test(test_bool_stays_0_or_1),
        cmocka_unit_test(test_bits_agree_and_reproducible_is_rank_order),
        cmocka_unit_test(test_bfloat16_on_the_wire_keeps_its_error_bound),
        cmocka_unit_test(test_counters_pass_2_to_the_31_and_32),
        cmocka_unit_test(test_count_0_with_null_pointers_keeps_ranks_in_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
