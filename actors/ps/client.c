/* A trainer's actor, and the making and ending of its handle. */
#include "actors/ps/client.h"

#include "support/bell.h"
#include "support/forks.h"

#include <stdio.h>

/* Seconds. The actor shares its core with the caller's own work, so it hardly spins. */
static const double ACTOR_SPIN = 30e-6, REDIAL_AFTER = 0.05, LONGEST_SILENCE = 1;

/* ---- What is wrong ---- */

zcoll_status_t zcoll_client_check(const zcoll_ps_t *self)
{
    const zcoll_cause_t *cause =
        self->attendance.failure.status ? &self->attendance.failure : &self->stale;
    if (self->attendance.view.ended)
        return zcoll_fail(ZCOLL_EPEER, "the job has ended");
    return zcoll_result_of(cause);
}

bool zcoll_client_name_culprit(const zcoll_ps_t *self, char text[ZCOLL_MAX_TEXT])
{
    const zcoll_attendance_t *attendance = &self->attendance;
    const zcoll_exchange_t *exchange = &self->exchange;
    const int unlinked = zcoll_exchange_first_unready(exchange);
    const bool linked = exchange->ps_count && unlinked == exchange->ps_count;
    const bool under_way = linked && exchange->queue && !exchange->overtaken;
    text[0] = '\0';
    if (!under_way && (!attendance->listed || !exchange->ps_count)) {
        zcoll_append(text, ZCOLL_MAX_TEXT, "%s%s%s",
                     attendance->listed ? "a ps, of which none has come" : "the broker",
                     *attendance->trouble ? ": " : "", attendance->trouble);
        return true;
    }
    const zcoll_view_t *view = &attendance->view;
    int ps = under_way ? zcoll_exchange_slowest(exchange) : zcoll_view_first_unready(view);
    const bool loads = !under_way && ps < view->ps_count && view->ps[ps].incarnation;
    const bool is_missing = !under_way && !loads && ps < view->ps_count;
    if (!under_way && ps == view->ps_count)
        ps = linked ? 0 : unlinked;
    const zcoll_member_t *member = &attendance->roster->members[ps];
    const char *why = self->approaches[ps].why;
    zcoll_append(text, ZCOLL_MAX_TEXT, "%s, which ", zcoll_ps_name(ps, member).text);
    if (under_way && exchange->lanes[ps].run.waits)
        zcoll_append(text, ZCOLL_MAX_TEXT, "waits for %s", exchange->notice);
    else if (is_missing)
        zcoll_append(text, ZCOLL_MAX_TEXT, member->pid ? "was lost" : "has not come");
    else if (loads || (linked && !under_way))
        zcoll_append(text, ZCOLL_MAX_TEXT, "is beginning an epoch");
    else if (!linked && *why)
        zcoll_append(text, ZCOLL_MAX_TEXT, "cannot be reached: %s", why);
    else
        zcoll_append(text, ZCOLL_MAX_TEXT, "has not answered");
    return !under_way && !loads;
}

/* ---- The ps tasks ---- */

static void linked(void *context, int ps, zcoll_link_t *link)
{
    zcoll_ps_t *self = context;
    self->exchange.has_socket_links |=
        zcoll_switchboard_link_kind(self->attendance.connections.switchboard, ps) != ZCOLL_LINK_SHM;
    if (self->exchange.lanes[ps].link != link)
        zcoll_exchange_set_link(&self->exchange, ps, link, self->attendance.has_routed_links);
}

static void ended(void *context, int ps, const char *why)
{
    zcoll_ps_t *self = context;
    zcoll_approach_t *approach = &self->approaches[ps];
    (void)snprintf(approach->why, sizeof approach->why, "%s", why ? why : "");
    if (self->exchange.lanes[ps].link)
        self->exchange.lanes[ps].link->closed = true;
    else
        approach->failed = true;
}

static void keep_link(zcoll_ps_t *self, int ps, zcoll_pollset_t *set)
{
    zcoll_attendance_t *attendance = &self->attendance;
    zcoll_approach_t *approach = &self->approaches[ps];
    const zcoll_task_state_t *listed =
        ps < attendance->view.ps_count ? &attendance->view.ps[ps] : &(zcoll_task_state_t){0};
    const bool replaced = listed->incarnation && listed->incarnation != approach->incarnation;
    if (replaced || approach->failed || self->exchange.lanes[ps].ended) {
        zcoll_exchange_set_link(&self->exchange, ps, NULL, false);
        zcoll_switchboard_forget(attendance->connections.switchboard, ps);
        approach->dialing = approach->failed = false;
        approach->dial_at = zcoll_now() + REDIAL_AFTER;
    }
    if (replaced) {
        *approach = (zcoll_approach_t){.incarnation = listed->incarnation};
        attendance->roster->members[ps] = listed->member;
    }
    if (approach->dialing || !listed->incarnation || attendance->view.ended)
        return;
    if ((approach->dialing = zcoll_now() >= approach->dial_at))
        zcoll_switchboard_connect(attendance->connections.switchboard, ps);
    zcoll_pollset_wake_by(set, approach->dial_at);
}

