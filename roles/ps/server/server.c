/* Taking each client's messages in order. One that must wait stays on its link. */
#include "roles/ps/server/state.h"

/* From one client, before the next has its turn. */
enum { MESSAGES_A_TURN = 4 };

zcoll_server_t *zcoll_server_new(const zcoll_server_host_t *host, int peer_limit)
{
    zcoll_server_t *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    const size_t trainers = (size_t)host->trainer_count + 1;
    *self = (zcoll_server_t){.host = *host,
                             .places = calloc((size_t)peer_limit, sizeof *self->places),
                             .zone = msgpack_zone_new(1024),
                             .presence = calloc(trainers, 1),
                             .trainers = calloc(trainers, sizeof *self->trainers)};
    if (self->places && self->zone && self->presence && self->trainers)
        return self;
    zcoll_server_destroy(self);
    return NULL;
}

void zcoll_server_destroy(zcoll_server_t *self)
{
    if (!self)
        return;
    for (zcoll_session_t *session = self->sessions; session; session = session->hh.next)
        session->connection = NULL;
    zcoll_server_begin_epoch(self, 0);
    msgpack_zone_free(self->zone);
    free(self->places);
    free(self->presence);
    free(self->trainers);
    free(self);
}

/* ---- Messages ---- */

typedef enum { TAKEN, HELD, FULL, MALFORMED } outcome_t;

/* What a client that has gone had sent is still taken, but needs no answer. */
static outcome_t reply(zcoll_link_t *link, zcoll_verb_t verb, uint64_t sequence)
{
    return link->closed ||
                   zcoll_ps_send(link, &(zcoll_ps_message_t){.verb = verb, .sequence = sequence})
               ? TAKEN
               : FULL;
}

static bool awaits_its_round(zcoll_server_t *self, const zcoll_session_t *session)
{
    const bool early = zcoll_is_early(self, session);
    self->has_early_pushes |= early;
    return early;
}

static bool commit_staged(zcoll_server_t *self, zcoll_session_t *session)
{
    if (session->in_round || !zcoll_cut_admits(self, session) || awaits_its_round(self, session))
        return false;
    zcoll_session_apply_staged(self, session);
    return true;
}

/* The client has given up on its last request, unless that was over. */
static bool begin_request(zcoll_server_t *self, zcoll_session_t *session,
                          const zcoll_ps_message_t *message)
{
    if (session->push == ZCOLL_STAGED && message->committed == session->sequence &&
        !commit_staged(self, session))
        return false;
    zcoll_session_warn_if_torn(self, session);
    zcoll_session_drop_question(self, session);
    session->sequence = message->sequence;
    session->push = ZCOLL_NO_PUSH;
    session->received = session->staged = session->round = 0;
    session->asked = session->contributes = session->needs_chief = session->passed_barrier = false;
    return true;
}

static outcome_t take_ask(zcoll_server_t *self, zcoll_session_t *session, bool streams)
{
    if (session->push == ZCOLL_NO_PUSH) {
        if (session->in_round || (streams && !zcoll_cut_admits(self, session)))
            return HELD;
        if (streams) {
            session->push = ZCOLL_STREAMING;
            session->admitted = session->sequence;
        }
        self->round_needs_chief |= session->rank == 0 && !streams;
    }
    session->asked = true;
    zcoll_link_t *link = session->connection->link;
    const zcoll_ps_message_t answer = {
        .verb = ZCOLL_PS_ANSWER, .sequence = session->sequence, .round = self->rounds + 1};
    return link->closed || zcoll_ps_send(link, &answer) ? TAKEN : FULL;
}

static outcome_t take_push(zcoll_server_t *self, zcoll_session_t *session,
                           const zcoll_ps_message_t *push)
{
    if (session->asked && !session->round)
        session->round = push->round;
    self->round_needs_chief |=
        session->rank == 0 && session->round && session->push != ZCOLL_APPLIED;
    if (session->push == ZCOLL_STREAMING && awaits_its_round(self, session))
        return HELD;
    return zcoll_session_take_push(self, session, push) ? TAKEN : MALFORMED;
}

static outcome_t take_pull(zcoll_server_t *self, zcoll_session_t *session,
                           const zcoll_ps_message_t *pull)
{
    zcoll_link_t *link = session->connection->link;
    if ((session->push == ZCOLL_STAGED && !commit_staged(self, session)) || session->in_round)
        return HELD;
    if (link->closed)
        return TAKEN;
    const size_t size = zcoll_pull_size(self, pull);
    if (size == SIZE_MAX)
        return MALFORMED;
    self->chief_is_under_way |= session->rank == 0 && size > 0;
    char *room = link->ops->reserve(link, size);
    if (!room)
        return FULL;
    zcoll_ps_commit(link, &(zcoll_ps_message_t){.verb = ZCOLL_PS_ANSWER,
                                                .sequence = pull->sequence,
                                                .payload = zcoll_pull_values(self, pull, room),
                                                .size = size});
    return TAKEN;
}

static outcome_t take_question(zcoll_server_t *self, zcoll_session_t *session,
                               const zcoll_ps_message_t *question)
{
    zcoll_session_drop_question(self, session);
    if (!(session->question = zcoll_duplicate(question->payload, question->size)))
        return MALFORMED;
    session->question_size = question->size;
    self->questions++;
    return TAKEN;
}

