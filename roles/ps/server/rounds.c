/* Waiting for the other trainers: the rounds of the synchronous modes, and the barrier. Each ps
 * works this out for itself, from the same pushes.
 *
 * A trainer that was left out could find one round open here and the next there. So before a push
 * it asks each ps, which waits for it from then on, and names the latest round of all. */
#include "roles/ps/server/state.h"

void zcoll_server_hear_trainers(zcoll_server_t *self, const uint8_t *trainers, int count)
{
    for (int rank = 0; rank < MIN(count, self->host.trainer_count); rank++)
        if (trainers[rank] != ZCOLL_UNSEEN)
            self->presence[rank] = trainers[rank];
}

const uint8_t *zcoll_server_trainers(const zcoll_server_t *self)
{
    return self->presence;
}

zcoll_ending_t zcoll_server_ending(const zcoll_server_t *self, char *text, size_t capacity)
{
    int finished = 0, at_work = 0, absent = -1;
    bool indispensable = false;
    for (int rank = self->host.trainer_count - 1; rank >= 0; rank--) {
        const zcoll_session_t *session = self->trainers[rank].session;
        const zcoll_presence_t presence = self->presence[rank];
        if (presence == ZCOLL_FINISHED) {
            finished++;
        } else if (session ? session->silent <= self->host.patience &&
                                 (session->connection || presence != ZCOLL_LOST)
                           : presence == ZCOLL_PRESENT) {
            at_work++;
        } else {
            absent = rank;
            indispensable |= rank == 0 || (!session && presence == ZCOLL_UNSEEN);
        }
    }
    if (finished == 0 || at_work > 0)
        return finished ? ZCOLL_FINISHING : ZCOLL_TRAINING;
    if (absent < 0)
        return ZCOLL_ALL_FINISHED;
    const zcoll_session_t *session = self->trainers[absent].session;
    if (text)
        zcoll_append(text, capacity, "%s, which %s",
                     (session ? session->name : zcoll_rank_name(absent, NULL)).text,
                     self->presence[absent] == ZCOLL_LOST ? "was lost"
                     : session                            ? "is silent"
                                                          : "has not come");
    return indispensable ? ZCOLL_LEADERLESS : ZCOLL_DESERTED;
}

static bool is_awaited(const zcoll_server_t *self, int rank, bool barrier)
{
    const zcoll_session_t *session = self->trainers[rank].session;
    if (self->trainers[rank].silent > self->host.patience ||
        (rank == 0 && !barrier && !self->round_needs_chief))
        return false;
    if (session &&
        (session->in_barrier || (!barrier && (session->in_round || zcoll_is_early(self, session)))))
        return false;
    /* The chief's restart will undo the others' work, so they should not finish just before it. */
    if (barrier && rank == 0 && self->presence[0] == ZCOLL_LOST)
        return true;
    /* The broker's news of a death may overtake the last pushes. */
    return (session && (session->connection || zcoll_in_doubt(session))) ||
           self->presence[rank] <= ZCOLL_PRESENT;
}

static bool awaits_anyone(const zcoll_server_t *self, bool barrier)
{
    for (int rank = 0; rank < self->host.trainer_count; rank++)
        if (is_awaited(self, rank, barrier))
            return true;
    return false;
}

void zcoll_round_end(zcoll_server_t *self)
{
    for (zcoll_session_t *session = self->sessions; session; session = session->hh.next) {
        zcoll_session_apply_deferred(self, session);
        session->in_round = false;
    }
    for (zcoll_shard_t *shard = self->shards; shard; shard = shard->hh.next)
        if (shard->addends)
            zcoll_shard_end_round(shard);
    self->in_round = 0;
    self->rounds++;
    self->round_needs_chief = self->has_early_pushes = false;
}

static bool end_round_if_due(zcoll_server_t *self)
{
    if (!(self->in_round || self->has_early_pushes) || self->cut.paused ||
        awaits_anyone(self, false))
        return false;
    zcoll_round_end(self);
    return true;
}

static bool anyone_in_barrier(const zcoll_server_t *self)
{
    for (int rank = 0; self->questions && rank < self->host.trainer_count; rank++)
        if (self->trainers[rank].session && self->trainers[rank].session->in_barrier)
            return true;
    return false;
}

static bool open_barrier_if_due(zcoll_server_t *self)
{
    if (!anyone_in_barrier(self) || awaits_anyone(self, true))
        return false;
    for (zcoll_session_t *session = self->sessions; session; session = session->hh.next) {
        session->passed_barrier |= session->in_barrier;
        session->in_barrier = false;
    }
    return true;
}

bool zcoll_rounds_progress(zcoll_server_t *self)
{
    return end_round_if_due(self) || open_barrier_if_due(self);
}

zcoll_status_t zcoll_handle_barrier(zcoll_server_t *self, zcoll_session_t *session,
                                    zcoll_reader_t *question, zcoll_record_t *answer)
{
    (void)question;
    self->chief_is_under_way |= session->rank == 0;
    if (session->rank < 0)
        return zcoll_fail(ZCOLL_EINVAL, "the barrier is for the chief and the workers");
    session->in_barrier = !session->passed_barrier;
    if (session->passed_barrier)
        *answer = zcoll_record_new("done");
    return ZCOLL_OK;
}

/* One that has never been seen may be slow to start, so only its launcher can give up on it. */
void zcoll_rounds_tick(zcoll_server_t *self, double seconds)
{
    const bool barrier = !self->in_round && !self->has_early_pushes;
    if (self->cut.paused || (barrier && !anyone_in_barrier(self)))
        return;
    for (int rank = 0; rank < self->host.trainer_count; rank++) {
        zcoll_trainer_t *trainer = &self->trainers[rank];
        if (!is_awaited(self, rank, barrier) || (!trainer->session && !self->presence[rank]))
            continue;
        trainer->silent = trainer->session ? trainer->session->silent : trainer->silent + seconds;
        if (trainer->silent <= self->host.patience)
            continue;
        char line[ZCOLL_MAX_TEXT] = "";
        zcoll_append(line, sizeof line, "goes on without %s, which has been silent for %g s",
                     (trainer->session ? trainer->session->name : zcoll_rank_name(rank, NULL)).text,
                     self->host.patience);
        self->host.warn(self->host.context, line);
    }
}

void zcoll_rounds_name_missing(const zcoll_server_t *self, bool barrier, char *text,
                               size_t capacity)
{
    enum { NAMED = 3 };
    int count = 0;
    for (int rank = 0; rank < self->host.trainer_count; rank++) {
        const zcoll_session_t *session = self->trainers[rank].session;
        if (is_awaited(self, rank, barrier) && count++ < NAMED)
            zcoll_append(text, capacity, "%s%s%s", count > 1 ? ", " : "",
                         (session ? session->name : zcoll_rank_name(rank, NULL)).text,
                         session ? "" : " (which has not come)");
    }
    if (count > NAMED)
        zcoll_append(text, capacity, " and %d more", count - NAMED);
}
