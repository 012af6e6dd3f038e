/* Fits a line by gradient descent, and gets the same answer whichever ranks come and go.
 *
 *   zcoll run -n 4 --elastic --restarts 1 -- elastic_fit --kill-rank 0
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zcoll.h>

enum { POINTS = 1000, STEPS = 2000, FATAL_STEP = 100 };

/* The points lie on y = 3x + 1. Each rank takes its share of them. */
static zcoll_status_t take_step(zcoll_set_t *world, double line[2])
{
    double gradient[2] = {0, 0};
    for (int i = zcoll_rank(world); i < POINTS; i += zcoll_size(world)) {
        const double x = (double)i / POINTS, error = line[0] * x + line[1] - (3 * x + 1);
        gradient[0] += error * x / POINTS;
        gradient[1] += error / POINTS;
    }
    const zcoll_status_t status =
        zcoll_allreduce(world, gradient, gradient, 2, ZCOLL_F64, ZCOLL_SUM, NULL);
    line[0] -= 0.5 * gradient[0]; /* nonsense after a failure, and undone by zcoll_restore() */
    line[1] -= 0.5 * gradient[1];
    return status;
}

static zcoll_status_t fit(zcoll_device_t *device, double line[2], long victim)
{
    const zcoll_buffer_t state = {line, 2 * sizeof *line};
    uint64_t step = 0;
    zcoll_status_t status = zcoll_commit(device, &state, 1, step);
    while (status == ZCOLL_OK) {
        zcoll_set_t *world = zcoll_world(device);
        while (step < STEPS && status == ZCOLL_OK &&
               (status = take_step(world, line)) == ZCOLL_OK) {
            status = zcoll_commit(device, &state, 1, ++step);
            if (step == FATAL_STEP && zcoll_generation(device) == 0 && zcoll_rank(world) == victim)
                (void)raise(SIGKILL);
        }
        /* Nobody leaves with a step that another still lacks. */
        if (status == ZCOLL_OK && zcoll_barrier(world, NULL) == ZCOLL_OK)
            break;
        (void)fprintf(stderr, "regrouping: %s\n", zcoll_last_error());
        if ((status = zcoll_regroup(device, NULL)) == ZCOLL_OK)
            status = zcoll_restore(device, &state, 1, &step);
    }
    return status;
}

int main(int argc, char **argv)
{
    const long victim =
        argc == 3 && strcmp(argv[1], "--kill-rank") == 0 ? strtol(argv[2], NULL, 10) : -1;
    double line[2] = {0, 0};
    zcoll_device_t *device;
    zcoll_status_t status = zcoll_device_new(&device, NULL);
    if (status == ZCOLL_OK)
        status = fit(device, line, victim);
    if (status != ZCOLL_OK)
        (void)fprintf(stderr, "%s\n", zcoll_last_error());
    else if (zcoll_rank(zcoll_world(device)) == 0)
        printf("y = %.3fx + %.3f, in generation %d\n", line[0], line[1], zcoll_generation(device));
    zcoll_device_destroy(&device);
    return status != ZCOLL_OK;
}
