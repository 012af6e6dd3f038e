/* Arithmetic, containers, hashing and the clock, set up the same way for every file. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

/* A failed insertion leaves the item out of the table, where uthash would call exit(). */
#define HASH_NONFATAL_OOM 1
#include <uthash.h>
#include <utlist.h>
#define ZCOLL_HASHED(item) ((item)->hh.tbl != NULL)

/* Empty a table, and give each of its items to `destroy`. */
#define ZCOLL_HASH_FREE(table, destroy)                                                            \
    do {                                                                                           \
        __typeof__(table) item_ = (table);                                                         \
        HASH_CLEAR(hh, table);                                                                     \
        for (void *next_; item_; item_ = next_) {                                                  \
            next_ = item_->hh.next;                                                                \
            (destroy)(item_);                                                                      \
        }                                                                                          \
    } while (0)

#define ZCOLL_COUNT(array) (sizeof(array) / sizeof *(array))
#define ZCOLL_KIB ((size_t)1024)
#define ZCOLL_MIB (1024 * ZCOLL_KIB)

/* The time of something that will not happen. */
#define ZCOLL_NEVER ((double)INFINITY)

/* Monotonic seconds. */
static inline double zcoll_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* A timeout for zmq_poll that does not end before `time`, or at most an hour. */
static inline long zcoll_milliseconds_until(double time)
{
    return (long)ceil(fmin(fmax(time - zcoll_now(), 0), 3600) * 1e3);
}

/* Between two looks at memory that another core will write. */
static inline void zcoll_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static inline size_t zcoll_divide_up(size_t value, size_t divisor)
{
    return value / divisor + (value % divisor != 0);
}

/* The same on every machine; not for secrets. */
uint64_t zcoll_hash(const void *bytes, size_t size, uint64_t seed);

/* NULL for no bytes, or no memory. */
void *zcoll_duplicate(const void *bytes, size_t size);

/* For qsort and bsearch. */
int zcoll_compare_ints(const void *left, const void *right);

/* The text without a byte order mark or blanks at either end, as a start and a length. */
const char *zcoll_trim(const char *text, size_t *length);
