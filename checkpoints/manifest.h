/* The file that says what a checkpoint is, and which shards belong to it. */
#pragma once

#include "checkpoints/safetensors.h"

enum { ZCOLL_CHECKPOINT_VERSION = 1 };

typedef struct {
    zcoll_file_t file;
    uint64_t step;
    bool final;
    const json_t *shards; /* the checksum of each one's header */
} zcoll_manifest_t;

zcoll_status_t zcoll_manifest_write(const char *path, const zcoll_save_options_t *options,
                                    const zcoll_file_t *shards, int shard_count);

/* `path` is the checkpoint's. ZCOLL_EMISMATCH for a later version. On success, close the file. */
zcoll_status_t zcoll_manifest_open(zcoll_manifest_t *manifest, const char *path);

zcoll_checkpoint_info_t zcoll_info_of(uint64_t number, uint64_t step, bool final);
