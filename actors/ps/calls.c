/* What every call of a trainer goes through: its epoch, its deadline, and the wait for it. */
#include "actors/ps/client.h"

#include "support/bell.h"

static const double SPIN = 1e-3; /* seconds: about what a ps takes to apply a staged push */

zcoll_status_t zcoll_patience_check(zcoll_ps_t *self, zcoll_patience_t *patience, double *wake_at)
{
    const double now = zcoll_now(), waited = now - patience->began;
    const double deadline =
        patience->timeout > 0 ? patience->began + patience->timeout : ZCOLL_NEVER;
    const double peer_timeout = self->attendance.peer_timeout;
    *wake_at = fmin(deadline, now + peer_timeout);
    if (now < deadline && waited < peer_timeout)
        return ZCOLL_OK;
    char culprit[ZCOLL_MAX_TEXT];
    const bool missing = zcoll_client_name_culprit(self, culprit);
    self->complete_at = missing ? fmax(self->complete_at, patience->began) : now;
    if (now >= deadline || (!patience->timeout && now > self->complete_at + ZCOLL_GIVE_UP_AFTER))
        return zcoll_fail(ZCOLL_ETIMEDOUT, "%s timed out after %.3g s, waiting for %s",
                          patience->call, waited, culprit);
    if (!patience->warned && (missing || waited >= ZCOLL_WARN_AFTER)) {
        zcoll_attendance_warn(&self->attendance, "%s has waited %.0f s for %s", patience->call,
                              waited, culprit);
        patience->warned = true;
    }
    return ZCOLL_OK;
}

/* ---- Epochs ---- */

static bool can_resume(const zcoll_ps_t *self)
{
    const zcoll_view_t *view = &self->attendance.view;
    const zcoll_exchange_t *exchange = &self->exchange;
    if (!exchange->ps_count || exchange->ps_count != view->ps_count ||
        zcoll_view_first_unready(view) < view->ps_count ||
        zcoll_exchange_first_unready(exchange) < exchange->ps_count)
        return false;
    /* The requests of the last epoch must have heard of its end. */
    return view->ps->lineage == exchange->lineage ? !exchange->overtaken : !exchange->queue;
}

static zcoll_status_t wait_until(zcoll_ps_t *self, zcoll_patience_t *patience,
                                 bool (*is_ready)(const zcoll_ps_t *self))
{
    for (double next_check = patience->began + ZCOLL_INTERRUPT_INTERVAL, wake_at;;) {
        const zcoll_status_t status = zcoll_client_check(self);
        if (status != ZCOLL_OK && status != ZCOLL_EEPOCH)
            return status;
        if (is_ready(self))
            return ZCOLL_OK;
        ZCOLL_TRY(zcoll_patience_check(self, patience, &wake_at));
        ZCOLL_TRY(zcoll_attendance_wait(&self->attendance, wake_at, &next_check));
    }
}

static zcoll_status_t resume(zcoll_ps_t *self, zcoll_patience_t *patience, void *epoch)
{
    ZCOLL_TRY(wait_until(self, patience, can_resume));
    zcoll_task_state_t *own = &self->attendance.state;
    const zcoll_task_state_t *first = self->attendance.view.ps;
    if (own->lineage != first->lineage) {
        self->exchange.lineage = own->lineage = first->lineage;
        self->exchange.overtaken = false;
        self->stale.status = self->unheeded_failure.status = ZCOLL_OK;
        zcoll_ps_request_t *request;
        DL_FOREACH(self->requests, request)
            request->unheeded = false;
        ZCOLL_HASH_FREE(self->tensors, free);
    }
    own->epoch = first->epoch;
    if (epoch)
        *(zcoll_epoch_t *)epoch = first->epoch;
    return ZCOLL_OK;
}

zcoll_status_t zcoll_ps_resume(zcoll_ps_t *ps, zcoll_epoch_t *epoch,
                               const zcoll_ps_options_t *options)
{
    return zcoll_client_call(ps, "resume", options, resume, epoch);
}

static bool has_no_unheeded_push(const zcoll_ps_t *self)
{
    const zcoll_errand_t *errand = self->exchange.queue;
    while (errand && !((const zcoll_ps_request_t *)errand)->unheeded)
        errand = errand->next;
    return !errand;
}

static void note_if_unheeded(zcoll_ps_request_t *request)
{
    if (request->unheeded && request->ps->unheeded_failure.status == ZCOLL_OK)
        request->ps->unheeded_failure = request->errand.cause;
    request->unheeded = false;
}

