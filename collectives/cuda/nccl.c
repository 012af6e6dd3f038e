#include "collectives/cuda/nccl.h"

#include "collectives/cuda/lane.h"
#include "collectives/cuda/nccl_api.h"

#include <dlfcn.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>

_Static_assert(sizeof(nccl_id_t) == ZCOLL_NCCL_ID_SIZE, "an id fits its ballot");

static const double LAUNCH_PATIENCE = 1, ABORT_PATIENCE = 2;

struct zcoll_nccl {
    nccl_comm_t comm;
    zcoll_gpu_t *gpu;
    int self, size;
    nccl_result_t error;
    bool launching; /* a thread of NCCL's may yet put a call on its lane */
    bool aborted;
    sem_t must_abort, has_no_launch, is_unowned;
};

static atomic_int aborts;
static _Atomic double last_abort_at;

static struct {
    ZCOLL_NCCL_FUNCTIONS(ZCOLL_CU_POINTER)
    nccl_error_string_t *ncclGetErrorString;
    const char *trouble;
} library;

/* ---- What it may be given ---- */

/* -1 for 16-bit floats, which NCCL rounds at every rank, and for the types that it lacks. */
static int type_of(zcoll_type_t type)
{
    switch (type) {
    case ZCOLL_F32:
        return ZCOLL_ncclFloat32;
    case ZCOLL_F64:
        return ZCOLL_ncclFloat64;
    case ZCOLL_I8:
        return ZCOLL_ncclInt8;
    case ZCOLL_U8:
        return ZCOLL_ncclUint8;
    case ZCOLL_I32:
        return ZCOLL_ncclInt32;
    case ZCOLL_U32:
        return ZCOLL_ncclUint32;
    case ZCOLL_I64:
        return ZCOLL_ncclInt64;
    case ZCOLL_U64:
        return ZCOLL_ncclUint64;
    default:
        return -1;
    }
}

/* Its own average scales before it adds, and it makes no promise about NaN in MIN and MAX. */
static int op_of(zcoll_op_t op, zcoll_type_t type)
{
    if (op == ZCOLL_SUM || op == ZCOLL_AVG)
        return ZCOLL_ncclSum;
    if (op == ZCOLL_PROD)
        return ZCOLL_ncclProd;
    if (type <= ZCOLL_F64 || (op != ZCOLL_MIN && op != ZCOLL_MAX))
        return -1;
    return op == ZCOLL_MIN ? ZCOLL_ncclMin : ZCOLL_ncclMax;
}

bool zcoll_nccl_has(const zcoll_signature_t *signature)
{
    const zcoll_collective_t collective = signature->collective;
    if (signature->count == 0 || signature->flags)
        return false;
    if (collective == ZCOLL_BROADCAST || collective == ZCOLL_ALLGATHER)
        return true;
    return (collective == ZCOLL_ALLREDUCE || collective == ZCOLL_REDUCE ||
            collective == ZCOLL_REDUCE_SCATTER) &&
           type_of(signature->type) >= 0 && op_of(signature->op, signature->type) >= 0;
}

static bool has_output(const zcoll_args_t *args, int self)
{
    return args->signature.collective != ZCOLL_REDUCE || args->peer == self;
}

static bool holds(const zcoll_gpu_t *gpu, const void *buffer, size_t alignment)
{
    zcoll_allocation_t allocation;
    return (uintptr_t)buffer % alignment == 0 && zcoll_find_allocation(buffer, &allocation) &&
           zcoll_gpu_holds(gpu, &allocation);
}

bool zcoll_nccl_reaches(const zcoll_nccl_t *nccl, const zcoll_args_t *args, int self)
{
    if (!args->lane || args->lane->memory != &zcoll_cuda_memory ||
        (args->extras && args->extras->tensors))
        return false;
    zcoll_gpu_t *gpu = ((zcoll_cuda_lane_t *)args->lane)->gpu;
    const size_t alignment =
        zcoll_traits[args->signature.collective].reduces ? args->element_size : 1;
    ZCOLL_VISIT(visit, gpu);
    return !visit.result && (nccl ? nccl->gpu == gpu : zcoll_gpu_is_primary(gpu)) &&
           holds(gpu, args->send, alignment) &&
           (!has_output(args, self) || holds(gpu, args->recv, alignment)) &&
           (args->signature.op != ZCOLL_AVG ||
            zcoll_lane_has_kernels((zcoll_cuda_lane_t *)args->lane));
}

