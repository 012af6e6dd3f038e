/* zcoll_alloc(): ranges of one sparse memfd, so a process spends a single descriptor. Freeing
 * punches a hole, which takes the pages from every peer that has mapped them too. */
#include "collectives/memory/shared.h"

#include "collectives/memory/copier.h"
#include "support/basics.h"

#include <fcntl.h>
#include <pthread.h>
#include <search.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

enum {
    ALIGNMENT = 64,
    MIN_SHARED_SIZE = 16 * 1024, /* smaller ones gain nothing by it, and come from the heap */
    MAX_SHARED_BLOCKS = 8192,    /* each is a mapping, of which a process may have 65,530 */
    MIN_FILE_SIZE = 64 * 1024 * 1024,
    COUNTERS = 8192, /* they begin the file, and fill whole pages of any size */
    COUNTERS_SIZE = COUNTERS * sizeof(uint64_t),
};

typedef struct block {
    char *start;
    size_t size;
    enum { ON_THE_HEAP, SHARED, INHERITED } state;
    size_t offset;
    void *copy;                /* during a fork */
    struct block *prev, *next; /* the shared ones, by offset */
} block_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *blocks; /* a search tree of all of them, by address */

static struct {
    zcoll_whereabouts_t file; /* there is none while its size is 0 */
    block_t *blocks;
    int block_count;
    _Atomic uint64_t *counters;
    bool counter_is_taken[COUNTERS];
} arena;

/* Ranges that overlap are equal. */
static int compare_blocks(const void *left, const void *right)
{
    const block_t *a = left, *b = right;
    return ((uintptr_t)a->start >= (uintptr_t)b->start + b->size) -
           ((uintptr_t)b->start >= (uintptr_t)a->start + a->size);
}

static block_t *block_around(const void *pointer)
{
    block_t **found =
        tfind(&(block_t){.start = (char *)pointer, .size = 1}, &blocks, compare_blocks);
    return found ? *found : NULL;
}

/* ---- Forks ---- */

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void release_lock(void)
{
    pthread_mutex_unlock(&lock);
}

/* Peers must go on seeing the parent's pages, so the kernel cannot copy them on write. And the
 * parent may change them as soon as fork() returns, so the child cannot be the one to copy. */
static void copy_for_the_child(void)
{
    take_lock();
    zcoll_copier_t copier = {.file = (int)arena.file.descriptor};
    const bool affordable = arena.blocks && zcoll_copier_has_room(&copier);
    for (block_t *block = arena.blocks; block; block = block->next)
        block->copy = affordable ? zcoll_copier_copy(&copier, block->offset, block->size) : NULL;
}

static void leave_the_copies_to_the_child(void)
{
    for (const block_t *block = arena.blocks; block; block = block->next)
        if (block->copy)
            munmap(block->copy, block->size);
    release_lock();
}

/* Without a copy the block faults, which is better than to show or change the parent's data. */
static bool inherit(block_t *block)
{
    block->state = INHERITED;
    if (block->copy && mremap(block->copy, block->size, block->size, MREMAP_MAYMOVE | MREMAP_FIXED,
                              block->start) != MAP_FAILED)
        return true;
    if (mmap(block->start, block->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
             0) == MAP_FAILED)
        mprotect(block->start, block->size, PROT_NONE);
    return false;
}

static void leave_the_file_to_the_parent(void)
{
    static const char warning[] = "zcoll: there is no memory to copy the buffers of zcoll_alloc() "
                                  "for this forked child, which will fault if it uses them\n";
    bool whole = true;
    for (block_t *block = arena.blocks; block; block = block->next)
        whole &= inherit(block);
    if (!whole)
        (void)!write(STDERR_FILENO, warning, sizeof warning - 1);
    if (arena.file.file_size) {
        munmap(arena.counters, COUNTERS_SIZE);
        close((int)arena.file.descriptor);
    }
    memset(&arena, 0, sizeof arena);
    release_lock();
}

static void watch_forks(void)
{
    pthread_atfork(copy_for_the_child, leave_the_copies_to_the_child, leave_the_file_to_the_parent);
}

static void enter(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    take_lock();
}

/* ---- The file ---- */

static bool open_file(size_t size)
{
    const int file = memfd_create("zcoll-buffers", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    struct stat status;
    if (file < 0)
        return false;
    if (fstat(file, &status) != 0 || fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) != 0 ||
        ftruncate(file, (off_t)size) != 0 ||
        (arena.counters = mmap(NULL, COUNTERS_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) ==
            MAP_FAILED) {
        close(file);
        return false;
    }
    arena.file = (zcoll_whereabouts_t){(uint64_t)getpid(), (uint64_t)file, status.st_dev,
                                       status.st_ino, .file_size = size};
    return true;
}

/* It doubles, because peers map it afresh each time it grows. */
static bool grow_file(size_t needed)
{
    if (needed <= arena.file.file_size)
        return true;
    const size_t size = MAX(MAX(needed, MIN_FILE_SIZE), 2 * arena.file.file_size);
    struct rlimit limit; /* going beyond it would raise a signal */
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || size > limit.rlim_cur)
        return false;
    if (arena.file.file_size == 0)
        return open_file(size);
    if (ftruncate((int)arena.file.descriptor, (off_t)size) != 0)
        return false;
    arena.file.file_size = size;
    return true;
}