static zcoll_status_t flush(zcoll_ps_t *self, zcoll_patience_t *patience, void *unused)
{
    (void)unused;
    self->sleepers++;
    const zcoll_status_t waited =
        has_no_unheeded_push(self) ? ZCOLL_OK : wait_until(self, patience, has_no_unheeded_push);
    self->sleepers--;
    ZCOLL_TRY(waited);
    zcoll_ps_request_t *request;
    DL_FOREACH(self->requests, request)
        note_if_unheeded(request);
    const zcoll_status_t status = self->unheeded_failure.status;
    self->unheeded_failure.status = ZCOLL_OK;
    return status ? zcoll_fail(status, "a push in the background failed: %s",
                               self->unheeded_failure.text)
                  : ZCOLL_OK;
}

zcoll_status_t zcoll_ps_flush(zcoll_ps_t *ps, const zcoll_ps_options_t *options)
{
    return zcoll_client_call(ps, "flush", options, flush, NULL);
}

static bool is_not_cutting(const zcoll_ps_t *self)
{
    return !self->exchange.cutting;
}

static zcoll_status_t admit(zcoll_ps_t *self, zcoll_patience_t *patience)
{
    if (!self->exchange.lineage)
        ZCOLL_TRY(resume(self, patience, NULL));
    if (self->exchange.cutting)
        ZCOLL_TRY(wait_until(self, patience, is_not_cutting));
    return zcoll_client_check(self);
}

zcoll_status_t zcoll_client_call(zcoll_ps_t *self, const char *call,
                                 const zcoll_ps_options_t *options, zcoll_body_t *body,
                                 void *arguments)
{
    zcoll_patience_t patience = {call, zcoll_now(), options ? options->timeout : 0, false};
    if (!self || !(patience.timeout >= 0))
        return zcoll_fail(ZCOLL_EINVAL, "%s needs a handle, and a timeout from 0 up", call);
    if (options && options->request)
        return zcoll_fail(ZCOLL_EINVAL, "%s cannot run in the background", call);
    ZCOLL_TRY(zcoll_attendance_enter(&self->attendance));
    zcoll_status_t status = body == resume || body == flush ? ZCOLL_OK : admit(self, &patience);
    if (status == ZCOLL_OK)
        status = body(self, &patience, arguments);
    pthread_mutex_unlock(&self->attendance.lock);
    return status;
}

/* ---- Requests ---- */

zcoll_ps_request_t *zcoll_ps_request_new(zcoll_ps_t *self, const zcoll_patience_t *patience,
                                         size_t transfers)
{
    zcoll_ps_request_t *request = malloc(sizeof *request + transfers * sizeof *request->transfers);
    if (!request)
        return NULL;
    *request = (zcoll_ps_request_t){.ps = self, .patience = *patience};
    request->errand.pushes.items = request->transfers;
    DL_APPEND(self->requests, request);
    return request;
}

static void cancel(zcoll_ps_request_t *request, const char *how)
{
    zcoll_ps_t *self = request->ps;
    zcoll_cause_t cause;
    zcoll_cause_set(&cause, ZCOLL_EABORTED, "%s was %s", request->patience.call, how);
    zcoll_exchange_cancel(&self->exchange, &request->errand, &cause);
    zcoll_client_give_up(self);
}

void zcoll_ps_request_free(zcoll_ps_request_t *request)
{
    zcoll_errand_t *errand = &request->errand;
    if (errand->done)
        note_if_unheeded(request);
    if (errand->prev && !errand->done)
        cancel(request, "cancelled");
    for (size_t i = 0; i < errand->pushes.count + errand->pulls.count; i++)
        zcoll_transfer_free(&request->transfers[i]);
    for (int ps = 0; errand->answers && ps < errand->end_ps; ps++)
        zcoll_record_free(&errand->answers[ps]);
    free(errand->answers);
    zcoll_record_free(&errand->question);
    DL_DELETE(request->ps->requests, request);
    free(request);
}

static zcoll_spin_step_t advance(void *context)
{
    zcoll_ps_request_t *request = context;
    const bool moved = zcoll_exchange_progress(&request->ps->exchange);
    return request->errand.done ? ZCOLL_SPUN_ENOUGH : moved ? ZCOLL_MOVED : ZCOLL_IDLED;
}

/* The actor ends what has run out of time, and carries on while this thread sleeps. */
static void hand_over(zcoll_ps_t *self)
{
    if (self->exchange.queue)
        zcoll_bell_ring(self->attendance.bell);
    if (self->sleepers)
        pthread_cond_broadcast(&self->attendance.changed);
}