uint64_t zcoll_nccl_gpu_of(const zcoll_lane_t *lane)
{
    const cu_uuid_t *uuid = &((const zcoll_cuda_lane_t *)lane)->gpu->uuid;
    return zcoll_hash(uuid, sizeof *uuid, 0);
}

/* ---- Aborting ---- */

static void await(sem_t *event)
{
    while (sem_wait(event) != 0)
        continue;
}

static bool launches_in_time(zcoll_nccl_t *nccl)
{
    const double deadline = zcoll_now() + LAUNCH_PATIENCE;
    const char *trouble;
    while (!zcoll_nccl_ready(nccl, &trouble) && !trouble) {
        if (zcoll_now() > deadline)
            return false;
        poll(NULL, 0, 1);
    }
    return true;
}

/* ncclCommAbort() ends kernels at once, but returns only when the host's other ranks have aborted
 * too. Hence this thread. Once it is called, only its return shows that no launch is to come. */
static void *abort_when_told(void *argument)
{
    zcoll_nccl_t *nccl = argument;
    await(&nccl->must_abort);
    if (!nccl->launching || launches_in_time(nccl))
        sem_post(&nccl->has_no_launch);
    if (nccl->comm) {
        ZCOLL_VISIT(visit, nccl->gpu);
        library.ncclCommAbort(nccl->comm);
    }
    sem_post(&nccl->has_no_launch);
    await(&nccl->is_unowned);
    free(nccl);
    aborts--;
    return NULL;
}

/* With the communicator, since an abort has no way to fail. */
static bool start_aborter(zcoll_nccl_t *nccl)
{
    sem_init(&nccl->must_abort, 0, 0);
    sem_init(&nccl->has_no_launch, 0, 0);
    sem_init(&nccl->is_unowned, 0, 0);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const bool started = pthread_create(&thread, NULL, abort_when_told, nccl) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

void zcoll_nccl_abort(zcoll_nccl_t *nccl)
{
    if (!nccl || nccl->aborted)
        return;
    nccl->aborted = true;
    last_abort_at = zcoll_now();
    aborts++;
    sem_post(&nccl->must_abort);
}

void zcoll_nccl_free(zcoll_nccl_t **nccl)
{
    if (!*nccl)
        return;
    zcoll_nccl_abort(*nccl);
    await(&(*nccl)->has_no_launch);
    sem_post(&(*nccl)->is_unowned);
    *nccl = NULL;
}

void zcoll_nccl_await_aborts(void)
{
    while (aborts && zcoll_now() < last_abort_at + ABORT_PATIENCE)
        poll(NULL, 0, 1);
}

/* ---- Setting up ---- */

/* A copy that the program has loaded, as PyTorch does, is found first. */
static void load(void)
{
    void *handle = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_LOCAL);
    if (!handle) {
        library.trouble = "libnccl.so.2 cannot be loaded";
        return;
    }
    bool whole = (library.ncclGetErrorString = dlsym(handle, "ncclGetErrorString"));
#define FIND(name, ...) whole &= (library.name = dlsym(handle, #name)) != NULL;
    ZCOLL_NCCL_FUNCTIONS(FIND)
    int version;
    if (!whole || library.ncclGetVersion(&version) || version < ZCOLL_NCCL_OLDEST)
        library.trouble = "its version is older than 2.18";
    else
        (void)atexit(zcoll_nccl_await_aborts);
}

const char *zcoll_nccl_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return library.trouble;
}

static const char *trouble_of(nccl_result_t result)
{
    return result && result != ZCOLL_ncclInProgress ? library.ncclGetErrorString(result) : NULL;
}

