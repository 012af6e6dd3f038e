/* The kernels as nvcc compiled them, where the build has it. */
#include "collectives/cuda/gpu.h"

#ifdef ZCOLL_CUDA_IMAGE
__asm__(".pushsection .rodata\n"
        ".balign 16\n"
        "zcoll_cuda_fatbin:\n"
        ".incbin \"" ZCOLL_CUDA_IMAGE "\"\n"
        ".popsection");
extern const char zcoll_cuda_fatbin[] __attribute__((visibility("hidden")));
const void *zcoll_cuda_image = zcoll_cuda_fatbin;
#else
const void *zcoll_cuda_image;
#endif
