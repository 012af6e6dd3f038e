/* The parameter server: named tensors, sharded by rows over a job's ps tasks. Part of <zcoll.h>;
 * include that. docs/roles.md is the manual. */
#ifndef ZCOLL_PS_H
#define ZCOLL_PS_H

#include "../zcoll.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ZCOLL_PS_MAX_TASKS = 1024, ZCOLL_PS_MAX_TRAINERS = 4096, ZCOLL_PS_MAX_TENSORS = 8192 };

/* ---- A ps task ---- */

/* Serve until the job ends, which is ZCOLL_OK; or until the config's `interrupted` says so, which
 * is ZCOLL_EABORTED. A NULL config is the environment's. */
ZCOLL_API zcoll_status_t zcoll_ps_serve(const zcoll_config_t *config);

/* ---- Trainers ----
 *
 * A trainer is the chief (rank 0) or a worker. It needs no device. Its calls run one after another,
 * in the order they were started, and a failed one leaves the handle usable. Any may return:
 *
 *   ZCOLL_EEPOCH     a ps or the chief has restarted, and every shard has gone back to the
 *                    checkpoint that the message names. So says each call until zcoll_ps_resume()
 *   ZCOLL_EINVAL     nothing has happened
 *   ZCOLL_ETIMEDOUT  the message says whom the call waited for, and what became of its pushes.
 *                    With no timeout, it gives up on a ps that has been missing for 300 s
 *   ZCOLL_EPEER      the job has ended */

typedef struct zcoll_ps zcoll_ps_t;
typedef struct zcoll_ps_request zcoll_ps_request_t;

typedef struct {
    double timeout; /* seconds; 0: none */
    /* For pushes and pulls. Not NULL: return at once and leave a request here, which
     * owns the items' `data` until it is done. Everything else is copied. */
    zcoll_ps_request_t **request;
} zcoll_ps_options_t;

/* Waits for nobody. A NULL config is the environment's. */
ZCOLL_API zcoll_status_t zcoll_ps_new(zcoll_ps_t **ps, const zcoll_config_t *config);

/* Flush, warning if that fails; tell the job that this trainer has finished; and free the handle
 * with its requests. The job ends when all trainers have. Accepts an empty handle. */
ZCOLL_API void zcoll_ps_destroy(zcoll_ps_t **ps);

/* For a trainer that has failed, with no flush: to the job it is as if its process had died. */
ZCOLL_API void zcoll_ps_abandon(zcoll_ps_t **ps);

/* Among the trainers. */
ZCOLL_API int zcoll_ps_rank(const zcoll_ps_t *ps);
ZCOLL_API int zcoll_ps_size(const zcoll_ps_t *ps);

typedef struct {
    uint64_t number;     /* 1, 2, ... */
    uint64_t checkpoint; /* the number of the one that it began from; 0: it began empty */
    uint64_t step;       /* of that checkpoint */
} zcoll_epoch_t;

/* Wait until every ps is ready, and go on in their epoch. Call it first, to learn where the job
 * stands, and after ZCOLL_EEPOCH. `epoch` may be NULL. */
ZCOLL_API zcoll_status_t zcoll_ps_resume(zcoll_ps_t *ps, zcoll_epoch_t *epoch,
                                         const zcoll_ps_options_t *options);

/* ---- Tensors ---- */

typedef enum { ZCOLL_NO_OPTIMIZER, ZCOLL_SGD, ZCOLL_ADAM } zcoll_optimizer_kind_t;

/* As torch.optim's SGD and Adam, for float32 and float64. A push by rows changes the state of those
 * rows alone. Every value means itself: zcoll_adam() gives the usual ones. */
typedef struct {
    zcoll_optimizer_kind_t kind;
    double rate, weight_decay;
    double momentum;              /* SGD */
    double beta1, beta2, epsilon; /* Adam */
} zcoll_optimizer_t;

ZCOLL_API zcoll_optimizer_t zcoll_sgd(double rate, double momentum);
ZCOLL_API zcoll_optimizer_t zcoll_adam(double rate);

/* When gradients are applied. In a synchronous mode their push waits until every trainer has one
 * waiting, and the optimiser takes one step with the mean. Trainers that have finished, died or
 * frozen, or are in the barrier, are not waited for. */
typedef enum {
    ZCOLL_ASYNC,
    ZCOLL_SYNC,
    ZCOLL_SYNC_WORKERS, /* nor is rank 0 */
} zcoll_ps_mode_t;

typedef struct {
    const char *name; /* UTF-8, at most ZCOLL_MAX_NAME bytes */
    zcoll_type_t type;
    int dims;
    size_t shape[8]; /* rows are counted along shape[0]; with no dims there is one */
    zcoll_optimizer_t optimizer;
    zcoll_ps_mode_t mode;
} zcoll_ps_tensor_t;

