/* The GPU's kernels give the very bits that the CPU's do. */
#include "collectives/cuda/lane.h"
#include "collectives/kernels/kernels.h"
#include "tests/cuda/gpu.h"
#include "tests/support/values.h"

enum { MARGIN = 32 };

typedef struct {
    zcoll_lane_t *lane;
    size_t room; /* for each input, and last for the output */
    char *device, *host, *expected, *result;
    uint64_t random;
} bench_t;

static bench_t open_bench(size_t largest)
{
    gpu_use(0);
    zcoll_cuda_notice();
    bench_t bench = {.room = largest + 2 * MARGIN, .random = 1};
    const size_t size = (ZCOLL_MAX_LENDERS + 1) * bench.room;
    bench.device = gpu_new(size, PLAIN_MEMORY);
    expect((bench.host = calloc(1, size)) && (bench.expected = malloc(bench.room)) &&
           (bench.result = malloc(2 * bench.room)));
    expect_ok(zcoll_cuda_memory.open(&bench.lane, bench.device, NULL));
    expect(zcoll_cuda_memory.lend(bench.lane, bench.device, size, &(zcoll_loan_t){0}));
    return bench;
}

static void close_bench(bench_t *bench)
{
    zcoll_cuda_memory.close(bench->lane, false);
    gpu_free(bench->device);
    free(bench->host);
    free(bench->expected);
    free(bench->result);
}

/* Mostly the edges: zeros, subnormals, infinities, NaNs and the extreme integers. */
static void fill(bench_t *bench, char *elements, size_t count, size_t width)
{
    static const uint16_t tops[] = {0x0000, 0x8000, 0x7c00, 0xfc00, 0x7f80, 0xff80, 0x7ff0, 0xfff0,
                                    0x7fff, 0xffff, 0x7bff, 0x7f7f, 0x7fef, 0x3c00, 0x3f80, 0x0001};
    for (size_t i = 0; i < count; i++) {
        const uint64_t choice = random_next(&bench->random), any = random_next(&bench->random);
        const uint64_t top = (uint64_t)tops[choice / 4 % ZCOLL_COUNT(tops)] << 48;
        const uint64_t near_one = (0x3fULL << 56 | (any & ~(0x7fULL << 56)));
        const uint64_t shapes[] = {any, top, top | any >> 16, near_one};
        const uint64_t bits = shapes[choice % 4] >> (64 - 8 * width);
        memcpy(elements + i * width, &bits, width);
    }
}

static void fold_on_cpu(const zcoll_fold_t *fold, void *scratch)
{
    const zcoll_type_t wide = zcoll_accumulator_of(fold->type);
    for (int i = fold->input_count > 1; i < fold->input_count; i++) {
        const bool last = i == fold->input_count - 1;
        zcoll_kernel_run(&(zcoll_pass_t){.left = i > 1 ? scratch : fold->inputs[0],
                                         .right = i > 0 ? fold->inputs[i] : NULL,
                                         .out = last ? fold->out : scratch,
                                         .count = fold->count,
                                         .left_type = i > 1 ? wide : fold->type,
                                         .right_type = fold->type,
                                         .out_type = last ? fold->type : wide,
                                         .op = fold->op,
                                         .divisor = last ? fold->divisor : 0});
    }
}

/* The fold points into the bench's host memory. The bytes around the output are compared too. */
static void compare(bench_t *bench, zcoll_fold_t fold)
{
    const size_t size = fold.count * zcoll_type_size(fold.type), all = size + 2 * MARGIN;
    const size_t out_at = (size_t)((char *)fold.out - bench->host);
    const size_t start = out_at / bench->room * bench->room;
    zcoll_fold_t on_gpu = fold;
    zcoll_cuda_memory.copy(bench->lane, bench->device + start, bench->host + start, all);
    for (int i = 0; i < fold.input_count; i++) {
        on_gpu.inputs[i] = bench->device + ((const char *)fold.inputs[i] - bench->host);
        zcoll_cuda_memory.copy(bench->lane, (void *)on_gpu.inputs[i], fold.inputs[i], size);
    }
    on_gpu.out = bench->device + out_at;
    zcoll_cuda_memory.fold(bench->lane, &on_gpu);

    fold.out = (char *)memcpy(bench->expected, bench->host + start, all) + (out_at - start);
    fold_on_cpu(&fold, bench->result);
    zcoll_cuda_memory.copy(bench->lane, bench->result, bench->device + start, all);
    expect_cu(cuStreamSynchronize(((zcoll_cuda_lane_t *)bench->lane)->stream));
    if (bench->lane->fault || memcmp(bench->result, bench->expected, all) != 0)
        rank_fail(__FILE__, __LINE__, "%s of %d inputs of %zu %s, divisor %d, output at %zu: %s",
                  zcoll_op_name(fold.op), fold.input_count, fold.count, zcoll_type_name(fold.type),
                  fold.divisor, out_at - start, bench->lane->fault ? bench->lane->fault : "wrong");
}

