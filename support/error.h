/* Failures: the thread's last one, and causes that are kept or passed on. */
#pragma once

#include "zcoll.h"

#define ZCOLL_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/* Small enough that a request, which holds one, comes from malloc's per-thread cache. */
enum { ZCOLL_MAX_TEXT = 960 };

typedef struct {
    zcoll_status_t status;
    char text[ZCOLL_MAX_TEXT];
} zcoll_cause_t;

/* For when there is no memory even for a cause. */
extern const zcoll_cause_t zcoll_no_memory;

/* Control characters become spaces, since the text may be a peer's and end on a terminal. */
__attribute__((cold))
ZCOLL_PRINTF(3) void zcoll_cause_set(zcoll_cause_t *cause, zcoll_status_t status,
                                     const char *format, ...);

/* Set this thread's last error. The arguments may include the previous one. */
__attribute__((cold)) ZCOLL_PRINTF(1) void zcoll_error_set(const char *format, ...);

/* A macro, so that the compiler and the linter see which status comes back. */
#define zcoll_fail(status, ...) (zcoll_error_set(__VA_ARGS__), (status))
#define zcoll_out_of_memory() zcoll_fail(ZCOLL_ESYSTEM, "out of memory")

/* Keep the last error, to give it later or to another thread. */
__attribute__((cold)) zcoll_cause_t zcoll_last_cause(zcoll_status_t status);

/* The cause's status. Unless that is ZCOLL_OK, its text becomes the last error. */
static inline zcoll_status_t zcoll_result_of(const zcoll_cause_t *cause)
{
    const zcoll_status_t status = cause->status;
    return status == ZCOLL_OK ? ZCOLL_OK : zcoll_fail(status, "%s", cause->text);
}

/* Return from the calling function unless the expression gives ZCOLL_OK. */
#define ZCOLL_TRY(expression)                                                                      \
    do {                                                                                           \
        const zcoll_status_t tried = (expression);                                                 \
        if (__builtin_expect(tried != ZCOLL_OK, 0))                                                \
            return tried;                                                                          \
    } while (0)

/* To a config's `log`, or to stderr if that is NULL. */
void zcoll_warn(void (*log)(void *context, const char *line), void *context, const char *line);

/* Add to the string in `text`, as far as it fits. */
ZCOLL_PRINTF(3) void zcoll_append(char *text, size_t capacity, const char *format, ...);
