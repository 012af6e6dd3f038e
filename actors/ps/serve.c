/* A ps task: the server's role on an actor. Ps 0 decides when an epoch begins, and from which
 * checkpoint; the others follow what the broker's view says of it. */
#include "actors/attendance.h"
#include "actors/ps/gateway.h"
#include "actors/ps/spinning.h"
#include "actors/ps/storage.h"
#include "checkpoints/writer.h"
#include "support/bell.h"

enum { SPARE_CLIENTS = 64 };

static const double SPIN = 400e-6, TICK = 0.05; /* seconds */

/* Peer timeouts for which lost or frozen workers are awaited once all the other trainers have
 * finished. */
static const double RESTART_PATIENCE = 3;

typedef struct {
    zcoll_attendance_t attendance;
    const char *folder;
    zcoll_server_t *server;
    zcoll_core_watch_t core;
    double ticked_at, idle_seconds; /* the latter: since the last trainer was at work */
    bool has_said_whom, peers_may_have_missed_news;

    void *gateway_context;
    zcoll_router_t *gateway_router;
} task_t;

/* ---- For the server ---- */

static void warn(void *context, const char *line)
{
    const task_t *self = context;
    zcoll_attendance_warn(&self->attendance, "ps %d %s", self->attendance.index, line);
}

static void drop_link(void *context, int peer)
{
    zcoll_switchboard_forget(((task_t *)context)->attendance.connections.switchboard, peer);
}

static void announce_parted(void *context, uint64_t client, uint64_t applied)
{
    zcoll_record_t news = zcoll_record_new("parted");
    zcoll_record_add_number(&news, "client", client);
    zcoll_record_add_number(&news, "applied", applied);
    zcoll_attendance_send(&((task_t *)context)->attendance, &news);
}

static zcoll_status_t check_folder(const task_t *self)
{
    return self->folder ? ZCOLL_OK
                        : zcoll_fail(ZCOLL_EINVAL,
                                     "ps %d has no folder for checkpoints; give zcoll run "
                                     "--checkpoints, or set ZCOLL_CHECKPOINTS",
                                     self->attendance.index);
}

static zcoll_status_t begin_draft(void *context, uint64_t *draft)
{
    const task_t *self = context;
    ZCOLL_TRY(check_folder(self));
    return zcoll_draft_begin(self->folder, draft);
}

static zcoll_status_t write_draft(void *context, uint64_t draft, const zcoll_shard_t *shards)
{
    const task_t *self = context;
    ZCOLL_TRY(check_folder(self));
    return zcoll_shards_write(shards, self->folder, draft, self->attendance.index);
}

static zcoll_status_t commit_draft(void *context, uint64_t draft,
                                   const zcoll_save_options_t *options, uint64_t *number)
{
    task_t *self = context;
    zcoll_checkpoint_info_t info;
    ZCOLL_TRY(zcoll_draft_commit(self->folder, draft, self->attendance.ps_count, options, &info));
    *number = self->attendance.state.newest = info.number;
    self->attendance.has_news = true;
    return ZCOLL_OK;
}

static void discard_draft(void *context, uint64_t draft)
{
    zcoll_draft_discard(((task_t *)context)->folder, draft);
}

/* ---- Epochs ---- */

static zcoll_status_t load(task_t *self, zcoll_checkpoint_t *checkpoint)
{
    zcoll_server_begin_epoch(self->server, self->attendance.state.lineage);
    zcoll_status_t status = checkpoint ? zcoll_shards_load(self->server, checkpoint) : ZCOLL_OK;
    if (status != ZCOLL_OK)
        zcoll_error_set("ps %d cannot load %s: %s", self->attendance.index,
                        zcoll_checkpoint_info(checkpoint)->name, zcoll_last_error());
    zcoll_checkpoint_destroy(&checkpoint);
    return status;
}

