/* NCCL for ranks on one host, on the driver's stand-in. Like the real one it connects in the
 * background, and its work holds a stream until every rank has joined in, or until it is aborted.
 * An abort then waits for every other live rank to abort.
 * A communicator is a memfd of rank 0, with a slot for each rank's input. */
#include "collectives/cuda/nccl_api.h"
#include "tests/cuda/stand_in/state.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

ZCOLL_NCCL_FUNCTIONS(DECLARE)
EXPORTED nccl_error_string_t ncclGetErrorString;
EXPORTED nccl_controls_t nccl_stand_in_controls;

enum { SYSTEM_ERROR = 2, INVALID_USAGE = 5, SLOT_SIZE = 1 << 20 };

typedef struct {
    atomic_int joined, arrivals;
    _Alignas(8) char slots[GPUS][SLOT_SIZE];
} shared_t;

typedef enum { REDUCES, SCATTERS, BROADCASTS, GATHERS } kind_t;

typedef struct {
    kind_t kind;
    const char *send;
    char *recv; /* or NULL */
    size_t count;
    unsigned type, op;
    int root;
    cu_stream_t stream;
} call_t;

struct ncclComm {
    shared_t *shared;
    cu_context_t context;
    int file; /* locked, shared, until this rank aborts or dies */
    int rank, size, meetings;
    call_t call;
    bool must_launch;
    atomic_bool aborted, running;
    atomic_uint error;
};

static void nap(void)
{
    nanosleep(&(struct timespec){0, 100000}, NULL);
}

/* ---- Communicators ---- */

const char *ncclGetErrorString(nccl_result_t result)
{
    return result == SYSTEM_ERROR ? "unhandled system error" : "invalid usage";
}

nccl_result_t ncclGetVersion(int *version)
{
    *version = nccl_stand_in_controls.is_old ? 21204 : 22809;
    return 0;
}

nccl_result_t ncclGetUniqueId(nccl_id_t *id)
{
    const int file = memfd_create("nccl", MFD_CLOEXEC);
    memset(id, 0xee, sizeof *id);
    snprintf(id->internal, sizeof id->internal, "/proc/%d/fd/%d", getpid(), file);
    return file < 0 || ftruncate(file, sizeof(shared_t)) ? SYSTEM_ERROR : 0;
}

nccl_result_t ncclCommInitRankConfig(nccl_comm_t *comm, int size, nccl_id_t id, int rank,
                                     void *any_config)
{
    const nccl_config_t *config = any_config;
    cu_context_t context;
    cuCtxGetCurrent(&context);
    if (!context || config->magic != ZCOLL_NCCL_MAGIC || config->blocking || size > GPUS ||
        (uint8_t)id.internal[sizeof id - 1] != 0xee)
        return INVALID_USAGE;
    const int file = open(id.internal, O_RDWR | O_CLOEXEC);
    shared_t *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED || flock(file, LOCK_SH) || !(*comm = malloc(sizeof **comm)))
        return SYSTEM_ERROR;
    **comm = (struct ncclComm){
        .shared = shared, .context = context, .file = file, .rank = rank, .size = size};
    nccl_stand_in_controls.communicators++;
    if (nccl_stand_in_controls.fails_to_connect)
        (*comm)->error = SYSTEM_ERROR;
    else if (!nccl_stand_in_controls.never_connects)
        shared->joined++;
    return ZCOLL_ncclInProgress;
}

static void launch(nccl_comm_t comm);

nccl_result_t ncclCommAbort(nccl_comm_t comm)
{
    comm->aborted = true;
    nccl_stand_in_controls.aborts++;
    flock(comm->file, LOCK_UN);
    flock(comm->file, LOCK_EX);
    flock(comm->file, LOCK_UN);
    close(comm->file);
    launch(comm); /* as late as it could ever be */
    while (comm->running)
        nap();
    munmap(comm->shared, sizeof(shared_t));
    free(comm);
    nccl_stand_in_controls.communicators--;
    return 0;
}

/* ---- A call's work, on its stream ---- */

static bool meet(nccl_comm_t comm)
{
    comm->meetings++;
    comm->shared->arrivals += !nccl_stand_in_controls.stalls;
    while (!comm->aborted && comm->shared->arrivals < comm->meetings * comm->size)
        nap();
    return !comm->aborted;
}

#define COMBINE(code, element, wrapping)                                                           \
    case ZCOLL_nccl##code:                                                                         \
        for (size_t i = 0; i < call->count; i++) {                                                 \
            const element a = ((element *)into)[i], b = ((const element *)next)[i];                \
            ((element *)into)[i] = call->op == ZCOLL_ncclSum    ? (element)((wrapping)a + b)       \
                                   : call->op == ZCOLL_ncclProd ? (element)((wrapping)a * b)       \
                                   : (a < b) == (call->op == ZCOLL_ncclMin) ? a                    \
                                                                            : b;                   \
        }                                                                                          \
        break;

