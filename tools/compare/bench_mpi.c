/* The benchmark's backend for MPI, and its main(). MPI's default handler ends the job on errors. */
#include "../cli/arguments.h"
#include "../cli/bench_backend.h"
#include "../cli/bench_sweep.h"

#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* MPI has no grouped call. Tensors below this size go faster packed into one. */
enum { PACKED_TENSOR_BYTES = 16 << 10 };

/* An extension. Without it, bfloat16 can only be moved. */
#ifdef MPIX_BFLOAT16
#define BFLOAT16 MPIX_BFLOAT16
#else
#define BFLOAT16 MPI_UINT16_T
#endif

static int rank, ranks;

static struct {
    MPI_Datatype type;
    MPI_Op op;
    size_t element_size;
    const void *send; /* or MPI_IN_PLACE */
    void *recv;
    int *counts, *starts;
    char *packed;
} prepared;

static char *discovered;

/* Makes a collective call in its blocking or its nonblocking form. */
#define COLLECTIVE(call, blocking, nonblocking, ...)                                               \
    do {                                                                                           \
        MPI_Request request;                                                                       \
        if ((call)->async) {                                                                       \
            nonblocking(__VA_ARGS__, &request);                                                    \
            MPI_Wait(&request, MPI_STATUS_IGNORE);                                                 \
        } else {                                                                                   \
            blocking(__VA_ARGS__);                                                                 \
        }                                                                                          \
    } while (0)

backend_t backend_open(const bench_options_t *options)
{
    static char library[MPI_MAX_LIBRARY_VERSION_STRING];
    (void)options;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    prepared.counts = allocate((size_t)ranks, sizeof(int));
    prepared.starts = allocate((size_t)ranks + 1, sizeof(int));

    int length;
    MPI_Get_library_version(library, &length);
    library[strcspn(library, ",\n")] = '\0';
    return (backend_t){.library = library, .rank = rank, .size = ranks, .reduces_to_front = true};
}

void backend_close(void)
{
    MPI_Finalize();
}

void *backend_alloc(size_t size)
{
    void *buffer;
    MPI_Alloc_mem((MPI_Aint)size, MPI_INFO_NULL, &buffer);
    return buffer;
}

void backend_free(void *buffer)
{
    MPI_Free_mem(buffer);
}

static MPI_Datatype mpi_type(zcoll_type_t type)
{
    const MPI_Datatype types[TYPE_COUNT] = {
        [ZCOLL_F16] = MPI_UINT16_T, [ZCOLL_BF16] = BFLOAT16,    [ZCOLL_F32] = MPI_FLOAT,
        [ZCOLL_F64] = MPI_DOUBLE,   [ZCOLL_I8] = MPI_INT8_T,    [ZCOLL_U8] = MPI_UINT8_T,
        [ZCOLL_I16] = MPI_INT16_T,  [ZCOLL_U16] = MPI_UINT16_T, [ZCOLL_I32] = MPI_INT32_T,
        [ZCOLL_U32] = MPI_UINT32_T, [ZCOLL_I64] = MPI_INT64_T,  [ZCOLL_U64] = MPI_UINT64_T,
        [ZCOLL_BOOL] = MPI_UINT8_T,
    };
    return types[type];
}

static MPI_Op mpi_op(zcoll_op_t op, zcoll_type_t type)
{
    const MPI_Op ops[OP_COUNT] = {
        [ZCOLL_SUM] = type == ZCOLL_BOOL ? MPI_BOR : MPI_SUM,
        [ZCOLL_PROD] = MPI_PROD,
        [ZCOLL_MIN] = MPI_MIN,
        [ZCOLL_MAX] = MPI_MAX,
        [ZCOLL_AVG] = MPI_OP_NULL,
        [ZCOLL_AND] = MPI_BAND,
        [ZCOLL_OR] = MPI_BOR,
        [ZCOLL_XOR] = MPI_BXOR,
    };
    return ops[op];
}

/* Returns the total. */
static size_t accumulate_starts(void)
{
    for (int i = 0; i < ranks; i++)
        prepared.starts[i + 1] = prepared.starts[i] + prepared.counts[i];
    return (size_t)prepared.starts[ranks];
}

