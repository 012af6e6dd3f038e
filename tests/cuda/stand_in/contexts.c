#include "tests/cuda/stand_in/state.h"

#include <stdio.h>
#include <unistd.h>

stand_in_controls_t stand_in_controls;
pthread_mutex_t big_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static _Atomic pid_t initialised_in;
static struct CUctx_st contexts[GPUS] = {{.gpu = 0}, {.gpu = 1}, {.gpu = 2}, {.gpu = 3}};

static _Thread_local cu_context_t stack[8];
static _Thread_local size_t depth;
static _Thread_local unsigned capture_mode;

void misuse(const char *what)
{
    fprintf(stderr, "CUDA stand-in: %s\n", what);
    abort();
}

void *new_object(size_t size)
{
    void *object = calloc(1, size);
    if (!object)
        misuse("out of memory");
    stand_in_controls.objects++;
    return object;
}

bool is_initialised(void)
{
    return initialised_in == getpid();
}

cu_context_t current_context(void)
{
    return depth ? stack[depth - 1] : NULL;
}

cu_result_t cuInit(unsigned flags)
{
    REQUIRE(flags == 0, INVALID_VALUE);
    REQUIRE(!initialised_in || is_initialised(), NOT_INITIALIZED);
    initialised_in = getpid();
    return 0;
}

cu_result_t cuGetErrorName(cu_result_t error, const char **name)
{
#define NAME_IF_EQUAL(constant, value)                                                             \
    if (error == (value) && strstr(#constant, "ERROR"))                                            \
        *name = #constant;
    *name = NULL;
    ZCOLL_CU_CONSTANTS(NAME_IF_EQUAL)
    TEST_CU_CONSTANTS(NAME_IF_EQUAL)
    REQUIRE(*name, INVALID_VALUE);
    return 0;
}

/* ---- GPUs. A handle differs from its ordinal, so that one cannot pass for the other. ---- */

enum { FIRST_HANDLE = 100 };

#define REQUIRE_GPU(device)                                                                        \
    REQUIRE((device) >= FIRST_HANDLE && (device) < FIRST_HANDLE + GPUS, INVALID_DEVICE)

cu_result_t cuDeviceGetCount(int *count)
{
    REQUIRE(is_initialised(), NOT_INITIALIZED);
    *count = GPUS;
    return 0;
}

cu_result_t cuDeviceGet(int *device, int ordinal)
{
    REQUIRE(is_initialised(), NOT_INITIALIZED);
    *device = FIRST_HANDLE + ordinal;
    REQUIRE_GPU(*device);
    return 0;
}

cu_result_t cuDeviceGetName(char *name, int capacity, int device)
{
    REQUIRE_GPU(device);
    snprintf(name, (size_t)capacity, "a stand-in on host memory, not a GPU");
    return 0;
}

cu_result_t cuDeviceGetUuid_v2(cu_uuid_t *uuid, int device)
{
    REQUIRE_GPU(device);
    *uuid = (cu_uuid_t){"stand-in"};
    uuid->bytes[sizeof uuid->bytes - 1] = (char)device;
    return 0;
}

/* ---- Contexts ---- */

cu_result_t cuDevicePrimaryCtxRetain(cu_context_t *context, int device)
{
    LOCKED;
    REQUIRE_GPU(device);
    *context = &contexts[device - FIRST_HANDLE];
    (*context)->retained = true;
    return 0;
}

cu_result_t cuCtxPushCurrent_v2(cu_context_t context)
{
    LOCKED;
    REQUIRE(context && context->retained, INVALID_CONTEXT);
    if (depth == ZCOLL_COUNT(stack))
        misuse("contexts are pushed and not popped");
    stack[depth++] = context;
    return 0;
}

cu_result_t cuCtxPopCurrent_v2(cu_context_t *context)
{
    if (!depth)
        misuse("a context was popped that was not pushed");
    *context = stack[--depth];
    return 0;
}

cu_result_t cuCtxSetCurrent(cu_context_t context)
{
    depth -= depth > 0;
    return context ? cuCtxPushCurrent_v2(context) : 0;
}

cu_result_t cuCtxGetCurrent(cu_context_t *context)
{
    *context = current_context();
    return 0;
}

cu_result_t cuCtxGetDevice(int *device)
{
    REQUIRE(current_context(), INVALID_CONTEXT);
    *device = FIRST_HANDLE + current_context()->gpu;
    return 0;
}

cu_result_t cuCtxGetId(cu_context_t context, unsigned long long *id)
{
    REQUIRE(context, INVALID_CONTEXT);
    *id = (unsigned)context->gpu + 1;
    return 0;
}

cu_result_t cuCtxEnablePeerAccess(cu_context_t peer, unsigned flags)
{
    LOCKED_IN_CONTEXT;
    REQUIRE(flags == 0, INVALID_VALUE);
    REQUIRE(peer && peer != current_context(), INVALID_CONTEXT);
    REQUIRE(!stand_in_controls.no_peer_access, PEER_ACCESS_UNSUPPORTED);
    if (current_context()->reads_peer[peer->gpu])
        return ZCOLL_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    current_context()->reads_peer[peer->gpu] = true;
    return 0;
}

cu_result_t cuThreadExchangeStreamCaptureMode(unsigned *mode)
{
    const unsigned previous = capture_mode;
    capture_mode = *mode;
    *mode = previous;
    return 0;
}