static zcoll_status_t begin_epoch(task_t *self, const char *reason)
{
    zcoll_attendance_t *attendance = &self->attendance;
    zcoll_task_state_t *own = &attendance->state;
    zcoll_checkpoint_t *checkpoint = NULL;
    ZCOLL_TRY(zcoll_random_bytes(&own->lineage, sizeof own->lineage));
    own->lineage |= 1;
    if (self->folder)
        ZCOLL_TRY(zcoll_checkpoint_open_newest(&checkpoint, self->folder, 0));
    const zcoll_checkpoint_info_t info =
        checkpoint ? *zcoll_checkpoint_info(checkpoint) : (zcoll_checkpoint_info_t){0};
    own->epoch = (zcoll_epoch_t){MAX(own->epoch.number, attendance->view.past_epoch) + 1,
                                 info.number, info.step};
    own->newest = info.number;
    if (*info.skipped)
        zcoll_attendance_warn(attendance, "%s", info.skipped);
    if (checkpoint || own->epoch.number > 1)
        zcoll_attendance_warn(attendance, "%s%s%s%s", own->epoch.number > 1 ? reason : "",
                              zcoll_epoch_origin(&own->epoch).text, checkpoint ? ", in " : "",
                              info.name);
    return load(self, checkpoint);
}

static zcoll_status_t lead(task_t *self, uint64_t peers)
{
    const zcoll_view_t *view = &self->attendance.view;
    zcoll_task_state_t *own = &self->attendance.state;
    const bool new_chief = view->chief && view->chief != own->chief;
    if (peers != own->peers)
        ZCOLL_TRY(begin_epoch(self, "a ps has restarted, so "));
    else if (new_chief && own->chief)
        ZCOLL_TRY(begin_epoch(self, "the chief has restarted, so "));
    else if (view->ps->lineage == own->lineage && own->epoch.number <= view->past_epoch)
        own->epoch.number = view->past_epoch + 1; /* a new broker has heard of it only now */
    else if (!new_chief)
        return ZCOLL_OK;
    own->peers = peers;
    own->chief = new_chief ? view->chief : own->chief;
    self->attendance.has_news = true;
    return ZCOLL_OK;
}

static zcoll_status_t follow(task_t *self, uint64_t peers)
{
    const zcoll_task_state_t *first = self->attendance.view.ps;
    zcoll_task_state_t *own = &self->attendance.state;
    const bool same = first->lineage == own->lineage;
    if (first->peers != peers || (same && first->epoch.number == own->epoch.number))
        return ZCOLL_OK;
    own->lineage = first->lineage;
    own->epoch = first->epoch;
    self->attendance.has_news = true;
    if (same)
        return ZCOLL_OK;
    zcoll_checkpoint_t *checkpoint = NULL;
    if (own->epoch.checkpoint) {
        ZCOLL_TRY(check_folder(self));
        ZCOLL_TRY(zcoll_checkpoint_open(&checkpoint, self->folder, own->epoch.checkpoint));
    }
    return load(self, checkpoint);
}

/* ---- For the attendance ---- */

static zcoll_status_t connected(void *context)
{
    task_t *self = context;
    zcoll_attendance_t *attendance = &self->attendance;
    self->peers_may_have_missed_news = true;
    if (attendance->roster)
        return ZCOLL_OK;
    if (self->gateway_context)
        ZCOLL_TRY(zcoll_switchboard_add_router(attendance->connections.switchboard,
                                               self->gateway_context, &self->gateway_router,
                                               attendance->state.scripts));
    pthread_cond_broadcast(&attendance->changed);
    return zcoll_attendance_open_links(attendance, attendance->ps_count);
}

static void enlist(void *context, zcoll_record_t *record)
{
    const task_t *self = context;
    zcoll_record_add_bytes(record, "known", zcoll_server_trainers(self->server),
                           (size_t)self->attendance.trainer_count);
}

static void hear(void *context, zcoll_reader_t *record)
{
    task_t *self = context;
    zcoll_attendance_t *attendance = &self->attendance;
    const zcoll_view_t *view = &attendance->view;
    if (zcoll_reader_is(record, "parted"))
        zcoll_server_hear_parted(self->server,
                                 zcoll_read_int(record, "ps", attendance->ps_count - 1),
                                 zcoll_read_number(record, "client", UINT64_MAX),
                                 zcoll_read_number(record, "applied", UINT64_MAX));
    if (!zcoll_reader_is(record, "view"))
        return;
    zcoll_server_hear_trainers(self->server, view->trainers, view->trainer_count);
    const uint64_t peers = zcoll_view_peers(view);
    self->peers_may_have_missed_news |= !peers;
    if (!peers || view->ended)
        return;
    const zcoll_status_t status = (attendance->index ? follow : lead)(self, peers);
    if (status != ZCOLL_OK)
        zcoll_attendance_fail(attendance, status);
    if (self->peers_may_have_missed_news)
        zcoll_server_repeat_announcements(self->server);
    self->peers_may_have_missed_news = false;
}

