/* Sizes that do not fit in 31 or 32 bits. Each rank holds up to 4 GiB. */
#include "tests/support/job.h"

static uint8_t byte_at(size_t index, int rank)
{
    return (uint8_t)(index % 251 + (index >> 24) + (size_t)rank * 100);
}

static void move_gigabytes(rank_t *self)
{
    const size_t summed = ((size_t)1 << 31) + 5, sent = ((size_t)1 << 32) + 5;
    uint8_t *bytes = malloc(sent);
    expect(bytes);
    for (size_t i = 0; i < summed; i++)
        bytes[i] = byte_at(i, self->rank);
    expect_ok(zcoll_allreduce(self->world, bytes, bytes, summed, ZCOLL_U8, ZCOLL_SUM, NULL));
    for (size_t i = 0; i < summed; i++)
        expect(bytes[i] == (uint8_t)(byte_at(i, 0) + byte_at(i, 1)));

    for (size_t i = 0; i < sent; i++)
        bytes[i] = byte_at(i, self->rank);
    expect_ok(zcoll_broadcast(self->world, bytes, sent, ZCOLL_U8, 1, NULL));
    for (size_t i = 0; i < sent; i++)
        expect(bytes[i] == byte_at(i, 1));
    free(bytes);
}

static void test_allreduce_and_broadcast_are_exact(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 2}, move_gigabytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_allreduce_and_broadcast_are_exact)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
