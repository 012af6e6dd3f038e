/* The memory of zcoll_alloc(), as a kind. Its work is done at once, on the CPU. */
#pragma once

#include "collectives/memory.h"

/* It has no state, so all calls share it, and it is neither opened nor closed. */
extern zcoll_lane_t zcoll_shared_lane;

/* Where a buffer lies in the one file that holds all that a process has allocated. */
typedef struct {
    uint64_t pid, descriptor, device, inode, file_size, offset;
} zcoll_whereabouts_t;

/* False unless the buffer is within one shared allocation. */
bool zcoll_arena_locate(const void *buffer, size_t size, zcoll_whereabouts_t *whereabouts);
