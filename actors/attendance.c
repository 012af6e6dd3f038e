#include "actors/attendance.h"

#include "actors/device/identity.h"
#include "support/basics.h"
#include "support/bell.h"
#include "support/forks.h"

#include <errno.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

static const double ASK_AGAIN_AFTER = 0.02; /* seconds, for a place that is taken */

void zcoll_attendance_warn(const zcoll_attendance_t *self, const char *format, ...)
{
    char text[ZCOLL_MAX_TEXT];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    zcoll_cause_t printable;
    zcoll_cause_set(&printable, ZCOLL_OK, "%s", text);
    zcoll_warn(self->log, self->user, printable.text);
}

void zcoll_attendance_fail(zcoll_attendance_t *self, zcoll_status_t status)
{
    if (self->failure.status == ZCOLL_OK)
        self->failure = zcoll_last_cause(status);
}

/* ---- For the uplink and the switchboard ---- */

static zcoll_record_t enlistment(zcoll_attendance_t *self)
{
    zcoll_record_t record = zcoll_record_new("enlist");
    zcoll_record_add_text(&record, "job", self->job);
    zcoll_record_add_number(&record, "duty", self->duty);
    zcoll_record_add_number(&record, "index", (uint64_t)self->index);
    zcoll_record_add_number(&record, "ps_count", (uint64_t)self->ps_count);
    zcoll_record_add_number(&record, "trainers", (uint64_t)self->trainer_count);
    zcoll_record_add_flag(&record, "finished", self->finished);
    zcoll_record_add_flag(&record, "insists",
                          self->taken_since &&
                              zcoll_now() > self->taken_since + self->peer_timeout);
    zcoll_task_state_write(&record, &self->state);
    if (self->attendant.enlist)
        self->attendant.enlist(self->attendant.context, &record);
    self->has_news = false;
    self->ask_again_at = ZCOLL_NEVER;
    return record;
}

static zcoll_status_t introduce(void *context, const zcoll_route_t *route, zcoll_record_t *first)
{
    zcoll_attendance_t *self = context;
    self->route = *route;
    if (self->connections.switchboard)
        ZCOLL_TRY(
            zcoll_switchboard_listen(self->connections.switchboard, route, &self->state.member));
    if (self->attendant.connected)
        ZCOLL_TRY(self->attendant.connected(self->attendant.context));
    *first = enlistment(self);
    return first->failed ? zcoll_out_of_memory() : ZCOLL_OK;
}

static void hear(void *context, zcoll_reader_t *record, const void *bytes, size_t size)
{
    (void)bytes, (void)size;
    zcoll_attendance_t *self = context;
    if (zcoll_reader_is(record, "roll_call")) {
        self->has_news = true;
    } else if (zcoll_reader_is(record, "taken")) {
        self->taken_since = self->taken_since ? self->taken_since : zcoll_now();
        self->ask_again_at = zcoll_now() + ASK_AGAIN_AFTER;
        strcpy(self->trouble, "another process has this task's place, and does not answer");
    } else if (zcoll_reader_is(record, "view")) {
        const bool had_ended = self->view.ended;
        if (!zcoll_view_read(record, &self->view)) {
            zcoll_attendance_fail(self, zcoll_fail(ZCOLL_EPROTO, "the broker's view is bad"));
            return;
        }
        self->view.ended |= had_ended;
        self->listed = true;
        self->taken_since = 0;
        self->trouble[0] = '\0';
    }
    if (self->attendant.hear && self->failure.status == ZCOLL_OK)
        self->attendant.hear(self->attendant.context, record);
}

static void note_trouble(void *context, const char *text)
{
    zcoll_attendance_t *self = context;
    self->listed = false;
    (void)snprintf(self->trouble, sizeof self->trouble, "%s", text ? text : "");
}

static void fail(void *context, const zcoll_cause_t *cause)
{
    zcoll_attendance_fail(context, zcoll_result_of(cause));
}

static void pass_link(void *context, int peer, zcoll_link_t *link)
{
    zcoll_attendance_t *self = context;
    self->has_routed_links |=
        zcoll_switchboard_link_kind(self->connections.switchboard, peer) == ZCOLL_LINK_ZMQ;
    self->attendant.linked(self->attendant.context, peer, link);
}

static void pass_link_end(void *context, int peer, const char *why)
{
    const zcoll_attendance_t *self = context;
    self->attendant.ended(self->attendant.context, peer, why);
}

