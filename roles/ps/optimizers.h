/* The loops of SGD and Adam. They give the same bits on every instruction set. */
#pragma once

#include "zcoll.h"

/* Those of one step, worked out once for all its elements. */
typedef struct {
    double scale; /* of the gradient */
    double rate, weight_decay, momentum, beta1, beta2, epsilon;
    double second_correction;
} zcoll_factors_t;

/* The gradient may have any alignment. SGD with momentum uses `first`, and Adam both. */
typedef void zcoll_step_t(const zcoll_factors_t *factors, void *values, void *first, void *second,
                          const void *gradient, size_t count);

/* How many arrays of state it keeps. */
int zcoll_optimizer_slots(const zcoll_optimizer_t *optimizer);

zcoll_step_t *zcoll_optimizer_loop(const zcoll_optimizer_t *optimizer, zcoll_type_t type);

/* `step` counts from 1. The gradient is the sum of `addends`, whose mean is applied. */
zcoll_factors_t zcoll_optimizer_factors(const zcoll_optimizer_t *optimizer, double rate,
                                        uint64_t step, int addends);
