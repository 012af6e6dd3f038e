/* The public API for reading checkpoints. */
#include "checkpoints/arrays.h"
#include "checkpoints/folder.h"
#include "checkpoints/manifest.h"
#include "checkpoints/shards.h"
#include "support/basics.h"

#include <errno.h>
#include <sys/file.h>
#include <sys/stat.h>

struct zcoll_checkpoint {
    zcoll_path_t path;
    zcoll_checkpoint_info_t info;
    zcoll_manifest_t manifest;
    zcoll_shards_t shards;
};

/* Put the checkpoint's name before the last error. */
static zcoll_status_t named(zcoll_status_t status, const zcoll_checkpoint_t *self)
{
    if (status == ZCOLL_OK)
        return status;
    return zcoll_fail(status, "%s %s: %s", self->path.text,
                      status == ZCOLL_EPROTO ? "is damaged" : "cannot be read", zcoll_last_error());
}

static zcoll_status_t load(zcoll_checkpoint_t *self, uint64_t number)
{
    zcoll_manifest_t *manifest = &self->manifest;
    ZCOLL_TRY(zcoll_manifest_open(manifest, self->path.text));
    /* Open files outlive their removal, except by another host of a network file system. The lock
     * asks the writer to wait; without it we do as well as we can. */
    flock(manifest->file.fd, LOCK_SH | LOCK_NB);
    self->info = zcoll_info_of(number, manifest->step, manifest->final);
    return zcoll_shards_open(&self->shards, self->path.text, (int)json_array_size(manifest->shards),
                             manifest->shards);
}

static zcoll_status_t check_arguments(zcoll_checkpoint_t **checkpoint, const char *folder)
{
    if (!checkpoint)
        return zcoll_fail(ZCOLL_EINVAL, "the place for the checkpoint is NULL");
    *checkpoint = NULL;
    return zcoll_folder_check(folder);
}

/* ZCOLL_EINVAL if it is not there, which may be because it was pruned this very moment. */
static zcoll_status_t open_numbered(zcoll_checkpoint_t **checkpoint, const char *folder,
                                    uint64_t number, bool verify)
{
    zcoll_checkpoint_t *self = calloc(1, sizeof *self);
    if (!self)
        return zcoll_out_of_memory();
    self->path = zcoll_path(folder, zcoll_checkpoint_entry(number).text);
    zcoll_status_t status = load(self, number);
    if (status == ZCOLL_OK && verify)
        status = zcoll_shards_verify(&self->shards);
    struct stat ignored;
    if (status != ZCOLL_OK && lstat(self->path.text, &ignored) != 0 && errno == ENOENT)
        status = zcoll_fail(ZCOLL_EINVAL, "there is no checkpoint %s", self->path.text);
    else
        status = named(status, self);
    if (status != ZCOLL_OK)
        zcoll_checkpoint_destroy(&self);
    *checkpoint = self;
    return status;
}

zcoll_status_t zcoll_checkpoint_open(zcoll_checkpoint_t **checkpoint, const char *folder,
                                     uint64_t number)
{
    ZCOLL_TRY(check_arguments(checkpoint, folder));
    return open_numbered(checkpoint, folder, number, false);
}

static zcoll_status_t open_first_whole(zcoll_checkpoint_t **checkpoint, const char *folder,
                                       const uint64_t *numbers, uint64_t after)
{
    zcoll_cause_t damage = {0};
    for (; *numbers > after; numbers++) {
        const zcoll_status_t status = open_numbered(checkpoint, folder, *numbers, true);
        if (status == ZCOLL_OK)
            zcoll_append((*checkpoint)->info.skipped, sizeof(*checkpoint)->info.skipped, "%s",
                         damage.text);
        if (status != ZCOLL_EPROTO)
            return status;
        zcoll_folder_mark_damaged(folder, *numbers);
        zcoll_cause_set(&damage, status, "%s%s%s", damage.text, *damage.text ? "; " : "",
                        zcoll_last_error());
    }
    return damage.status == ZCOLL_OK ? ZCOLL_OK
                                     : zcoll_fail(damage.status, "no %scheckpoint is whole: %s",
                                                  after ? "newer " : "", damage.text);
}

