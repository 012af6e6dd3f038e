/* A GPU for tests: the stand-in, or with the argument --gpu the machine's own. */
#pragma once

#include "tests/cuda/api.h"
#include "tests/support/job.h"
#include "tests/support/trial.h"

typedef struct {
    ZCOLL_CU_FUNCTIONS(ZCOLL_CU_POINTER)
    TEST_CU_FUNCTIONS(ZCOLL_CU_POINTER)
} test_driver_t;

/* These are set once a rank has called gpu_use(). The last two stay NULL on a real GPU. */
extern test_driver_t cu;
extern stand_in_controls_t *stand_in;
extern nccl_controls_t *nccl_stand_in;

#define expect_cu(call) expect(cu.call == 0)

/* First in main(). Exits with status 77 and a reason if a GPU was asked for and there is none. */
void gpu_choose(int argc, char **argv);
bool gpu_is_real(void);
int gpu_count(void);

/* In a test, which is skipped with a reason unless it holds. */
void need_stand_in(void);
void need_two_gpus(void);
void need_nccl(void);
void need_kernels(void);

/* ---- In a rank ---- */

/* Make this GPU's context current on the thread, counting round the GPUs that there are. */
void gpu_use(int index);

typedef enum { PLAIN_MEMORY, POOL_MEMORY, MANAGED_MEMORY } gpu_memory_t;

void *gpu_new(size_t size, gpu_memory_t memory);
void gpu_free(void *buffer);

/* Between any two kinds of memory. It waits. */
void gpu_copy(void *to, const void *from, size_t size);

cu_stream_t gpu_new_stream(void);

/* Hold up a stream until the job's event is signalled. */
void gpu_hold(cu_stream_t stream, int event);

/* A trial whose buffers lie within larger allocations, as those of a caching allocator do. */
void gpu_trial_run(const trial_spec_t *spec, zcoll_set_t *set, gpu_memory_t memory);

/* Floats, of which number i is `factor` * (i % 1000). */
float *gpu_new_ramp(size_t count, int factor);
void gpu_write_ramp(float *buffer, size_t count, int factor);
void gpu_expect_ramp(const float *buffer, size_t count, int factor);

/* All-reduce such a ramp, with each rank's factor its position + 1, and check the result. */
void gpu_expect_sum(zcoll_set_t *set, float *buffer, size_t count, const zcoll_options_t *options);