/* ---- On the actor ---- */

void zcoll_attendance_send(zcoll_attendance_t *self, zcoll_record_t *record)
{
    if (!record->failed)
        zcoll_uplink_send(self->connections.uplink, record->bytes, record->size);
    zcoll_record_free(record);
}

/* A link is good for any epoch of the job; each message names its own. */
zcoll_status_t zcoll_attendance_open_links(zcoll_attendance_t *self, int ps_count)
{
    const int size = ps_count + 1, own = self->duty == ZCOLL_SERVES ? self->index : ps_count;
    if (!(self->roster = calloc(1, sizeof *self->roster + (size_t)size * sizeof(zcoll_member_t))))
        return zcoll_out_of_memory();
    const uint64_t job = zcoll_hash(self->job, strlen(self->job), 0);
    memcpy(self->roster->formation, &job, sizeof job);
    self->roster->size = size;
    self->roster->members[own] = self->state.member;
    return zcoll_switchboard_open(self->connections.switchboard, self->roster, own);
}

static bool turn(void *context, zcoll_pollset_t *set, bool stopping)
{
    zcoll_attendance_t *self = context;
    self->actor_waits = true;
    pthread_mutex_lock(&self->lock);
    self->actor_waits = false;
    zcoll_bell_silence(self->bell);
    zcoll_uplink_serve(self->connections.uplink);
    if (self->connections.switchboard)
        zcoll_switchboard_serve(self->connections.switchboard);
    bool goes_on = self->attendant.turn(self->attendant.context, set, stopping);
    if ((self->has_news || zcoll_now() >= self->ask_again_at) && !self->failure.status) {
        zcoll_record_t record = enlistment(self);
        zcoll_attendance_send(self, &record);
    }
    goes_on = goes_on || !stopping || !zcoll_uplink_leave(self->connections.uplink);
    zcoll_pollset_add_fd(set, self->bell, ZMQ_POLLIN);
    if (!self->failure.status)
        zcoll_pollset_wake_by(set, self->ask_again_at);
    zcoll_uplink_arm(self->connections.uplink, set);
    if (self->connections.switchboard)
        zcoll_switchboard_arm(self->connections.switchboard, set);
    pthread_mutex_unlock(&self->lock);
    return goes_on;
}

/* ---- Life cycle ---- */

static zcoll_status_t take_place(zcoll_attendance_t *self, const zcoll_config_t *config)
{
    static const char *const roles[] = {"worker", "ps", "evaluator", "visitor"};
    const bool trains = self->duty == ZCOLL_TRAINS, has_index = self->duty <= ZCOLL_SERVES;
    self->index = has_index ? config->rank : 0;
    self->ps_count = config->ps_count;
    self->trainer_count = trains && !config->trainers ? config->size : config->trainers;
    const int most_trainers = has_index ? ZCOLL_PS_MAX_TRAINERS : ZCOLL_MAX_RANKS;
    if (self->ps_count < 0 || self->ps_count > ZCOLL_PS_MAX_TASKS || self->trainer_count < 0 ||
        self->trainer_count > most_trainers)
        return zcoll_fail(ZCOLL_EINVAL,
                          "the job has %d ps tasks and %d trainers; it may have %d and %d",
                          self->ps_count, self->trainer_count, ZCOLL_PS_MAX_TASKS, most_trainers);
    if (has_index && self->ps_count == 0)
        return zcoll_fail(ZCOLL_EINVAL, "the job has no ps tasks; start it with zcoll run --ps N, "
                                        "or list them in TF_CONFIG");
    const int places = trains ? self->trainer_count : self->ps_count;
    if (has_index && (self->index < 0 || self->index >= places))
        return zcoll_fail(ZCOLL_EINVAL, "the rank is %d; among %d %s it must be 0 to %d",
                          self->index, places, trains ? "trainers" : "ps tasks", places - 1);
    const char *job = config->job && *config->job ? config->job : "default";
    if (strlen(job) >= sizeof self->job)
        return zcoll_fail(ZCOLL_EINVAL, "a job's name may have %d bytes", ZCOLL_MAX_NAME);
    zcoll_append(self->job, sizeof self->job, "%s", job);
    zcoll_identify(&self->state.member);
    zcoll_append(self->state.member.role, sizeof self->state.member.role, "%s",
                 trains && config->role ? config->role : roles[self->duty]);
    ZCOLL_TRY(zcoll_random_bytes(&self->state.incarnation, sizeof self->state.incarnation));
    self->state.incarnation |= 1;
    return ZCOLL_OK;
}

