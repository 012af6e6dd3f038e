/* What the benchmark knows about collectives, types and ops. It does not ask libzcoll, because it
 * is also built against other libraries. */
#pragma once

#include <stdbool.h>
#include <zcoll.h>

typedef enum {
    ALLREDUCE,
    REDUCE,
    BROADCAST,
    BARRIER,
    ALLGATHER,
    ALLGATHERV,
    ALLGATHER_DISCOVER,
    REDUCE_SCATTER,
    REDUCE_SCATTERV,
    GATHER,
    GATHERV,
    SCATTER,
    SCATTERV,
    ALLTOALL,
    ALLTOALLV,
    SENDRECV, /* every rank sends to the next and receives from the previous */
    ALLREDUCE_GROUPED,
    BROADCAST_GROUPED,
    COLLECTIVE_COUNT,
} collective_t;

enum { TYPE_COUNT = ZCOLL_BOOL + 1, OP_COUNT = ZCOLL_XOR + 1 };

enum {
    REDUCES = 1 << 0,
    FROM_ROOT = 1 << 1,     /* only the root has input */
    TO_ROOT = 1 << 2,       /* only the root has output */
    INPUT_BLOCKS = 1 << 3,  /* the input has a block for each rank */
    OUTPUT_BLOCKS = 1 << 4, /* the output has a block from each rank */
    UNEVEN = 1 << 5,
    GROUPED = 1 << 6,
    ONE_BUFFER = 1 << 7,  /* always in place */
    TWO_BUFFERS = 1 << 8, /* never in place */
};

typedef struct {
    const char *name;
    unsigned traits;
} collective_info_t;

typedef struct {
    const char *name;
    size_t size;
    int precision; /* bits in the significand; 0 for integers */
    bool is_signed;
} type_info_t;

extern const collective_info_t collective_infos[COLLECTIVE_COUNT];
extern const type_info_t type_infos[TYPE_COUNT];
extern const char *const op_names[OP_COUNT];
extern const char *const link_names[ZCOLL_LINK_ZMQ + 1];
extern const char *const hint_names[ZCOLL_HINT_NCCL + 1];

/* Whether the collective has any of these traits. */
static inline bool has_trait(collective_t collective, unsigned traits)
{
    return (collective_infos[collective].traits & traits) != 0;
}

bool op_applies(zcoll_op_t op, zcoll_type_t type);
