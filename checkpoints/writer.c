#include "checkpoints/writer.h"

#include "checkpoints/folder.h"
#include "checkpoints/manifest.h"
#include "checkpoints/shards.h"
#include "messages/secrets.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DEFAULT_KEEP = 3 };

static zcoll_path_t draft_path(const char *folder, uint64_t draft)
{
    return zcoll_path(folder, zcoll_draft_entry(draft).text);
}

/* A draft that is gone explains any failure better than the step that met it. */
static zcoll_status_t explain(zcoll_status_t status, const char *folder, uint64_t draft)
{
    if (status == ZCOLL_OK)
        return status;
    const zcoll_path_t path = draft_path(folder, draft);
    if (access(path.text, F_OK) != 0 && errno == ENOENT)
        return zcoll_fail(ZCOLL_ESYSTEM,
                          "%s is not there: another writer has taken the folder over, or this "
                          "host does not share it",
                          path.text);
    return zcoll_fail(status, "no checkpoint was saved in %s: %s", folder, zcoll_last_error());
}

zcoll_status_t zcoll_draft_begin(const char *folder, uint64_t *draft)
{
    ZCOLL_TRY(zcoll_folder_check(folder));
    ZCOLL_TRY(zcoll_folder_make(folder));
    zcoll_folder_sweep(folder);
    ZCOLL_TRY(zcoll_random_bytes(draft, sizeof *draft));
    return mkdir(draft_path(folder, *draft).text, 0777) == 0 ? ZCOLL_OK
                                                             : zcoll_refused("write in", folder);
}

zcoll_status_t zcoll_draft_write(const char *folder, uint64_t draft, int shard,
                                 const zcoll_piece_t *pieces, size_t count)
{
    ZCOLL_TRY(zcoll_folder_check(folder));
    if (shard < 0 || shard >= ZCOLL_MAX_SHARDS)
        return zcoll_fail(ZCOLL_EINVAL, "a checkpoint has at most %d shards", ZCOLL_MAX_SHARDS);
    return explain(zcoll_shard_write(draft_path(folder, draft).text, shard, pieces, count), folder,
                   draft);
}

void zcoll_draft_discard(const char *folder, uint64_t draft)
{
    if (zcoll_folder_check(folder) == ZCOLL_OK)
        zcoll_folder_remove(folder, zcoll_draft_entry(draft).text);
}

/* Spares one of a later format, and one whose manifest a reader has locked. */
static void prune(const char *folder, uint64_t number)
{
    const zcoll_entry_name_t entry = zcoll_checkpoint_entry(number);
    const zcoll_path_t path = zcoll_path(folder, entry.text);
    zcoll_manifest_t manifest;
    const zcoll_status_t status = zcoll_manifest_open(&manifest, path.text);
    if (status != ZCOLL_OK && status != ZCOLL_EPROTO)
        return;
    bool is_read = false;
    if (status == ZCOLL_OK) {
        zcoll_file_close(&manifest.file);
        /* NFS gives an exclusive lock only on a file that is open for writing. */
        const int fd = open(zcoll_path(path.text, ZCOLL_MANIFEST).text, O_RDWR | O_CLOEXEC);
        if (fd >= 0) {
            is_read = flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
            close(fd);
        }
    }
    if (!is_read)
        zcoll_folder_remove(folder, entry.text);
}

static zcoll_status_t seal(const char *path, int shard_count, const zcoll_save_options_t *options)
{
    zcoll_shards_t shards;
    zcoll_status_t status = zcoll_shards_open(&shards, path, shard_count, NULL);
    if (status == ZCOLL_OK)
        status = zcoll_manifest_write(path, options, shards.files, shard_count);
    zcoll_shards_close(&shards);
    return status == ZCOLL_OK ? zcoll_folder_sync(path) : status;
}

zcoll_status_t zcoll_draft_commit(const char *folder, uint64_t draft, int shard_count,
                                  const zcoll_save_options_t *options,
                                  zcoll_checkpoint_info_t *info)
{
    ZCOLL_TRY(zcoll_folder_check(folder));
    if (shard_count < 1 || shard_count > ZCOLL_MAX_SHARDS)
        return zcoll_fail(ZCOLL_EINVAL, "a checkpoint has 1 to %d shards", ZCOLL_MAX_SHARDS);
    if (options->step > INT64_MAX || options->keep < -1)
        return zcoll_fail(ZCOLL_EINVAL, "the step must be below 2^63, and keep at least -1");
    const zcoll_path_t path = draft_path(folder, draft);
    ZCOLL_TRY(explain(seal(path.text, shard_count, options), folder, draft));

    uint64_t *older;
    size_t count;
    ZCOLL_TRY(zcoll_folder_list(folder, &older, &count));
    *info = zcoll_info_of(count ? older[0] + 1 : 1, options->step, options->final);
    const zcoll_status_t status = rename(path.text, zcoll_path(folder, info->name).text) == 0
                                      ? zcoll_folder_sync(folder)
                                      : explain(zcoll_refused("rename", path.text), folder, draft);
    const int keep = options->keep ? options->keep : DEFAULT_KEEP;
    int kept = 1;
    for (size_t i = 0; i < count && status == ZCOLL_OK && keep > 0; i++) {
        if (kept == keep)
            prune(folder, older[i]);
        else
            kept += !zcoll_folder_is_marked_damaged(folder, older[i]);
    }
    free(older);
    return status;
}