static void linked(void *context, int peer, zcoll_link_t *link)
{
    zcoll_server_add_link(((task_t *)context)->server, peer, link);
}

static void ended(void *context, int peer, const char *why)
{
    (void)why;
    zcoll_server_end_link(((task_t *)context)->server, peer);
}

/* Without a launcher, nobody says that a lost trainer will not come back. */
static bool has_ended(task_t *self)
{
    zcoll_attendance_t *attendance = &self->attendance;
    char culprit[ZCOLL_MAX_TEXT / 2] = "";
    const zcoll_ending_t ending = zcoll_server_ending(self->server, culprit, sizeof culprit);
    if (attendance->view.ended || ending == ZCOLL_ALL_FINISHED)
        return true;
    if (ending < ZCOLL_DESERTED) {
        self->idle_seconds = 0;
        self->has_said_whom = false;
        return false;
    }
    if (attendance->index == 0 && !self->has_said_whom &&
        self->idle_seconds > attendance->peer_timeout) {
        zcoll_attendance_warn(attendance, "the end of the job waits for %s", culprit);
        self->has_said_whom = true;
    }
    if (ending == ZCOLL_LEADERLESS && self->idle_seconds > ZCOLL_GIVE_UP_AFTER)
        zcoll_attendance_fail(attendance,
                              zcoll_fail(ZCOLL_EPEER, "ps %d has waited %.0f s for %s",
                                         attendance->index, ZCOLL_GIVE_UP_AFTER, culprit));
    return ending == ZCOLL_DESERTED &&
           self->idle_seconds > RESTART_PATIENCE * attendance->peer_timeout;
}

static zcoll_spin_step_t serve_clients(void *server)
{
    return zcoll_server_progress(server) ? ZCOLL_MOVED : ZCOLL_IDLED;
}

/* A late tick counts as a short one: a ps that was stopped or writing has heard nobody. */
static void keep_time(task_t *self, zcoll_pollset_t *set)
{
    const double now = zcoll_now();
    if (!zcoll_server_needs_ticks(self->server)) {
        self->ticked_at = 0;
        return;
    }
    if (self->ticked_at && now >= self->ticked_at + TICK) {
        const double seconds = fmin(now - self->ticked_at, 2 * TICK);
        zcoll_server_tick(self->server, seconds);
        self->idle_seconds += seconds;
    }
    if (!self->ticked_at || now >= self->ticked_at + TICK)
        self->ticked_at = now;
    zcoll_pollset_wake_by(set, self->ticked_at + TICK);
}

static bool turn(void *context, zcoll_pollset_t *set, bool stopping)
{
    task_t *self = context;
    zcoll_attendance_t *attendance = &self->attendance;
    if (!stopping && !attendance->failure.status) {
        const bool spins = !attendance->has_routed_links && zcoll_server_progress(self->server);
        const bool idle = zcoll_spin(serve_clients, self->server, spins ? SPIN : 0, &self->core);
        keep_time(self, set);
        if (idle)
            zcoll_server_arm(self->server, set);
        if (!idle || zcoll_server_progress(self->server))
            zcoll_pollset_wake_by(set, 0);
    }
    if (!attendance->finished && has_ended(self))
        attendance->finished = attendance->has_news = true;
    if (attendance->finished || attendance->failure.status)
        pthread_cond_broadcast(&attendance->changed);
    return false;
}

/* ---- The calling thread ---- */

static void end_job(void *context)
{
    zcoll_attendance_t *attendance = &((task_t *)context)->attendance;
    pthread_mutex_lock(&attendance->lock);
    attendance->finished = attendance->has_news = true;
    pthread_mutex_unlock(&attendance->lock);
    zcoll_bell_ring(attendance->bell);
}

