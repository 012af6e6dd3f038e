/* The device actor: it joins the uplink, the membership, the switchboard and the driver. */
#include "actors/device/device.h"
#include "support/bell.h"

typedef enum { TELL_BROKER, NEED_LINK } errand_t;

/* ---- For the engine, on any thread ---- */

static void need_link(void *context, int rank)
{
    zcoll_device_t *self = context;
    zcoll_mailbox_post(&self->errands, NEED_LINK, (uint32_t)rank, NULL, NULL, 0);
}

static void tell_broker(void *context, zcoll_record_t *record)
{
    zcoll_device_t *self = context;
    if (record->failed)
        self->errands.overflowed = true;
    else
        zcoll_mailbox_post(&self->errands, TELL_BROKER, 0, NULL, record->bytes, record->size);
    zcoll_record_free(record);
}

static void warn(void *context, const char *line)
{
    const zcoll_device_t *self = context;
    zcoll_warn(self->log, self->log_context, line);
}

static void observe(void *context, uint32_t channel, const zcoll_args_t *args,
                    const zcoll_cause_t *cause)
{
    zcoll_trace_call(((zcoll_device_t *)context)->trace, channel, args, cause);
}

zcoll_engine_host_t zcoll_device_engine_host(zcoll_device_t *device)
{
    return (zcoll_engine_host_t){device, need_link, tell_broker, warn,
                                 .observe = device->trace ? observe : NULL};
}

/* ---- For the membership ---- */

static void send_to_broker(void *context, const void *bytes, size_t size)
{
    zcoll_uplink_send(((zcoll_device_t *)context)->connections.uplink, bytes, size);
}

static void deliver(void *context, zcoll_reader_t *record, const void *bytes, size_t size)
{
    zcoll_device_t *self = context;
    zcoll_cause_t cause;
    if (zcoll_reader_is(record, "done") || zcoll_reader_is(record, "refused")) {
        zcoll_questions_answer(&self->questions, record);
    } else if (zcoll_reader_is(record, "obstacle")) {
        zcoll_read_cause(record, &cause);
        zcoll_questions_set_obstacle(&self->questions, cause.text);
        self->is_waiting_well = zcoll_read_int(record, "status", INT32_MAX) == ZCOLL_OK;
    } else if (zcoll_reader_is(record, "warning")) {
        zcoll_read_cause(record, &cause);
        warn(self, cause.text);
    } else {
        zcoll_mailbox_post(&self->driver.news, ZCOLL_NEWS_RECORD, 0, NULL, bytes, size);
        /* The links of a frozen rank never close by themselves. */
        if (zcoll_reader_is(record, "gone") && zcoll_read_flag(record, "evicted"))
            zcoll_driver_post_text(&self->driver, ZCOLL_NEWS_LINK_END,
                                   zcoll_read_int(record, "rank", self->size - 1), NULL);
    }
}

static void end_generation(void *context, const zcoll_cause_t *cause)
{
    zcoll_driver_post_failure(&((zcoll_device_t *)context)->driver, cause);
}

static void run_errands(zcoll_device_t *self);

/* The one time that the actor waits for the lock. Every call has failed, so nobody holds it long.
 */
static bool replace_engine(zcoll_device_t *self, const zcoll_roster_t *roster, int rank)
{
    zcoll_driver_enter(&self->driver);
    const bool renewed = zcoll_sets_renew(self, roster->generation, rank, roster->size);
    run_errands(self); /* what the old engine asked for must not reach the new generation */
    zcoll_driver_leave(&self->driver);
    return renewed;
}

static void begin_generation(void *context, const zcoll_roster_t *roster, int rank)
{
    zcoll_device_t *self = context;
    self->was_member |= roster->generation == 0;
    if (roster->generation > 0) {
        /* Without memory the old engine stays, failed, and with it the roster that it reads. */
        if (!replace_engine(self, roster, rank))
            return;
        zcoll_switchboard_close(self->connections.switchboard);
    }
    free(self->roster);
    self->roster = zcoll_duplicate(roster, zcoll_roster_size(roster->size));
    if (self->roster &&
        zcoll_switchboard_open(self->connections.switchboard, self->roster, rank) == ZCOLL_OK)
        zcoll_mailbox_post(&self->driver.news, ZCOLL_NEWS_ROSTER, (uint32_t)rank, self->roster,
                           NULL, 0);
    else
        end_generation(self, &zcoll_no_memory);
    zcoll_questions_set_obstacle(&self->questions, "");
    self->is_waiting_well = false;
    zcoll_trace_name(self->trace, &roster->members[rank], rank, roster->generation);
}

