/* Asking for the next generation, and accepting it. roles/registry/generations.c has the rules. */
#include "roles/membership/state.h"

bool zcoll_membership_is_regrouping(const zcoll_membership_t *self)
{
    return self->regrouping;
}

void zcoll_regrouping_ask(zcoll_membership_t *self)
{
    if (!self->regroup_ticket)
        return;
    zcoll_record_t record = zcoll_record_of_cause("regroup", &self->reason);
    zcoll_record_add_number(&record, "standing", self->standing);
    zcoll_membership_send_record(self, &record);
}

void zcoll_regrouping_fail(zcoll_membership_t *self, const zcoll_cause_t *cause)
{
    if (self->regroup_ticket)
        zcoll_membership_answer(self, self->regroup_ticket, cause);
}

/* The others get this as the failure of their sets, so it leads with the rank at fault. */
static zcoll_cause_t explain(const zcoll_membership_t *self)
{
    const zcoll_rank_name_t name = zcoll_rank_name(self->rank, self->member);
    zcoll_cause_t cause;
    if (self->failure.status)
        zcoll_cause_set(&cause, self->failure.status, "%s; %s has called zcoll_regroup",
                        self->failure.text, name.text);
    else
        zcoll_cause_set(&cause, ZCOLL_EABORTED, "%s has called zcoll_regroup", name.text);
    return cause;
}

void zcoll_regrouping_begin(zcoll_membership_t *self, zcoll_reader_t *record)
{
    self->regroup_ticket = zcoll_read_number(record, "ticket", UINT64_MAX);
    self->standing = zcoll_read_optional(record, "standing", UINT64_MAX);
    if (!self->regrouping) {
        self->reason = explain(self);
        zcoll_membership_end(self, &self->reason);
        self->regrouping = true;
    }
    zcoll_regrouping_ask(self);
    zcoll_presence_settle_questions(self);
}

static void send_withdrawal(zcoll_membership_t *self)
{
    zcoll_record_t record = zcoll_record_new("withdraw");
    zcoll_membership_send_record(self, &record);
}

/* A generation must not count on a rank whose caller has given up. */
void zcoll_regrouping_withdraw(zcoll_membership_t *self)
{
    send_withdrawal(self);
    self->regroup_ticket = 0;
    self->has_withdrawn = true;
}

static int own_rank_in(const zcoll_membership_t *self, const zcoll_roster_t *roster)
{
    int rank = roster->size - 1;
    while (rank >= 0 && roster->members[rank].id != self->member->id)
        rank--;
    return rank;
}

static void accept_proposal(zcoll_membership_t *self, zcoll_reader_t *record)
{
    zcoll_roster_t *roster = zcoll_roster_read(record);
    if (!roster || roster->generation == 0 || own_rank_in(self, roster) < 0 ||
        self->proposal_count == ZCOLL_MAX_PROPOSALS) {
        free(roster);
        zcoll_membership_refused(
            self, &(zcoll_cause_t){ZCOLL_EPROTO, "the broker's proposal cannot be taken in"});
        return;
    }
    self->proposals[self->proposal_count++] = roster;
    zcoll_record_t answer = zcoll_record_new("accept");
    zcoll_record_add_bytes(&answer, "formation", roster->formation, sizeof roster->formation);
    zcoll_membership_send_record(self, &answer);
}

void zcoll_regrouping_hear(zcoll_membership_t *self, zcoll_reader_t *record)
{
    const bool commits = zcoll_reader_is(record, "commit");
    if (zcoll_reader_is(record, "proposal")) {
        accept_proposal(self, record);
    } else if ((commits || zcoll_reader_is(record, "withdrawn")) && self->proposal_count > 0 &&
               zcoll_read_is_formation(record, self->proposals[self->proposal_count - 1])) {
        zcoll_roster_t *roster = self->proposals[--self->proposal_count];
        /* A second request may have crossed the commit, and would stand for the next regroup. */
        if (commits && self->has_withdrawn)
            send_withdrawal(self);
        self->has_withdrawn &= !commits;
        if (commits)
            zcoll_membership_begin(self, roster, own_rank_in(self, roster));
        else
            free(roster);
    }
}
