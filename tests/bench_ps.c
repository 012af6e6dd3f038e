/* Push-then-pull steps a second, and what ps 0 holds beyond its shard and its optimiser's state.
 *
 *   bench_ps [PS_TASKS [WORKERS [SECONDS [sgd|adam]]]]     (1, 1, 1 and sgd; ZCOLL_LINK counts)
 */
#include "roles/ps/optimizers.h"
#include "tests/support/cast.h"
#include "tests/support/usage.h"

#include <stdio.h>

enum { TABLE = 1000 * 1000, COLUMNS = 64, LISTED = 1024 };

static const struct {
    const char *name;
    size_t rows, columns;
    bool sparse;
} cases[] = {
    {"dense 1 KiB", 256, 1, false},
    {"dense 4 MiB", 1 << 20, 1, false},
    {"dense 64 MiB", 16 << 20, 1, false},
    {"1024 rows of 1M x 64", TABLE, COLUMNS, true},
};

static size_t current;
static double seconds = 1;
static zcoll_optimizer_t optimizer;

static void time_steps(zcoll_ps_t *ps)
{
    const size_t rows = cases[current].rows, columns = cases[current].columns;
    const bool sparse = cases[current].sparse;
    const size_t count = (sparse ? LISTED : rows) * columns;
    float *gradient = malloc(count * sizeof(float)), *values = calloc(count, sizeof(float));
    for (size_t i = 0; i < count; i++)
        gradient[i] = 1;
    int64_t listed[LISTED];
    const zcoll_ps_item_t push = {"w",
                                  gradient,
                                  count,
                                  ZCOLL_F32,
                                  sparse,
                                  sparse ? listed : NULL,
                                  .row_count = sparse ? LISTED : 0};
    zcoll_ps_item_t pull = push;
    pull.data = values;
    const zcoll_ps_tensor_t tensor = {"w", ZCOLL_F32, 2, {rows, columns}, optimizer, ZCOLL_ASYNC};
    expect_ok(zcoll_ps_create(ps, &tensor, NULL, NULL));
    expect_ok(zcoll_ps_barrier(ps, NULL));

    /* The first half touches the tensor's pages; the second is timed. */
    unsigned seed = (unsigned)zcoll_ps_rank(ps);
    long steps = 0;
    double began = 0;
    for (int half = 0; half < 2; half++) {
        for (steps = 0, began = zcoll_now(); zcoll_now() < began + seconds; steps++) {
            for (int i = 0; sparse && i < LISTED; i++)
                listed[i] = rand_r(&seed) % TABLE;
            expect_ok(zcoll_ps_push_pull(ps, &push, 1, &pull, 1, NULL));
        }
    }
    *cast_counter(0) += lround(1e3 * (double)steps / (zcoll_now() - began));
    expect(values[0] < 0 && values[count - 1] < 0);
    expect_ok(zcoll_ps_barrier(ps, NULL));
    if (zcoll_ps_rank(ps) == 0) {
        const double held = (double)(rows * columns * sizeof(float)) / ZCOLL_MIB *
                            (1 + zcoll_optimizer_slots(&optimizer)) / cast_config(NULL, 0).ps_count;
        const double peak = (double)status_kib_of(cast_ps(0), "VmHWM:") / 1024;
        printf("%-22s %12.1f %12.1f %12.1f\n", cases[current].name, (double)*cast_counter(0) / 1e3,
               held, peak - held);
    }
    free(gradient);
    free(values);
}

int main(int argc, char **argv)
{
    zcoll_config_t *links;
    expect_ok(zcoll_config_links_from_env(&links));
    const cast_t cast = {.ps_count = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 1,
                         .trainers = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 1,
                         .link = links->link,
                         .without_folder = true};
    zcoll_config_destroy(&links);
    seconds = argc > 3 ? strtod(argv[3], NULL) : seconds;
    optimizer = argc > 4 && strcmp(argv[4], "adam") == 0 ? zcoll_adam(0.01) : zcoll_sgd(0.01, 0);
    if (MIN(cast.ps_count, cast.trainers) < 1 || MAX(cast.ps_count, cast.trainers) > CAST_PLACES ||
        !(seconds > 0)) {
        fprintf(stderr, "give 1 to %d ps tasks and workers, and seconds above 0\n", CAST_PLACES);
        return 2;
    }
    printf("%-22s %12s %12s %12s\n", "case", "steps/s", "shard MiB", "beyond MiB");
    for (current = 0; current < ZCOLL_COUNT(cases); current++)
        cast_run(cast, time_steps);
    return 0;
}
