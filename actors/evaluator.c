/* The evaluator: it watches the folder for checkpoints, and the broker for the job's end. */
#include "actors/attendance.h"
#include "roles/ps/spec.h"
#include "support/basics.h"
#include "support/bell.h"

/* Seconds. The folder may be on another host's file system, which sends no events. */
static const double LOOK_EVERY = 0.1, LOOK_AT_DAMAGE_EVERY = 2;

struct zcoll_evaluator {
    zcoll_attendance_t attendance;
    char *folder;
    bool supervised;
    double started_at, heard_at; /* the latter: from the broker, or by a checkpoint */

    bool has_looked;
    uint64_t found_at_first, last; /* numbers of checkpoints */
    bool last_is_final;
    uint64_t damaged_after; /* for which `last` it has warned of damage, plus 1 */

    zcoll_metrics_t metrics;
    bool has_unsent_metrics;
    double leave_by;
};

/* ---- The actor ---- */

static zcoll_status_t connected(void *context)
{
    zcoll_evaluator_t *self = context;
    self->has_unsent_metrics = self->metrics.count > 0;
    return ZCOLL_OK;
}

static bool turn(void *context, zcoll_pollset_t *set, bool stopping)
{
    zcoll_evaluator_t *self = context;
    zcoll_attendance_t *attendance = &self->attendance;
    if (attendance->listed && self->has_unsent_metrics) {
        for (size_t i = 0; i < self->metrics.count; i++) {
            zcoll_record_t record = zcoll_record_new("metric");
            zcoll_metric_write(&record, &self->metrics.items[i]);
            zcoll_attendance_send(attendance, &record);
        }
        self->has_unsent_metrics = false;
    }
    if (attendance->view.ended || attendance->failure.status)
        pthread_cond_broadcast(&attendance->changed);
    const bool awaits_broker = stopping && self->has_unsent_metrics && !*attendance->trouble &&
                               !attendance->failure.status && zcoll_now() < self->leave_by;
    if (awaits_broker)
        zcoll_pollset_wake_by(set, self->leave_by);
    return awaits_broker;
}

/* ---- Life cycle ---- */

static zcoll_status_t create(const zcoll_config_t *config, void *handle)
{
    if (!config->checkpoints || !*config->checkpoints)
        return zcoll_fail(ZCOLL_EINVAL, "the evaluator has no folder of checkpoints; give zcoll "
                                        "run --checkpoints, or set ZCOLL_CHECKPOINTS");
    zcoll_evaluator_t *self = *(zcoll_evaluator_t **)handle = calloc(1, sizeof *self);
    if (!self)
        return zcoll_out_of_memory();
    ZCOLL_TRY(zcoll_attendance_init(
        &self->attendance, config, ZCOLL_EVALUATES,
        &(zcoll_attendant_t){.context = self, .turn = turn, .connected = connected}));
    if (!(self->folder = strdup(config->checkpoints)))
        return zcoll_out_of_memory();
    self->supervised = config->supervised;
    self->started_at = self->heard_at = zcoll_now();
    return zcoll_attendance_start(&self->attendance);
}

zcoll_status_t zcoll_evaluator_new(zcoll_evaluator_t **evaluator, const zcoll_config_t *config)
{
    if (!evaluator)
        return zcoll_fail(ZCOLL_EINVAL, "the place for the evaluator is NULL");
    *evaluator = NULL;
    const zcoll_status_t status = zcoll_with_config(config, create, evaluator);
    if (status != ZCOLL_OK)
        zcoll_evaluator_destroy(evaluator);
    return status;
}

void zcoll_evaluator_destroy(zcoll_evaluator_t **evaluator)
{
    zcoll_evaluator_t *self = evaluator ? *evaluator : NULL;
    if (!self)
        return;
    *evaluator = NULL;
    if (zcoll_attendance_enter(&self->attendance) != ZCOLL_OK)
        return;
    self->leave_by = zcoll_now() + self->attendance.peer_timeout;
    self->attendance.finished = self->attendance.has_news = self->last_is_final;
    pthread_mutex_unlock(&self->attendance.lock);
    if (!zcoll_attendance_stop(&self->attendance))
        return;
    zcoll_attendance_free(&self->attendance);
    free(self->metrics.items);
    free(self->folder);
    free(self);
}

/* ---- Checkpoints ---- */

/* A final checkpoint that was there from the start may be the last run's, which this one resumes.
 * So it ends the job only if no sign of a run comes. */
