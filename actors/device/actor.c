/* The device actor: it joins the uplink, the switchboard and the driver. */
#include "actors/device/device.h"
#include "support/bell.h"

#include <stdio.h>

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
    if (self->log)
        self->log(self->log_context, line);
    else
        (void)fprintf(stderr, "zcoll: %s\n", line);
}

zcoll_engine_host_t zcoll_device_engine_host(zcoll_device_t *device)
{
    return (zcoll_engine_host_t){device, need_link, tell_broker, warn, NULL};
}

/* ---- For the uplink ---- */

static void fail(void *context, const zcoll_cause_t *cause)
{
    zcoll_device_t *self = context;
    zcoll_driver_post_cause(&self->driver, ZCOLL_NEWS_FAILURE, 0, cause);
    zcoll_questions_set_trouble(&self->questions, cause->status, cause->text);
}

static zcoll_status_t introduce(void *context, const zcoll_route_t *route, zcoll_record_t *join)
{
    zcoll_device_t *self = context;
    ZCOLL_TRY(zcoll_switchboard_listen(self->switchboard, route, &self->member));
    *join = zcoll_record_copy(&self->join);
    zcoll_member_write(join, &self->member);
    return join->failed ? zcoll_out_of_memory() : ZCOLL_OK;
}

static void hear(void *context, zcoll_reader_t *record, const void *bytes, size_t size)
{
    static const zcoll_cause_t bad_roster = {ZCOLL_EPROTO, "the broker's roster cannot be read"};
    zcoll_device_t *self = context;
    if (zcoll_reader_is(record, "done") || zcoll_reader_is(record, "refused")) {
        zcoll_questions_answer(&self->questions, record);
    } else if (!zcoll_reader_is(record, "roster")) {
        zcoll_mailbox_post(&self->driver.news, ZCOLL_NEWS_RECORD, 0, NULL, bytes, size);
    } else if (!self->roster && (self->roster = zcoll_roster_read(record, self->size)) &&
               zcoll_switchboard_open(self->switchboard, self->roster, self->rank) == ZCOLL_OK) {
        zcoll_mailbox_post(&self->driver.news, ZCOLL_NEWS_ROSTER, 0, self->roster, NULL, 0);
    } else {
        fail(self, &bad_roster);
    }
}

static void trouble(void *context, const char *text, bool final)
{
    static const zcoll_cause_t none = {ZCOLL_OK, ""};
    zcoll_device_t *self = context;
    zcoll_cause_t cause = none;
    if (text)
        zcoll_cause_set(&cause, final ? ZCOLL_EPEER : ZCOLL_OK, "%s", text);
    zcoll_driver_post_text(&self->driver, ZCOLL_NEWS_TROUBLE, 0, text);
    zcoll_questions_set_trouble(&self->questions, cause.status, cause.text);
    /* A job that has formed runs on without its broker. */
    if (final && !self->roster)
        fail(self, &cause);
}

zcoll_uplink_host_t zcoll_device_uplink_host(zcoll_device_t *device)
{
    return (zcoll_uplink_host_t){device, introduce, hear, trouble, fail};
}

/* ---- Turns ---- */

static void run_errands(zcoll_device_t *self)
{
    for (zcoll_letter_t *letter; (letter = zcoll_mailbox_take(&self->errands)); free(letter)) {
        if (letter->kind == TELL_BROKER)
            zcoll_uplink_send(self->uplink, letter->bytes, letter->size);
        else
            zcoll_switchboard_connect(self->switchboard, (int)letter->number);
    }
    if (atomic_exchange(&self->errands.overflowed, false))
        fail(self, &zcoll_no_memory);
}

bool zcoll_device_turn(void *device, zcoll_pollset_t *set, bool stopping)
{
    zcoll_device_t *self = device;
    zcoll_bell_silence(self->errands.bell);
    zcoll_uplink_serve(self->uplink);
    zcoll_switchboard_serve(self->switchboard);
    zcoll_driver_assist(&self->driver, set);
    run_errands(self);
    /* An errand may have ended in news, and a caller that is just leaving may have missed some. */
    if (zcoll_mailbox_has_mail(&self->driver.news))
        zcoll_pollset_wake_by(set, zcoll_now() + 1e-3);
    self->has_left = stopping;
    if (stopping && zcoll_uplink_leave(self->uplink))
        return false;
    zcoll_pollset_add_fd(set, self->errands.bell, ZMQ_POLLIN);
    zcoll_uplink_arm(self->uplink, set);
    zcoll_switchboard_arm(self->switchboard, set);
    return true;
}
