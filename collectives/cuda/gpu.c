#include "collectives/cuda/gpu.h"

#include "collectives/cuda/kernels.h"

#define MAX_SPARE_PINNED (256 * ZCOLL_MIB)
#define MIN_PINNED (64 * ZCOLL_KIB)

typedef struct zcoll_neighbour {
    struct zcoll_neighbour *next;
    const zcoll_gpu_t *gpu;
    cu_result_t result;
} neighbour_t;

static pthread_mutex_t gpus_lock = PTHREAD_MUTEX_INITIALIZER;
static zcoll_gpu_t *gpus;

/* ---- Visits ---- */

zcoll_visit_t zcoll_gpu_enter(const zcoll_gpu_t *gpu)
{
    /* In any other mode, our calls would spoil a graph that another thread is capturing. */
    zcoll_visit_t visit = {zcoll_cu.cuCtxPushCurrent_v2(gpu->context),
                           ZCOLL_CU_STREAM_CAPTURE_MODE_RELAXED};
    if (!visit.result)
        zcoll_cu.cuThreadExchangeStreamCaptureMode(&visit.capture_mode);
    return visit;
}

void zcoll_gpu_leave(const zcoll_visit_t *visit)
{
    if (visit->result)
        return;
    zcoll_cu.cuThreadExchangeStreamCaptureMode(&(unsigned){visit->capture_mode});
    zcoll_cu.cuCtxPopCurrent_v2(&(cu_context_t){NULL});
}

/* ---- Contexts ---- */

static cu_result_t describe(zcoll_gpu_t *gpu)
{
    ZCOLL_VISIT(visit, gpu);
    const cu_result_t result = visit.result ? visit.result : zcoll_cu.cuCtxGetDevice(&gpu->device);
    return result ? result : zcoll_cu.cuDeviceGetUuid_v2(&gpu->uuid, gpu->device);
}

static zcoll_status_t refused(cu_result_t result)
{
    return zcoll_fail(ZCOLL_ESYSTEM, "the buffer's CUDA context cannot be used: %s",
                      zcoll_cu_error_name(result));
}

static zcoll_status_t add_gpu(zcoll_gpu_t **added, cu_context_t context, unsigned long long id)
{
    zcoll_gpu_t gpu = {gpus, context, id, .lock = PTHREAD_MUTEX_INITIALIZER};
    const cu_result_t result = describe(&gpu);
    if (result)
        return refused(result);
    if (!(*added = zcoll_duplicate(&gpu, sizeof gpu)))
        return zcoll_out_of_memory();
    gpus = *added;
    return ZCOLL_OK;
}

static zcoll_status_t gpu_of(zcoll_gpu_t **gpu, cu_context_t context)
{
    unsigned long long id;
    const cu_result_t result = zcoll_cu.cuCtxGetId(context, &id);
    if (result)
        return refused(result);
    pthread_mutex_lock(&gpus_lock);
    LL_SEARCH_SCALAR(gpus, *gpu, id, id);
    const zcoll_status_t status = *gpu ? ZCOLL_OK : add_gpu(gpu, context, id);
    pthread_mutex_unlock(&gpus_lock);
    return status;
}

/* Managed memory can be used from any context, and a pool's from any on its GPU. For those the
 * stream decides; a default stream is that of the thread's current context. */
zcoll_status_t zcoll_gpu_for(zcoll_gpu_t **gpu, const void *buffer, cu_stream_t stream)
{
    zcoll_allocation_t allocation;
    int device;
    if (!zcoll_find_allocation(buffer, &allocation) ||
        zcoll_cu.cuDeviceGet(&device, allocation.ordinal))
        return zcoll_fail(ZCOLL_EINVAL, "CUDA cannot say which GPU the buffer is on");
    cu_context_t context = allocation.context, of_stream;
    if ((!context || allocation.managed) && zcoll_cu.cuStreamGetCtx(stream, &of_stream) == 0) {
        ZCOLL_TRY(gpu_of(gpu, of_stream));
        if (allocation.managed || (*gpu)->device == device)
            return ZCOLL_OK;
    }
    /* Never released, as the runtime's own hold on it is not. */
    const cu_result_t result = context ? 0 : zcoll_cu.cuDevicePrimaryCtxRetain(&context, device);
    return result ? refused(result) : gpu_of(gpu, context);
}

/* ---- Streams, events and pinned memory ---- */

static cu_result_t create(zcoll_resource_t *resource)
{
    /* A blocking stream would wait for whatever the program later puts on the default one. */
    if (resource->kind == ZCOLL_STREAM)
        return zcoll_cu.cuStreamCreate(&resource->stream, ZCOLL_CU_STREAM_NON_BLOCKING);
    if (resource->kind == ZCOLL_EVENT)
        return zcoll_cu.cuEventCreate(&resource->event, ZCOLL_CU_EVENT_DISABLE_TIMING);
    return zcoll_cu.cuMemHostAlloc(&resource->pinned, resource->size,
                                   ZCOLL_CU_MEMHOSTALLOC_PORTABLE);
}

