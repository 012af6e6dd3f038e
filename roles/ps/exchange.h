/* A client's role: running its requests, one at a time, over a lane to each ps. It works on links
 * that it is given, and has no socket, clock or thread. */
#pragma once

#include "messages/record.h"
#include "roles/ps/transfer.h"

/* Pushes and pulls, which go to every ps; or a question to those from `first_ps` to `end_ps`. */
typedef struct zcoll_errand {
    struct zcoll_errand *prev, *next;
    zcoll_transfers_t pushes, pulls;
    zcoll_record_t question; /* empty for pushes and pulls */
    zcoll_record_t *answers; /* by ps */
    int first_ps, end_ps;

    uint64_t sequence; /* 0 until it is the one that runs */
    bool streams;      /* its pushes are too large to be staged */
    bool joins;        /* it has a gradient for a round */
    uint64_t round;    /* the latest that is open on any ps */
    bool round_is_agreed, has_streamed, committed, done;
    zcoll_cause_t cause;
} zcoll_errand_t;

typedef struct {
    zcoll_link_t *link;
    bool unbounded; /* the link takes any amount, so the lane must hold back by itself */
    bool greeted, ready;
    bool ended; /* the link has closed, and all that it held is read */

    /* Of the errand that runs. */
    struct {
        zcoll_cursor_t push, pull, answer;
        uint64_t index;
        size_t unflushed;
        int awaited; /* answers */
        bool asked, allowed, pulls_sent, done;
        bool lands; /* the link is writing a message to the caller's memory */
        bool waits; /* the ps has sent a notice */
    } run;
} zcoll_ps_lane_t;

typedef struct {
    zcoll_ps_lane_t *lanes;
    int ps_count, trainer_count;
    bool visits, has_socket_links;
    zcoll_record_t hello;
    msgpack_zone *zone;

    uint64_t lineage, sequence, committed;
    bool overtaken; /* a ps has said that this lineage is over */
    bool cutting;   /* its errands make a checkpoint */
    zcoll_errand_t *queue;
    char notice[ZCOLL_MAX_TEXT / 2]; /* whom a ps waits for */
} zcoll_exchange_t;

/* Consumes the hello. Whatever it returns, the exchange, which was all zero, is to be freed. */
bool zcoll_exchange_init(zcoll_exchange_t *self, int ps_count, int trainer_count,
                         zcoll_record_t *hello);
void zcoll_exchange_free(zcoll_exchange_t *self);

/* A new link, or NULL for none. The errand that runs starts again on this lane. */
void zcoll_exchange_set_link(zcoll_exchange_t *self, int ps, zcoll_link_t *link, bool unbounded);

void zcoll_exchange_add(zcoll_exchange_t *self, zcoll_errand_t *errand);

/* End it with this cause, and say there what becomes of its pushes. */
void zcoll_exchange_cancel(zcoll_exchange_t *self, zcoll_errand_t *errand,
                           const zcoll_cause_t *cause);

/* Do what can be done; false if that was nothing. */
bool zcoll_exchange_progress(zcoll_exchange_t *self);

/* Before sleeping. Make progress once more afterwards. */
void zcoll_exchange_arm(zcoll_exchange_t *self, zcoll_pollset_t *set);

/* The first ps that is not ready, or ps_count. */
int zcoll_exchange_first_unready(const zcoll_exchange_t *self);

/* The ps that the running errand waits for most. */
int zcoll_exchange_slowest(const zcoll_exchange_t *self);

/* Send a beat or a bye to each ps that is ready. */
void zcoll_exchange_signal(zcoll_exchange_t *self, zcoll_verb_t verb);
bool zcoll_exchange_flush(zcoll_exchange_t *self);
