/* Clients coming and going, and what becomes of the pushes that one leaves behind.
 *
 * A client commits its staged pushes only after every ps has them all. So if it dies having
 * committed them on some ps, the others can follow: each ps announces how far the client had come.
 */
#include "roles/ps/server/state.h"

/* So that their marks fit in one message, beside those of all tensors. */
enum { MAX_SESSIONS = 6144 };

zcoll_session_t *zcoll_session_find(const zcoll_server_t *self, uint64_t id)
{
    zcoll_session_t *session;
    HASH_FIND(hh, self->sessions, &id, sizeof id, session);
    return session;
}

static void drop_stage(zcoll_session_t *session)
{
    free(session->stage);
    session->stage = NULL;
    session->staged = session->stage_capacity = 0;
    if (session->push == ZCOLL_STAGING || session->push == ZCOLL_STAGED) {
        session->push = ZCOLL_NO_PUSH;
        session->received = 0;
    }
}

static void forget(zcoll_server_t *self, zcoll_session_t *session)
{
    if (session->rank >= 0 && self->trainers[session->rank].session == session)
        self->trainers[session->rank].session = NULL;
    HASH_DEL(self->sessions, session);
    free(session->stage);
    free(session);
}

static zcoll_session_t *add_session(zcoll_server_t *self, uint64_t id)
{
    zcoll_session_t *session = self->sessions;
    while (session && (session->connection || session->in_round))
        session = session->hh.next;
    if (session && HASH_COUNT(self->sessions) >= MAX_SESSIONS)
        forget(self, session);
    if (!(session = calloc(1, sizeof *session)))
        return NULL;
    session->id = id;
    HASH_ADD(hh, self->sessions, id, sizeof id, session);
    if (ZCOLL_HASHED(session))
        return session;
    free(session);
    return NULL;
}

static void detach(zcoll_server_t *self, zcoll_session_t *session)
{
    session->connection->session = NULL;
    session->connection = NULL;
    zcoll_session_drop_question(self, session);
    if (self->cut.owner == session)
        zcoll_cut_end(self);
}

bool zcoll_session_greet(zcoll_server_t *self, zcoll_connection_t *connection,
                         const zcoll_ps_message_t *hello)
{
    zcoll_reader_t record;
    zcoll_member_t member;
    zcoll_reader_open(&record, hello->payload, hello->size);
    zcoll_member_read(&record, &member);
    const uint64_t id = zcoll_read_number(&record, "client", UINT64_MAX);
    const int rank =
        zcoll_reader_has(&record, "rank") ? zcoll_read_int(&record, "rank", INT32_MAX) : -1;
    const bool good = zcoll_reader_ok(&record) && rank < self->host.trainer_count;
    zcoll_reader_close(&record);
    zcoll_session_t *session = good ? zcoll_session_find(self, id) : NULL;
    /* A client keeps its rank, which is how `trainers` finds it. */
    if (!good || (session ? session->rank != rank : !(session = add_session(self, id))))
        return false;

    /* The client sends its whole request again, so the rest of its old link is of no use. */
    if (session->connection) {
        session->connection->link->closed = true;
        detach(self, session);
    }
    session->connection = connection;
    connection->session = session;
    memset(session->parted_from, 0, sizeof session->parted_from);
    session->rank = rank;
    session->silent = 0;
    session->name = zcoll_rank_name(rank, &member);
    if (rank >= 0) {
        self->trainers[rank] = (zcoll_trainer_t){.session = session};
        return true;
    }
    session->name.text[0] = '\0';
    zcoll_append(session->name.text, sizeof session->name.text, "a visitor (on %s, pid %d)",
                 member.host, member.pid);
    return true;
}

/* ---- Links ---- */

void zcoll_server_add_link(zcoll_server_t *self, int peer, zcoll_link_t *link)
{
    zcoll_connection_t *connection = &self->places[peer];
    *connection = (zcoll_connection_t){.link = link};
    DL_APPEND(self->connections, connection);
}

void zcoll_server_end_link(zcoll_server_t *self, int peer)
{
    if (self->places[peer].link)
        self->places[peer].link->closed = true;
}

static void settle(zcoll_server_t *self, zcoll_session_t *session)
{
    if (session->connection)
        return;
    if (zcoll_in_doubt(session) && session->applied_elsewhere == session->sequence) {
        if (!zcoll_cut_admits(self, session))
            return;
        zcoll_session_apply_staged(self, session);
    }
    int heard = 1;
    for (size_t i = 0; i < ZCOLL_COUNT(session->parted_from); i++)
        heard += __builtin_popcountll(session->parted_from[i]);
    if (!zcoll_in_doubt(session) || heard == self->host.ps_count)
        drop_stage(session);
}

void zcoll_sessions_settle(zcoll_server_t *self)
{
    for (zcoll_session_t *session = self->sessions; session; session = session->hh.next)
        settle(self, session);
}

void zcoll_connection_drop(zcoll_server_t *self, zcoll_connection_t *connection)
{
    zcoll_session_t *session = connection->session;
    if (session) {
        detach(self, session);
        zcoll_session_warn_if_torn(self, session);
        self->host.announce_parted(self->host.context, session->id, session->admitted);
        settle(self, session);
    }
    DL_DELETE(self->connections, connection);
    connection->link = NULL;
    self->host.drop_link(self->host.context, (int)(connection - self->places));
}

void zcoll_server_hear_parted(zcoll_server_t *self, int ps, uint64_t client, uint64_t applied)
{
    zcoll_session_t *session = zcoll_session_find(self, client);
    if (!session)
        return;
    session->parted_from[ps / 64] |= UINT64_C(1) << ps % 64;
    session->applied_elsewhere = MAX(session->applied_elsewhere, applied);
    settle(self, session);
}

void zcoll_server_repeat_announcements(zcoll_server_t *self)
{
    for (const zcoll_session_t *session = self->sessions; session; session = session->hh.next)
        if (!session->connection)
            self->host.announce_parted(self->host.context, session->id, session->admitted);
}

/* ---- Epochs ---- */

void zcoll_server_begin_epoch(zcoll_server_t *self, uint64_t lineage)
{
    self->lineage = 0; /* so that the end of a cut applies nothing */
    zcoll_cut_end(self);
    zcoll_session_t *session, *later;
    HASH_ITER(hh, self->sessions, session, later) {
        if (session->question && session->connection)
            zcoll_ps_send(
                session->connection->link,
                &(zcoll_ps_message_t){.verb = ZCOLL_PS_STALE, .sequence = session->sequence});
        zcoll_session_drop_question(self, session);
        drop_stage(session);
        session->push = ZCOLL_NO_PUSH;
        session->admitted = session->round = 0;
        session->in_round = false;
        free(session->deferred);
        session->deferred = NULL;
        if (!session->connection)
            forget(self, session);
    }
    self->in_round = 0;
    self->rounds = 0;
    self->round_needs_chief = self->has_early_pushes = self->chief_is_under_way = false;
    ZCOLL_HASH_FREE(self->shards, zcoll_shard_destroy);
    self->lineage = lineage;
}
