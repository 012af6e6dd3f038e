#include "bench_names.h"

const collective_info_t collective_infos[COLLECTIVE_COUNT] = {
    [ALLREDUCE] = {"allreduce", REDUCES},
    [REDUCE] = {"reduce", REDUCES | TO_ROOT},
    [BROADCAST] = {"broadcast", FROM_ROOT | ONE_BUFFER},
    [BARRIER] = {"barrier", TWO_BUFFERS},
    [ALLGATHER] = {"allgather", OUTPUT_BLOCKS},
    [ALLGATHERV] = {"allgatherv", OUTPUT_BLOCKS | UNEVEN},
    [ALLGATHER_DISCOVER] = {"allgather_discover", OUTPUT_BLOCKS | UNEVEN | TWO_BUFFERS},
    [REDUCE_SCATTER] = {"reduce_scatter", REDUCES | INPUT_BLOCKS},
    [REDUCE_SCATTERV] = {"reduce_scatterv", REDUCES | INPUT_BLOCKS | UNEVEN},
    [GATHER] = {"gather", TO_ROOT | OUTPUT_BLOCKS},
    [GATHERV] = {"gatherv", TO_ROOT | OUTPUT_BLOCKS | UNEVEN},
    [SCATTER] = {"scatter", FROM_ROOT | INPUT_BLOCKS},
    [SCATTERV] = {"scatterv", FROM_ROOT | INPUT_BLOCKS | UNEVEN},
    [ALLTOALL] = {"alltoall", INPUT_BLOCKS | OUTPUT_BLOCKS},
    [ALLTOALLV] = {"alltoallv", INPUT_BLOCKS | OUTPUT_BLOCKS | UNEVEN},
    [SENDRECV] = {"sendrecv", TWO_BUFFERS},
    [ALLREDUCE_GROUPED] = {"allreduce_grouped", REDUCES | GROUPED},
    [BROADCAST_GROUPED] = {"broadcast_grouped", FROM_ROOT | ONE_BUFFER | GROUPED},
};

const type_info_t type_infos[TYPE_COUNT] = {
    [ZCOLL_F16] = {"float16", 2, 11, true}, [ZCOLL_BF16] = {"bfloat16", 2, 8, true},
    [ZCOLL_F32] = {"float32", 4, 24, true}, [ZCOLL_F64] = {"float64", 8, 53, true},
    [ZCOLL_I8] = {"int8", 1, 0, true},      [ZCOLL_U8] = {"uint8", 1, 0, false},
    [ZCOLL_I16] = {"int16", 2, 0, true},    [ZCOLL_U16] = {"uint16", 2, 0, false},
    [ZCOLL_I32] = {"int32", 4, 0, true},    [ZCOLL_U32] = {"uint32", 4, 0, false},
    [ZCOLL_I64] = {"int64", 8, 0, true},    [ZCOLL_U64] = {"uint64", 8, 0, false},
    [ZCOLL_BOOL] = {"bool", 1, 0, false},
};

const char *const op_names[] = {"sum", "prod", "min", "max", "avg", "and", "or", "xor"};
const char *const link_names[] = {"auto", "shm", "tcp", "zmq"};
const char *const hint_names[] = {"auto", "ring", "nccl"};

bool op_applies(zcoll_op_t op, zcoll_type_t type)
{
    if (op == ZCOLL_AND || op == ZCOLL_OR || op == ZCOLL_XOR)
        return type_infos[type].precision == 0;
    return op != ZCOLL_AVG || type != ZCOLL_BOOL;
}
