#include "checkpoints/folder.h"

#include "support/basics.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHECKPOINT "zcoll-checkpoint-"
#define DRAFT "zcoll-draft-"
#define REMOVED ".removed"
#define DAMAGED "zcoll-damaged"

enum { ROOM_FOR_NAMES = 128 };

zcoll_status_t zcoll_refused(const char *action, const char *path)
{
    return zcoll_fail(ZCOLL_ESYSTEM, "cannot %s %s: %s", action, path, strerror(errno));
}

zcoll_status_t zcoll_folder_check(const char *folder)
{
    if (!folder || !*folder || strlen(folder) > PATH_MAX - ROOM_FOR_NAMES)
        return zcoll_fail(ZCOLL_EINVAL, "the folder of checkpoints needs a path of 1 to %d bytes",
                          PATH_MAX - ROOM_FOR_NAMES);
    /* Either slip would find no checkpoint, and the job would start from nothing. */
    if (strcmp(folder, "~") == 0 || strncmp(folder, "~/", 2) == 0)
        return zcoll_fail(
            ZCOLL_EINVAL,
            "no shell has expanded the ~ in the folder of checkpoints, %s; give its full path",
            folder);
    if (access(zcoll_path(folder, ZCOLL_MANIFEST).text, F_OK) == 0)
        return zcoll_fail(
            ZCOLL_EINVAL,
            "%s is one checkpoint; name the folder that holds it, or copy it into an empty one",
            folder);
    return ZCOLL_OK;
}

zcoll_path_t zcoll_path(const char *folder, const char *name)
{
    zcoll_path_t path = {""};
    zcoll_append(path.text, sizeof path.text, "%s%s%s", folder,
                 folder[strlen(folder) - 1] == '/' ? "" : "/", name);
    return path;
}

zcoll_entry_name_t zcoll_checkpoint_entry(uint64_t number)
{
    zcoll_entry_name_t entry;
    snprintf(entry.text, sizeof entry.text, CHECKPOINT "%06" PRIu64, number);
    return entry;
}

zcoll_entry_name_t zcoll_draft_entry(uint64_t draft)
{
    zcoll_entry_name_t entry;
    snprintf(entry.text, sizeof entry.text, DRAFT "%016" PRIx64, draft);
    return entry;
}

zcoll_entry_name_t zcoll_shard_entry(int shard)
{
    zcoll_entry_name_t entry;
    snprintf(entry.text, sizeof entry.text, "shard-%05d.safetensors", shard);
    return entry;
}

/* A name is ours only if we would spell it just so. 0 if it is not a checkpoint's. */
static uint64_t number_of(const char *name)
{
    if (strncmp(name, CHECKPOINT, strlen(CHECKPOINT)) != 0)
        return 0;
    const uint64_t number = strtoull(name + strlen(CHECKPOINT), NULL, 10);
    return number < INT64_MAX && strcmp(name, zcoll_checkpoint_entry(number).text) == 0 ? number
                                                                                        : 0;
}

static bool is_draft(const char *name)
{
    return strncmp(name, DRAFT, strlen(DRAFT)) == 0 &&
           strcmp(name, zcoll_draft_entry(strtoull(name + strlen(DRAFT), NULL, 16)).text) == 0;
}

static bool is_removed(const char *name)
{
    const char *suffix = strchrnul(name, '.');
    zcoll_entry_name_t before = {""};
    zcoll_append(before.text, sizeof before.text, "%.*s", (int)(suffix - name), name);
    return strcmp(suffix, REMOVED) == 0 && (number_of(before.text) || is_draft(before.text));
}

static bool is_our_file(const char *name)
{
    return strcmp(name, ZCOLL_MANIFEST) == 0 || strcmp(name, DAMAGED) == 0 ||
           fnmatch("shard-[0-9][0-9][0-9][0-9][0-9].safetensors", name, 0) == 0;
}

zcoll_status_t zcoll_folder_sync(const char *folder)
{
    const int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* EINVAL: this file system has nothing to sync for a folder. */
    const bool synced = fd >= 0 && (fsync(fd) == 0 || errno == EINVAL);
    const zcoll_status_t status = synced ? ZCOLL_OK : zcoll_refused("sync", folder);
    if (fd >= 0)
        close(fd);
    return status;
}

zcoll_status_t zcoll_folder_make(const char *folder)
{
    char *part = strdup(folder);
    if (!part)
        return zcoll_out_of_memory();
    zcoll_status_t status = ZCOLL_OK;
    for (char *end = part; status == ZCOLL_OK && *end;) {
        end = strchrnul(end + 1, '/');
        const char next = *end;
        *end = '\0';
        if (mkdir(part, 0777) == 0)
            status = zcoll_folder_sync(zcoll_path(part, "..").text);
        else if (errno != EEXIST)
            status = zcoll_refused("make the folder", part);
        *end = next;
    }
    free(part);
    return status;
}

static int names_a_checkpoint(const struct dirent *entry)
{
    return number_of(entry->d_name) != 0;
}

static int newest_first(const struct dirent **left, const struct dirent **right)
{
    const uint64_t a = number_of((*left)->d_name), b = number_of((*right)->d_name);
    return (a < b) - (a > b);
}

zcoll_status_t zcoll_folder_list(const char *folder, uint64_t **numbers, size_t *count)
{
    *numbers = NULL;
    *count = 0;
    struct dirent **entries;
    const int found = scandir(folder, &entries, names_a_checkpoint, newest_first);
    if (found < 0)
        return errno == ENOENT ? ZCOLL_OK : zcoll_refused("list", folder);
    *numbers = calloc((size_t)found + 1, sizeof **numbers);
    for (int i = 0; i < found; i++) {
        if (*numbers)
            (*numbers)[(*count)++] = number_of(entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return *numbers ? ZCOLL_OK : zcoll_out_of_memory();
}

static zcoll_path_t mark_of(const char *folder, uint64_t number)
{
    return zcoll_path(zcoll_path(folder, zcoll_checkpoint_entry(number).text).text, DAMAGED);
}

void zcoll_folder_mark_damaged(const char *folder, uint64_t number)
{
    const int fd =
        open(mark_of(folder, number).text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd >= 0)
        close(fd);
}

bool zcoll_folder_is_marked_damaged(const char *folder, uint64_t number)
{
    return access(mark_of(folder, number).text, F_OK) == 0;
}

static void delete_our_files(const char *path)
{
    const int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return;
    DIR *listing = fdopendir(fd);
    if (!listing) {
        close(fd);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (is_our_file(entry->d_name))
            unlinkat(fd, entry->d_name, 0);
    closedir(listing);
    rmdir(path);
}

void zcoll_folder_remove(const char *folder, const char *name)
{
    const zcoll_path_t path = zcoll_path(folder, name);
    zcoll_path_t removed = path;
    zcoll_append(removed.text, sizeof removed.text, REMOVED);
    struct stat status;
    /* The new name reaches the disk first, or a crash could bring back half a checkpoint. */
    if (lstat(path.text, &status) == 0 && S_ISDIR(status.st_mode) &&
        rename(path.text, removed.text) == 0 && zcoll_folder_sync(folder) == ZCOLL_OK)
        delete_our_files(removed.text);
}

void zcoll_folder_sweep(const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (is_draft(entry->d_name))
            zcoll_folder_remove(folder, entry->d_name);
        else if (is_removed(entry->d_name))
            delete_our_files(zcoll_path(folder, entry->d_name).text);
    }
    closedir(listing);
}
