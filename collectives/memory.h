/* Kinds of memory besides the ordinary one. The engine knows them through this file alone.
 *
 * Lending: where every rank of a node has its buffers in one kind, each reads the others' where
 * they lie. Staging: otherwise a device's buffers pass through pinned memory, a window at a time,
 * under the ordinary schedules and the CPU's kernels. */
#pragma once

#include "collectives/fold.h"
#include "support/error.h"

#include <stdatomic.h>

/* What a peer needs to find a buffer. */
typedef struct {
    /* Not 0: a peer that could borrow from this region once can always do so again. */
    uint64_t region;
    uint64_t words[20];
} zcoll_loan_t;

typedef struct zcoll_memory zcoll_memory_t;

/* One call's work on its memory, done in the order in which it was queued. */
typedef struct {
    const zcoll_memory_t *memory;
    const char *fault; /* once work has failed, why; the engine then fails the set */
    const char *hindrance, *hindrance_cause; /* why it could not lend or borrow, for a warning */
} zcoll_lane_t;

/* Those of one lane are called one at a time, but on any thread. Only `close` may wait. */
struct zcoll_memory {
    /* On the caller's thread. `owns` is asked about each buffer of every call, and may get NULL.
     * `open` gets the first that it owned; its failure is the call's, before anything is sent.
     * So is that of `admit`, which gets the others. A kind with one device needs none. */
    bool (*owns)(const void *pointer);
    zcoll_status_t (*open)(zcoll_lane_t **lane, const void *pointer, void *stream);
    zcoll_status_t (*admit)(const zcoll_lane_t *lane, const void *pointer);

    /* Wait for the queued work, and free the lane. Afterwards nothing of this call may run. If it
     * failed, other lanes may still queue work on what it lent, which must do no harm. */
    void (*close)(zcoll_lane_t *lane, bool failed);

    /* Marks count from 1, each standing for all work queued before it. Mark 0 is the caller's
     * earlier work on its stream. That may never end, so nothing is queued until it is reached.
     * The engine waits for its two newest marks at most. */
    uint64_t (*mark)(zcoll_lane_t *lane);
    bool (*reached)(zcoll_lane_t *lane, uint64_t mark);

    /* A copy is between any of own, borrowed, pinned and ordinary memory. A fold's memory is own or
     * borrowed, and `lend` has accepted both buffers of its call. Neither is empty. */
    void (*copy)(zcoll_lane_t *lane, void *to, const void *from, size_t size);
    void (*fold)(zcoll_lane_t *lane, const zcoll_fold_t *fold);

    /* Host memory, aligned to 64 bytes, until the lane closes; or NULL. */
    void *(*pin)(zcoll_lane_t *lane, size_t size);

    /* False or NULL means "cannot", as for a buffer of another kind, and all ranks then copy.
     * The loan comes zeroed. What is borrowed is only read, and only until the lane closes.
     * `lender` is where the kind may keep what it knows of that peer; it starts as NULL. */
    bool (*lend)(zcoll_lane_t *lane, const void *buffer, size_t size, zcoll_loan_t *loan);
    const void *(*borrow)(zcoll_lane_t *lane, void **lender, const zcoll_loan_t *loan, size_t size);
    void (*forget)(void *lender); /* unless it is still NULL */
};

/* NULL where there can be no device, which is then all that a call pays. Set at most once. */
extern const zcoll_memory_t *_Atomic zcoll_device_memory;