static zcoll_status_t open_lanes(zcoll_ps_t *self)
{
    zcoll_attendance_t *attendance = &self->attendance;
    const zcoll_view_t *view = &attendance->view;
    if (!(self->approaches = calloc((size_t)view->ps_count, sizeof *self->approaches)))
        return zcoll_out_of_memory();
    ZCOLL_TRY(zcoll_attendance_open_links(attendance, view->ps_count));
    zcoll_record_t hello = zcoll_record_new("hello");
    zcoll_member_write(&hello, &attendance->state.member);
    zcoll_record_add_number(&hello, "client", attendance->state.incarnation);
    self->exchange.visits = attendance->duty != ZCOLL_TRAINS;
    if (!self->exchange.visits)
        zcoll_record_add_number(&hello, "rank", (uint64_t)attendance->index);
    return zcoll_exchange_init(&self->exchange, view->ps_count, view->trainer_count, &hello)
               ? ZCOLL_OK
               : zcoll_out_of_memory();
}

static void hear(void *context, zcoll_reader_t *record)
{
    zcoll_ps_t *self = context;
    const zcoll_view_t *view = &self->attendance.view;
    if (!zcoll_reader_is(record, "view") || view->ps_count == 0)
        return;
    zcoll_status_t status = self->approaches ? ZCOLL_OK : open_lanes(self);
    if (status == ZCOLL_OK && view->ps_count != self->exchange.ps_count)
        status = zcoll_fail(ZCOLL_EMISMATCH, "the job had %d ps tasks, and now has %d",
                            self->exchange.ps_count, view->ps_count);
    if (status != ZCOLL_OK)
        zcoll_attendance_fail(&self->attendance, status);
    if (self->exchange.lineage && zcoll_view_first_unready(view) == view->ps_count &&
        view->ps->lineage != self->exchange.lineage)
        zcoll_cause_set(&self->stale, ZCOLL_EEPOCH,
                        "epoch %ju is over, since a ps or the chief has restarted: %s, and later "
                        "pushes are lost; resume to go on",
                        (uintmax_t)self->attendance.state.epoch.number,
                        zcoll_epoch_origin(&view->ps->epoch).text);
}

/* ---- Turns ---- */

void zcoll_client_give_up(zcoll_ps_t *self)
{
    self->beat_at = 0;
    zcoll_bell_ring(self->attendance.bell);
}

static void end_hopeless_requests(zcoll_ps_t *self, zcoll_pollset_t *set)
{
    zcoll_errand_t *errand, *earlier;
    /* From the last, so that the one that runs is still there to be blamed. */
    for (errand = self->exchange.queue ? self->exchange.queue->prev : NULL; errand;
         errand = earlier) {
        earlier = errand == self->exchange.queue ? NULL : errand->prev;
        double wake_at = ZCOLL_NEVER;
        zcoll_status_t status = zcoll_client_check(self);
        if (status == ZCOLL_OK)
            status =
                zcoll_patience_check(self, &((zcoll_ps_request_t *)errand)->patience, &wake_at);
        zcoll_pollset_wake_by(set, wake_at);
        if (status != ZCOLL_OK) {
            const zcoll_cause_t cause = zcoll_last_cause(status);
            zcoll_exchange_cancel(&self->exchange, errand, &cause);
            zcoll_client_give_up(self);
        }
    }
}

static zcoll_spin_step_t assist(void *context)
{
    zcoll_ps_t *self = context;
    const bool moved = zcoll_exchange_progress(&self->exchange);
    if (!moved && !self->exchange.queue)
        return ZCOLL_SPUN_ENOUGH;
    return moved ? ZCOLL_MOVED : ZCOLL_IDLED;
}

/* That this trainer has finished must reach the broker or every ps, or the job would never end. */
static bool has_yet_to_report(zcoll_ps_t *self, zcoll_pollset_t *set)
{
    zcoll_attendance_t *attendance = &self->attendance;
    zcoll_exchange_t *exchange = &self->exchange;
    if (!attendance->finished || attendance->listed || attendance->view.ended ||
        attendance->failure.status || zcoll_now() >= self->leave_by)
        return false;
    zcoll_pollset_wake_by(set, fmin(self->leave_by, zcoll_now() + REDIAL_AFTER));
    if (!exchange->ps_count || zcoll_exchange_first_unready(exchange) < exchange->ps_count)
        return true;
    if (!self->said_bye)
        zcoll_exchange_signal(exchange, ZCOLL_PS_BYE);
    self->said_bye = true;
    return !zcoll_exchange_flush(exchange);
}