static zcoll_status_t prepare_connections(zcoll_attendance_t *self, const zcoll_config_t *config)
{
    const zcoll_uplink_host_t uplink = {.context = self,
                                        .introduce = introduce,
                                        .hear = hear,
                                        .trouble = note_trouble,
                                        .fail = fail};
    const zcoll_switchboard_host_t links = {.context = self,
                                            .bell = self->bell,
                                            .linked = pass_link,
                                            .ended = pass_link_end,
                                            .fail = fail,
                                            .guests = self->attendant.guests};
    return zcoll_connections_init(&self->connections, config, &uplink,
                                  self->attendant.linked ? &links : NULL);
}

zcoll_status_t zcoll_attendance_init(zcoll_attendance_t *self, const zcoll_config_t *config,
                                     zcoll_duty_t duty, const zcoll_attendant_t *attendant)
{
    zcoll_watch_forks();
    *self = (zcoll_attendance_t){.lock = PTHREAD_MUTEX_INITIALIZER,
                                 .bell = zcoll_bell_new(),
                                 .duty = duty,
                                 .peer_timeout = zcoll_config_peer_timeout(config),
                                 .ask_again_at = ZCOLL_NEVER,
                                 .log = config->log,
                                 .interrupted = config->interrupted,
                                 .user = config->context,
                                 .attendant = *attendant,
                                 .fork_depth = zcoll_fork_depth()};
    zcoll_condition_init(&self->changed);
    if (self->bell < 0)
        return zcoll_fail(ZCOLL_ESYSTEM, "cannot start: %s", strerror(errno));
    ZCOLL_TRY(zcoll_config_check_links(config));
    ZCOLL_TRY(take_place(self, config));
    zcoll_config_t meeting = *config;
    if (config->coordinator) {
        meeting.broker = config->coordinator;
        meeting.embed_broker = config->embed_coordinator;
    }
    if (meeting.broker)
        return prepare_connections(self, &meeting);
    return duty == ZCOLL_EVALUATES
               ? ZCOLL_OK
               : zcoll_fail(ZCOLL_EINVAL, "a job with ps tasks needs a broker's address");
}

zcoll_status_t zcoll_attendance_start(zcoll_attendance_t *self)
{
    return self->connections.uplink
               ? zcoll_actor_start(&self->actor, &(zcoll_behaviour_t){turn, self, false})
               : ZCOLL_OK;
}

bool zcoll_attendance_stop(zcoll_attendance_t *self)
{
    return !self->actor || zcoll_actor_stop(self->actor);
}

void zcoll_attendance_free(zcoll_attendance_t *self)
{
    zcoll_connections_free(&self->connections);
    zcoll_view_free(&self->view);
    free(self->roster);
    if (self->bell >= 0)
        close(self->bell);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
}

/* ---- Callers ---- */

zcoll_status_t zcoll_attendance_enter(zcoll_attendance_t *self)
{
    if (self->fork_depth != zcoll_fork_depth())
        return zcoll_fail(ZCOLL_EINVAL,
                          "the handle was made before a fork, and belongs to the parent");
    /* A run of quick calls would otherwise keep the actor out for good. */
    for (int tries = 0; tries < 100 && self->actor_waits; tries++)
        sched_yield();
    pthread_mutex_lock(&self->lock);
    return ZCOLL_OK;
}

zcoll_status_t zcoll_attendance_wait(zcoll_attendance_t *self, double until, double *next_check)
{
    if (!self->interrupted) {
        zcoll_condition_wait(&self->changed, &self->lock, until);
        return ZCOLL_OK;
    }
    if (zcoll_now() < *next_check) {
        zcoll_condition_wait(&self->changed, &self->lock, fmin(until, *next_check));
        return ZCOLL_OK;
    }
    *next_check = zcoll_now() + ZCOLL_INTERRUPT_INTERVAL;
    pthread_mutex_unlock(&self->lock);
    const bool interrupted = self->interrupted(self->user);
    pthread_mutex_lock(&self->lock);
    return interrupted ? zcoll_fail(ZCOLL_EABORTED, "the wait was interrupted") : ZCOLL_OK;
}
