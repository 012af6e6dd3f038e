/* The evaluator: it follows a job's checkpoints, and nobody waits for it. Part of <zcoll.h>;
 * include that. docs/roles.md is the manual. */
#ifndef ZCOLL_EVALUATOR_H
#define ZCOLL_EVALUATOR_H

#include "../zcoll.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ZCOLL_MAX_METRICS = 256 };

typedef struct zcoll_evaluator zcoll_evaluator_t;
struct zcoll_checkpoint;

/* Waits for nobody. A NULL config is the environment's. It needs a folder of checkpoints; with no
 * broker it follows that until a checkpoint is marked final. */
ZCOLL_API zcoll_status_t zcoll_evaluator_new(zcoll_evaluator_t **evaluator,
                                             const zcoll_config_t *config);

/* Accepts an empty handle. */
ZCOLL_API void zcoll_evaluator_destroy(zcoll_evaluator_t **evaluator);

/* Wait for a checkpoint newer than the last that this gave, and open the newest, for the caller to
 * destroy. Once the job has ended and its last one was given, that is ZCOLL_OK and NULL.
 * `timeout` is in seconds; 0: none. */
ZCOLL_API zcoll_status_t zcoll_evaluator_next(zcoll_evaluator_t *evaluator,
                                              struct zcoll_checkpoint **checkpoint, double timeout);

/* Report to the job, for `zcoll status` and zcoll_ps_metric(). The latest value of each of up to
 * ZCOLL_MAX_METRICS names is kept. Does not wait. */
ZCOLL_API zcoll_status_t zcoll_evaluator_report(zcoll_evaluator_t *evaluator, const char *name,
                                                uint64_t step, double value);

#ifdef __cplusplus
}
#endif

#endif
