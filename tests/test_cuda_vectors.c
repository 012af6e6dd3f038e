/* The GPU cases of TensorFlow's ring reducer tests: one process, with a device for each thread. */
#include "tests/cuda/gpu.h"
#include "tests/support/ring_rows.h"

static bool by_rings;

static zcoll_status_t average(rank_t *self, const row_t *row, void *data,
                              const zcoll_options_t *rings)
{
    gpu_use(self->rank);
    const size_t size = row->length * zcoll_type_size(row->type);
    void *buffer = gpu_new(size, PLAIN_MEMORY);
    gpu_copy(buffer, data, size);
    const zcoll_status_t status = zcoll_allreduce(self->world, buffer, buffer, row->length,
                                                  row->type, ZCOLL_AVG, by_rings ? rings : NULL);
    gpu_copy(data, buffer, size);
    gpu_free(buffer);
    return status;
}

/* With the row's rings, which are staged, and as zcoll would choose. */
static void run_both_ways(const row_t *rows)
{
    by_rings = true;
    ring_rows_run(rows, average);
    by_rings = false;
    ring_rows_run(rows, average);
}

static void test_averages(void **state)
{
    (void)state;
    run_both_ways((row_t[]){{ZCOLL_F32, 1, 2, 1, 1, 0},
                            {ZCOLL_F32, 1, 2, 1, 2, 0},
                            {ZCOLL_F32, 1, 2, 1, 8, 0},
                            {ZCOLL_F32, 1, 2, 1, 16, 0},
                            {ZCOLL_F32, 1, 2, 1, 1001, 0},
                            {ZCOLL_F64, 1, 2, 1, 1001, 0},
                            {ZCOLL_I64, 1, 2, 1, 1001, 0},
                            {0}});
    run_both_ways((row_t[]){{ZCOLL_F32, 1, 8, 1, 1001, 0},
                            {ZCOLL_F32, 1, 8, 1, 4096, 0},
                            {ZCOLL_F32, 1, 8, 3, 4095, 0},
                            {ZCOLL_F32, 1, 8, 3, 1045991, 0},
                            {0}});
    run_both_ways((row_t[]){{ZCOLL_F32, 1, 4, 4, 1045991, 0}, {0}});
}

static void test_every_rank_reports_a_deliberate_failure(void **state)
{
    (void)state;
    run_both_ways((row_t[]){{ZCOLL_F32, 1, 8, 1, 9408, 2}, {0}});
    run_both_ways((row_t[]){{ZCOLL_F32, 1, 8, 2, 9408, 5}, {0}});
}

int main(int argc, char **argv)
{
    gpu_choose(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_averages),
        cmocka_unit_test(test_every_rank_reports_a_deliberate_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