static char *slot(const bench_t *bench, int index)
{
    return bench->host + (size_t)index * bench->room;
}

static void compare_at_random(bench_t *bench, zcoll_type_t type, zcoll_op_t op, int round)
{
    static const int divisors[] = {1, 3, 7, 300, ZCOLL_MAX_RANKS};
    uint64_t *random = &bench->random;
    const size_t width = zcoll_type_size(type);
    /* All aligned, all shifted alike, shifted by elements, or by any bytes. */
    const size_t step = round % 4 == 3 ? 1 : width, common = random_below(random, 16 / step) * step;
    zcoll_fold_t fold = {.input_count = round < 4 ? 2 : 1 + round % ZCOLL_MAX_LENDERS,
                         .count = 1 + random_below(random, round % 3 ? 600 : 20),
                         .type = type,
                         .op = op,
                         .divisor = op == ZCOLL_AVG ? divisors[round % 5] : 0};
    for (int i = 0; i <= fold.input_count; i++) {
        char *place = slot(bench, i) + (round % 4 == 0   ? 0
                                        : round % 4 == 1 ? common
                                                         : random_below(random, 16 / step) * step);
        fill(bench, place, fold.count, width);
        if (i < fold.input_count)
            fold.inputs[i] = place;
        fold.out = place;
    }
    if (round % 5 == 0)
        fold.out = (void *)fold.inputs[random_below(random, (size_t)fold.input_count)];
    compare(bench, fold);
}

static void every_type_and_op(rank_t *self)
{
    (void)self;
    bench_t bench = open_bench(8192);
    for (zcoll_type_t type = 0; type < ZCOLL_STRUCT; type++)
        for (zcoll_op_t op = 0; op < ZCOLL_CUSTOM; op++)
            for (int round = 0; round < 24 && op_applies(type, op); round++)
                compare_at_random(&bench, type, op, round);
    close_bench(&bench);
}

static void every_half(rank_t *self)
{
    (void)self;
    enum { COUNT = 1 << 16 };
    bench_t bench = open_bench(2 * COUNT);
    for (size_t i = 0; i < COUNT; i++)
        ((uint16_t *)slot(&bench, 0))[i] = (uint16_t)i;
    for (zcoll_type_t type = ZCOLL_F16; type <= ZCOLL_BF16; type++)
        for (zcoll_op_t op = 0; op <= ZCOLL_AVG; op++) {
            fill(&bench, slot(&bench, 1), COUNT, 2);
            compare(&bench, (zcoll_fold_t){{slot(&bench, 0), slot(&bench, 1)},
                                           2,
                                           slot(&bench, 2),
                                           COUNT,
                                           type,
                                           op,
                                           op == ZCOLL_AVG ? 2 : 0});
        }
    close_bench(&bench);
}

static void more_pieces_than_threads(rank_t *self)
{
    (void)self;
    const size_t count = 4 * ZCOLL_MIB + 1001;
    bench_t bench = open_bench(8 * count);
    for (size_t i = 0; i < count; i++)
        ((uint64_t *)slot(&bench, 0))[i] = i + 1;
    compare(&bench, (zcoll_fold_t){{slot(&bench, 0), slot(&bench, 0)},
                                   2,
                                   slot(&bench, 0),
                                   count,
                                   ZCOLL_U64,
                                   ZCOLL_SUM,
                                   0});
    close_bench(&bench);
}

static void run_alone(void (*function)(rank_t *self))
{
    need_kernels();
    job_run(&(job_t){.size = 1, .by_hand = true}, function);
}

static void test_every_type_op_and_alignment(void **state)
{
    (void)state;
    run_alone(every_type_and_op);
}

static void test_every_16_bit_float(void **state)
{
    (void)state;
    run_alone(every_half);
}

static void test_threads_take_several_pieces(void **state)
{
    (void)state;
    run_alone(more_pieces_than_threads);
}

int main(int argc, char **argv)
{
    gpu_choose(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_type_op_and_alignment),
        cmocka_unit_test(test_every_16_bit_float),
        cmocka_unit_test(test_threads_take_several_pieces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
