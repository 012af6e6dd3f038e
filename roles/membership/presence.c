/* Staying known to the broker, and doing without it while it is away. */
#include "roles/membership/state.h"

/* Seconds between the attempts of a newcomer whose job has not begun. */
static const double KNOCK_EVERY = 0.05;

zcoll_record_t zcoll_membership_introduction(zcoll_membership_t *self)
{
    zcoll_record_t join = zcoll_record_copy(&self->join);
    zcoll_record_add_number(&join, "attempt", ++self->attempts);
    zcoll_record_add_flag(&join, "newcomer", self->is_newcomer);
    zcoll_member_write(&join, self->member);
    /* A roster that is known to be outdated must not make a restarted broker revive it. */
    if (!self->is_newcomer && self->roster)
        zcoll_roster_write_nested(&join, self->roster);
    zcoll_record_add_list(&join, "proposals", (size_t)self->proposal_count);
    for (int i = 0; i < self->proposal_count; i++) {
        zcoll_record_t item = zcoll_record_new(NULL);
        zcoll_roster_write_nested(&item, self->proposals[i]);
        zcoll_record_add_item(&join, &item);
    }
    join.failed |= self->memo.incomplete;
    return join;
}

/* The rank whose process holds the broker; or -1. */
static int find_leader(const zcoll_membership_t *self)
{
    int rank = self->roster ? self->roster->size - 1 : -1;
    while (rank >= 0 && !self->roster->members[rank].hosts_broker)
        rank--;
    return rank;
}

void zcoll_presence_settle_questions(zcoll_membership_t *self)
{
    if (!*self->trouble)
        return;
    zcoll_cause_t cause = self->final;
    const int leader = find_leader(self);
    if (!cause.status && leader >= 0 && !self->leader_is_debugged)
        zcoll_cause_set(&cause, ZCOLL_EPEER,
                        "%s. It ran in %s; only a standalone broker (`zcoll broker`, named in "
                        "ZCOLL_BROKER) lets a job regroup or add sets without that rank",
                        self->trouble,
                        zcoll_rank_name(leader, &self->roster->members[leader]).text);
    if (cause.status)
        zcoll_regrouping_fail(self, &cause);
    else if (self->misses_broker)
        zcoll_cause_set(&cause, ZCOLL_EPEER, "%s", self->trouble);
    zcoll_memo_settle(self, cause.status ? &cause : NULL);
}

static void set_trouble(zcoll_membership_t *self, const char *text)
{
    *self->trouble = '\0';
    zcoll_append(self->trouble, sizeof self->trouble, "%s", text ? text : "");
    self->host.trouble(self->host.context, text);
    zcoll_presence_settle_questions(self);
}

void zcoll_presence_joined(zcoll_membership_t *self)
{
    self->joined = true;
    self->next_beat = 0;
    zcoll_memo_restate(self);
    zcoll_regrouping_ask(self);
}

void zcoll_membership_set_trouble(zcoll_membership_t *self, const char *text)
{
    if (self->final.status)
        return;
    const bool was_connected = self->connected;
    self->connected = !text;
    self->joined = self->must_knock = false;
    if (!text) {
        self->silence = 0;
        self->misses_broker = self->leader_is_debugged = false;
        set_trouble(self, NULL);
        if (!self->is_newcomer)
            zcoll_presence_joined(self);
        return;
    }
    /* Until the broker has told this device something that binds it, another on the same port will
     * do: the old one may have belonged to the last run. */
    if (was_connected && !self->roster && self->memo.has_added) {
        zcoll_cause_t cause;
        zcoll_cause_set(&cause, ZCOLL_EPEER, "%s", text);
        zcoll_membership_refused(self, &cause);
        return;
    }
    self->leader_is_debugged = false;
    set_trouble(self, text);
}

void zcoll_membership_refused(zcoll_membership_t *self, const zcoll_cause_t *cause)
{
    if (self->final.status)
        return;
    self->final = *cause;
    self->joined = self->must_knock = false;
    /* A job that has formed runs on without a broker. */
    if (!self->roster)
        zcoll_membership_end(self, cause);
    set_trouble(self, cause->text);
}

/* While a refused device stays, the broker has the cause for ranks that come later. */
bool zcoll_membership_wants_broker(const zcoll_membership_t *self)
{
    if (self->final.status)
        return !self->roster && self->connected;
    return self->connected || find_leader(self) < 0;
}

void zcoll_presence_note_heard(zcoll_membership_t *self)
{
    self->silence = 0;
    if (!self->misses_broker || self->final.status)
        return;
    self->misses_broker = self->leader_is_debugged = false;
    set_trouble(self, NULL);
}

/* The broker judges every rank but the one that it runs in. */
static void judge_leader(zcoll_membership_t *self, int leader)
{
    const zcoll_member_t *member = &self->roster->members[leader];
    zcoll_record_t record;
    self->leader_is_debugged =
        !self->elastic && self->host.fate(self->host.context, member) == ZCOLL_FATE_DEBUGGED;
    if (self->leader_is_debugged) {
        zcoll_cause_t warning;
        zcoll_cause_set(&warning, ZCOLL_EPEER, ZCOLL_UNDER_A_DEBUGGER,
                        zcoll_rank_name(leader, member).text);
        record = zcoll_record_of_cause("warning", &warning);
    } else {
        record = zcoll_record_new("gone");
        zcoll_record_add_number(&record, "rank", (uint64_t)leader);
        zcoll_record_add_text(&record, "how",
                              "is frozen or cut off: the broker that runs in it was silent for "
                              "ZCOLL_PEER_TIMEOUT");
        zcoll_record_add_flag(&record, "lost", true);
        zcoll_record_add_flag(&record, "evicted", true);
    }
    zcoll_membership_deliver(self, &record);
}

static void miss_broker(zcoll_membership_t *self)
{
    const int leader = find_leader(self);
    self->misses_broker = true;
    if (!self->connected) {
        zcoll_presence_settle_questions(self);
        return;
    }
    if (leader >= 0 && leader != self->rank)
        judge_leader(self, leader);
    set_trouble(self, "the broker has been silent for ZCOLL_PEER_TIMEOUT");
}

double zcoll_membership_tick(zcoll_membership_t *self, double now)
{
    const double timeout = zcoll_timeout_of(self->member);
    if (timeout == 0 || self->final.status)
        return ZCOLL_NEVER;
    self->silence += self->roster ? zcoll_time_awake(now - self->now, timeout) : 0;
    self->now = now;
    if (!self->misses_broker && zcoll_is_too_silent(self->silence, timeout))
        miss_broker(self);
    if (now < self->next_beat)
        return self->next_beat;

    const bool waits_to_join = self->connected && !self->joined;
    self->next_beat = now + (waits_to_join ? KNOCK_EVERY : zcoll_beat_interval(timeout));
    zcoll_record_t record = {0};
    if (self->joined) {
        record = zcoll_record_new("beat");
        self->host.describe(self->host.context, &record);
    } else if (self->must_knock) {
        record = zcoll_membership_introduction(self);
        self->must_knock = false;
    }
    if (record.size && !record.failed)
        self->host.send(self->host.context, record.bytes, record.size);
    zcoll_record_free(&record);
    return self->next_beat;
}
