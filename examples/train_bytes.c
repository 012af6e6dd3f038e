/* Data-parallel training of a model that predicts each byte from the two before it.
 *
 *   zcoll run -n 4 -- train_bytes [-o WEIGHTS] FILE...
 *
 * Every rank works on its share of the same batch, and the all-reduced gradient is that of the
 * whole batch. So any number of ranks ends at the same weights, within rounding. */
#include <err.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zcoll.h>

enum { BYTES = 256, CONTEXT = 2, ROWS = CONTEXT * BYTES, BATCH = 1024, STEPS = 200 };

/* Each byte of the context picks a row, and the sum of the rows holds the next byte's logits. */
static float weights[ROWS][BYTES];

/* All floats, so that one all-reduce carries it. */
static struct {
    float gradient[ROWS][BYTES];
    float uses[ROWS];
    float bits;
} batch;

static unsigned char *text;
static size_t length;

static void check(zcoll_status_t status)
{
    if (status != ZCOLL_OK)
        errx(EXIT_FAILURE, "%s", zcoll_last_error());
}

static void append_file(const char *path)
{
    enum { CHUNK = 1 << 20 };
    const size_t before = length;
    FILE *file = fopen(path, "rb");
    while (file && !feof(file) && !ferror(file)) {
        unsigned char *longer = realloc(text, length + CHUNK);
        if (!longer)
            err(EXIT_FAILURE, "cannot hold %s", path);
        text = longer;
        length += fread(text + length, 1, CHUNK, file);
    }
    if (!file || ferror(file) || fclose(file) != 0)
        err(EXIT_FAILURE, "cannot read %s", path);
    if (length == before)
        errx(EXIT_FAILURE, "%s is empty", path);
}

static void learn_from(const unsigned char *next)
{
    const int rows[CONTEXT] = {next[-1], BYTES + next[-2]};
    float odds[BYTES];
    float total = 0;
    for (int byte = 0; byte < BYTES; byte++) {
        odds[byte] = expf(weights[rows[0]][byte] + weights[rows[1]][byte]);
        total += odds[byte];
    }
    batch.bits -= log2f(odds[*next] / total);
    for (int i = 0; i < CONTEXT; i++) {
        for (int byte = 0; byte < BYTES; byte++)
            batch.gradient[rows[i]][byte] += odds[byte] / total;
        batch.gradient[rows[i]][*next] -= 1;
        batch.uses[rows[i]] += 1;
    }
}

/* Each row moves by its mean gradient, so that rare bytes are learned as fast as common ones. */
static void descend(void)
{
    for (int row = 0; row < ROWS; row++) {
        const float rate = 1.5F / (batch.uses[row] + 1);
        for (int byte = 0; byte < BYTES; byte++) {
            weights[row][byte] -= rate * batch.gradient[row][byte];
            batch.gradient[row][byte] = 0;
        }
        batch.uses[row] = 0;
    }
    batch.bits = 0;
}

static void train(zcoll_set_t *world)
{
    const int rank = zcoll_rank(world);
    for (int row = 0; row < ROWS && rank == 0; row++)
        for (int byte = 0; byte < BYTES; byte++)
            weights[row][byte] = (float)(drand48() - 0.5) / 10;
    check(zcoll_broadcast(world, weights, sizeof weights / sizeof(float), ZCOLL_F32, 0, NULL));

    for (int step = 0; step < STEPS; step++) {
        for (int sample = rank; sample < BATCH; sample += zcoll_size(world)) {
            /* Multiples of the golden ratio spread evenly over the text. */
            const double place = fmod((step * BATCH + sample) * 0.6180339887498949, 1);
            learn_from(text + CONTEXT + (size_t)(place * (double)(length - CONTEXT)));
        }
        check(zcoll_allreduce(world, &batch, &batch, sizeof batch / sizeof(float), ZCOLL_F32,
                              ZCOLL_SUM, NULL));
        if (rank == 0 && (step == 0 || step % 20 == 19))
            printf("step %3d: loss %.3f bits a byte\n", step + 1, batch.bits / BATCH);
        descend();
    }
}

static void save(const char *path)
{
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(weights, sizeof weights, 1, file) != 1 || fclose(file) != 0)
        err(EXIT_FAILURE, "cannot write %s", path);
}

int main(int argc, char **argv)
{
    const char *weights_path = NULL;
    int option;
    while ((option = getopt(argc, argv, "o:")) == 'o')
        weights_path = optarg;
    if (option != -1 || optind == argc)
        errx(2, "usage: train_bytes [-o WEIGHTS] FILE...");
    for (int i = optind; i < argc; i++)
        append_file(argv[i]);
    if (length <= CONTEXT)
        errx(EXIT_FAILURE, "too little text: at least %d bytes are needed", CONTEXT + 1);

    zcoll_device_t *device;
    check(zcoll_device_new(&device, NULL));
    zcoll_set_t *world = zcoll_world(device);
    train(world);
    if (weights_path && zcoll_rank(world) == 0)
        save(weights_path);
    zcoll_device_destroy(&device);
    free(text);
    return EXIT_SUCCESS;
}
