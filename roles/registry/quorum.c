/* Who is in the next generation, and whether they are enough. */
#include "roles/registry/state.h"

bool zcoll_is_candidate(const zcoll_attendee_t *attendee)
{
    return attendee && attendee->regroup && !attendee->silent;
}

int zcoll_max_size_of(const zcoll_run_t *run)
{
    return run->max_size ? run->max_size : ZCOLL_MAX_RANKS;
}

int zcoll_choose(zcoll_run_t *run)
{
    int count = 0;
    for (zcoll_attendee_t *attendee = run->attendees; attendee; attendee = attendee->hh.next)
        count += attendee->chosen = attendee->seat && zcoll_is_candidate(attendee);
    for (zcoll_attendee_t *attendee = run->attendees; attendee; attendee = attendee->hh.next)
        if (!attendee->seat && count < zcoll_max_size_of(run))
            count += attendee->chosen = zcoll_is_candidate(attendee);
    return count;
}

bool zcoll_is_chosen(const zcoll_run_t *run, const zcoll_member_t *member)
{
    const zcoll_attendee_t *attendee = zcoll_attendee_find(run, member->id);
    return attendee && attendee->chosen;
}

static bool is_open(const zcoll_run_t *run, const zcoll_doubt_t *doubt)
{
    return doubt->roster->run == run->id && doubt->roster->generation > run->formation->generation;
}

/* Here and below a roster is a doubt's, and NULL stands for the formation. */
static void accuse_absent(zcoll_run_t *run, const zcoll_roster_t *roster, zcoll_culprits_t *absent,
                          const char *how)
{
    zcoll_formation_t *formation = run->formation;
    for (int rank = 0; rank < (roster ? roster->size : formation->size); rank++) {
        const zcoll_member_t *member =
            roster ? &roster->members[rank] : &formation->seats[rank].member;
        if (!zcoll_is_chosen(run, member) &&
            !zcoll_has_exited(run, member,
                              roster ? zcoll_seat_find(formation, member->id)
                                     : &formation->seats[rank]))
            zcoll_accuse(absent, zcoll_rank_name(rank, member), how);
    }
}

/* Else it leaves a last error. */
static bool has_quorum(zcoll_run_t *run, const zcoll_roster_t *roster)
{
    zcoll_formation_t *formation = run->formation;
    const int size = roster ? roster->size : formation->size;
    int present = 0;
    for (int rank = 0; rank < size; rank++)
        present +=
            zcoll_is_chosen(run, roster ? &roster->members[rank] : &formation->seats[rank].member);
    if (2 * present > size)
        return true;
    zcoll_culprits_t unproven = {"", 0};
    accuse_absent(run, roster, &unproven, "is not known to have exited");
    if (unproven.count == 0 && (present > 0 || roster) && run->clock >= run->trusts_exits_from)
        return true;
    return zcoll_fail(false, "%d of the %d ranks of generation %d are no majority; %s", present,
                      size, roster ? roster->generation : formation->generation,
                      unproven.count ? zcoll_culprits_finish(&unproven)
                                     : "the broker has restarted, and waits for later members");
}

uint64_t zcoll_best_standing(const zcoll_run_t *run)
{
    uint64_t best = 0;
    for (const zcoll_attendee_t *attendee = run->attendees; attendee; attendee = attendee->hh.next)
        best = attendee->chosen ? MAX(best, attendee->standing) : best;
    return best;
}

/* Newcomers can be a majority before any of them has been given the job's snapshot. Returns
 * whether they are, and lists who may still have it. */
static bool lacks_snapshot(zcoll_run_t *run, zcoll_culprits_t *holders)
{
    const uint64_t best = MAX(zcoll_best_standing(run), ZCOLL_NEWCOMERS_OWN);
    const zcoll_doubt_t *doubt = run->doubts;
    while (doubt && !(is_open(run, doubt) && doubt->roster->standing > best))
        doubt = doubt->next;
    if (!doubt && run->formation->standing <= best)
        return false;
    accuse_absent(run, doubt ? doubt->roster : NULL, holders, "may alone hold the job's snapshot");
    return true;
}

bool zcoll_may_form(zcoll_run_t *run, int count, bool *is_well)
{
    const zcoll_formation_t *formation = run->formation;
    zcoll_culprits_t missing = {"", 0};
    int working = 0;
    for (int rank = 0; rank < formation->size; rank++) {
        const zcoll_seat_t *seat = &formation->seats[rank];
        if (seat->how || zcoll_is_candidate(seat->attendee))
            continue;
        working += seat->client && seat->member.timeout_ms;
        zcoll_accuse(&missing, zcoll_seat_name(seat),
                     seat->client ? "has not called zcoll_regroup" : "has not joined");
    }
    *is_well = working > 0 && working == missing.count;
    if (missing.count || lacks_snapshot(run, &missing))
        return zcoll_fail(false, "%s", zcoll_culprits_finish(&missing));
    if (!has_quorum(run, NULL))
        return false;
    const zcoll_doubt_t *doubt;
    LL_FOREACH(run->doubts, doubt) {
        if (is_open(run, doubt) && !has_quorum(run, doubt->roster))
            return false;
    }
    return count >= run->min_size ||
           zcoll_fail(false, "it waits for newcomers: the job has %d ranks, and its minimum is %d",
                      count, run->min_size);
}

int zcoll_next_generation(const zcoll_run_t *run)
{
    int newest = run->formation->generation;
    const zcoll_doubt_t *doubt;
    LL_FOREACH(run->doubts, doubt) {
        if (is_open(run, doubt))
            newest = MAX(newest, doubt->roster->generation);
    }
    return newest + 1;
}

bool zcoll_run_has_ended(zcoll_run_t *run, zcoll_cause_t *cause)
{
    const zcoll_formation_t *formation = run->formation;
    int rank = run->replaced ? formation->size : 0;
    while (rank < formation->size && formation->seats[rank].how && !formation->seats[rank].attendee)
        rank++;
    zcoll_culprits_t holders = {"", 0};
    if (rank == formation->size)
        zcoll_cause_set(cause, ZCOLL_EPEER, ZCOLL_JOB_HAS_ENDED, run->job->name);
    else if (run->gathering && zcoll_choose(run) > 0 && lacks_snapshot(run, &holders) &&
             !holders.count)
        zcoll_cause_set(cause, ZCOLL_EPEER,
                        "job \"%s\" has ended: every rank that held its snapshot has exited",
                        run->job->name);
    else
        return false;
    return true;
}
