/* A call's signature: the arguments that all its ranks must agree on. */
#pragma once

#include "messages/record.h"

typedef enum {
    ZCOLL_ALLREDUCE,
    ZCOLL_BROADCAST,
    ZCOLL_BARRIER,
    ZCOLL_REDUCE,
    ZCOLL_ALLGATHER,
    ZCOLL_ALLGATHERV,
    ZCOLL_ALLGATHER_DISCOVER,
    ZCOLL_REDUCE_SCATTER,
    ZCOLL_REDUCE_SCATTERV,
    ZCOLL_GATHER,
    ZCOLL_GATHERV,
    ZCOLL_SCATTER,
    ZCOLL_SCATTERV,
    ZCOLL_ALLTOALL,
    ZCOLL_ALLTOALLV,
    ZCOLL_SEND,
    ZCOLL_RECV, /* never on the wire: a receive expects the signature of its send */
} zcoll_collective_t;

enum {
    ZCOLL_FLAG_RING = 1,
    ZCOLL_FLAG_REPRODUCIBLE = 2,
    ZCOLL_FLAG_BF16_WIRE = 4,
    ZCOLL_FLAG_NCCL = 8
};

/* What a collective does not use is 0. */
typedef struct {
    zcoll_collective_t collective;
    zcoll_type_t type;
    zcoll_op_t op;
    int root; /* a world rank */
    unsigned flags;
    uint64_t digest; /* of lists of counts or offsets, and of a struct's size */
    uint64_t count;
} zcoll_signature_t;

typedef struct {
    const char *name;
    bool reduces;
    bool rooted;
    bool pairwise_counts; /* a chunk's count is that of its two ranks, not of the call */
    bool needs_everyone;  /* no rank can finish before every rank has started */
} zcoll_traits_t;

extern const zcoll_traits_t zcoll_traits[ZCOLL_RECV + 1];

bool zcoll_signature_equal(const zcoll_signature_t *left, const zcoll_signature_t *right);

/* "Ranks disagree about ...: rank 0 called allreduce(...), but rank 2 called ...". The two
 * callers are given as they should be named. */
void zcoll_signature_mismatch(zcoll_cause_t *cause, const char *one_caller,
                              const zcoll_signature_t *one, const char *other_caller,
                              const zcoll_signature_t *other);

void zcoll_signature_write(zcoll_record_t *record, const zcoll_signature_t *signature);
zcoll_signature_t zcoll_signature_read(zcoll_reader_t *reader);
