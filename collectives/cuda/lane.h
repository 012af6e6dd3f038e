/* GPU memory as a memory kind: one call's work is a stream of our own. */
#pragma once

#include "collectives/cuda/gpu.h"
#include "collectives/memory.h"

extern const zcoll_memory_t zcoll_cuda_memory;

typedef struct zcoll_cuda_lane {
    zcoll_lane_t base;
    zcoll_gpu_t *gpu;
    zcoll_resource_t *resources;
    _Atomic(cu_stream_t)
        stream; /* from its first work on; many more calls may be queued than run */
    cu_event_t start, events[2];
    uint64_t marks, reached; /* how many were made, and one more than the last that was reached */

    /* loans.c */
    struct zcoll_cuda_lane *prev, *next;
    uint64_t serial; /* 0 until it lends or borrows */
    struct zcoll_debt *debts;
    bool recalled; /* a buffer that it borrowed may be gone */
} zcoll_cuda_lane_t;

/* ---- lane.c ---- */

/* Keep the first error as the lane's fault. Returns whether there is none. */
bool zcoll_lane_check(zcoll_cuda_lane_t *lane, cu_result_t result);

/* Whether the result is success. If not, the first such lane of its GPU gets a warning. */
bool zcoll_lane_unhindered(zcoll_cuda_lane_t *lane, zcoll_hindrance_t hindrance,
                           cu_result_t result);

/* During a visit. False in a build without nvcc, or if the driver cannot run what nvcc made. */
bool zcoll_lane_has_kernels(zcoll_cuda_lane_t *lane);

/* During a visit. False with the lane's fault set. */
bool zcoll_lane_need_stream(zcoll_cuda_lane_t *lane);

/* ---- loans.c ---- */

bool zcoll_cuda_lend(zcoll_lane_t *base, const void *buffer, size_t size, zcoll_loan_t *loan);
const void *zcoll_cuda_borrow(zcoll_lane_t *base, void **lender, const zcoll_loan_t *loan,
                              size_t size);
void zcoll_cuda_forget(void *lender);

/* Around the queueing of work, which must be left out if the first says false. */
bool zcoll_loans_hold(const zcoll_cuda_lane_t *lane);
void zcoll_loans_let_go(const zcoll_cuda_lane_t *lane);

/* Once the lane's own work is done. */
void zcoll_loans_end(zcoll_cuda_lane_t *lane, bool failed);
