/* Cutting every shard at the same pushes. The client that makes a checkpoint has each ps pause,
 * and say how far each client's pushes and each tensor's steps have come. It sends all the highest
 * of these marks, up to which they run before they write. Then ps 0 commits. */
#include "roles/ps/server/state.h"

bool zcoll_cut_admits(const zcoll_server_t *self, const zcoll_session_t *session)
{
    return !self->cut.paused || (self->cut.has_targets && session->sequence <= session->cut_target);
}

static void unpause(zcoll_server_t *self)
{
    self->cut.paused = self->cut.has_targets = false;
    if (self->lineage)
        zcoll_sessions_settle(self);
}

void zcoll_cut_end(zcoll_server_t *self)
{
    if (self->cut.owner && self->cut.draft)
        self->host.discard(self->host.context, self->cut.draft);
    self->cut = (zcoll_cut_t){0};
    unpause(self);
}

void zcoll_cut_tick(zcoll_server_t *self)
{
    if (!self->cut.owner || self->cut.owner->silent <= self->host.patience)
        return;
    char line[ZCOLL_MAX_TEXT] = "";
    zcoll_append(line, sizeof line, "gives up the checkpoint of %s, which has been silent for %g s",
                 self->cut.owner->name.text, self->host.patience);
    self->host.warn(self->host.context, line);
    zcoll_cut_end(self);
}

static zcoll_status_t write_marks(const zcoll_server_t *self, zcoll_record_t *answer)
{
    zcoll_mark_t *marks =
        calloc(HASH_COUNT(self->sessions) + HASH_COUNT(self->shards) + 1, sizeof *marks);
    if (!marks)
        return zcoll_out_of_memory();
    size_t count = 0;
    for (const zcoll_session_t *session = self->sessions; session; session = session->hh.next)
        if (session->admitted)
            marks[count++] = (zcoll_mark_t){session->id, session->admitted};
    zcoll_record_add_bytes(answer, "clients", marks, count * sizeof *marks);
    count = 0;
    for (const zcoll_shard_t *shard = self->shards; shard; shard = shard->hh.next)
        if (shard->published || self->host.index > 0)
            marks[count++] = (zcoll_mark_t){shard->id, shard->steps};
    zcoll_record_add_bytes(answer, "tensors", marks, count * sizeof *marks);
    free(marks);
    return ZCOLL_OK;
}

/* Clients pause ps 0 first, where they take turns. */
zcoll_status_t zcoll_handle_pause(zcoll_server_t *self, zcoll_session_t *session,
                                  zcoll_reader_t *question, zcoll_record_t *answer)
{
    (void)question;
    if (self->host.index == 0 && self->cut.owner && self->cut.owner != session)
        return ZCOLL_OK;
    zcoll_cut_end(self);
    self->chief_is_under_way |= session->rank == 0;
    uint64_t draft = 0;
    if (self->host.index == 0)
        ZCOLL_TRY(self->host.begin(self->host.context, &draft));
    self->cut = (zcoll_cut_t){.owner = session, .paused = true, .draft = draft};
    *answer = zcoll_record_new("done");
    zcoll_record_add_number(answer, "draft", draft);
    return write_marks(self, answer);
}

static zcoll_status_t read_targets(zcoll_server_t *self, zcoll_reader_t *question)
{
    for (zcoll_session_t *session = self->sessions; session; session = session->hh.next) {
        session->cut_target = 0;
        session->idle = 0;
    }
    for (zcoll_shard_t *shard = self->shards; shard; shard = shard->hh.next)
        shard->in_cut = false;
    zcoll_mark_t mark;
    size_t size;
    const char *marks = zcoll_read_bytes(question, "clients", &size);
    for (size_t at = 0; at + sizeof mark <= size; at += sizeof mark) {
        memcpy(&mark, marks + at, sizeof mark);
        zcoll_session_t *session = zcoll_session_find(self, mark.id);
        if (session)
            session->cut_target = mark.count;
    }
    marks = zcoll_read_bytes(question, "tensors", &size);
    for (size_t at = 0; at + sizeof mark <= size; at += sizeof mark) {
        memcpy(&mark, marks + at, sizeof mark);
        zcoll_shard_t *shard = zcoll_shard_find(self, mark.id);
        if (!shard)
            return zcoll_fail(ZCOLL_EPROTO, "it lacks a tensor that ps 0 has");
        shard->in_cut = true;
        shard->cut_steps = mark.count;
    }
    self->cut.has_targets = true;
    return ZCOLL_OK;
}

