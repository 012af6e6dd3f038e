/* The memory of zcoll_alloc(), as a kind. Its work is done at once, on the CPU. */
#pragma once

#include "collectives/memory.h"

/* A call that lends holds a counter in its process's file, and advances it if it fails. That lets a
 * reader see for itself whether what it read still counts, where a message would take a round. */
typedef struct {
    const _Atomic uint64_t *counter; /* NULL: there is nothing to watch */
    uint64_t value;
} zcoll_ticket_t;

/* To ask after reading. */
bool zcoll_ticket_is_valid(const zcoll_ticket_t *ticket);

/* It begins zeroed, but for its kind, and may be used again once it is closed. */
typedef struct {
    zcoll_lane_t lane;
    _Atomic uint64_t *counter; /* from its first loan on */
    zcoll_ticket_t borrowed;   /* of the last loan that it took */
} zcoll_shared_lane_t;

extern const zcoll_memory_t zcoll_shared_memory;

/* Where a buffer and a counter lie in the one file that holds all that a process has allocated. */
typedef struct {
    uint64_t pid, descriptor, device, inode, file_size;
    uint64_t offset, counter_index, counter_value;
} zcoll_whereabouts_t;

/* False unless the buffer is within one shared allocation. Takes a counter unless one is given. */
bool zcoll_arena_lend(const void *buffer, size_t size, _Atomic uint64_t **counter,
                      zcoll_whereabouts_t *whereabouts);
void zcoll_arena_return_counter(_Atomic uint64_t *counter);
