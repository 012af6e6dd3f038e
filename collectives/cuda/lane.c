#include "collectives/cuda/lane.h"

#include "collectives/cuda/kernels.h"

/* Enough to fill any GPU several times; beyond it, threads take several pieces each. */
enum { MAX_BLOCKS = 8192 };

bool zcoll_lane_check(zcoll_cuda_lane_t *lane, cu_result_t result)
{
    if (result && !lane->base.fault)
        lane->base.fault = zcoll_cu_error_name(result);
    return !lane->base.fault;
}

bool zcoll_lane_unhindered(zcoll_cuda_lane_t *lane, zcoll_hindrance_t hindrance, cu_result_t result)
{
    static const char *const texts[ZCOLL_HINDRANCES] = {
        [ZCOLL_NO_KERNELS] = "the driver cannot load zcoll's kernels",
        [ZCOLL_NO_PEER_ACCESS] = "peer access to another GPU cannot be turned on",
        [ZCOLL_NO_EXPORT] = "a peer cannot export its buffer through CUDA IPC",
        [ZCOLL_NO_IMPORT] = "a peer's buffer cannot be opened through CUDA IPC"};
    if (result && !lane->base.hindrance && !atomic_exchange(&lane->gpu->warned[hindrance], true)) {
        lane->base.hindrance = texts[hindrance];
        lane->base.hindrance_cause = zcoll_cu_error_name(result);
    }
    return !result;
}

bool zcoll_lane_has_kernels(zcoll_cuda_lane_t *lane)
{
    return zcoll_cuda_image &&
           zcoll_lane_unhindered(lane, ZCOLL_NO_KERNELS, zcoll_gpu_load_kernels(lane->gpu));
}

static bool take(zcoll_cuda_lane_t *lane, zcoll_resource_kind_t kind)
{
    return zcoll_lane_check(lane, zcoll_gpu_take(lane->gpu, kind, 0, &lane->resources));
}

bool zcoll_lane_need_stream(zcoll_cuda_lane_t *lane)
{
    if (!lane->stream && take(lane, ZCOLL_STREAM))
        lane->stream = lane->resources->stream;
    return !lane->base.fault;
}

static bool record(zcoll_cuda_lane_t *lane, cu_event_t *event, cu_stream_t stream)
{
    if (!*event && take(lane, ZCOLL_EVENT))
        *event = lane->resources->event;
    return *event && zcoll_lane_check(lane, zcoll_cu.cuEventRecord(*event, stream));
}

/* ---- Opening and closing ---- */

static void close_lane(zcoll_lane_t *base, bool failed)
{
    zcoll_cuda_lane_t *lane = (zcoll_cuda_lane_t *)base;
    ZCOLL_VISIT(visit, lane->gpu);
    if (lane->stream && !visit.result)
        zcoll_cu.cuStreamSynchronize(lane->stream);
    zcoll_loans_end(lane, failed);
    /* An event that still waits on the caller's stream forgets that when it is next recorded. */
    zcoll_gpu_give_back(lane->gpu, lane->resources);
    free(lane);
}

static zcoll_status_t follow(zcoll_cuda_lane_t *lane, cu_stream_t stream)
{
    ZCOLL_VISIT(visit, lane->gpu);
    cu_context_t context = NULL;
    unsigned capturing = 0;
    if (!visit.result && (zcoll_cu.cuStreamIsCapturing(stream, &capturing) ==
                              ZCOLL_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
                          capturing))
        return zcoll_fail(ZCOLL_EINVAL, "a call cannot be captured into a CUDA graph");
    if (zcoll_lane_check(lane, visit.result) &&
        zcoll_lane_check(lane, zcoll_cu.cuStreamGetCtx(stream, &context)) &&
        context != lane->gpu->context)
        return zcoll_fail(ZCOLL_EINVAL,
                          "the stream belongs to another GPU or CUDA context than the buffer");
    if (lane->base.fault || !record(lane, &lane->start, stream))
        return zcoll_fail(ZCOLL_ESYSTEM, "the stream cannot be used: %s", lane->base.fault);
    return ZCOLL_OK;
}

static zcoll_status_t open_lane(zcoll_lane_t **opened, const void *pointer, void *stream)
{
    if (zcoll_cu.missing)
        return zcoll_fail(ZCOLL_EINVAL,
                          "the buffer is on a GPU, whose driver lacks %s; zcoll needs one for "
                          "CUDA 12.0 or later",
                          zcoll_cu.missing);
    zcoll_gpu_t *gpu;
    ZCOLL_TRY(zcoll_gpu_for(&gpu, pointer, stream));
    zcoll_cuda_lane_t *lane = malloc(sizeof *lane);
    if (!lane)
        return zcoll_out_of_memory();
    *lane = (zcoll_cuda_lane_t){.base.memory = &zcoll_cuda_memory, .gpu = gpu};
    const zcoll_status_t status = follow(lane, stream);
    if (status == ZCOLL_OK)
        *opened = &lane->base;
    else
        close_lane(&lane->base, true);
    return status;
}