static bool has_ended(const zcoll_evaluator_t *self)
{
    const zcoll_attendance_t *attendance = &self->attendance;
    if (attendance->view.ended || !self->last_is_final)
        return attendance->view.ended;
    const bool runs = attendance->listed && (self->supervised || attendance->view.ps_count);
    return self->last > self->found_at_first || !attendance->connections.uplink ||
           (!runs && zcoll_now() > self->started_at + attendance->peer_timeout);
}

static zcoll_status_t look(zcoll_evaluator_t *self, zcoll_checkpoint_t **checkpoint)
{
    const uint64_t after = self->last;
    pthread_mutex_unlock(&self->attendance.lock);
    const zcoll_status_t status = zcoll_checkpoint_open_newest(checkpoint, self->folder, after);
    pthread_mutex_lock(&self->attendance.lock);
    if (*checkpoint) {
        const zcoll_checkpoint_info_t *info = zcoll_checkpoint_info(*checkpoint);
        self->last = info->number;
        self->last_is_final = info->final;
        if (*info->skipped)
            zcoll_attendance_warn(&self->attendance, "%s", info->skipped);
    }
    if (*checkpoint || self->attendance.listed || !self->attendance.connections.uplink)
        self->heard_at = zcoll_now();
    if (!self->has_looked)
        self->found_at_first = self->last;
    self->has_looked = true;
    return status;
}

static zcoll_status_t check_patience(const zcoll_evaluator_t *self, double deadline)
{
    const zcoll_attendance_t *attendance = &self->attendance;
    ZCOLL_TRY(zcoll_result_of(&attendance->failure));
    if (zcoll_now() < (deadline < ZCOLL_NEVER ? deadline : self->heard_at + ZCOLL_GIVE_UP_AFTER))
        return ZCOLL_OK;
    return zcoll_fail(ZCOLL_ETIMEDOUT,
                      "the evaluator timed out, waiting for the chief to commit a checkpoint after "
                      "number %ju to %s%s%s",
                      (uintmax_t)self->last, self->folder, *attendance->trouble ? "; " : "",
                      attendance->trouble);
}

static zcoll_status_t next(zcoll_evaluator_t *self, zcoll_checkpoint_t **checkpoint,
                           double deadline)
{
    for (double next_check = zcoll_now() + ZCOLL_INTERRUPT_INTERVAL;;) {
        /* In this order, so that the look sees all that was committed before the end. */
        const bool ended = has_ended(self);
        const zcoll_status_t status = look(self, checkpoint);
        if (*checkpoint || ended || (status != ZCOLL_OK && status != ZCOLL_EPROTO))
            return status;
        if (status != ZCOLL_OK && self->damaged_after != self->last + 1) {
            zcoll_attendance_warn(&self->attendance, "%s", zcoll_last_error());
            self->damaged_after = self->last + 1;
        }
        ZCOLL_TRY(check_patience(self, deadline));
        const double until =
            fmin(deadline, zcoll_now() + (status == ZCOLL_OK ? LOOK_EVERY : LOOK_AT_DAMAGE_EVERY));
        while (zcoll_now() < until && !has_ended(self))
            ZCOLL_TRY(zcoll_attendance_wait(&self->attendance, until, &next_check));
    }
}

zcoll_status_t zcoll_evaluator_next(zcoll_evaluator_t *evaluator, zcoll_checkpoint_t **checkpoint,
                                    double timeout)
{
    if (!evaluator || !checkpoint || !(timeout >= 0))
        return zcoll_fail(ZCOLL_EINVAL, "the evaluator or the place for the checkpoint is NULL, or "
                                        "the timeout is below 0");
    *checkpoint = NULL;
    ZCOLL_TRY(zcoll_attendance_enter(&evaluator->attendance));
    const zcoll_status_t status =
        next(evaluator, checkpoint, timeout > 0 ? zcoll_now() + timeout : ZCOLL_NEVER);
    pthread_mutex_unlock(&evaluator->attendance.lock);
    return status;
}

zcoll_status_t zcoll_evaluator_report(zcoll_evaluator_t *evaluator, const char *name, uint64_t step,
                                      double value)
{
    if (!evaluator)
        return zcoll_fail(ZCOLL_EINVAL, "the evaluator is NULL");
    ZCOLL_TRY(zcoll_spec_check_name(name));
    zcoll_metric_t metric = {.step = step, .value = value};
    zcoll_append(metric.name, sizeof metric.name, "%s", name);
    ZCOLL_TRY(zcoll_attendance_enter(&evaluator->attendance));
    const zcoll_status_t status = zcoll_metrics_set(&evaluator->metrics, &metric);
    evaluator->has_unsent_metrics = true;
    pthread_mutex_unlock(&evaluator->attendance.lock);
    zcoll_bell_ring(evaluator->attendance.bell);
    return status;
}
