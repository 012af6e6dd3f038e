/* Writing a checkpoint from several processes that see one folder. One of them begins a draft, each
 * writes a shard of it, and when all have said so the first commits. Every call blocks on the disk,
 * and none keeps any state in memory. docs/checkpoints.md has the format. */
#pragma once

#include "zcoll.h"

/* Rows of an array. `array` has the shape of the whole, and its `data` is row `first_row`. A piece
 * may have no rows. The pieces of all shards must hold each row once, and agree in all else. */
typedef struct {
    zcoll_array_t array;
    size_t first_row, row_count;
} zcoll_piece_t;

zcoll_piece_t zcoll_whole_piece(const zcoll_array_t *array);

/* Makes the folder if need be. Earlier drafts are removed, so their writers can commit nothing. */
zcoll_status_t zcoll_draft_begin(const char *folder, uint64_t *draft);

/* Writes from the pieces' own memory, which must not change meanwhile, and syncs the file. */
zcoll_status_t zcoll_draft_write(const char *folder, uint64_t draft, int shard,
                                 const zcoll_piece_t *pieces, size_t count);

/* Make shards 0 to shard_count - 1 the folder's newest checkpoint, then prune. One that a reader
 * has open is left for a later commit to prune. */
zcoll_status_t zcoll_draft_commit(const char *folder, uint64_t draft, int shard_count,
                                  const zcoll_save_options_t *options,
                                  zcoll_checkpoint_info_t *info);

/* Free the space of a draft that failed. */
void zcoll_draft_discard(const char *folder, uint64_t draft);
