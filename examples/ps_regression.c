/* Linear regression on parameter servers. The chief, the workers and the evaluator all run this:
 *
 *   zcoll run --chief --workers 2 --ps 2 --evaluator --checkpoints run1 -- ps_regression [STEPS]
 *
 * Kill any task while it trains: the job goes on, from its last checkpoint if need be. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zcoll.h>

enum { FEATURES = 32, BATCH = 16, SAVE_EVERY = 100 };

static uint64_t steps = 600;

static void check(zcoll_status_t status)
{
    if (status != ZCOLL_OK) {
        fprintf(stderr, "%s\n", zcoll_last_error());
        exit(EXIT_FAILURE);
    }
}

/* The mean squared error on a fresh batch, whose true weights are 0, 1, 2, ...; and its gradient.
 */
static double try_weights(const float *weights, unsigned *seed, float *gradient)
{
    double loss = 0;
    memset(gradient, 0, FEATURES * sizeof *gradient);
    for (int sample = 0; sample < BATCH; sample++) {
        float inputs[FEATURES], error = 0;
        for (int i = 0; i < FEATURES; i++) {
            inputs[i] = (float)(rand_r(seed) % 2001) / 1000 - 1;
            error += (weights[i] - (float)i) * inputs[i];
        }
        for (int i = 0; i < FEATURES; i++)
            gradient[i] += 2 * error * inputs[i] / BATCH;
        loss += error * error / BATCH;
    }
    return loss;
}

/* From where the job stands to its end, unless a restart rolls it back meanwhile. */
static zcoll_status_t train(zcoll_ps_t *ps)
{
    const bool is_chief = zcoll_ps_rank(ps) == 0;
    const zcoll_ps_tensor_t tensor = {"weights", ZCOLL_F32, 1, {FEATURES}, zcoll_sgd(0.05, 0.5),
                                      ZCOLL_SYNC};
    float weights[FEATURES], gradient[FEATURES];
    const zcoll_ps_item_t push = {"weights", gradient, FEATURES, .type = ZCOLL_F32};
    const zcoll_ps_item_t pull = {"weights", weights, FEATURES, .type = ZCOLL_F32};
    unsigned seed = (unsigned)zcoll_ps_rank(ps) + 1;

    zcoll_epoch_t epoch;
    check(zcoll_ps_resume(ps, &epoch, NULL));
    zcoll_status_t status = is_chief ? zcoll_ps_create(ps, &tensor, NULL, NULL)
                                     : zcoll_ps_await(ps, tensor.name, NULL, NULL);
    if (status == ZCOLL_OK)
        status = zcoll_ps_pull(ps, &pull, 1, NULL);
    for (uint64_t step = epoch.step + 1; status == ZCOLL_OK && step <= steps; step++) {
        try_weights(weights, &seed, gradient);
        status = zcoll_ps_push_pull(ps, &push, 1, &pull, 1, NULL);
        if (status == ZCOLL_OK && is_chief && (step % SAVE_EVERY == 0 || step == steps))
            status = zcoll_ps_checkpoint(ps, &(zcoll_ps_save_t){step, .final = step == steps}, NULL,
                                         NULL);
    }
    return status == ZCOLL_OK ? zcoll_ps_barrier(ps, NULL) : status;
}

static void evaluate(void)
{
    zcoll_evaluator_t *evaluator;
    check(zcoll_evaluator_new(&evaluator, NULL));
    for (;;) {
        zcoll_checkpoint_t *checkpoint;
        check(zcoll_evaluator_next(evaluator, &checkpoint, 0));
        if (!checkpoint)
            break;
        float weights[FEATURES], unused[FEATURES];
        check(zcoll_checkpoint_read_rows(checkpoint, "weights", 0, FEATURES, weights));
        const uint64_t step = zcoll_checkpoint_info(checkpoint)->step;
        const double loss = try_weights(weights, &(unsigned){0}, unused);
        printf("step %" PRIu64 ": loss %.4f\n", step, loss);
        check(zcoll_evaluator_report(evaluator, "loss", step, loss));
        zcoll_checkpoint_destroy(&checkpoint);
    }
    zcoll_evaluator_destroy(&evaluator);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        steps = strtoull(argv[1], NULL, 10);
    zcoll_task_t task;
    check(zcoll_task_read(&task, NULL));
    if (task.role == ZCOLL_PS) {
        check(zcoll_ps_serve(NULL));
    } else if (task.role == ZCOLL_EVALUATOR) {
        evaluate();
    } else {
        zcoll_ps_t *ps;
        check(zcoll_ps_new(&ps, NULL));
        zcoll_status_t status;
        while ((status = train(ps)) == ZCOLL_EEPOCH)
            printf("%s\n", zcoll_last_error());
        check(status);
        zcoll_ps_destroy(&ps);
    }
    return EXIT_SUCCESS;
}
