/* A trainer's handle. A caller that waits runs the exchange itself for as long as it keeps moving;
 * otherwise the actor does, which also keeps a link to each ps and follows the epochs. */
#pragma once

#include "actors/attendance.h"
#include "actors/ps/spinning.h"
#include "roles/ps/exchange.h"
#include "roles/ps/spec.h"

/* The clock of one call, which may make several requests. */
typedef struct {
    const char *call;
    double began, timeout;
    bool warned;
} zcoll_patience_t;

struct zcoll_ps_request {
    zcoll_errand_t errand; /* first, so that the queue holds requests */
    zcoll_ps_request_t *prev, *next;
    zcoll_ps_t *ps;
    zcoll_patience_t patience;
    bool unheeded; /* it pushes in the background, and nobody has waited for it */
    zcoll_transfer_t transfers[];
};

typedef struct {
    UT_hash_handle hh;
    zcoll_ps_tensor_t spec;
    uint64_t last_gradient; /* the number of the call that had one */
    char name[];
} zcoll_known_t;

typedef struct {
    uint64_t incarnation;
    bool dialing, failed;
    double dial_at;
    char why[ZCOLL_MAX_TEXT / 2]; /* the last attempt failed */
} zcoll_approach_t;

/* All of it is under the attendance's lock. */
struct zcoll_ps {
    zcoll_attendance_t attendance;
    zcoll_exchange_t exchange;
    zcoll_approach_t *approaches;
    zcoll_core_watch_t caller_core, actor_core;
    double beat_at, complete_at; /* the latter: when every ps was last seen to be there */

    zcoll_cause_t stale; /* what calls get until the next resume */
    zcoll_known_t *tensors;
    uint64_t calls;
    zcoll_ps_request_t *requests; /* the caller's */
    zcoll_cause_t unheeded_failure;
    int sleepers;
    double leave_by;
    bool said_bye;
};

/* ---- client.c ---- */

/* Let the ps tasks know soon that a request or a checkpoint will not be finished. */
void zcoll_client_give_up(zcoll_ps_t *self);

/* The words that follow "waits for". True if that is a ps or a broker that is not there. */
bool zcoll_client_name_culprit(const zcoll_ps_t *self, char text[ZCOLL_MAX_TEXT]);

/* Why no call can succeed now; or ZCOLL_OK. */
zcoll_status_t zcoll_client_check(const zcoll_ps_t *self);

/* ---- calls.c ---- */

/* Fails once the call has waited too long, and warns before. `wake_at` is when to ask again. */
zcoll_status_t zcoll_patience_check(zcoll_ps_t *self, zcoll_patience_t *patience, double *wake_at);

/* Run a call's body under the lock, once the handle has an epoch. */
typedef zcoll_status_t zcoll_body_t(zcoll_ps_t *self, zcoll_patience_t *patience, void *arguments);
zcoll_status_t zcoll_client_call(zcoll_ps_t *self, const char *call,
                                 const zcoll_ps_options_t *options, zcoll_body_t *body,
                                 void *arguments);

/* With room for so many transfers; NULL without memory. */
zcoll_ps_request_t *zcoll_ps_request_new(zcoll_ps_t *self, const zcoll_patience_t *patience,
                                         size_t transfers);
void zcoll_ps_request_free(zcoll_ps_request_t *request);

/* Takes the request. It is left in `handle`, or if that is NULL waited for and freed. */
zcoll_status_t zcoll_client_run(zcoll_ps_request_t *request, zcoll_ps_request_t **handle);

/* Put a question, which it consumes, to the ps tasks from `first` to `end`. Unless one refuses,
 * `read` (or NULL) gets each answer. */
typedef zcoll_status_t zcoll_listener_t(void *context, zcoll_reader_t *answer);
zcoll_status_t zcoll_client_ask(zcoll_ps_t *self, const zcoll_patience_t *patience, int first,
                                int end, zcoll_record_t *question, zcoll_listener_t *read,
                                void *context);

/* ---- tensors.c ---- */

/* For the gateway: a tensor that exists, without waiting for it. */
zcoll_status_t zcoll_ps_describe(zcoll_ps_t *self, const char *name, zcoll_ps_tensor_t *tensor);