static zcoll_status_t set_up(task_t *self, const zcoll_config_t *config)
{
    zcoll_attendance_t *attendance = &self->attendance;
    const int guests = 2 * MIN(MAX(config->trainers, 0), ZCOLL_PS_MAX_TRAINERS) + SPARE_CLIENTS;
    const zcoll_attendant_t attendant = {self, turn,   connected, enlist,
                                         hear, linked, ended,     guests};
    ZCOLL_TRY(zcoll_attendance_init(attendance, config, ZCOLL_SERVES, &attendant));
    const zcoll_server_host_t host = {.context = self,
                                      .warn = warn,
                                      .drop_link = drop_link,
                                      .announce_parted = announce_parted,
                                      .begin = begin_draft,
                                      .write = write_draft,
                                      .commit = commit_draft,
                                      .discard = discard_draft,
                                      .index = attendance->index,
                                      .ps_count = attendance->ps_count,
                                      .trainer_count = attendance->trainer_count,
                                      .patience = attendance->peer_timeout};
    if (!(self->server = zcoll_server_new(&host, attendance->ps_count + 1 + guests)))
        return zcoll_out_of_memory();
    if (attendance->index == 0 && !(self->gateway_context = zcoll_actor_context_new()))
        return ZCOLL_ESYSTEM;
    return zcoll_attendance_start(attendance);
}

/* Under the lock, until the job ends or the gateway can start. */
static zcoll_status_t wait_for_news(task_t *self, bool has_gateway)
{
    zcoll_attendance_t *attendance = &self->attendance;
    double next_check = 0, warn_at = zcoll_now() + attendance->peer_timeout;
    while (!attendance->finished && !attendance->failure.status &&
           (has_gateway || !self->gateway_router)) {
        ZCOLL_TRY(zcoll_attendance_wait(attendance, warn_at, &next_check));
        if (zcoll_now() < warn_at)
            continue;
        warn_at = ZCOLL_NEVER;
        if (*attendance->trouble)
            zcoll_attendance_warn(attendance, "ps %d waits: %s", attendance->index,
                                  attendance->trouble);
    }
    return attendance->finished ? ZCOLL_OK : zcoll_result_of(&attendance->failure);
}

static zcoll_status_t run(task_t *self, const zcoll_config_t *config, zcoll_gateway_t **gateway)
{
    for (bool finished = false; !finished;) {
        pthread_mutex_lock(&self->attendance.lock);
        const zcoll_status_t status = wait_for_news(self, *gateway);
        finished = self->attendance.finished;
        pthread_mutex_unlock(&self->attendance.lock);
        ZCOLL_TRY(status);
        if (!finished)
            ZCOLL_TRY(zcoll_gateway_new(gateway, self->gateway_router, config,
                                        &self->attendance.connections.endpoint, end_job, self));
    }
    return ZCOLL_OK;
}

static zcoll_status_t serve(const zcoll_config_t *config, void *unused)
{
    (void)unused;
    if (!config->role || strcmp(config->role, "ps") != 0)
        return zcoll_fail(ZCOLL_EINVAL,
                          "this task is no ps; start one with zcoll run --ps N, or give it that "
                          "role in TF_CONFIG or ZCOLL_ROLE");
    task_t *self = calloc(1, sizeof *self);
    if (!self)
        return zcoll_out_of_memory();
    self->folder = config->checkpoints && *config->checkpoints ? config->checkpoints : NULL;
    zcoll_gateway_t *gateway = NULL;
    zcoll_status_t status = set_up(self, config);
    if (status == ZCOLL_OK)
        status = run(self, config, &gateway);
    const zcoll_cause_t cause = zcoll_last_cause(status);
    if (zcoll_gateway_destroy(gateway) && zcoll_attendance_stop(&self->attendance)) {
        zcoll_server_destroy(self->server);
        zcoll_router_destroy(self->gateway_router);
        zcoll_context_destroy(self->gateway_context);
        zcoll_attendance_free(&self->attendance);
        free(self);
    }
    return zcoll_result_of(&cause);
}

zcoll_status_t zcoll_ps_serve(const zcoll_config_t *config)
{
    return zcoll_with_config(config, serve, NULL);
}