const char *zcoll_nccl_make_id(const zcoll_lane_t *lane, uint8_t id[ZCOLL_NCCL_ID_SIZE])
{
    ZCOLL_VISIT(visit, ((const zcoll_cuda_lane_t *)lane)->gpu);
    return trouble_of(library.ncclGetUniqueId((nccl_id_t *)id));
}

const char *zcoll_nccl_connect(zcoll_nccl_t **nccl, const zcoll_lane_t *lane,
                               const uint8_t id[ZCOLL_NCCL_ID_SIZE], int self, int size)
{
    if (!(*nccl = malloc(sizeof **nccl)))
        return "out of memory";
    **nccl =
        (zcoll_nccl_t){.gpu = ((const zcoll_cuda_lane_t *)lane)->gpu, .self = self, .size = size};
    if (!start_aborter(*nccl)) {
        free(*nccl);
        *nccl = NULL;
        return "no thread can be started for it";
    }
    const int unset = ZCOLL_NCCL_CONFIG_UNDEF_INT;
    nccl_config_t config = {.size = sizeof config,
                            .magic = ZCOLL_NCCL_MAGIC,
                            .version = ZCOLL_NCCL_CONFIG_VERSION,
                            .blocking = 0,
                            .cgaClusterSize = unset,
                            .minCTAs = unset,
                            .maxCTAs = unset};
    ZCOLL_VISIT(visit, (*nccl)->gpu);
    return trouble_of(library.ncclCommInitRankConfig(&(*nccl)->comm, size, *(const nccl_id_t *)id,
                                                     self, &config));
}

bool zcoll_nccl_ready(zcoll_nccl_t *nccl, const char **trouble)
{
    ZCOLL_VISIT(visit, nccl->gpu);
    nccl_result_t state = nccl->error;
    const nccl_result_t result = state ? 0 : library.ncclCommGetAsyncError(nccl->comm, &state);
    *trouble = trouble_of(result ? result : state);
    return !result && !state;
}

/* ---- Calls ---- */

static nccl_result_t start(nccl_comm_t comm, const zcoll_args_t *args, cu_stream_t stream)
{
    const size_t count = args->count, size = count * args->element_size;
    const unsigned type = (unsigned)type_of(args->type);
    const unsigned op = (unsigned)op_of(args->signature.op, args->type);
    const void *send = args->send;
    void *recv = args->recv;
    switch (args->signature.collective) {
    case ZCOLL_ALLREDUCE:
        return library.ncclAllReduce(send, recv, count, type, op, comm, stream);
    case ZCOLL_REDUCE:
        return library.ncclReduce(send, recv, count, type, op, args->peer, comm, stream);
    case ZCOLL_REDUCE_SCATTER:
        return library.ncclReduceScatter(send, recv, count, type, op, comm, stream);
    case ZCOLL_BROADCAST:
        return library.ncclBroadcast(recv, recv, size, ZCOLL_ncclUint8, args->peer, comm, stream);
    default:
        return library.ncclAllGather(send, recv, size, ZCOLL_ncclUint8, comm, stream);
    }
}

void zcoll_nccl_start(zcoll_nccl_t *nccl, const zcoll_args_t *args)
{
    zcoll_cuda_lane_t *lane = (zcoll_cuda_lane_t *)args->lane;
    ZCOLL_VISIT(visit, lane->gpu);
    if (!zcoll_lane_check(lane, visit.result) || !zcoll_lane_need_stream(lane))
        return;
    nccl->launching = true;
    const nccl_result_t result = start(nccl->comm, args, lane->stream);
    nccl->error = result == ZCOLL_ncclInProgress ? 0 : result;
}

void zcoll_nccl_complete(zcoll_nccl_t *nccl, const zcoll_args_t *args)
{
    nccl->launching = false;
    if (args->signature.op == ZCOLL_AVG && has_output(args, nccl->self))
        zcoll_cuda_memory.fold(args->lane, &(zcoll_fold_t){.inputs = {args->recv},
                                                           .input_count = 1,
                                                           .out = args->recv,
                                                           .count = args->count,
                                                           .type = args->type,
                                                           .op = ZCOLL_AVG,
                                                           .divisor = nccl->size});
}