/* ---- Blocks ---- */

static bool place_in_file(block_t *block, size_t size)
{
    const size_t page = (size_t)getpagesize();
    block->size = zcoll_divide_up(size, page) * page;
    block->offset = COUNTERS_SIZE;
    block_t *after = arena.blocks;
    for (; after && block->offset + block->size > after->offset; after = after->next)
        block->offset = after->offset + after->size;
    if (!grow_file(block->offset + block->size))
        return false;
    block->start = mmap(NULL, block->size, PROT_READ | PROT_WRITE, MAP_SHARED,
                        (int)arena.file.descriptor, (off_t)block->offset);
    if (block->start == MAP_FAILED)
        return false;
    block->state = SHARED;
    DL_PREPEND_ELEM(arena.blocks, after, block);
    arena.block_count++;
    return true;
}

static bool place_on_heap(block_t *block, size_t size)
{
    block->size = (size / ALIGNMENT + 1) * ALIGNMENT;
    if ((block->start = aligned_alloc(ALIGNMENT, block->size)))
        memset(block->start, 0, block->size);
    return block->start;
}

static void discard(block_t *block)
{
    if (block->state == SHARED) {
        if (madvise(block->start, block->size, MADV_REMOVE) != 0)
            memset(block->start, 0, block->size);
        DL_DELETE(arena.blocks, block);
        arena.block_count--;
    }
    if (block->state == ON_THE_HEAP)
        free(block->start);
    else
        munmap(block->start, block->size);
    free(block);
}

static void *allocate(size_t size)
{
    block_t *block = calloc(1, sizeof *block);
    if (!block)
        return NULL;
    const bool shared = size >= MIN_SHARED_SIZE && arena.block_count < MAX_SHARED_BLOCKS &&
                        place_in_file(block, size);
    if ((shared || place_on_heap(block, size)) && tsearch(block, &blocks, compare_blocks))
        return block->start;
    discard(block);
    return NULL;
}

/* The kernel would grant a shared mapping of any size, and kill the process that fills it. */
static bool could_fit(size_t size)
{
    struct sysinfo machine;
    return size < ZCOLL_MIB || (sysinfo(&machine) == 0 &&
                                size / machine.mem_unit < machine.totalram + machine.totalswap);
}

zcoll_status_t zcoll_alloc(void **buffer, size_t size)
{
    if (!buffer)
        return zcoll_fail(ZCOLL_EINVAL, "zcoll_alloc: the place for the buffer is NULL");
    *buffer = NULL;
    if (!could_fit(size))
        return zcoll_fail(ZCOLL_ESYSTEM, "zcoll_alloc: %zu bytes are more than this machine has",
                          size);
    enter();
    *buffer = allocate(size);
    release_lock();
    return *buffer ? ZCOLL_OK
                   : zcoll_fail(ZCOLL_ESYSTEM, "zcoll_alloc: no memory for %zu bytes", size);
}

zcoll_status_t zcoll_free(void *buffer)
{
    if (!buffer)
        return ZCOLL_OK;
    enter();
    block_t *block = block_around(buffer);
    const bool known = block && block->start == buffer;
    if (known) {
        tdelete(block, &blocks, compare_blocks);
        discard(block);
    }
    release_lock();
    return known ? ZCOLL_OK
                 : zcoll_fail(ZCOLL_EINVAL,
                              "zcoll_free: %p is not from zcoll_alloc, or is free already", buffer);
}

/* ---- Loans ---- */

static _Atomic uint64_t *take_counter(void)
{
    bool *taken = memchr(arena.counter_is_taken, false, COUNTERS);
    if (!taken)
        return NULL;
    *taken = true;
    return &arena.counters[taken - arena.counter_is_taken];
}

void zcoll_arena_return_counter(_Atomic uint64_t *counter)
{
    take_lock();
    arena.counter_is_taken[counter - arena.counters] = false;
    release_lock();
}

bool zcoll_arena_lend(const void *buffer, size_t size, _Atomic uint64_t **counter,
                      zcoll_whereabouts_t *whereabouts)
{
    enter();
    const block_t *block = block_around(buffer);
    const size_t within = block ? (size_t)((const char *)buffer - block->start) : 0;
    const bool lent = block && block->state == SHARED && size <= block->size - within &&
                      (*counter || (*counter = take_counter()));
    if (lent) {
        *whereabouts = arena.file;
        whereabouts->offset = block->offset + within;
        whereabouts->counter_index = (uint64_t)(*counter - arena.counters);
        whereabouts->counter_value = **counter;
    }
    release_lock();
    return lent;
}