static zcoll_status_t await_request(zcoll_ps_request_t *request)
{
    zcoll_ps_t *self = request->ps;
    const zcoll_errand_t *errand = &request->errand;
    const zcoll_patience_t *patience = &request->patience;
    request->unheeded = false;
    const double spin = self->attendance.has_routed_links ? 0 : SPIN;
    double next_check = zcoll_now() + ZCOLL_INTERRUPT_INTERVAL;
    const double until =
        patience->timeout ? fmin(next_check, patience->began + patience->timeout) : next_check;
    while (!errand->done && !zcoll_spin(advance, request, spin, &self->caller_core) &&
           !errand->done && zcoll_now() < until)
        continue;
    hand_over(self);
    self->sleepers++;
    while (!errand->done)
        if (zcoll_attendance_wait(&self->attendance, ZCOLL_NEVER, &next_check) != ZCOLL_OK &&
            !errand->done)
            cancel(request, "interrupted");
    self->sleepers--;
    return zcoll_result_of(&errand->cause);
}

static zcoll_status_t read_answer(const zcoll_ps_request_t *request, int ps, zcoll_listener_t *read,
                                  void *context)
{
    const zcoll_record_t *record = &request->errand.answers[ps];
    zcoll_reader_t answer;
    zcoll_reader_open(&answer, record->bytes, record->failed ? 0 : record->size);
    zcoll_status_t status = ZCOLL_OK;
    if (zcoll_reader_is(&answer, "refused")) {
        zcoll_cause_t cause;
        zcoll_read_cause(&answer, &cause);
        const zcoll_rank_name_t name =
            zcoll_ps_name(ps, &request->ps->attendance.roster->members[ps]);
        const bool own_fault = cause.status == ZCOLL_EINVAL || cause.status == ZCOLL_EMISMATCH;
        status = zcoll_fail(cause.status, "%s%s%s", own_fault ? "" : name.text,
                            own_fault ? "" : ": ", cause.text);
    } else if (read) {
        status = read(context, &answer);
    }
    if (!zcoll_reader_ok(&answer))
        status = zcoll_fail(ZCOLL_EPROTO, "ps %d gave a bad answer: %s", ps, answer.problem);
    zcoll_reader_close(&answer);
    return status;
}

static zcoll_status_t run(zcoll_ps_request_t *request, zcoll_ps_request_t **handle,
                          zcoll_listener_t *read, void *context)
{
    zcoll_ps_t *self = request->ps;
    zcoll_errand_t *errand = &request->errand;
    zcoll_status_t status = zcoll_client_check(self);
    if (status == ZCOLL_OK)
        zcoll_exchange_add(&self->exchange, errand);
    if (status == ZCOLL_OK && handle) {
        *handle = request;
        request->unheeded = errand->pushes.count > 0;
        zcoll_exchange_progress(&self->exchange);
        hand_over(self);
        return ZCOLL_OK;
    }
    if (status == ZCOLL_OK)
        status = await_request(request);
    for (int ps = errand->first_ps; status == ZCOLL_OK && ps < errand->end_ps; ps++)
        status = read_answer(request, ps, read, context);
    zcoll_ps_request_free(request);
    return status;
}

zcoll_status_t zcoll_client_run(zcoll_ps_request_t *request, zcoll_ps_request_t **handle)
{
    return run(request, handle, NULL, NULL);
}

zcoll_status_t zcoll_client_ask(zcoll_ps_t *self, const zcoll_patience_t *patience, int first,
                                int end, zcoll_record_t *question, zcoll_listener_t *read,
                                void *context)
{
    zcoll_ps_request_t *request = zcoll_ps_request_new(self, patience, 0);
    if (!request) {
        zcoll_record_free(question);
        return zcoll_out_of_memory();
    }
    zcoll_errand_t *errand = &request->errand;
    errand->question = *question;
    errand->first_ps = first;
    errand->end_ps = end;
    if ((errand->answers = calloc((size_t)end, sizeof *errand->answers)) && !question->failed)
        return run(request, NULL, read, context);
    zcoll_ps_request_free(request);
    return zcoll_out_of_memory();
}

bool zcoll_ps_request_test(zcoll_ps_request_t *request)
{
    if (!request || zcoll_attendance_enter(&request->ps->attendance) != ZCOLL_OK)
        return true;
    const bool done = request->errand.done;
    pthread_mutex_unlock(&request->ps->attendance.lock);
    return done;
}

zcoll_status_t zcoll_ps_request_wait(zcoll_ps_request_t *request)
{
    if (!request)
        return zcoll_fail(ZCOLL_EINVAL, "the request is NULL");
    ZCOLL_TRY(zcoll_attendance_enter(&request->ps->attendance));
    const zcoll_status_t status = await_request(request);
    pthread_mutex_unlock(&request->ps->attendance.lock);
    return status;
}

void zcoll_ps_request_destroy(zcoll_ps_request_t **request)
{
    zcoll_attendance_t *attendance = request && *request ? &(*request)->ps->attendance : NULL;
    if (attendance && zcoll_attendance_enter(attendance) == ZCOLL_OK) {
        zcoll_ps_request_free(*request);
        pthread_mutex_unlock(&attendance->lock);
    }
    if (request)
        *request = NULL;
}