static const char *refusal(const bench_call_t *call)
{
    if (has_trait(call->collective, REDUCES) && call->op == ZCOLL_AVG)
        return "MPI has no average";
    if (has_trait(call->collective, REDUCES) && type_infos[call->type].precision &&
        mpi_type(call->type) == MPI_UINT16_T)
        return "this MPI does not reduce such floats";

    size_t largest = call->count;
    if (has_trait(call->collective, INPUT_BLOCKS | OUTPUT_BLOCKS)) {
        largest = 0;
        for (int i = 0; i < ranks; i++)
            largest += call->counts[i];
    }
    return largest > INT_MAX ? "MPI counts are ints" : NULL;
}

const char *backend_prepare(const bench_call_t *call)
{
    if (refusal(call))
        return refusal(call);
    prepared.type = mpi_type(call->type);
    prepared.op = mpi_op(call->op, call->type);
    prepared.element_size = type_infos[call->type].size;

    prepared.send = call->send;
    prepared.recv = call->recv;
    const bool rooted = has_trait(call->collective, FROM_ROOT | TO_ROOT);
    if (call->in_place && (!rooted || rank == call->root)) {
        if (call->collective == SCATTER || call->collective == SCATTERV)
            prepared.recv = MPI_IN_PLACE;
        else
            prepared.send = MPI_IN_PLACE;
    }

    if (has_trait(call->collective, UNEVEN)) {
        for (int i = 0; i < ranks; i++)
            prepared.counts[i] = (int)call->counts[i];
        accumulate_starts();
    }

    free(prepared.packed);
    prepared.packed = NULL;
    if (call->tensor_count > 1 &&
        call->count * prepared.element_size / call->tensor_count < PACKED_TENSOR_BYTES)
        prepared.packed = allocate(call->count, prepared.element_size);
    return NULL;
}

static void exchange_tensor(const bench_call_t *call, const void *send, void *recv, size_t count)
{
    if (call->collective == BROADCAST_GROUPED)
        COLLECTIVE(call, MPI_Bcast, MPI_Ibcast, recv, (int)count, prepared.type, call->root,
                   MPI_COMM_WORLD);
    else
        COLLECTIVE(call, MPI_Allreduce, MPI_Iallreduce, send == recv ? MPI_IN_PLACE : send, recv,
                   (int)count, prepared.type, prepared.op, MPI_COMM_WORLD);
}

static void exchange_tensors(const bench_call_t *call)
{
    const zcoll_tensor_t *end = call->tensors + call->tensor_count;
    if (!prepared.packed) {
        for (const zcoll_tensor_t *tensor = call->tensors; tensor < end; tensor++)
            exchange_tensor(call, tensor->send, tensor->recv, tensor->count);
        return;
    }
    const bool sends = call->collective == ALLREDUCE_GROUPED || rank == call->root;
    const bool receives = call->collective == ALLREDUCE_GROUPED || rank != call->root;
    char *next = prepared.packed;
    for (const zcoll_tensor_t *tensor = call->tensors; sends && tensor < end; tensor++)
        next = mempcpy(next, tensor->send, tensor->count * prepared.element_size);
    exchange_tensor(call, prepared.packed, prepared.packed, call->count);
    next = prepared.packed;
    for (const zcoll_tensor_t *tensor = call->tensors; receives && tensor < end; tensor++) {
        memcpy(tensor->recv, next, tensor->count * prepared.element_size);
        next += tensor->count * prepared.element_size;
    }
}

static void discover(const bench_call_t *call)
{
    const int count = (int)call->count;
    free(discovered);
    COLLECTIVE(call, MPI_Allgather, MPI_Iallgather, &count, 1, MPI_INT, prepared.counts, 1, MPI_INT,
               MPI_COMM_WORLD);
    discovered = malloc(accumulate_starts() * prepared.element_size + 1);
    if (!discovered)
        fail("out of memory for the gathered blocks");
    COLLECTIVE(call, MPI_Allgatherv, MPI_Iallgatherv, call->send, count, prepared.type, discovered,
               prepared.counts, prepared.starts, prepared.type, MPI_COMM_WORLD);
}

