/* Real jobs for tests: a broker and ranks in forked processes, each rank on a thread of its own.
 * The test's process never touches zcoll, so it stays free of threads and safe to fork. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "support/basics.h"
#include "zcoll.h"

#include <cmocka.h>

typedef struct job job_t;

typedef struct {
    const job_t *job;
    int rank, size;
    zcoll_config_t config;
    zcoll_device_t *device; /* destroyed after the rank's function, unless it did so itself */
    zcoll_set_t *world;
} rank_t;

struct job {
    int size;
    int devices; /* in each process; 0 is 1 */
    zcoll_link_kind_t link;
    bool mixed_links; /* every third rank offers the zmq link alone */
    bool by_hand;     /* ranks call rank_start() themselves, after changing their config */
    uint64_t dying;   /* a bit for each process that is meant to die of a signal */
    const void *argument;
};

/* Fails the test unless every process ends as it should. */
void job_run(const job_t *job, void (*function)(rank_t *self));

/* Once on each link. */
void job_run_on_each_link(job_t job, void (*function)(rank_t *self));

void rank_start(rank_t *self);

/* Meetings and signals between a job's ranks that do not go through zcoll. */
void job_meet(void);
void job_signal(int event);
void job_await(int event);

/* Zeroed memory that the job's ranks and the test share, until the next job. */
enum { JOB_SHARED_SIZE = 4096 };
void *job_shared(void);

void job_kill_broker(void);

/* fork(), for a child that dies with the test, or after a few minutes. */
pid_t job_fork(void);

/* Checks inside a rank, where cmocka's own cannot be used. */
__attribute__((noreturn, format(printf, 3, 4))) void rank_fail(const char *file, int line,
                                                               const char *format, ...);
void rank_expect_status(const char *file, int line, zcoll_status_t actual, zcoll_status_t expected,
                        const char *const *phrases);

#define expect(condition) ((condition) ? (void)0 : rank_fail(__FILE__, __LINE__, "%s", #condition))
#define expect_ok(call) expect_error(call, ZCOLL_OK, NULL)

/* The last error must contain each of the phrases. */
#define expect_error(call, status, ...)                                                            \
    rank_expect_status(__FILE__, __LINE__, call, status, (const char *[]){__VA_ARGS__, NULL})

#define expect_phrase(text, phrase)                                                                \
    (strstr(text, phrase) ? (void)0                                                                \
                          : rank_fail(__FILE__, __LINE__, "\"%s\" lacks \"%s\"", text, phrase))

/* Sum every member's world rank + 1 over the set, and check the result. */
void expect_set_works(zcoll_set_t *set);
