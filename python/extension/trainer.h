/* A trainer of a parameter server, and its pushes and pulls. */
#ifndef ZCOLL_PYTHON_TRAINER_H
#define ZCOLL_PYTHON_TRAINER_H

#include "roles.h"

typedef struct exchange exchange_t;

typedef struct {
    guarded_t guarded;
    bool failed;
    exchange_t *pending; /* oldest first; the list owns them, so a dropped request goes on */
} trainer_t;

/* A method. Returns None, or with `async_op` a request. */
PyObject *trainer_push_pull(trainer_t *trainer, PyObject *args);

/* For the trainer's config: as guarded_interrupted(), or the awaited request was cancelled. */
bool trainer_interrupted(void *self);

/* Cancel what is not done, before the trainer is destroyed. */
void trainer_end_requests(trainer_t *self);

#endif