static void pass_to_next(const bench_call_t *call)
{
    const int count = (int)call->count;
    const int previous = rank > 0 ? rank - 1 : ranks - 1;
    const int next = rank + 1 < ranks ? rank + 1 : 0;
    if (!call->async) {
        MPI_Sendrecv(call->send, count, prepared.type, next, 0, call->recv, count, prepared.type,
                     previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        return;
    }
    MPI_Request receive, send;
    MPI_Irecv(call->recv, count, prepared.type, previous, 0, MPI_COMM_WORLD, &receive);
    MPI_Isend(call->send, count, prepared.type, next, 0, MPI_COMM_WORLD, &send);
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
}

void backend_call(const bench_call_t *call)
{
    const void *send = prepared.send;
    void *recv = prepared.recv;
    const int count = (int)call->count;
    const int *counts = prepared.counts;
    const int *starts = prepared.starts;
    const int root = call->root;
    MPI_Datatype type = prepared.type;
    MPI_Op op = prepared.op;
    MPI_Comm world = MPI_COMM_WORLD;

    switch (call->collective) {
    case ALLREDUCE:
        COLLECTIVE(call, MPI_Allreduce, MPI_Iallreduce, send, recv, count, type, op, world);
        break;
    case REDUCE:
        COLLECTIVE(call, MPI_Reduce, MPI_Ireduce, send, recv, count, type, op, root, world);
        break;
    case BROADCAST:
        COLLECTIVE(call, MPI_Bcast, MPI_Ibcast, recv, count, type, root, world);
        break;
    case BARRIER:
        COLLECTIVE(call, MPI_Barrier, MPI_Ibarrier, world);
        break;
    case ALLGATHER:
        COLLECTIVE(call, MPI_Allgather, MPI_Iallgather, send, count, type, recv, count, type,
                   world);
        break;
    case ALLGATHERV:
        COLLECTIVE(call, MPI_Allgatherv, MPI_Iallgatherv, send, count, type, recv, counts, starts,
                   type, world);
        break;
    case ALLGATHER_DISCOVER:
        discover(call);
        break;
    case REDUCE_SCATTER:
        COLLECTIVE(call, MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, send, recv, count,
                   type, op, world);
        break;
    case REDUCE_SCATTERV:
        COLLECTIVE(call, MPI_Reduce_scatter, MPI_Ireduce_scatter, send, recv, counts, type, op,
                   world);
        break;
    case GATHER:
        COLLECTIVE(call, MPI_Gather, MPI_Igather, send, count, type, recv, count, type, root,
                   world);
        break;
    case GATHERV:
        COLLECTIVE(call, MPI_Gatherv, MPI_Igatherv, send, count, type, recv, counts, starts, type,
                   root, world);
        break;
    case SCATTER:
        COLLECTIVE(call, MPI_Scatter, MPI_Iscatter, send, count, type, recv, count, type, root,
                   world);
        break;
    case SCATTERV:
        COLLECTIVE(call, MPI_Scatterv, MPI_Iscatterv, send, counts, starts, type, recv, count, type,
                   root, world);
        break;
    case ALLTOALL:
        COLLECTIVE(call, MPI_Alltoall, MPI_Ialltoall, send, count, type, recv, count, type, world);
        break;
    case ALLTOALLV:
        COLLECTIVE(call, MPI_Alltoallv, MPI_Ialltoallv, send, counts, starts, type, recv, counts,
                   starts, type, world);
        break;
    case SENDRECV:
        pass_to_next(call);
        break;
    default:
        exchange_tensors(call);
    }
}

void backend_collect(const bench_call_t *call)
{
    if (call->collective == ALLGATHER_DISCOVER)
        memcpy(call->recv, discovered, (size_t)prepared.starts[ranks] * prepared.element_size);
}

void backend_barrier(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
}

double backend_combine(double value, zcoll_op_t op)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, mpi_op(op, ZCOLL_F64), MPI_COMM_WORLD);
    return value;
}

int main(int argc, char **argv)
{
    snprintf(command_name, sizeof command_name, "bench_mpi");
    bench_options_t options;
    bench_options_parse(&options, argc, argv);
    return bench_sweep(&options);
}
