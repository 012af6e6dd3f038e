/* Chooses the instruction set when the library is loaded. */
#include "collectives/kernels/kernels.h"

#include "collectives/kernels/instruction_sets.h"

#ifdef __x86_64__
#include <cpuid.h>

/* Clang's __builtin_cpu_supports() does not know this feature before version 19. */
static bool cpu_has_f16c(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}
#endif

int zcoll_usable_instruction_sets(const zcoll_instruction_set_t *sets[ZCOLL_MAX_INSTRUCTION_SETS])
{
    int count = 0;
    sets[count++] = &zcoll_kernels_baseline;
#ifdef __x86_64__
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !cpu_has_f16c())
        return count;
    sets[count++] = &zcoll_kernels_avx2;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        sets[count++] = &zcoll_kernels_avx512;
#endif
    return count;
}

/* The baseline serves a host's constructor that runs before ours. */
static const zcoll_instruction_set_t *chosen = &zcoll_kernels_baseline;

__attribute__((constructor)) static void choose_instruction_set(void)
{
    const zcoll_instruction_set_t *sets[ZCOLL_MAX_INSTRUCTION_SETS];
    const int count = zcoll_usable_instruction_sets(sets);
    chosen = sets[count - 1];
}

void zcoll_kernel_run(const zcoll_pass_t *pass)
{
    chosen->run(pass);
}

void zcoll_kernel_stream(void *out, const void *from, size_t size)
{
    chosen->stream(out, from, size);
}
