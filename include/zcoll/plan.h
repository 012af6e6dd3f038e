/* The rings and trees of a layout, without running anything. Part of <zcoll.h>; include that. */
#ifndef ZCOLL_PLAN_H
#define ZCOLL_PLAN_H

#include "../zcoll.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    int size; /* ranks */
    int ring_count;
    int *offsets; /* [ring_count] */
    int *rings;   /* [ring_count * size]: each ring's ranks, in sending order */
    int *parents; /* [size]: who sends a broadcast to each rank; -1 for the root */
    int *trees;   /* [size]: the tree of that link: 0 between tasks, t + 1 within task t */
} zcoll_plan_t;

/* A task is a process, and holds the next devices[t] ranks. With one task all links are in tree 0.
 * `bytes` is the size of the all-reduce, and `root` the source of the broadcast. */
ZCOLL_API zcoll_status_t zcoll_plan_new(zcoll_plan_t **plan, const int *devices, int task_count,
                                        size_t bytes, int root, const zcoll_options_t *options);
ZCOLL_API void zcoll_plan_destroy(zcoll_plan_t **plan);

#ifdef __cplusplus
}
#endif

#endif
