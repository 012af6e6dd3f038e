/* The shard files of one checkpoint or draft, seen as whole arrays. */
#pragma once

#include "checkpoints/safetensors.h"

typedef struct zcoll_stored_piece zcoll_stored_piece_t;

typedef struct {
    zcoll_file_t *files;
    int file_count;
    zcoll_stored_piece_t *pieces; /* by name, then by row */
    size_t piece_count;
    zcoll_array_t *arrays; /* by name */
    size_t *first_pieces;  /* of each array, and then piece_count */
    size_t array_count;
} zcoll_shards_t;

/* `path` is the checkpoint's or draft's. */
zcoll_status_t zcoll_shard_write(const char *path, int shard, const zcoll_piece_t *pieces,
                                 size_t count);

/* Read the headers, and check that they add up to whole arrays. `checksums` is the manifest's
 * list, or NULL for a draft. Close the shards whatever this returns. */
zcoll_status_t zcoll_shards_open(zcoll_shards_t *shards, const char *path, int count,
                                 const json_t *checksums);
void zcoll_shards_close(zcoll_shards_t *shards);

/* Check all the data. */
zcoll_status_t zcoll_shards_verify(zcoll_shards_t *shards);

/* `array` is one of shards->arrays, and has these rows. */
zcoll_status_t zcoll_shards_read(zcoll_shards_t *shards, const zcoll_array_t *array,
                                 size_t first_row, size_t row_count, void *into);
