/* The kernels, compiled with AVX-512 F, BW, DQ and VL (cmake/kernels.cmake). */
#include "collectives/kernels/passes.h"

const zcoll_instruction_set_t zcoll_kernels_avx512 = {run_pass, stream};
