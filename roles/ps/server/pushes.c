/* The pieces of pushes and pulls, on their way to and from the shards. */
#include "roles/ps/server/state.h"

zcoll_shard_t *zcoll_shard_find(const zcoll_server_t *self, uint64_t id)
{
    zcoll_shard_t *shard;
    HASH_FIND_BYHASHVALUE(hh, self->shards, &id, sizeof id, (unsigned)id, shard);
    return shard;
}

zcoll_status_t zcoll_server_add_shard(zcoll_server_t *self, const zcoll_ps_tensor_t *spec,
                                      zcoll_shard_t **added)
{
    zcoll_shard_t *shard = zcoll_shard_find(self, zcoll_tensor_id(spec->name));
    if (shard) {
        HASH_DEL(self->shards, shard);
        zcoll_shard_destroy(shard);
    }
    if (HASH_COUNT(self->shards) == ZCOLL_PS_MAX_TENSORS)
        return zcoll_fail(ZCOLL_EINVAL, "a job may have %d tensors", ZCOLL_PS_MAX_TENSORS);
    ZCOLL_TRY(zcoll_shard_new(&shard, spec, self->host.ps_count, self->host.index));
    HASH_ADD_BYHASHVALUE(hh, self->shards, id, sizeof shard->id, (unsigned)shard->id, shard);
    if (!ZCOLL_HASHED(shard)) {
        zcoll_shard_destroy(shard);
        return zcoll_out_of_memory();
    }
    *added = shard;
    return ZCOLL_OK;
}

typedef struct {
    const char *at, *end;
    bool with_values;
    bool continues; /* the values come first, and follow those of `piece` */

    zcoll_ps_piece_t piece;
    zcoll_shard_t *shard;
    const char *rows, *values;
    size_t bytes; /* of the piece's values */
} walk_t;

static walk_t walk_of(const char *bytes, size_t size, bool with_values)
{
    return (walk_t){.at = bytes, .end = bytes + size, .with_values = with_values};
}

/* False at the end, and before a piece that is bad. */
static bool next_piece(const zcoll_server_t *self, walk_t *walk)
{
    zcoll_ps_piece_t *piece = &walk->piece;
    const size_t left = (size_t)(walk->end - walk->at);
    const size_t head = walk->continues ? 0 : sizeof *piece;
    if (left < MAX(head, 1))
        return false;
    memcpy(piece, walk->at, head);
    if (!(walk->shard = zcoll_shard_find(self, piece->tensor)))
        return false;
    if (walk->continues) {
        piece->start += piece->count;
        piece->count = left / walk->shard->element_size;
        piece->row_count = 0;
        piece->flags &= ~ZCOLL_PIECE_BEGINS;
        walk->continues = false;
    }
    if (piece->count > ZCOLL_PS_CHUNK || piece->kind > ZCOLL_PUSH_ASSIGN)
        return false;
    const size_t front = head + piece->row_count * sizeof(uint64_t);
    walk->bytes = zcoll_piece_elements(piece) * walk->shard->element_size;
    const size_t size = front + (walk->with_values ? walk->bytes : 0);
    walk->rows = walk->at + head;
    if (size > left || !zcoll_shard_holds(walk->shard, piece, walk->rows) ||
        (walk->with_values && piece->kind == ZCOLL_PUSH_GRADIENT &&
         walk->shard->spec.optimizer.kind == ZCOLL_NO_OPTIMIZER))
        return false;
    walk->values = walk->at + front;
    walk->at += size;
    return true;
}

size_t zcoll_pull_size(const zcoll_server_t *self, const zcoll_ps_message_t *pull)
{
    size_t size = 0;
    walk_t walk = walk_of(pull->payload, pull->size, false);
    while (next_piece(self, &walk))
        size += walk.bytes;
    return walk.at == walk.end && size <= ZCOLL_PS_CHUNK ? size : SIZE_MAX;
}

const char *zcoll_pull_values(const zcoll_server_t *self, const zcoll_ps_message_t *pull,
                              char *room)
{
    char *into = room;
    for (walk_t walk = walk_of(pull->payload, pull->size, false); next_piece(self, &walk);
         into += walk.bytes) {
        if (pull->size == sizeof walk.piece)
            return walk.shard->values + walk.piece.start * walk.shard->element_size;
        zcoll_shard_pull(walk.shard, &walk.piece, walk.rows, into);
    }
    return room;
}

static walk_t walk_of_push(const zcoll_session_t *session, const zcoll_ps_message_t *push)
{
    walk_t walk = walk_of(push->payload, push->size, true);
    walk.continues = push->continues;
    walk.piece = session->last_piece;
    return walk;
}