static void combine(const call_t *call, void *into, const void *next)
{
    switch (call->type) {
        COMBINE(Int8, int8_t, int)
        COMBINE(Uint8, uint8_t, int)
        COMBINE(Int32, int32_t, uint32_t)
        COMBINE(Uint32, uint32_t, uint32_t)
        COMBINE(Int64, int64_t, uint64_t)
        COMBINE(Uint64, uint64_t, uint64_t)
        COMBINE(Float32, float, float)
        COMBINE(Float64, double, double)
    default:
        abort();
    }
}

static void write_output(nccl_comm_t comm, size_t block)
{
    const call_t *call = &comm->call;
    const size_t at = call->kind == SCATTERS ? block * (size_t)comm->rank : 0;
    char *out = stand_in_reach(comm->context, call->recv,
                               block * (call->kind == GATHERS ? (size_t)comm->size : 1));
    for (int rank = 0; rank < comm->size; rank++) {
        const char *slot = comm->shared->slots[rank] + at;
        if (call->kind == GATHERS)
            memcpy(out + block * (size_t)rank, slot, block);
        else if (rank == (call->kind == BROADCASTS ? call->root : 0))
            memcpy(out, slot, block);
        else if (call->kind != BROADCASTS)
            combine(call, out, slot);
    }
}

static void work(void *argument)
{
    static const size_t widths[] = {1, 1, 4, 4, 8, 8, 2, 4, 8};
    nccl_comm_t comm = argument;
    const call_t *call = &comm->call;
    const size_t block = call->count * widths[call->type];
    const size_t size = block * (call->kind == SCATTERS ? (size_t)comm->size : 1);
    if (size > SLOT_SIZE)
        abort();
    memcpy(comm->shared->slots[comm->rank], stand_in_reach(comm->context, call->send, size), size);
    if (nccl_stand_in_controls.fails) {
        comm->error = SYSTEM_ERROR;
    } else if (meet(comm)) {
        if (call->recv)
            write_output(comm, block);
        meet(comm);
    }
    comm->running = false;
}

/* ---- Calls. One reaches its stream only when the communicator is next asked. ---- */

static void launch(nccl_comm_t comm)
{
    if (!comm->must_launch)
        return;
    comm->must_launch = false;
    comm->running = true;
    if (cuLaunchHostFunc(comm->call.stream, work, comm))
        abort();
}

nccl_result_t ncclCommGetAsyncError(nccl_comm_t comm, nccl_result_t *state)
{
    *state = comm->error                                              ? comm->error
             : comm->must_launch || comm->shared->joined < comm->size ? ZCOLL_ncclInProgress
                                                                      : 0;
    if (!nccl_stand_in_controls.launches_late)
        launch(comm);
    return 0;
}

static nccl_result_t start(nccl_comm_t comm, call_t call)
{
    if (comm->must_launch || comm->running || comm->shared->joined < comm->size)
        return INVALID_USAGE;
    comm->call = call;
    comm->must_launch = true;
    nccl_stand_in_controls.calls++;
    return ZCOLL_ncclInProgress;
}

nccl_result_t ncclAllReduce(const void *send, void *recv, size_t count, unsigned type, unsigned op,
                            nccl_comm_t comm, cu_stream_t stream)
{
    return start(comm, (call_t){REDUCES, send, recv, count, type, op, 0, stream});
}

nccl_result_t ncclReduce(const void *send, void *recv, size_t count, unsigned type, unsigned op,
                         int root, nccl_comm_t comm, cu_stream_t stream)
{
    return ncclAllReduce(send, root == comm->rank ? recv : NULL, count, type, op, comm, stream);
}

nccl_result_t ncclReduceScatter(const void *send, void *recv, size_t count, unsigned type,
                                unsigned op, nccl_comm_t comm, cu_stream_t stream)
{
    return start(comm, (call_t){SCATTERS, send, recv, count, type, op, 0, stream});
}

nccl_result_t ncclBroadcast(const void *send, void *recv, size_t count, unsigned type, int root,
                            nccl_comm_t comm, cu_stream_t stream)
{
    return start(comm, (call_t){BROADCASTS, send, recv, count, type, 0, root, stream});
}

nccl_result_t ncclAllGather(const void *send, void *recv, size_t count, unsigned type,
                            nccl_comm_t comm, cu_stream_t stream)
{
    return start(comm, (call_t){GATHERS, send, recv, count, type, 0, 0, stream});
}