static bool turn(void *context, zcoll_pollset_t *set, bool stopping)
{
    zcoll_ps_t *self = context;
    zcoll_exchange_t *exchange = &self->exchange;
    const double patience = self->attendance.has_routed_links ? 0 : ACTOR_SPIN;
    if (!zcoll_spin(assist, self, patience, &self->actor_core) && exchange->queue)
        zcoll_pollset_wake_by(set, 0);
    for (int ps = 0; ps < exchange->ps_count; ps++)
        keep_link(self, ps, set);
    end_hopeless_requests(self, set);
    if (zcoll_now() >= self->beat_at) {
        zcoll_exchange_signal(exchange, ZCOLL_PS_BEAT);
        self->beat_at = zcoll_now() + fmin(self->attendance.peer_timeout / 5, LONGEST_SILENCE);
    }
    zcoll_pollset_wake_by(set, self->beat_at);
    /* With nothing to do here, it must not be woken by the answers to callers that spin. */
    if (exchange->queue || zcoll_exchange_first_unready(exchange) < exchange->ps_count) {
        zcoll_exchange_arm(exchange, set);
        if (zcoll_exchange_progress(exchange))
            zcoll_pollset_wake_by(set, 0);
    }
    pthread_cond_broadcast(&self->attendance.changed);
    return stopping && has_yet_to_report(self, set);
}

/* ---- Life cycle ---- */

static zcoll_status_t create(const zcoll_config_t *config, void *handle)
{
    const char *role = config->role ? config->role : "";
    if (strcmp(role, "ps") == 0 || strcmp(role, "evaluator") == 0)
        return zcoll_fail(ZCOLL_EINVAL, "this task is the job's %s, and no trainer", role);
    zcoll_ps_t *self = *(zcoll_ps_t **)handle = calloc(1, sizeof *self);
    if (!self)
        return zcoll_out_of_memory();
    const zcoll_attendant_t attendant = {
        .context = self, .turn = turn, .hear = hear, .linked = linked, .ended = ended};
    ZCOLL_TRY(zcoll_attendance_init(&self->attendance, config,
                                    config->trainers || config->size ? ZCOLL_TRAINS : ZCOLL_VISITS,
                                    &attendant));
    return zcoll_attendance_start(&self->attendance);
}

zcoll_status_t zcoll_ps_new(zcoll_ps_t **ps, const zcoll_config_t *config)
{
    if (!ps)
        return zcoll_fail(ZCOLL_EINVAL, "the place for the handle is NULL");
    *ps = NULL;
    const zcoll_status_t status = zcoll_with_config(config, create, ps);
    if (status != ZCOLL_OK)
        zcoll_ps_abandon(ps);
    return status;
}

static void leave(zcoll_ps_t **ps, bool finished)
{
    zcoll_ps_t *self = ps ? *ps : NULL;
    if (!self)
        return;
    *ps = NULL;
    zcoll_attendance_t *attendance = &self->attendance;
    if (zcoll_attendance_enter(attendance) != ZCOLL_OK)
        return;
    while (self->requests)
        zcoll_ps_request_free(self->requests);
    attendance->has_news = attendance->finished = finished && attendance->duty == ZCOLL_TRAINS;
    self->leave_by = zcoll_now() + attendance->peer_timeout;
    pthread_mutex_unlock(&attendance->lock);
    if (!zcoll_attendance_stop(attendance))
        return;
    zcoll_attendance_free(attendance);
    zcoll_exchange_free(&self->exchange);
    ZCOLL_HASH_FREE(self->tensors, free);
    free(self->approaches);
    free(self);
}

void zcoll_ps_destroy(zcoll_ps_t **ps)
{
    if (ps && *ps && (*ps)->attendance.fork_depth == zcoll_fork_depth() &&
        zcoll_ps_flush(*ps, NULL) != ZCOLL_OK)
        zcoll_attendance_warn(&(*ps)->attendance, "%s", zcoll_last_error());
    leave(ps, true);
}

void zcoll_ps_abandon(zcoll_ps_t **ps)
{
    leave(ps, false);
}

int zcoll_ps_rank(const zcoll_ps_t *ps)
{
    return ps && ps->attendance.duty == ZCOLL_TRAINS ? ps->attendance.index : -1;
}

int zcoll_ps_size(const zcoll_ps_t *ps)
{
    return ps ? ps->attendance.trainer_count : -1;
}

bool zcoll_ps_metric(zcoll_ps_t *ps, const char *name, uint64_t *step, double *value)
{
    if (!ps || !name || zcoll_attendance_enter(&ps->attendance) != ZCOLL_OK)
        return false;
    const zcoll_metric_t *metric = zcoll_metrics_find(&ps->attendance.view.metrics, name);
    if (metric && step)
        *step = metric->step;
    if (metric && value)
        *value = metric->value;
    pthread_mutex_unlock(&ps->attendance.lock);
    return metric != NULL;
}
