/* A call's arguments, checked and in the form that algorithms and the executor use. */
#pragma once

#include "collectives/memory.h"
#include "messages/signature.h"

/* How a buffer is cut into consecutive blocks, in elements. */
typedef struct {
    size_t each;    /* if all are alike */
    size_t *starts; /* else where each begins, and where the last ends */
    size_t longest;
} zcoll_blocks_t;

static inline size_t zcoll_block_start(const zcoll_blocks_t *blocks, size_t index)
{
    return blocks->starts ? blocks->starts[index] : blocks->each * index;
}

static inline size_t zcoll_block_count(const zcoll_blocks_t *blocks, size_t index)
{
    return blocks->starts ? blocks->starts[index + 1] - blocks->starts[index] : blocks->each;
}

/* What few calls need. */
typedef struct {
    zcoll_tensor_t *tensors; /* of a grouped call; the arguments' blocks say where each begins */
    size_t tensor_count;
    zcoll_blocks_t recv_blocks; /* of an uneven all-to-all */
    zcoll_reducer_t reducer;
    int offset_count, max_subdivs;

    /* An all-gather that discovers its counts gathers those first, then what stands here. */
    struct {
        bool pending;
        uint64_t count;
        const void *send;
        void **recv;
        void *allocated; /* until the call succeeds */
    } discovery;

    /* Last, and not cleared. */
    int offsets[ZCOLL_MAX_SUBDIVS];
    char key_name[ZCOLL_MAX_NAME + 1];
} zcoll_extras_t;

/* A buffer that holds only this rank's block points at that block, also when in place. */
typedef struct {
    zcoll_signature_t signature;
    zcoll_type_t type; /* of what moves now, which in a discovery is not yet the signature's */
    int peer;          /* the position of the root, the destination or the source; or any */
    size_t element_size;
    const char *send;
    char *recv;
    size_t count;          /* of the whole vector, or of this rank's block */
    zcoll_blocks_t blocks; /* one for each member */
    uint64_t pairs_digest; /* of lists of counts that differ between ranks */
    uint64_t key;
    double timeout;
    double started; /* for an observer, if there is one */
    int *sender;
    zcoll_extras_t *extras; /* or NULL */
    zcoll_lane_t *lane;     /* NULL unless some buffer is on a device */
    bool send_on_device, recv_on_device;
} zcoll_args_t;

/* A call as the public functions take it. */
typedef struct {
    zcoll_collective_t collective;
    zcoll_type_t type;
    zcoll_op_t op;
    int peer; /* a world rank */
    const void *send;
    void *recv;
    size_t count;
    const size_t *counts, *recv_counts;
    const zcoll_tensor_t *tensors;
    size_t tensor_count;
    uint64_t tag;
    int *sender;
    void **allocated;
} zcoll_order_t;

/* The members of a set, as ascending world ranks. */
typedef struct {
    const int *ranks;
    int size;
    int self; /* this rank's position, or -1 */
} zcoll_members_t;

/* -1 for a rank that is no member. */
int zcoll_position_of(const zcoll_members_t *members, int rank);

/* Check everything that one rank can. On success the arguments must be freed. */
zcoll_status_t zcoll_args_init(zcoll_args_t *args, const zcoll_order_t *order,
                               const zcoll_members_t *members, const zcoll_options_t *options);
void zcoll_args_free(zcoll_args_t *args);

zcoll_status_t zcoll_check_timeout(double timeout);
zcoll_status_t zcoll_check_subdivs(const zcoll_options_t *options);

/* The counts are in: make room for the blocks and turn to them. */
zcoll_status_t zcoll_args_end_discovery(zcoll_args_t *args, const zcoll_members_t *members);

/* The count in the signature of chunks that go from one position to another. */
uint64_t zcoll_args_pair_count(const zcoll_args_t *args, int self, int from, int to);
