/* Runs rows of TensorFlow's ring reducer tests. Link with --wrap=zcoll_shm_link_new. */
#pragma once

#include "tests/support/job.h"

typedef struct {
    zcoll_type_t type;
    int workers, devices, subdivs;
    size_t length;
    int fail_after;
} row_t;

/* Averages the row's data in place. */
typedef zcoll_status_t row_call_t(rank_t *self, const row_t *row, void *data,
                                  const zcoll_options_t *options);

/* In one job. The rows end with an empty one, and all have the same workers and devices. */
void ring_rows_run(const row_t *rows, row_call_t *call);
