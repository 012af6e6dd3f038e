/* Steps that the ranks of tests about failures share. */
#pragma once

#include "tests/support/job.h"

/* Regroup, expect this place in the new world, and check that it works. */
void regroup_to(rank_t *self, int rank, int size);

/* A snapshot whose content follows from its step, with `size` bytes in its last buffer. */
void commit_step(rank_t *self, uint64_t step, size_t size);
void expect_step(rank_t *self, uint64_t expected, size_t size);

/* Block until the world fails with ZCOLL_EPEER and this phrase. */
void wait_for_a_failure(rank_t *self, const char *phrase);

/* After job_kill_broker(): one at the same address, in this process. */
zcoll_broker_t *start_broker_again(const rank_t *self);