/* The call follows one stream, which says nothing of the work that another GPU has queued. */
static zcoll_status_t admit(const zcoll_lane_t *base, const void *pointer)
{
    zcoll_allocation_t allocation;
    if (zcoll_find_allocation(pointer, &allocation) &&
        zcoll_gpu_holds(((const zcoll_cuda_lane_t *)base)->gpu, &allocation))
        return ZCOLL_OK;
    return zcoll_fail(ZCOLL_EINVAL,
                      "the buffers of one call are on different GPUs or CUDA contexts");
}

/* ---- Marks ---- */

static uint64_t mark(zcoll_lane_t *base)
{
    zcoll_cuda_lane_t *lane = (zcoll_cuda_lane_t *)base;
    ZCOLL_VISIT(visit, lane->gpu);
    lane->marks++;
    if (zcoll_lane_check(lane, visit.result) && zcoll_lane_need_stream(lane))
        record(lane, &lane->events[lane->marks % 2], lane->stream);
    return lane->marks;
}

static bool reached(zcoll_lane_t *base, uint64_t mark)
{
    zcoll_cuda_lane_t *lane = (zcoll_cuda_lane_t *)base;
    if (base->fault || mark < lane->reached)
        return !base->fault;
    ZCOLL_VISIT(visit, lane->gpu);
    const cu_result_t result =
        visit.result ? visit.result
                     : zcoll_cu.cuEventQuery(mark ? lane->events[mark % 2] : lane->start);
    if (result == ZCOLL_CUDA_ERROR_NOT_READY || !zcoll_lane_check(lane, result))
        return false;
    lane->reached = mark + 1;
    return true;
}

/* ---- Work ---- */

static void copy(zcoll_lane_t *base, void *to, const void *from, size_t size)
{
    zcoll_cuda_lane_t *lane = (zcoll_cuda_lane_t *)base;
    ZCOLL_VISIT(visit, lane->gpu);
    if (zcoll_loans_hold(lane) && zcoll_lane_check(lane, visit.result) &&
        zcoll_lane_need_stream(lane) && to != from)
        zcoll_lane_check(lane, zcoll_cu.cuMemcpyAsync(zcoll_cu_address(to), zcoll_cu_address(from),
                                                      size, lane->stream));
    zcoll_loans_let_go(lane);
}

static void fold(zcoll_lane_t *base, const zcoll_fold_t *fold)
{
    zcoll_cuda_lane_t *lane = (zcoll_cuda_lane_t *)base;
    const size_t size = fold->count * zcoll_type_size(fold->type);
    if (fold->input_count == 1 && !fold->divisor && fold->type != ZCOLL_BOOL) {
        copy(base, fold->out, fold->inputs[0], size); /* which keeps the bits of every NaN */
        return;
    }
    const size_t pieces = size / ZCOLL_CUDA_PIECE_SIZE + 2; /* either end may be partial */
    const size_t blocks = MIN(zcoll_divide_up(pieces, ZCOLL_CUDA_BLOCK_THREADS), MAX_BLOCKS);
    void *parameters[] = {(void *)fold};
    ZCOLL_VISIT(visit, lane->gpu);
    if (zcoll_loans_hold(lane) && zcoll_lane_check(lane, visit.result) &&
        zcoll_lane_need_stream(lane))
        zcoll_lane_check(lane,
                         zcoll_cu.cuLaunchKernel(lane->gpu->kernels[fold->type], (unsigned)blocks,
                                                 1, 1, ZCOLL_CUDA_BLOCK_THREADS, 1, 1, 0,
                                                 lane->stream, parameters, NULL));
    zcoll_loans_let_go(lane);
}

static void *pin(zcoll_lane_t *base, size_t size)
{
    zcoll_cuda_lane_t *lane = (zcoll_cuda_lane_t *)base;
    ZCOLL_VISIT(visit, lane->gpu);
    return visit.result || zcoll_gpu_take(lane->gpu, ZCOLL_PINNED, size, &lane->resources)
               ? NULL
               : lane->resources->pinned;
}

const zcoll_memory_t zcoll_cuda_memory = {.owns = zcoll_cuda_owns,
                                          .open = open_lane,
                                          .admit = admit,
                                          .close = close_lane,
                                          .mark = mark,
                                          .reached = reached,
                                          .copy = copy,
                                          .fold = fold,
                                          .pin = pin,
                                          .lend = zcoll_cuda_lend,
                                          .borrow = zcoll_cuda_borrow,
                                          .forget = zcoll_cuda_forget};