static outcome_t take(zcoll_server_t *self, zcoll_connection_t *connection,
                      const zcoll_ps_message_t *message)
{
    zcoll_session_t *session = connection->session;
    if (!session)
        return message->verb == ZCOLL_PS_HELLO && zcoll_session_greet(self, connection, message)
                   ? reply(connection->link, ZCOLL_PS_WELCOME, 0)
                   : MALFORMED;
    if (connection->flow == ZCOLL_FLOWING) {
        session->silent = 0;
        session->idle = message->verb == ZCOLL_PS_BEAT ? session->idle : 0;
        if (session->rank >= 0)
            self->trainers[session->rank].silent = 0;
    }
    if (self->cut.owner == session && !message->cutting)
        zcoll_cut_end(self);
    const bool needs_answer = message->verb != ZCOLL_PS_PUSH && message->verb > ZCOLL_PS_BYE;
    const bool current = message->lineage == self->lineage && self->lineage;
    if (current && message->sequence > session->sequence && !begin_request(self, session, message))
        return HELD;
    if (message->verb == ZCOLL_PS_BYE && session->rank >= 0)
        self->presence[session->rank] = ZCOLL_FINISHED;
    if (!current)
        return needs_answer ? reply(connection->link, ZCOLL_PS_STALE, message->sequence) : TAKEN;
    switch (message->verb) {
    case ZCOLL_PS_ASK:
        return take_ask(self, session, message->last);
    case ZCOLL_PS_PUSH:
        return take_push(self, session, message);
    case ZCOLL_PS_PULL:
        return take_pull(self, session, message);
    case ZCOLL_PS_QUESTION:
        return take_question(self, session, message);
    default:
        return needs_answer ? MALFORMED : TAKEN;
    }
}

static bool serve(zcoll_server_t *self, zcoll_connection_t *connection)
{
    zcoll_link_t *link = connection->link;
    bool moved = false;
    for (int i = 0; i < MESSAGES_A_TURN; i++) {
        zcoll_ps_message_t message;
        const bool has_message = zcoll_ps_peek(link, self->zone, &message);
        const outcome_t outcome = has_message ? take(self, connection, &message) : TAKEN;
        if (outcome == MALFORMED || (!has_message && link->closed)) {
            if (!link->closed)
                self->host.warn(self->host.context,
                                "has dropped a client whose message was malformed, or too much "
                                "for the memory that is left");
            zcoll_connection_drop(self, connection);
            return true;
        }
        connection->flow = outcome == HELD   ? ZCOLL_HELD
                           : outcome == FULL ? ZCOLL_FULL
                                             : ZCOLL_FLOWING;
        if (!has_message || outcome != TAKEN)
            break;
        link->ops->release(link);
        moved = true;
    }
    if (connection->session && connection->session->question)
        moved |= zcoll_session_answer(self, connection->session);
    link->ops->flush(link);
    return moved;
}

bool zcoll_server_progress(zcoll_server_t *self)
{
    bool moved = false;
    zcoll_connection_t *connection, *later;
    DL_FOREACH_SAFE(self->connections, connection, later)
        moved |= serve(self, connection);
    return zcoll_rounds_progress(self) || moved;
}

/* Whatever stands behind a message that is not taken must not keep the ps awake. */
void zcoll_server_arm(zcoll_server_t *self, zcoll_pollset_t *set)
{
    const zcoll_connection_t *connection;
    DL_FOREACH(self->connections, connection) {
        const size_t before = set->count;
        if (connection->flow != ZCOLL_HELD)
            connection->link->ops->arm(connection->link, set);
        for (size_t i = before; connection->flow == ZCOLL_FULL && i < set->count; i++)
            set->items[i].events &= ~ZMQ_POLLIN;
    }
}

/* ---- Time ---- */

bool zcoll_server_needs_ticks(const zcoll_server_t *self)
{
    return self->in_round || self->has_early_pushes || self->questions || self->cut.owner ||
           zcoll_server_ending(self, NULL, 0) != ZCOLL_TRAINING;
}

static void tell_whom_it_waits_for(const zcoll_server_t *self, const zcoll_session_t *session)
{
    char text[ZCOLL_MAX_TEXT / 2] = "";
    const bool held = session->connection->flow == ZCOLL_HELD;
    if (self->cut.owner && self->cut.owner != session && (held || session->question))
        zcoll_append(text, sizeof text, "a checkpoint by %s", self->cut.owner->name.text);
    else if ((held && (session->in_round || zcoll_is_early(self, session))) || session->in_barrier)
        zcoll_rounds_name_missing(self, session->in_barrier, text, sizeof text);
    if (*text && session->connection->link->ops->flush(session->connection->link))
        zcoll_ps_send(session->connection->link,
                      &(zcoll_ps_message_t){.verb = ZCOLL_PS_WAITING,
                                            .sequence = session->sequence,
                                            .payload = text,
                                            .size = strlen(text)});
}

void zcoll_server_tick(zcoll_server_t *self, double seconds)
{
    for (zcoll_session_t *session = self->sessions; session; session = session->hh.next) {
        const bool waits =
            session->connection && (session->question || session->connection->flow == ZCOLL_HELD);
        session->silent = waits ? 0 : session->silent + seconds;
        session->idle = waits ? 0 : session->idle + seconds;
        if (waits)
            tell_whom_it_waits_for(self, session);
    }
    zcoll_cut_tick(self);
    zcoll_rounds_tick(self, seconds);
}