zcoll_status_t zcoll_checkpoint_open_newest(zcoll_checkpoint_t **checkpoint, const char *folder,
                                            uint64_t after)
{
    ZCOLL_TRY(check_arguments(checkpoint, folder));
    /* If one vanishes, the writer has committed a newer one since we looked. */
    enum { MAX_LOOKS = 100 };
    zcoll_status_t status = ZCOLL_EINVAL;
    for (int looks = 0; status == ZCOLL_EINVAL && looks < MAX_LOOKS; looks++) {
        uint64_t *numbers;
        size_t count;
        ZCOLL_TRY(zcoll_folder_list(folder, &numbers, &count));
        status = count ? open_first_whole(checkpoint, folder, numbers, after) : ZCOLL_OK;
        free(numbers);
    }
    return status;
}

void zcoll_checkpoint_destroy(zcoll_checkpoint_t **checkpoint)
{
    if (!checkpoint || !*checkpoint)
        return;
    zcoll_shards_close(&(*checkpoint)->shards);
    zcoll_file_close(&(*checkpoint)->manifest.file);
    free(*checkpoint);
    *checkpoint = NULL;
}

const zcoll_checkpoint_info_t *zcoll_checkpoint_info(const zcoll_checkpoint_t *self)
{
    return self ? &self->info : NULL;
}

const zcoll_array_t *zcoll_checkpoint_arrays(const zcoll_checkpoint_t *self, size_t *count)
{
    if (count)
        *count = self ? self->shards.array_count : 0;
    return self ? self->shards.arrays : NULL;
}

static int compare_name(const void *name, const void *array)
{
    return strcmp(name, ((const zcoll_array_t *)array)->name);
}

const zcoll_array_t *zcoll_checkpoint_find(const zcoll_checkpoint_t *self, const char *name)
{
    return self && name ? bsearch(name, self->shards.arrays, self->shards.array_count,
                                  sizeof(zcoll_array_t), compare_name)
                        : NULL;
}

static zcoll_status_t look_up(const zcoll_checkpoint_t *self, const char *name,
                              const zcoll_array_t **stored)
{
    if (!self || !name)
        return zcoll_fail(ZCOLL_EINVAL, "the checkpoint or the name is NULL");
    *stored = zcoll_checkpoint_find(self, name);
    return *stored ? ZCOLL_OK
                   : zcoll_fail(ZCOLL_EMISMATCH, "%s has no array \"%s\"", self->path.text, name);
}

zcoll_status_t zcoll_checkpoint_read_rows(zcoll_checkpoint_t *self, const char *name,
                                          size_t first_row, size_t row_count, void *into)
{
    const zcoll_array_t *stored;
    ZCOLL_TRY(look_up(self, name, &stored));
    const size_t rows = zcoll_array_rows(stored);
    if (first_row > rows || row_count > rows - first_row)
        return zcoll_fail(ZCOLL_EINVAL, "array \"%s\" has %zu rows, and so not %zu from row %zu",
                          name, rows, row_count, first_row);
    zcoll_array_t wanted = *stored;
    wanted.data = into;
    ZCOLL_TRY(zcoll_array_check(&wanted, row_count));
    return named(zcoll_shards_read(&self->shards, stored, first_row, row_count, into), self);
}

zcoll_status_t zcoll_checkpoint_read(zcoll_checkpoint_t *self, const zcoll_array_t *arrays,
                                     size_t count)
{
    ZCOLL_TRY(zcoll_arrays_check(arrays, count));
    for (size_t i = 0; i < count; i++) {
        const zcoll_array_t *stored;
        ZCOLL_TRY(look_up(self, arrays[i].name, &stored));
        if (!zcoll_arrays_match(stored, &arrays[i]))
            return zcoll_fail(ZCOLL_EMISMATCH, "array \"%s\" is %s in %s, and %s here",
                              stored->name, zcoll_array_form(stored).text, self->path.text,
                              zcoll_array_form(&arrays[i]).text);
    }
    for (size_t i = 0; i < count; i++)
        ZCOLL_TRY(zcoll_checkpoint_read_rows(self, arrays[i].name, 0, zcoll_array_rows(&arrays[i]),
                                             arrays[i].data));
    return ZCOLL_OK;
}
