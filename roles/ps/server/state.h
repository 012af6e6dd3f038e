/* The server's insides, shared by the files of this folder. */
#pragma once

#include "roles/ps/server.h"

/* Of the pushes of a client's latest request. */
typedef enum {
    ZCOLL_NO_PUSH,
    ZCOLL_STAGING,
    ZCOLL_STAGED,    /* all are here, and wait to be committed */
    ZCOLL_STREAMING, /* they are applied as they come */
    ZCOLL_APPLIED,
} zcoll_push_state_t;

typedef struct zcoll_connection zcoll_connection_t;

/* A client. It outlives its connections, so that what is sent again is not applied again. */
typedef struct {
    UT_hash_handle hh;
    uint64_t id;
    int rank; /* -1 for a visitor */
    zcoll_rank_name_t name;
    zcoll_connection_t *connection;
    double silent, idle; /* seconds, counted in ticks, since any message, and any but a beat */

    uint64_t sequence;
    zcoll_push_state_t push;
    uint64_t received; /* PUSH messages */
    uint64_t admitted; /* its last request whose pushes are applied, or being so */
    zcoll_ps_piece_t last_piece;
    char *stage;
    size_t staged, stage_capacity;
    bool asked, contributes, needs_chief, in_round;
    char *deferred; /* the staged pushes with which it is in the round; they count when that ends */
    size_t deferred_size, deferred_capacity;
    uint64_t round; /* that its pushes are for, or 0 */

    /* A question is taken off the link, so that the client can give up on it. */
    char *question;
    size_t question_size;
    bool in_barrier, passed_barrier;

    uint64_t cut_target;
    uint64_t applied_elsewhere;
    uint64_t parted_from[ZCOLL_PS_MAX_TASKS / 64]; /* a bit for each ps that has said so */
} zcoll_session_t;

struct zcoll_connection {
    zcoll_connection_t *prev, *next;
    zcoll_link_t *link; /* NULL: the place is free */
    zcoll_session_t *session;
    enum { ZCOLL_FLOWING, ZCOLL_HELD, ZCOLL_FULL } flow; /* why its oldest message is not taken */
};

typedef struct {
    zcoll_session_t *session;
    double silent;
} zcoll_trainer_t;

typedef struct {
    zcoll_session_t *owner; /* NULL unless a cut is being made */
    bool paused, has_targets;
    uint64_t draft;
} zcoll_cut_t;

struct zcoll_server {
    zcoll_server_host_t host;
    uint64_t lineage;
    zcoll_shard_t *shards;
    zcoll_session_t *sessions;
    zcoll_connection_t *places, *connections;
    msgpack_zone *zone;

    uint8_t *presence;
    zcoll_trainer_t *trainers;
    int in_round, questions; /* counts of sessions */
    uint64_t rounds;         /* that have ended */
    bool round_needs_chief, has_early_pushes;
    bool chief_is_under_way; /* in this epoch it has done more than make tensors */
    zcoll_cut_t cut;
};

/* ---- sessions.c ---- */

zcoll_session_t *zcoll_session_find(const zcoll_server_t *self, uint64_t id);

/* Whether it may still apply the staged pushes of a client that has gone. */
static inline bool zcoll_in_doubt(const zcoll_session_t *session)
{
    return !session->connection && session->push == ZCOLL_STAGED;
}

bool zcoll_session_greet(zcoll_server_t *self, zcoll_connection_t *connection,
                         const zcoll_ps_message_t *hello);
void zcoll_connection_drop(zcoll_server_t *self, zcoll_connection_t *connection);
void zcoll_sessions_settle(zcoll_server_t *self);

/* ---- pushes.c ---- */

zcoll_shard_t *zcoll_shard_find(const zcoll_server_t *self, uint64_t id);

/* Each is false, or SIZE_MAX, for pieces that are malformed or cannot be held. */
bool zcoll_session_take_push(zcoll_server_t *self, zcoll_session_t *session,
                             const zcoll_ps_message_t *push);
size_t zcoll_pull_size(const zcoll_server_t *self, const zcoll_ps_message_t *pull);

/* Returns where the values are: in `room`, or if they lie in a row, in their shard. */
const char *zcoll_pull_values(const zcoll_server_t *self, const zcoll_ps_message_t *pull,
                              char *room);

/* Or, if they are for a round, defer them. */
void zcoll_session_apply_staged(zcoll_server_t *self, zcoll_session_t *session);
void zcoll_session_apply_deferred(zcoll_server_t *self, zcoll_session_t *session);

/* The rest of its pushes will not come, or not for now. */
void zcoll_session_warn_if_torn(const zcoll_server_t *self, const zcoll_session_t *session);

/* ---- questions.c ---- */

/* True if it has been answered. The handlers leave `answer` alone to be asked again later. */
bool zcoll_session_answer(zcoll_server_t *self, zcoll_session_t *session);
void zcoll_session_drop_question(zcoll_server_t *self, zcoll_session_t *session);

typedef zcoll_status_t zcoll_handler_t(zcoll_server_t *self, zcoll_session_t *session,
                                       zcoll_reader_t *question, zcoll_record_t *answer);

/* ---- rounds.c ---- */

/* Its pushes are for a round that another ps has opened, and this one not yet. */
static inline bool zcoll_is_early(const zcoll_server_t *self, const zcoll_session_t *session)
{
    return session->round > self->rounds + 1 && session->push != ZCOLL_APPLIED;
}

/* End the round and the barrier if they are due; true if either was. */
bool zcoll_rounds_progress(zcoll_server_t *self);

/* Apply the round's pushes, and let those in it go on. */
void zcoll_round_end(zcoll_server_t *self);

void zcoll_rounds_tick(zcoll_server_t *self, double seconds);
zcoll_handler_t zcoll_handle_barrier;

/* The trainers that are awaited, as words to follow "waits for". */
void zcoll_rounds_name_missing(const zcoll_server_t *self, bool barrier, char *text,
                               size_t capacity);

/* ---- cuts.c ---- */

bool zcoll_cut_admits(const zcoll_server_t *self, const zcoll_session_t *session);
void zcoll_cut_end(zcoll_server_t *self);
void zcoll_cut_tick(zcoll_server_t *self);
zcoll_handler_t zcoll_handle_pause, zcoll_handle_write, zcoll_handle_commit;
