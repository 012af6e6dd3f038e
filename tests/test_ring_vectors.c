/* The cases of TensorFlow's ring reducer tests, with worker processes of several devices each. */
#include "tests/support/ring_rows.h"

static zcoll_status_t average(rank_t *self, const row_t *row, void *data,
                              const zcoll_options_t *options)
{
    return zcoll_allreduce(self->world, data, data, row->length, row->type, ZCOLL_AVG, options);
}

static void run_job(const row_t *rows)
{
    ring_rows_run(rows, average);
}

static void test_averages(void **state)
{
    (void)state;
    run_job((row_t[]){{ZCOLL_F32, 1, 2, 1, 1, 0},
                      {ZCOLL_F32, 1, 2, 1, 2, 0},
                      {ZCOLL_F32, 1, 2, 1, 8, 0},
                      {ZCOLL_F32, 1, 2, 1, 16, 0},
                      {ZCOLL_F32, 1, 2, 1, 1001, 0},
                      {ZCOLL_F64, 1, 2, 1, 1001, 0},
                      {ZCOLL_BF16, 1, 2, 1, 8, 0},
                      {ZCOLL_I32, 1, 2, 1, 1001, 0},
                      {ZCOLL_I64, 1, 2, 1, 1001, 0},
                      {0}});
    run_job((row_t[]){{ZCOLL_F32, 2, 4, 1, 128, 0}, {0}});
    run_job((row_t[]){{ZCOLL_F32, 2, 8, 1, 1001, 0},
                      {ZCOLL_F32, 2, 8, 1, 4096, 0},
                      {ZCOLL_F32, 2, 8, 1, 9408, 0},
                      {ZCOLL_F32, 2, 8, 3, 4095, 0},
                      {ZCOLL_F32, 2, 8, 3, 1045991, 0},
                      {ZCOLL_F64, 2, 8, 3, 4095, 0},
                      {ZCOLL_BF16, 2, 8, 3, 16, 0},
                      {ZCOLL_I32, 2, 8, 3, 4095, 0},
                      {ZCOLL_I64, 2, 8, 3, 4095, 0},
                      {0}});
    run_job((row_t[]){{ZCOLL_F32, 4, 4, 4, 1045991, 0}, {0}});
}

static void test_every_rank_reports_a_deliberate_failure(void **state)
{
    (void)state;
    run_job((row_t[]){{ZCOLL_F32, 2, 8, 1, 9408, 1}, {0}});
    run_job((row_t[]){{ZCOLL_F32, 2, 8, 1, 9408, 7}, {0}});
    run_job((row_t[]){{ZCOLL_F32, 2, 8, 2, 9408, 11}, {0}});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_averages),
        cmocka_unit_test(test_every_rank_reports_a_deliberate_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
