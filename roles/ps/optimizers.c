/* Plain loops, which cmake/kernels.cmake has the compiler vectorise. */
#include "roles/ps/optimizers.h"

#include <math.h>

typedef float loose_float __attribute__((aligned(1), may_alias));
typedef double loose_double __attribute__((aligned(1), may_alias));

/* `update` makes of the gradient `g` the amount by which the value falls, before the rate. */
#define DEFINE_LOOP(name, real, attributes, update)                                                \
    attributes static void name(const zcoll_factors_t *factors, void *restrict values,             \
                                void *restrict first, void *restrict second,                       \
                                const void *restrict gradient, size_t count)                       \
    {                                                                                              \
        typedef real number;                                                                       \
        const zcoll_factors_t f = *factors;                                                        \
        number *const w = values, *const m = first, *const v = second;                             \
        (void)m, (void)v;                                                                          \
        for (size_t i = 0; i < count; i++) {                                                       \
            number g = ((const loose_##real *)gradient)[i] * (number)f.scale;                      \
            if (f.weight_decay != 0)                                                               \
                g += (number)f.weight_decay * w[i];                                                \
            update;                                                                                \
            w[i] -= (number)f.rate * g;                                                            \
        }                                                                                          \
    }

#define MOMENTUM g = m[i] = (number)f.momentum * m[i] + g
#define ADAM(root)                                                                                 \
    m[i] += (g - m[i]) * (number)(1 - f.beta1);                                                    \
    v[i] = (number)f.beta2 * v[i] + (number)(1 - f.beta2) * g * g;                                 \
    g = m[i] / (root(v[i]) * (number)f.second_correction + (number)f.epsilon)

#define DEFINE_LOOPS(set, attributes)                                                              \
    DEFINE_LOOP(set##_sgd32, float, attributes, )                                                  \
    DEFINE_LOOP(set##_sgd64, double, attributes, )                                                 \
    DEFINE_LOOP(set##_momentum32, float, attributes, MOMENTUM)                                     \
    DEFINE_LOOP(set##_momentum64, double, attributes, MOMENTUM)                                    \
    DEFINE_LOOP(set##_adam32, float, attributes, ADAM(sqrtf))                                      \
    DEFINE_LOOP(set##_adam64, double, attributes, ADAM(sqrt))                                      \
    static zcoll_step_t *const set##_loops[3][2] = {{set##_sgd32, set##_sgd64},                    \
                                                    {set##_momentum32, set##_momentum64},          \
                                                    {set##_adam32, set##_adam64}};

DEFINE_LOOPS(baseline, )
#ifdef __x86_64__
DEFINE_LOOPS(avx2, __attribute__((target("avx2"))))
#endif

int zcoll_optimizer_slots(const zcoll_optimizer_t *optimizer)
{
    return optimizer->kind == ZCOLL_ADAM ? 2
                                         : optimizer->kind == ZCOLL_SGD && optimizer->momentum != 0;
}

zcoll_step_t *zcoll_optimizer_loop(const zcoll_optimizer_t *optimizer, zcoll_type_t type)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return avx2_loops[zcoll_optimizer_slots(optimizer)][type == ZCOLL_F64];
#endif
    return baseline_loops[zcoll_optimizer_slots(optimizer)][type == ZCOLL_F64];
}

zcoll_factors_t zcoll_optimizer_factors(const zcoll_optimizer_t *optimizer, double rate,
                                        uint64_t step, int addends)
{
    zcoll_factors_t factors = {.scale = 1.0 / addends,
                               .rate = rate != 0 ? rate : optimizer->rate,
                               .weight_decay = optimizer->weight_decay,
                               .momentum = optimizer->momentum,
                               .beta1 = optimizer->beta1,
                               .beta2 = optimizer->beta2,
                               .epsilon = optimizer->epsilon};
    if (optimizer->kind == ZCOLL_ADAM) {
        factors.rate /= 1 - pow(optimizer->beta1, (double)step);
        factors.second_correction = 1 / sqrt(1 - pow(optimizer->beta2, (double)step));
    }
    return factors;
}
