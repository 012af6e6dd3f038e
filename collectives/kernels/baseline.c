/* The kernels for any CPU: SSE2 on x86-64, NEON on arm64. */
#include "collectives/kernels/passes.h"

const zcoll_instruction_set_t zcoll_kernels_baseline = {run_pass, stream};