/* A client whose pushes have yet to reach their mark, or NULL. What another ps has applied was
 * committed, so it is applied here without waiting to hear that from the client. */
static const zcoll_session_t *run_up(zcoll_server_t *self)
{
    const zcoll_session_t *slowest = NULL;
    for (zcoll_session_t *session = self->sessions; session; session = session->hh.next) {
        if (session->sequence == session->cut_target && zcoll_is_early(self, session))
            continue;
        if (session->sequence == session->cut_target && session->push == ZCOLL_STAGED)
            zcoll_session_apply_staged(self, session);
        const bool behind = session->sequence < session->cut_target ||
                            (session->sequence == session->cut_target && session->cut_target &&
                             session->push != ZCOLL_APPLIED);
        if (behind && session->connection && (!slowest || session->idle > slowest->idle))
            slowest = session;
    }
    return slowest;
}

/* A round that another ps has ended is ended here too; the rest of a round is in no checkpoint. */
static void catch_up_on_rounds(zcoll_server_t *self)
{
    bool behind = false;
    for (const zcoll_shard_t *shard = self->shards; shard; shard = shard->hh.next)
        behind |=
            shard->in_cut && shard->spec.mode != ZCOLL_ASYNC && shard->steps < shard->cut_steps;
    if (behind && self->in_round)
        zcoll_round_end(self);
    for (zcoll_session_t *session = self->sessions; session; session = session->hh.next)
        if (session->sequence == session->cut_target && zcoll_is_early(self, session))
            session->round = self->rounds + 1;
}

static zcoll_status_t check_owner(const zcoll_server_t *self, const zcoll_session_t *session)
{
    return self->cut.owner == session
               ? ZCOLL_OK
               : zcoll_fail(ZCOLL_EPEER, "it has given up the checkpoint, since this client was "
                                         "silent or lost its link");
}

zcoll_status_t zcoll_handle_write(zcoll_server_t *self, zcoll_session_t *session,
                                  zcoll_reader_t *question, zcoll_record_t *answer)
{
    ZCOLL_TRY(check_owner(self, session));
    if (!self->cut.has_targets)
        ZCOLL_TRY(read_targets(self, question));
    const zcoll_session_t *slowest = run_up(self);
    if (!slowest) {
        catch_up_on_rounds(self);
        slowest = run_up(self); /* those that waited for the next round */
    }
    if (slowest && slowest->idle > self->host.patience) {
        zcoll_cut_end(self);
        return zcoll_fail(ZCOLL_ETIMEDOUT, "%s has been silent for %g s in the middle of a push",
                          slowest->name.text, self->host.patience);
    }
    if (slowest)
        return ZCOLL_OK;
    catch_up_on_rounds(self);
    const zcoll_status_t status = self->host.write(
        self->host.context, zcoll_read_number(question, "draft", UINT64_MAX), self->shards);
    if (self->host.index > 0)
        zcoll_cut_end(self);
    unpause(self);
    *answer = zcoll_record_new("done");
    return status;
}

zcoll_status_t zcoll_handle_commit(zcoll_server_t *self, zcoll_session_t *session,
                                   zcoll_reader_t *question, zcoll_record_t *answer)
{
    ZCOLL_TRY(check_owner(self, session));
    const zcoll_save_options_t options = {
        .step = zcoll_read_number(question, "step", INT64_MAX),
        .final = zcoll_read_flag(question, "final"),
        .keep = (int)fmax(fmin(zcoll_read_real(question, "keep", 0), INT32_MAX), -2)};
    uint64_t number;
    ZCOLL_TRY(self->host.commit(self->host.context, self->cut.draft, &options, &number));
    self->cut = (zcoll_cut_t){0};
    *answer = zcoll_record_new("done");
    zcoll_record_add_number(answer, "number", number);
    return ZCOLL_OK;
}