static void miss_broker(void *context, const char *text)
{
    zcoll_device_t *self = context;
    zcoll_driver_post_text(&self->driver, ZCOLL_NEWS_TROUBLE, 0, text);
    zcoll_questions_set_obstacle(&self->questions, text ? text : "");
    self->is_waiting_well = false;
}

static void describe(void *context, zcoll_record_t *beat)
{
    zcoll_device_t *self = context;
    zcoll_activity_t activity = zcoll_driver_activity(&self->driver);
    activity.debugged =
        zcoll_fate_of(self->member.pid_space, self->member.pid) == ZCOLL_FATE_DEBUGGED;
    int *ranks = malloc((size_t)self->size * sizeof *ranks), *next = ranks;
    for (zcoll_link_kind_t kind = ZCOLL_LINK_SHM; ranks && kind <= ZCOLL_LINK_ZMQ; kind++) {
        activity.links[kind].ranks = next;
        for (int rank = 0; rank < self->size; rank++)
            if (zcoll_switchboard_link_kind(self->connections.switchboard, rank) == kind)
                *next++ = rank;
        activity.links[kind].count = (int)(next - activity.links[kind].ranks);
    }
    zcoll_trace_activity(self->trace, &activity);
    zcoll_activity_write(beat, &activity);
    free(ranks);
}

zcoll_membership_host_t zcoll_device_membership_host(zcoll_device_t *device)
{
    return (zcoll_membership_host_t){device,         send_to_broker, deliver,  begin_generation,
                                     end_generation, miss_broker,    describe, zcoll_find_fate};
}

/* ---- For the uplink ---- */

static zcoll_status_t introduce(void *context, const zcoll_route_t *route, zcoll_record_t *join)
{
    zcoll_device_t *self = context;
    ZCOLL_TRY(zcoll_switchboard_listen(self->connections.switchboard, route, &self->member));
    *join = zcoll_membership_introduction(self->membership);
    return join->failed ? zcoll_out_of_memory() : ZCOLL_OK;
}

static void hear(void *context, zcoll_reader_t *record, const void *bytes, size_t size)
{
    zcoll_membership_hear(((zcoll_device_t *)context)->membership, record, bytes, size);
}

static void trouble(void *context, const char *text)
{
    zcoll_membership_set_trouble(((zcoll_device_t *)context)->membership, text);
}

static void refused(void *context, const zcoll_cause_t *cause)
{
    zcoll_membership_refused(((zcoll_device_t *)context)->membership, cause);
}

zcoll_uplink_host_t zcoll_device_uplink_host(zcoll_device_t *device)
{
    return (zcoll_uplink_host_t){device, introduce, hear, trouble, refused};
}

/* ---- Turns ---- */

static void run_errands(zcoll_device_t *self)
{
    for (zcoll_letter_t *letter; (letter = zcoll_mailbox_take(&self->errands)); free(letter)) {
        if (letter->kind == TELL_BROKER)
            zcoll_membership_tell(self->membership, letter->bytes, letter->size);
        else
            zcoll_switchboard_connect(self->connections.switchboard, (int)letter->number);
        /* Peers of the next generation may dial before this device has heard that it has begun. */
        if (zcoll_membership_is_regrouping(self->membership))
            zcoll_switchboard_pause(self->connections.switchboard);
    }
    if (atomic_exchange(&self->errands.overflowed, false))
        end_generation(self, &zcoll_no_memory);
}

bool zcoll_device_turn(void *device, zcoll_pollset_t *set, bool stopping)
{
    zcoll_device_t *self = device;
    zcoll_bell_silence(self->errands.bell);
    zcoll_uplink_serve(self->connections.uplink);
    if (!zcoll_membership_wants_broker(self->membership))
        zcoll_uplink_close(self->connections.uplink);
    if (!stopping)
        zcoll_pollset_wake_by(set, zcoll_membership_tick(self->membership, zcoll_now()));
    zcoll_switchboard_serve(self->connections.switchboard);
    zcoll_driver_assist(&self->driver, set);
    run_errands(self);
    zcoll_pollset_wake_by(set, zcoll_trace_serve(self->trace, stopping));
    /* An errand may have ended in news, and a caller that is just leaving may have missed some. */
    if (zcoll_mailbox_has_mail(&self->driver.news))
        zcoll_pollset_wake_by(set, zcoll_now() + 1e-3);
    self->has_left = stopping;
    if (stopping && zcoll_uplink_leave(self->connections.uplink))
        return false;
    zcoll_pollset_add_fd(set, self->errands.bell, ZMQ_POLLIN);
    zcoll_uplink_arm(self->connections.uplink, set);
    zcoll_switchboard_arm(self->connections.switchboard, set);
    return true;
}
