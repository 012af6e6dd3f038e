/* Records in both directions, and the beginning and end of a generation. */
#include "roles/membership/state.h"

zcoll_membership_t *zcoll_membership_new(const zcoll_membership_host_t *host, zcoll_record_t *join,
                                         const zcoll_member_t *member, int rank, int size,
                                         bool elastic)
{
    zcoll_membership_t *self = join->failed ? NULL : calloc(1, sizeof *self);
    if (!self) {
        zcoll_record_free(join);
        return NULL;
    }
    self->host = *host;
    self->join = *join;
    self->member = member;
    self->rank = size ? rank : -1;
    self->first_size = size;
    self->is_newcomer = size == 0;
    self->elastic = elastic;
    *join = (zcoll_record_t){0};
    if (size == 0)
        zcoll_membership_end(self, &(zcoll_cause_t){ZCOLL_EPEER, "a newcomer has no rank until "
                                                                 "zcoll_regroup has admitted it"});
    return self;
}

static void forget_proposals(zcoll_membership_t *self)
{
    while (self->proposal_count > 0)
        free(self->proposals[--self->proposal_count]);
}

void zcoll_membership_destroy(zcoll_membership_t *self)
{
    if (!self)
        return;
    forget_proposals(self);
    zcoll_memo_clear(&self->memo);
    zcoll_record_free(&self->join);
    free(self->roster);
    free(self);
}

/* ---- Telling ---- */

void zcoll_membership_send(zcoll_membership_t *self, const void *bytes, size_t size)
{
    if (self->joined)
        self->host.send(self->host.context, bytes, size);
}

void zcoll_membership_send_record(zcoll_membership_t *self, zcoll_record_t *record)
{
    if (!record->failed)
        zcoll_membership_send(self, record->bytes, record->size);
    zcoll_record_free(record);
}

void zcoll_membership_deliver(zcoll_membership_t *self, zcoll_record_t *record)
{
    zcoll_reader_t reader;
    zcoll_reader_open(&reader, record->bytes, record->failed ? 0 : record->size);
    if (zcoll_reader_ok(&reader))
        self->host.deliver(self->host.context, &reader, record->bytes, record->size);
    zcoll_reader_close(&reader);
    zcoll_record_free(record);
}

void zcoll_membership_answer(zcoll_membership_t *self, uint64_t ticket, const zcoll_cause_t *cause)
{
    zcoll_record_t answer =
        cause ? zcoll_record_of_cause("refused", cause) : zcoll_record_new("done");
    zcoll_record_add_number(&answer, "ticket", ticket);
    zcoll_membership_deliver(self, &answer);
}

/* ---- Generations ---- */

void zcoll_membership_end(zcoll_membership_t *self, const zcoll_cause_t *cause)
{
    if (self->end.status)
        return;
    self->end = *cause;
    self->host.end(self->host.context, cause);
    zcoll_memo_settle(self, cause);
}

void zcoll_membership_begin(zcoll_membership_t *self, zcoll_roster_t *roster, int rank)
{
    const bool is_first = roster->generation == 0;
    if (!is_first || !self->regrouping)
        self->host.begin(self->host.context, roster, rank);
    free(self->roster);
    self->roster = roster;
    self->rank = rank;
    self->is_newcomer = false;
    if (is_first)
        return;
    forget_proposals(self);
    zcoll_memo_clear(&self->memo);
    self->failure.status = self->end.status = ZCOLL_OK;
    self->regrouping = false;
    zcoll_membership_answer(self, self->regroup_ticket, NULL);
    self->regroup_ticket = 0;
}

/* ---- Records ---- */

static void note_failure(zcoll_membership_t *self, zcoll_reader_t *record)
{
    if (self->failure.status)
        return;
    if (zcoll_reader_is(record, "fail") || zcoll_reader_is(record, "failed")) {
        zcoll_read_cause(record, &self->failure);
    } else if (zcoll_reader_is(record, "gone") && self->roster && zcoll_read_flag(record, "lost")) {
        const int rank = zcoll_read_int(record, "rank", self->roster->size - 1);
        zcoll_cause_set(&self->failure, ZCOLL_EPEER, "%s %s",
                        zcoll_rank_name(rank, &self->roster->members[rank]).text,
                        zcoll_read_text(record, "how", ZCOLL_MAX_NAME));
    }
}

void zcoll_membership_tell(zcoll_membership_t *self, const void *bytes, size_t size)
{
    zcoll_reader_t record;
    zcoll_reader_open(&record, bytes, size);
    note_failure(self, &record);
    if (zcoll_reader_is(&record, "regroup"))
        zcoll_regrouping_begin(self, &record);
    else if (zcoll_reader_is(&record, "withdraw"))
        zcoll_regrouping_withdraw(self);
    else
        zcoll_memo_tell(self, &record, bytes, size);
    zcoll_reader_close(&record);
}

static void hear_first_roster(zcoll_membership_t *self, zcoll_reader_t *record)
{
    if (self->roster)
        return;
    zcoll_roster_t *roster = zcoll_roster_read(record);
    if (roster && roster->generation == 0 && roster->size == self->first_size) {
        zcoll_membership_begin(self, roster, self->rank);
        return;
    }
    free(roster);
    zcoll_membership_refused(self,
                             &(zcoll_cause_t){ZCOLL_EPROTO, "the broker's roster cannot be read"});
}

void zcoll_membership_hear(zcoll_membership_t *self, zcoll_reader_t *record, const void *bytes,
                           size_t size)
{
    zcoll_presence_note_heard(self);
    if (zcoll_reader_is(record, "alive"))
        return;
    if (zcoll_reader_is(record, "roster")) {
        hear_first_roster(self, record);
        if (!self->joined && self->roster)
            zcoll_presence_joined(self);
    } else if (zcoll_reader_is(record, "over")) {
        zcoll_cause_t cause;
        zcoll_read_cause(record, &cause);
        zcoll_membership_end(self, &cause);
        self->is_newcomer |= zcoll_read_flag(record, "newcomer");
        if (!self->joined)
            zcoll_presence_joined(self);
    } else if (zcoll_reader_is(record, "early")) {
        zcoll_record_t obstacle = zcoll_record_of_cause(
            "obstacle", &(zcoll_cause_t){ZCOLL_EPEER, "the broker has no such job running"});
        zcoll_membership_deliver(self, &obstacle);
        self->must_knock = true;
    } else if (zcoll_reader_is(record, "obstacle") || zcoll_reader_is(record, "warning")) {
        self->host.deliver(self->host.context, record, bytes, size);
    } else if (self->regrouping) {
        /* Other news is of a generation that has ended here, or that never began here. */
        zcoll_regrouping_hear(self, record);
    } else if (zcoll_reader_is(record, "restored")) {
        zcoll_memo_ask_again(self);
    } else if (zcoll_memo_hear(self, record, bytes, size)) {
        note_failure(self, record);
        self->host.deliver(self->host.context, record, bytes, size);
    }
}