/* Powers of two, so that calls of many sizes share few blocks. */
static size_t size_class(size_t size)
{
    size_t rounded = MIN_PINNED;
    while (rounded < size && rounded < MAX_SPARE_PINNED)
        rounded *= 2;
    return MAX(rounded, size);
}

cu_result_t zcoll_gpu_take(zcoll_gpu_t *gpu, zcoll_resource_kind_t kind, size_t size,
                           zcoll_resource_t **taken)
{
    size = kind == ZCOLL_PINNED ? size_class(size) : 0;
    zcoll_resource_t *resource;
    pthread_mutex_lock(&gpu->lock);
    LL_SEARCH_SCALAR(gpu->spare[kind], resource, size, size);
    if (resource) {
        LL_DELETE(gpu->spare[kind], resource);
        gpu->spare_pinned -= size;
    }
    pthread_mutex_unlock(&gpu->lock);
    if (!resource) {
        if (!(resource = malloc(sizeof *resource)))
            return ZCOLL_CUDA_ERROR_OUT_OF_MEMORY;
        *resource = (zcoll_resource_t){.kind = kind, .size = size};
        const cu_result_t result = create(resource);
        if (result) {
            free(resource);
            return result;
        }
    }
    LL_PREPEND(*taken, resource);
    return 0;
}

void zcoll_gpu_give_back(zcoll_gpu_t *gpu, zcoll_resource_t *taken)
{
    zcoll_resource_t *resource, *next;
    LL_FOREACH_SAFE(taken, resource, next) {
        pthread_mutex_lock(&gpu->lock);
        const bool kept = gpu->spare_pinned + resource->size <= MAX_SPARE_PINNED;
        if (kept) {
            gpu->spare_pinned += resource->size;
            LL_PREPEND(gpu->spare[resource->kind], resource);
        }
        pthread_mutex_unlock(&gpu->lock);
        if (!kept) {
            zcoll_cu.cuMemFreeHost(resource->pinned);
            free(resource);
        }
    }
}

/* ---- Kernels and neighbours ---- */

static cu_result_t load_kernels(zcoll_gpu_t *gpu)
{
#define KERNEL_NAME(type, name, math, width) [type] = "zcoll_fold_" #name,
    static const char *const names[ZCOLL_STRUCT] = {ZCOLL_CUDA_KERNELS(KERNEL_NAME)};
    cu_module_t module;
    cu_result_t result = zcoll_cu.cuModuleLoadData(&module, zcoll_cuda_image);
    for (size_t type = 0; type < ZCOLL_STRUCT && !result; type++)
        result = zcoll_cu.cuModuleGetFunction(&gpu->kernels[type], module, names[type]);
    return result;
}

cu_result_t zcoll_gpu_load_kernels(zcoll_gpu_t *gpu)
{
    pthread_mutex_lock(&gpu->lock);
    if (!gpu->tried_kernels)
        gpu->kernels_result = load_kernels(gpu);
    gpu->tried_kernels = true;
    pthread_mutex_unlock(&gpu->lock);
    return gpu->kernels_result;
}

cu_result_t zcoll_gpu_reach(zcoll_gpu_t *gpu, const zcoll_gpu_t *other)
{
    neighbour_t *neighbour;
    pthread_mutex_lock(&gpu->lock);
    LL_SEARCH_SCALAR(gpu->neighbours, neighbour, gpu, other);
    if (!neighbour && (neighbour = malloc(sizeof *neighbour))) {
        const cu_result_t result = zcoll_cu.cuCtxEnablePeerAccess(other->context, 0);
        *neighbour =
            (neighbour_t){gpu->neighbours, other,
                          result == ZCOLL_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? 0 : result};
        gpu->neighbours = neighbour;
    }
    pthread_mutex_unlock(&gpu->lock);
    return neighbour ? neighbour->result : ZCOLL_CUDA_ERROR_OUT_OF_MEMORY;
}

bool zcoll_gpu_holds(const zcoll_gpu_t *gpu, const zcoll_allocation_t *allocation)
{
    int device;
    if (allocation->managed || allocation->context)
        return allocation->managed || allocation->context == gpu->context;
    return zcoll_cu.cuDeviceGet(&device, allocation->ordinal) == 0 && device == gpu->device;
}

bool zcoll_gpu_is_primary(const zcoll_gpu_t *gpu)
{
    cu_context_t primary;
    return zcoll_cu.cuDevicePrimaryCtxRetain(&primary, gpu->device) == 0 && primary == gpu->context;
}