/* Make a tensor from `initial`, or zeros if that is NULL. Nobody sees it before it is whole. One
 * that exists, as after a checkpoint was loaded, keeps its values and state and takes the given
 * rates and mode; ZCOLL_EMISMATCH if its type, shape or kind of optimiser (if it has one) differs.
 */
ZCOLL_API zcoll_status_t zcoll_ps_create(zcoll_ps_t *ps, const zcoll_ps_tensor_t *tensor,
                                         const void *initial, const zcoll_ps_options_t *options);

/* Wait until a tensor of this name exists. `tensor` may be NULL; its name is `name` itself. */
ZCOLL_API zcoll_status_t zcoll_ps_await(zcoll_ps_t *ps, const char *name, zcoll_ps_tensor_t *tensor,
                                        const zcoll_ps_options_t *options);

/* Every tensor, as one block with the names for the caller to free(). */
ZCOLL_API zcoll_status_t zcoll_ps_list(zcoll_ps_t *ps, zcoll_ps_tensor_t **tensors, size_t *count,
                                       const zcoll_ps_options_t *options);

/* ---- Pushes and pulls ---- */

typedef enum { ZCOLL_PUSH_GRADIENT, ZCOLL_PUSH_ADD, ZCOLL_PUSH_ASSIGN } zcoll_push_kind_t;

/* A whole tensor, or some of its rows. `count` and `type` describe `data`, and are checked. */
typedef struct {
    const char *name;
    void *data; /* a push only reads it */
    size_t count;
    zcoll_type_t type;

    /* With `by_rows`, `data` holds `row_count` rows: those listed in `rows`, in any order, or if
     * that is NULL those from `first_row` on. A push sums what it has for one row; an assignment
     * takes the last. */
    bool by_rows;
    const int64_t *rows;
    size_t first_row, row_count;

    zcoll_push_kind_t kind; /* of a push */
    double rate;            /* of a gradient, in place of the tensor's own; 0: that one */
} zcoll_ps_item_t;

/* Apply the pushes, in order, and then make the pulls, in one round trip (two if it is
 * synchronous). Each push is applied exactly once, and a tensor may get one gradient a call. A
 * pull's buffer may be a push's.
 *
 * If this trainer dies or the call fails, its pushes are applied on every ps or on none, provided
 * that no ps gets more than 24 MiB / (trainers + 1) of them (from a visitor, 1 MiB). Larger ones
 * are applied as they arrive, so a part may stay, and the ps logs that. */
ZCOLL_API zcoll_status_t zcoll_ps_push_pull(zcoll_ps_t *ps, const zcoll_ps_item_t *pushes,
                                            size_t push_count, const zcoll_ps_item_t *pulls,
                                            size_t pull_count, const zcoll_ps_options_t *options);
ZCOLL_API zcoll_status_t zcoll_ps_push(zcoll_ps_t *ps, const zcoll_ps_item_t *items, size_t count,
                                       const zcoll_ps_options_t *options);
ZCOLL_API zcoll_status_t zcoll_ps_pull(zcoll_ps_t *ps, const zcoll_ps_item_t *items, size_t count,
                                       const zcoll_ps_options_t *options);

/* As zcoll_request_test(), _wait() and _destroy(). Cancelling harms no other call. */
ZCOLL_API bool zcoll_ps_request_test(zcoll_ps_request_t *request);
ZCOLL_API zcoll_status_t zcoll_ps_request_wait(zcoll_ps_request_t *request);
ZCOLL_API void zcoll_ps_request_destroy(zcoll_ps_request_t **request);

/* Wait for every push in the background. Returns the first failure of one that nobody has waited
 * for. */
ZCOLL_API zcoll_status_t zcoll_ps_flush(zcoll_ps_t *ps, const zcoll_ps_options_t *options);

/* ---- The job ---- */

/* Wait until every other trainer is here too, or has finished, died or frozen. */
ZCOLL_API zcoll_status_t zcoll_ps_barrier(zcoll_ps_t *ps, const zcoll_ps_options_t *options);

/* Write all tensors and optimiser state, every shard after the same pushes, and commit them to the
 * ps tasks' folder. `number` (or NULL) gets the checkpoint's. Pushes wait meanwhile. */
typedef struct {
    uint64_t step; /* below 2^63 */
    bool final;    /* training has ended */
    int keep;      /* how many checkpoints stay; 0: three; -1: all */
} zcoll_ps_save_t;

ZCOLL_API zcoll_status_t zcoll_ps_checkpoint(zcoll_ps_t *ps, const zcoll_ps_save_t *save,
                                             uint64_t *number, const zcoll_ps_options_t *options);

/* The evaluator's latest report of this name; false if none has come. Does not wait. */
ZCOLL_API bool zcoll_ps_metric(zcoll_ps_t *ps, const char *name, uint64_t *step, double *value);

#ifdef __cplusplus
}
#endif

#endif
