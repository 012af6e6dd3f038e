/* One rank's NCCL communicator. Only zcoll_nccl_free() can wait for another rank. */
#pragma once

#include "collectives/arguments.h"

typedef struct zcoll_nccl zcoll_nccl_t;

enum { ZCOLL_NCCL_ID_SIZE = 128 };

/* Whether NCCL has this call, with zcoll's numeric rules. The same on every rank. */
bool zcoll_nccl_has(const zcoll_signature_t *signature);

/* Whether this rank's buffers are in its reach. `nccl` is NULL before there is a communicator. */
bool zcoll_nccl_reaches(const zcoll_nccl_t *nccl, const zcoll_args_t *args, int self);

/* Equal for lanes on one GPU, in any process. */
uint64_t zcoll_nccl_gpu_of(const zcoll_lane_t *lane);

/* These three return NULL, or why not, as a text that lives for ever. */
const char *zcoll_nccl_load(void);
const char *zcoll_nccl_make_id(const zcoll_lane_t *lane, uint8_t id[ZCOLL_NCCL_ID_SIZE]);
const char *zcoll_nccl_connect(zcoll_nccl_t **nccl, const zcoll_lane_t *lane,
                               const uint8_t id[ZCOLL_NCCL_ID_SIZE], int self, int size);

/* Whether it has connected, and has put the last call on its lane. Sets `trouble` once broken. */
bool zcoll_nccl_ready(zcoll_nccl_t *nccl, const char **trouble);

/* Start a call; and once ready again, queue what is left to do on its lane. */
void zcoll_nccl_start(zcoll_nccl_t *nccl, const zcoll_args_t *args);
void zcoll_nccl_complete(zcoll_nccl_t *nccl, const zcoll_args_t *args);

/* Begin to abort, in the background, which ends kernels that wait for other ranks. After it the
 * handle may only be freed. Accepts NULL, and may be repeated. */
void zcoll_nccl_abort(zcoll_nccl_t *nccl);

/* Abort, and wait until NCCL can put nothing more on a lane. Accepts an empty handle. */
void zcoll_nccl_free(zcoll_nccl_t **nccl);

/* Give this process's aborts a short time to end, before CUDA may be shut down under them. */
void zcoll_nccl_await_aborts(void);
