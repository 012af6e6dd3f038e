/* The membership's insides, shared by the files of this folder. */
#pragma once

#include "roles/membership.h"
#include "support/basics.h"

/* A record that may have to be sent again. */
typedef struct zcoll_kept {
    struct zcoll_kept *prev, *next;
    uint64_t ticket;
    size_t size;
    char bytes[];
} zcoll_kept_t;

/* What the broker has been told about this generation's sets, and has told about its ranks. */
typedef struct {
    struct zcoll_account *accounts; /* by channel */
    uint8_t *closed;                /* a bit for each channel; it covers all that were issued */
    size_t closed_size;
    zcoll_kept_t *departures;
    zcoll_kept_t *additions, *removals; /* that the broker has yet to answer */
    bool has_added, incomplete;         /* the latter for want of memory */
} zcoll_memo_t;

struct zcoll_membership {
    zcoll_membership_host_t host;
    zcoll_record_t join;
    const zcoll_member_t *member;
    bool elastic, is_newcomer;
    int rank, first_size;
    zcoll_roster_t *roster; /* the last that was committed with this device in it */
    zcoll_memo_t memo;

    zcoll_cause_t failure; /* the first that is known of in this generation */
    zcoll_cause_t end;     /* why all its sets have failed */
    zcoll_cause_t final;   /* why there will be no other */

    bool regrouping;
    uint64_t regroup_ticket; /* 0 while no caller waits */
    bool has_withdrawn;
    uint64_t standing;
    zcoll_cause_t reason;
    zcoll_roster_t *proposals[ZCOLL_MAX_PROPOSALS]; /* accepted, with no outcome heard */
    int proposal_count;

    uint64_t attempts;
    bool connected, joined;
    bool must_knock; /* a newcomer whose job has not begun */
    char trouble[ZCOLL_MAX_TEXT];
    double now, next_beat;
    double silence; /* of the broker, while this process was awake */
    bool misses_broker, leader_is_debugged;
};

/* ---- membership.c ---- */

/* Dropped unless the broker has this device. The second consumes the record, as does the third. */
void zcoll_membership_send(zcoll_membership_t *self, const void *bytes, size_t size);
void zcoll_membership_send_record(zcoll_membership_t *self, zcoll_record_t *record);
void zcoll_membership_deliver(zcoll_membership_t *self, zcoll_record_t *record);

/* In the broker's place. NULL is "done". */
void zcoll_membership_answer(zcoll_membership_t *self, uint64_t ticket, const zcoll_cause_t *cause);

void zcoll_membership_end(zcoll_membership_t *self, const zcoll_cause_t *cause);

/* Takes the roster. */
void zcoll_membership_begin(zcoll_membership_t *self, zcoll_roster_t *roster, int rank);

/* ---- memo.c ---- */

/* Note a record on its way out, and send it. */
void zcoll_memo_tell(zcoll_membership_t *self, zcoll_reader_t *record, const void *bytes,
                     size_t size);

/* Note one on its way in. False for an answer that is no longer awaited. */
bool zcoll_memo_hear(zcoll_membership_t *self, zcoll_reader_t *record, const void *bytes,
                     size_t size);

void zcoll_memo_restate(zcoll_membership_t *self);
void zcoll_memo_ask_again(zcoll_membership_t *self);

/* Answer the open questions here. A removal needs no broker; an add fails, unless there is no
 * cause. */
void zcoll_memo_settle(zcoll_membership_t *self, const zcoll_cause_t *cause);
void zcoll_memo_clear(zcoll_memo_t *memo);

/* ---- regrouping.c ---- */

void zcoll_regrouping_begin(zcoll_membership_t *self, zcoll_reader_t *record);
void zcoll_regrouping_withdraw(zcoll_membership_t *self);
void zcoll_regrouping_ask(zcoll_membership_t *self);
void zcoll_regrouping_fail(zcoll_membership_t *self, const zcoll_cause_t *cause);
void zcoll_regrouping_hear(zcoll_membership_t *self, zcoll_reader_t *record);

/* ---- presence.c ---- */

/* Any record shows that the broker is there. */
void zcoll_presence_note_heard(zcoll_membership_t *self);

/* The broker has this device: tell it all that it should know. */
void zcoll_presence_joined(zcoll_membership_t *self);

/* If the broker is missing, answer what cannot wait for it. */
void zcoll_presence_settle_questions(zcoll_membership_t *self);
