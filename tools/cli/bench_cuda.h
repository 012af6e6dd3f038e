/* GPU memory for the benchmark, through CUDA's driver. */
#pragma once

#include "bench_backend.h"

/* Ranks take the visible GPUs in turn. Ends the program if there is none. */
const bench_gpu_t *bench_cuda_open(const bench_options_t *options, int rank);
