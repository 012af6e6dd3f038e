#include "collectives/memory/copier.h"

#include "support/basics.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static size_t available_memory(void)
{
    static const char label[] = "MemAvailable:";
    size_t available = SIZE_MAX;
    FILE *file = fopen("/proc/meminfo", "re");
    if (!file)
        return available;
    for (char line[128]; fgets(line, sizeof line, file);)
        if (strncmp(line, label, strlen(label)) == 0)
            available = strtoull(line + strlen(label), NULL, 10) * ZCOLL_KIB;
    (void)fclose(file);
    return available;
}

bool zcoll_copier_has_room(const zcoll_copier_t *copier)
{
    struct stat status;
    return fstat(copier->file, &status) == 0 &&
           (size_t)status.st_blocks * S_BLKSIZE <= available_memory() / 2;
}

/* Where the system cannot tell, all is data. */
static void find_extent(zcoll_copier_t *copier, size_t from)
{
    const off_t data = lseek(copier->file, (off_t)from, SEEK_DATA);
    copier->data = data >= 0 ? (size_t)data : errno == ENXIO ? SIZE_MAX : from;
    const off_t hole = data >= 0 ? lseek(copier->file, data, SEEK_HOLE) : -1;
    copier->hole = hole > data ? (size_t)hole : SIZE_MAX;
}

void *zcoll_copier_copy(zcoll_copier_t *copier, size_t offset, size_t size)
{
    char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED)
        return NULL;
    const size_t end = offset + size;
    for (size_t at = offset; at < end;) {
        if (at >= copier->hole)
            find_extent(copier, at);
        at = MAX(at, copier->data);
        if (at >= end)
            break;
        const ssize_t got =
            pread(copier->file, copy + (at - offset), MIN(end, copier->hole) - at, (off_t)at);
        if (got <= 0) {
            munmap(copy, size);
            return NULL;
        }
        at += (size_t)got;
    }
    return copy;
}
