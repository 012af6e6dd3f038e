/* The kernels, compiled with AVX2 and F16C (cmake/kernels.cmake). */
#include "collectives/kernels/passes.h"

const zcoll_instruction_set_t zcoll_kernels_avx2 = {run_pass, stream};