static bool apply(zcoll_server_t *self, zcoll_session_t *session, walk_t walk)
{
    while (next_piece(self, &walk)) {
        const zcoll_ps_mode_t mode = walk.shard->spec.mode;
        const bool gathered =
            walk.piece.kind == ZCOLL_PUSH_GRADIENT && mode != ZCOLL_ASYNC && session->rank >= 0;
        if (!(walk.piece.flags & ZCOLL_PIECE_INITIAL) || walk.shard->creator == session->id)
            zcoll_shard_push(walk.shard, &walk.piece, walk.rows, walk.values, gathered);
        session->contributes |= gathered;
        self->chief_is_under_way |= session->rank == 0 && !(walk.piece.flags & ZCOLL_PIECE_INITIAL);
        self->round_needs_chief |= gathered && mode == ZCOLL_SYNC;
    }
    if (session->push == ZCOLL_STREAMING)
        session->last_piece = walk.piece;
    return walk.at == walk.end;
}

static void finish(zcoll_server_t *self, zcoll_session_t *session)
{
    session->push = ZCOLL_APPLIED;
    session->admitted = session->sequence;
    self->in_round += session->contributes && !session->in_round;
    session->in_round |= session->contributes;
}

void zcoll_session_apply_deferred(zcoll_server_t *self, zcoll_session_t *session)
{
    if (!session->deferred)
        return;
    const bool contributes = session->contributes; /* which is about its latest request */
    apply(self, session, walk_of(session->deferred, session->deferred_size, true));
    session->contributes = contributes;
    if (session->stage || !session->connection) {
        free(session->deferred);
    } else {
        session->stage = session->deferred;
        session->stage_capacity = session->deferred_capacity;
    }
    session->deferred = NULL;
}

/* The call's other pushes wait with its gradients, or a checkpoint could have half of it. */
void zcoll_session_apply_staged(zcoll_server_t *self, zcoll_session_t *session)
{
    if (session->round) {
        zcoll_session_apply_deferred(self, session);
        session->deferred = session->stage;
        session->deferred_size = session->staged;
        session->deferred_capacity = session->stage_capacity;
        session->stage = NULL;
        session->staged = session->stage_capacity = 0;
        session->contributes = true;
        self->round_needs_chief |= session->needs_chief;
    } else {
        apply(self, session, walk_of(session->stage, session->staged, true));
    }
    finish(self, session);
}

static bool stage(zcoll_server_t *self, zcoll_session_t *session, const zcoll_ps_message_t *push)
{
    const size_t head = push->continues ? sizeof session->last_piece : 0;
    const size_t size = session->staged + head + push->size;
    const size_t limit = zcoll_stage_limit(self->host.trainer_count, session->rank < 0);
    if (size > limit || push->size == 0)
        return false;
    if (size > session->stage_capacity) {
        const size_t capacity = MIN(2 * size, limit);
        char *grown = realloc(session->stage, capacity);
        if (!grown)
            return false;
        session->stage = grown;
        session->stage_capacity = capacity;
    }
    walk_t walk = walk_of_push(session, push);
    while (next_piece(self, &walk))
        session->needs_chief |=
            walk.piece.kind == ZCOLL_PUSH_GRADIENT && walk.shard->spec.mode == ZCOLL_SYNC;
    if (walk.at != walk.end)
        return false;
    session->last_piece = walk.piece;
    memcpy(session->stage + session->staged, &walk.piece, head);
    memcpy(session->stage + session->staged + head, push->payload, push->size);
    session->staged = size;
    session->push = push->last ? ZCOLL_STAGED : ZCOLL_STAGING;
    return true;
}

bool zcoll_session_take_push(zcoll_server_t *self, zcoll_session_t *session,
                             const zcoll_ps_message_t *push)
{
    if (push->index < session->received)
        return true; /* it came before, on an earlier link */
    const bool streams = session->push == ZCOLL_STREAMING;
    if (push->index > session->received || (!streams && session->push > ZCOLL_STAGING) ||
        !(streams ? apply(self, session, walk_of_push(session, push)) : stage(self, session, push)))
        return false;
    session->received++;
    if (streams && push->last)
        finish(self, session);
    return true;
}

void zcoll_session_warn_if_torn(const zcoll_server_t *self, const zcoll_session_t *session)
{
    if (session->push != ZCOLL_STREAMING)
        return;
    char line[ZCOLL_MAX_TEXT] = "";
    zcoll_append(line, sizeof line,
                 "has only a part of a push by %s, which was too large to stage and broke off",
                 session->name.text);
    self->host.warn(self->host.context, line);
}
