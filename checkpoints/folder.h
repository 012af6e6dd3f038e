/* The names in a folder of checkpoints, and the only code that deletes any. */
#pragma once

#include "support/error.h"

#include <limits.h>

#define ZCOLL_MANIFEST "manifest.safetensors"

typedef struct {
    char text[PATH_MAX];
} zcoll_path_t;

typedef struct {
    char text[40];
} zcoll_entry_name_t;

/* ZCOLL_ESYSTEM, with errno's text. */
zcoll_status_t zcoll_refused(const char *action, const char *path);

/* After this, every path in the folder fits. */
zcoll_status_t zcoll_folder_check(const char *folder);
zcoll_path_t zcoll_path(const char *folder, const char *name);

zcoll_entry_name_t zcoll_checkpoint_entry(uint64_t number);
zcoll_entry_name_t zcoll_draft_entry(uint64_t draft);
zcoll_entry_name_t zcoll_shard_entry(int shard);

/* With its parents, durably. */
zcoll_status_t zcoll_folder_make(const char *folder);
zcoll_status_t zcoll_folder_sync(const char *folder);

/* The checkpoints' numbers, newest first and then a 0, for the caller to free(). NULL for a missing
 * folder. */
zcoll_status_t zcoll_folder_list(const char *folder, uint64_t **numbers, size_t *count);

/* So that pruning need not read every byte to know which checkpoints count. */
void zcoll_folder_mark_damaged(const char *folder, uint64_t number);
bool zcoll_folder_is_marked_damaged(const char *folder, uint64_t number);

/* Remove a checkpoint or draft: at once to those who look, by renaming it first. Links and files
 * that we did not write are left. What fails is tried again by the next sweep. */
void zcoll_folder_remove(const char *folder, const char *name);

/* Remove every draft, and what interrupted removals have left. */
void zcoll_folder_sweep(const char *folder);
