/* What must hold in a society, whatever happens to it. */
#include "tests/support/society_state.h"

static unsigned living(const society_t *self)
{
    unsigned people = 0;
    for (int i = 0; i < self->count; i++)
        people |= (unsigned)!self->people[i].dead << i;
    return people;
}

static unsigned known_to_broker(const society_t *self)
{
    unsigned people = 0;
    for (const connection_t *connection = self->connections; connection;
         connection = connection->next)
        if (connection->state && connection->person)
            people |= 1U << (connection->person - self->people);
    return people;
}

static uint64_t best_standing(const society_t *self, unsigned people)
{
    uint64_t best = 0;
    for (int i = 0; i < self->count; i++)
        best = people >> i & 1 ? MAX(best, self->people[i].standing) : best;
    return best;
}

static bool follows_by_proof(const society_t *self, const commit_t *old, const commit_t *new)
{
    return !self->blind && old->people & new->people && !(old->people & ~new->people &living(self));
}

void society_check_order(society_t *self, const zcoll_roster_t *roster,
                         const zcoll_roster_t *before)
{
    int last = -1;
    for (int rank = 0; rank < roster->size; rank++)
        for (int old = 0; old < before->size; old++)
            if (before->members[old].id == roster->members[rank].id) {
                require(self, old > last);
                last = old;
            }
}

static void check_commit(society_t *self, const commit_t *new)
{
    const commit_t *newest = NULL;
    for (int i = 0; i < self->commit_count; i++)
        if (self->commits[i].run == new->run)
            newest = &self->commits[i];
    /* Restarted ranks that fill every seat, and have never met the job, take it to be over. */
    if (!newest && self->commit_count > 0 && !self->has_forked) {
        require(self, !(new->people & self->have_met_the_job));
        self->has_forked = true;
        self->tally->reruns++;
    }
    if (!newest || self->has_forked)
        return;
    const bool majority =
        2 * __builtin_popcount(newest->people & new->people) >
        (newest->generation ? __builtin_popcount(newest->people) : self->first_size);
    self->tally->commits++;
    self->tally->without_majority += !majority;
    if (new->generation > newest->generation && (majority || follows_by_proof(self, newest, new))) {
        require(self, best_standing(self, new->people) >= newest->standing);
        return;
    }
    /* The one thing that a restarted broker cannot know: all others of a member's generation have
     * exited, and those who came after them have not reached it for a whole timeout. */
    for (const commit_t *old = self->commits; old < newest; old++)
        self->has_forked |= old->run == new->run &&follows_by_proof(self, old, new) &&
                            !(newest->people & known_to_broker(self) & ~new->people);
    require(self, self->has_forked);
    self->tally->forks++;
}

static commit_t read_commit(zcoll_reader_t *record)
{
    zcoll_roster_t *roster = zcoll_roster_read(record);
    assert_non_null(roster);
    commit_t commit = {
        .run = roster->run, .generation = roster->generation, .standing = roster->standing};
    memcpy(commit.formation, roster->formation, sizeof roster->formation);
    for (int rank = 0; rank < roster->size; rank++)
        if (roster->members[rank].id)
            commit.people |= 1U << (roster->members[rank].id - 1);
    free(roster);
    return commit;
}

/* A first roster is sent again to a member that missed it, also while a proposal is open. */
static void note_commit(society_t *self, commit_t commit)
{
    for (int i = 0; i < self->commit_count; i++)
        if (memcmp(self->commits[i].formation, commit.formation, sizeof commit.formation) == 0)
            return;
    check_commit(self, &commit);
    require(self, self->commit_count < MAX_COMMITS);
    self->commits[self->commit_count++] = commit;
}

void society_watch_broker(society_t *self, const zcoll_record_t *sent)
{
    zcoll_reader_t record;
    zcoll_reader_open(&record, sent->bytes, sent->size);
    self->tally->evictions +=
        zcoll_reader_is(&record, "gone") && zcoll_read_flag(&record, "evicted");
    if (zcoll_reader_is(&record, "proposal"))
        self->proposed = read_commit(&record);
    else if (zcoll_reader_is(&record, "commit"))
        note_commit(self, self->proposed);
    else if (zcoll_reader_is(&record, "roster"))
        note_commit(self, read_commit(&record));
    zcoll_reader_close(&record);
}

bool society_has_settled(const society_t *self)
{
    const zcoll_roster_t *roster = NULL;
    for (const person_t *person = self->people; person < self->people + self->count; person++) {
        if (person->dead)
            continue;
        if (!person->roster || person->must_regroup || person->regrouping ||
            person->roster->size != __builtin_popcount(living(self)) ||
            (roster &&
             memcmp(roster->formation, person->roster->formation, sizeof roster->formation) != 0))
            return false;
        roster = person->roster;
    }
    return true;
}

void society_check_outcome(society_t *self)
{
    if (self->has_forked || society_has_settled(self))
        return;
    /* With none of the newest generation left, there is no job to go on with. */
    const commit_t *newest = &self->commits[self->commit_count - 1];
    const unsigned everyone = (1U << self->count) - 1;
    const bool lacks_proof = self->blind && living(self) != everyone;
    bool has_member = false;
    for (int i = 0; i < self->count; i++)
        has_member |= living(self) & newest->people & 1U << i && self->people[i].roster &&
                      !self->people[i].is_outside && self->people[i].roster->run == newest->run;
    require(self, lacks_proof || !has_member);
}
