/* Modules and launches. The kernels are the GPU's own source, run one thread after another. */
#include "tests/cuda/stand_in/state.h"

#define DEVICE static inline
#define UNROLLED(i, count) ROLLED(i, 0, count)
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator */
#define ROLLED(i, first, end) for (int i = (first); (i) < (end); (i)++)

#include "collectives/cuda/folding.h"

DEVICE piece_t load_aligned(const char *address)
{
    if ((uintptr_t)address % PIECE_SIZE)
        misuse("a misaligned load");
    return *(const piece_t *)address;
}

DEVICE void store_aligned(char *address, piece_t piece)
{
    if ((uintptr_t)address % PIECE_SIZE)
        misuse("a misaligned store");
    *(piece_t *)address = piece;
}

/* The two conversions go by the definition of the format, and share nothing with the CPU's. */
DEVICE float f16_widen(uint16_t bits)
{
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                            : exponent     ? ldexpf((float)(1024 + fraction), exponent - 25)
                                           : ldexpf((float)fraction, -24);
    return bits >> 15 ? -magnitude : magnitude;
}

DEVICE uint16_t f16_round(float value)
{
    const float magnitude = fminf(fabsf(value), 65536);
    const int exponent = magnitude < 0x1p-14F ? -14 : ilogbf(magnitude);
    const long units = lrintf(ldexpf(magnitude, 10 - exponent));
    return (uint16_t)((signbit(value) ? 0x8000 : 0) + (exponent + 14) * 1024 + units);
}

struct CUfunc_st {
    const char *name;
    size_t width;
    void (*run)(const zcoll_fold_t *fold, size_t thread, size_t threads);
    cu_context_t context;
};

#define FUNCTION(type, name, math, width) {"zcoll_fold_" #name, width, name##_fold, NULL},
static const struct CUfunc_st functions[] = {ZCOLL_CUDA_KERNELS(FUNCTION)};

struct CUmod_st {
    struct CUfunc_st functions[ZCOLL_COUNT(functions)];
};

cu_result_t cuModuleLoadData(cu_module_t *module, const void *image)
{
    LOCKED_IN_CONTEXT;
    const uint32_t fatbin_magic = 0xba55ed50;
    REQUIRE((uintptr_t)image % 8 == 0 && memcmp(image, &fatbin_magic, 4) == 0, INVALID_IMAGE);
    *module = new_object(sizeof **module);
    for (size_t i = 0; i < ZCOLL_COUNT(functions); i++) {
        (*module)->functions[i] = functions[i];
        (*module)->functions[i].context = current_context();
    }
    return 0;
}

cu_result_t cuModuleGetFunction(cu_function_t *function, cu_module_t module, const char *name)
{
    for (size_t i = 0; i < ZCOLL_COUNT(functions); i++) {
        *function = &module->functions[i];
        if (strcmp((*function)->name, name) == 0)
            return 0;
    }
    return ZCOLL_CUDA_ERROR_NOT_FOUND;
}

typedef struct {
    struct CUfunc_st function;
    zcoll_fold_t fold;
    size_t threads;
} launch_t;

/* Threads run in any order, so an output may be exactly an input, but not overlap one otherwise. */
static bool reach_operands(cu_context_t context, zcoll_fold_t *fold, size_t width)
{
    LOCKED;
    const size_t size = fold->count * width;
    const uintptr_t out = (uintptr_t)fold->out;
    for (int i = 0; i < fold->input_count; i++) {
        const uintptr_t input = (uintptr_t)fold->inputs[i];
        if (input != out && input < out + size && out < input + size)
            misuse("a kernel's output overlaps an input");
        if (!(fold->inputs[i] = reach(context, fold->inputs[i], size, true, false)))
            return false;
    }
    return (fold->out = reach(context, fold->out, size, true, true));
}

static bool run(cu_context_t context, void *data)
{
    launch_t *launch = data;
    if (!reach_operands(context, &launch->fold, launch->function.width))
        return false;
    for (size_t thread = launch->threads; thread-- > 0;)
        launch->function.run(&launch->fold, thread, launch->threads);
    return true;
}

cu_result_t cuLaunchKernel(cu_function_t function, unsigned grid_x, unsigned grid_y,
                           unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                           unsigned shared_size, cu_stream_t stream, void **parameters,
                           void **extra)
{
    LOCKED_IN_CONTEXT;
    REQUIRE(function->context == current_context(), INVALID_HANDLE);
    REQUIRE(grid_x > 0 && grid_x <= INT32_MAX && block_x > 0 &&
                block_x <= ZCOLL_CUDA_BLOCK_THREADS && grid_y * grid_z * block_y * block_z == 1 &&
                !shared_size && !extra,
            INVALID_VALUE);
    const launch_t launch = {*function, *(zcoll_fold_t *)parameters[0], (size_t)grid_x * block_x};
    stand_in_controls.kernels++;
    stand_in_controls.most_inputs =
        MAX(stand_in_controls.most_inputs, (size_t)launch.fold.input_count);
    return enqueue(stream, run, &launch, sizeof launch);
}
