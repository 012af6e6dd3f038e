/* A ps's shards in a checkpoint: each tensor under its name, and its optimiser's state beside it.
 */
#pragma once

#include "roles/ps/server.h"

/* Those that are `in_cut`, as shard `index` of the draft. */
zcoll_status_t zcoll_shards_write(const zcoll_shard_t *shards, const char *folder, uint64_t draft,
                                  int index);

/* Give the server its rows of every tensor, however many ps tasks wrote them. */
zcoll_status_t zcoll_shards_load(zcoll_server_t *server, zcoll_checkpoint_t *checkpoint);
