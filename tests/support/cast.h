/* Real jobs with roles: a broker, ps tasks and trainers in forked processes, which the test starts,
 * kills and waits for. The test's own process never touches zcoll. Checkpoints go to FOLDER. */
#pragma once

#include "tests/support/job.h"
#include "tests/support/stored.h"

#define cast_test(test) cmocka_unit_test_setup_teardown(test, command_setup, cast_teardown)
int cast_teardown(void **state);

enum { CAST_PLACES = 8 }; /* for ps tasks, trainers, events and counters */

typedef struct {
    int ps_count, trainers;
    zcoll_link_kind_t link;
    double peer_timeout; /* 0: so long that nobody is ever taken for frozen */
    bool without_folder;
} cast_t;

/* Start the broker and the ps tasks. */
void cast_begin(cast_t cast);

/* Wait for every process to exit 0 by itself, but for the broker, which is then stopped. */
void cast_end(void);

/* Those two around one function for every trainer. */
void cast_run(cast_t cast, void (*trainer)(zcoll_ps_t *ps));

zcoll_config_t cast_config(const char *role, int rank);

pid_t cast_start(void (*function)(void));
void cast_start_broker(void);
void cast_start_ps(int index);

/* The handle is destroyed after the function. */
void cast_start_trainer(int rank, void (*trainer)(zcoll_ps_t *ps));

pid_t cast_broker(void);
pid_t cast_ps(int index);
pid_t cast_trainer(int rank);

/* Each returns once it has happened. */
void cast_kill(pid_t process);
void cast_freeze(pid_t process);
void cast_wait(pid_t process);

/* Between any of the processes: each signal lets one wait through. */
void cast_signal(int event);
void cast_await(int event);

/* Zeroed by cast_begin(). */
_Atomic long *cast_counter(int index);

/* The field of the first of the status record's `list` whose `key` is `value`, as JSON. */
const char *cast_status(const char *list, const char *key, const char *value, const char *field);

/* ---- In trainers: float32 vectors whose elements are all alike ---- */

void make_vector(zcoll_ps_t *ps, const char *name, size_t count, zcoll_ps_mode_t mode);

/* Its optimiser is plain SGD at a rate of 1, so a gradient of -1 adds 1. */
zcoll_status_t raise_vector(zcoll_ps_t *ps, const char *name, size_t count, float *pulled);
float even_value(const float *values, size_t count);
float pull_even_value(zcoll_ps_t *ps, const char *name, size_t count);
