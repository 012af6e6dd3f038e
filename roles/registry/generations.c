/* Regrouping. The broker proposes the next roster, and commits it once all its members have
 * accepted. A member keeps each proposal until it knows the outcome, and shows it to a later
 * broker, which then needs a quorum of that roster too. Quorums overlap, so two branches cannot
 * both be committed, whenever a broker dies. */
#include "roles/registry/state.h"

/* Seconds. No record says that a process has finished exiting, so a waiting run is looked at. */
static const double FIRST_LOOK = 0.001, LAST_LOOK = 0.25;

static bool is_candidate(const zcoll_attendee_t *attendee)
{
    return attendee && attendee->regroup && !attendee->silent;
}

static int max_size_of(const zcoll_run_t *run)
{
    return run->max_size ? run->max_size : ZCOLL_MAX_RANKS;
}

void zcoll_reconsider(zcoll_run_t *run)
{
    run->consider_at = 0;
    run->consider_interval = FIRST_LOOK;
    if (!run->restless)
        DL_APPEND2(run->registry->restless, run, prev_restless, next_restless);
    run->restless = true;
}

void zcoll_gathering_free(zcoll_run_t *run)
{
    zcoll_doubt_t *doubt, *later;
    LL_FOREACH_SAFE(run->doubts, doubt, later) {
        free(doubt->roster);
        free(doubt);
    }
    free(run->gathering);
    free(run->proposal);
    run->doubts = NULL;
    run->gathering = NULL;
    run->proposal = NULL;
}

/* ---- Telling ---- */

static void tell_members_of(zcoll_run_t *run, const zcoll_roster_t *roster, zcoll_record_t record)
{
    int count = 0;
    for (int rank = 0; rank < roster->size; rank++) {
        const zcoll_attendee_t *attendee = zcoll_attendee_find(run, roster->members[rank].id);
        if (attendee)
            run->registry->recipients[count++] = attendee->client;
    }
    zcoll_send_to_recipients(run->registry, count, &record);
}

static void tell_outcome(zcoll_run_t *run, const char *type)
{
    zcoll_record_t record = zcoll_record_new(type);
    zcoll_record_add_bytes(&record, "formation", run->proposal->formation, ZCOLL_FORMATION_ID_SIZE);
    tell_members_of(run, run->proposal, record);
}

static void tell_waiting(zcoll_run_t *run, const char *type, const zcoll_cause_t *cause)
{
    int count = 0;
    for (const zcoll_attendee_t *attendee = run->attendees; attendee; attendee = attendee->hh.next)
        if (attendee->regroup)
            run->registry->recipients[count++] = attendee->client;
    zcoll_record_t record = zcoll_record_of_cause(type, cause);
    zcoll_send_to_recipients(run->registry, count, &record);
}

/* With ZCOLL_OK nothing is wrong, however long it lasts. */
static void set_obstacle(zcoll_run_t *run, zcoll_status_t status, const char *text)
{
    zcoll_cause_t obstacle;
    zcoll_cause_set(&obstacle, status, "%s", text);
    if (strcmp(obstacle.text, run->obstacle.text) != 0)
        tell_waiting(run, "obstacle", &obstacle);
    run->obstacle = obstacle;
}

/* ---- Who is in ---- */

/* Members come before newcomers. Returns how many are chosen. */
static int choose(zcoll_run_t *run)
{
    int count = 0;
    for (zcoll_attendee_t *attendee = run->attendees; attendee; attendee = attendee->hh.next)
        count += attendee->chosen = attendee->seat && is_candidate(attendee);
    for (zcoll_attendee_t *attendee = run->attendees; attendee; attendee = attendee->hh.next)
        if (!attendee->seat && count < max_size_of(run))
            count += attendee->chosen = is_candidate(attendee);
    return count;
}

static bool is_chosen(const zcoll_run_t *run, const zcoll_member_t *member)
{
    const zcoll_attendee_t *attendee = zcoll_attendee_find(run, member->id);
    return attendee && attendee->chosen;
}

static bool is_open(const zcoll_run_t *run, const zcoll_doubt_t *doubt)
{
    return doubt->roster->run == run->id && doubt->roster->generation > run->formation->generation;
}

/* Of a doubt's roster, or with NULL of the formation. Else it leaves a last error. */
static bool has_quorum(zcoll_run_t *run, const zcoll_roster_t *roster)
{
    zcoll_formation_t *formation = run->formation;
    const int size = roster ? roster->size : formation->size;
    int present = 0;
    for (int rank = 0; rank < size; rank++)
        present += is_chosen(run, roster ? &roster->members[rank] : &formation->seats[rank].member);
    if (2 * present > size)
        return true;
    zcoll_culprits_t unproven = {"", 0};
    for (int rank = 0; rank < size; rank++) {
        const zcoll_member_t *member =
            roster ? &roster->members[rank] : &formation->seats[rank].member;
        if (!is_chosen(run, member) &&
            !zcoll_has_exited(run, member,
                              roster ? zcoll_seat_find(formation, member->id)
                                     : &formation->seats[rank]))
            zcoll_accuse(&unproven, zcoll_rank_name(rank, member), "is not known to have exited");
    }
    if (unproven.count == 0 && (present > 0 || roster) && run->clock >= run->trusts_exits_from)
        return true;
    return zcoll_fail(false, "%d of the %d ranks of generation %d are no majority; %s", present,
                      size, roster ? roster->generation : formation->generation,
                      unproven.count ? zcoll_culprits_finish(&unproven)
                                     : "the broker has restarted, and waits for later members");
}

/* Else it leaves a last error. */
static bool may_form(zcoll_run_t *run, int count)
{
    const zcoll_formation_t *formation = run->formation;
    zcoll_culprits_t missing = {"", 0};
    for (int rank = 0; rank < formation->size; rank++) {
        const zcoll_seat_t *seat = &formation->seats[rank];
        if (!seat->how && !is_candidate(seat->attendee))
            zcoll_accuse(&missing, zcoll_seat_name(seat),
                         seat->client ? "has not called zcoll_regroup" : "has not joined");
    }
    if (missing.count)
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

/* ---- Proposing and committing ---- */

static int next_generation(const zcoll_run_t *run)
{
    int newest = run->formation->generation;
    const zcoll_doubt_t *doubt;
    LL_FOREACH(run->doubts, doubt) {
        if (is_open(run, doubt))
            newest = MAX(newest, doubt->roster->generation);
    }
    return newest + 1;
}

static void propose(zcoll_run_t *run, int count)
{
    const zcoll_formation_t *formation = run->formation;
    if (!(run->proposal = zcoll_roster_new(run, next_generation(run), count)))
        return;
    zcoll_find_crowding(run);
    zcoll_member_t *next = run->proposal->members;
    for (int rank = 0; rank < formation->size; rank++)
        if (formation->seats[rank].attendee && formation->seats[rank].attendee->chosen)
            *next++ = formation->seats[rank].attendee->member;
    for (zcoll_attendee_t *attendee = run->attendees; attendee; attendee = attendee->hh.next) {
        attendee->was_proposed = attendee->chosen;
        attendee->accepted = false;
        if (attendee->chosen && !attendee->seat)
            *next++ = attendee->member;
    }
    tell_members_of(run, run->proposal, zcoll_roster_record("proposal", run->proposal));
}

static bool proposal_holds(const zcoll_run_t *run, int count)
{
    const zcoll_roster_t *proposal = run->proposal;
    for (int rank = 0; rank < proposal->size; rank++)
        if (!is_chosen(run, &proposal->members[rank]) ||
            !zcoll_attendee_find(run, proposal->members[rank].id)->was_proposed)
            return false;
    return proposal->size == count && proposal->generation == next_generation(run);
}

static void commit_if_accepted(zcoll_run_t *run)
{
    zcoll_culprits_t slow = {"", 0};
    for (zcoll_attendee_t *attendee = run->attendees; attendee; attendee = attendee->hh.next)
        if (attendee->chosen && !attendee->accepted)
            zcoll_accuse(
                &slow,
                zcoll_rank_name(attendee->seat ? attendee->seat->rank : -1, &attendee->member),
                "has not accepted the new roster");
    /* At first all of them have yet to answer, which is no news. */
    if (slow.count && run->consider_interval > 16 * FIRST_LOOK)
        set_obstacle(run, ZCOLL_EPEER, zcoll_culprits_finish(&slow));
    if (slow.count || !zcoll_run_adopt(run, run->proposal, NULL))
        return;
    tell_outcome(run, "commit");
    for (zcoll_attendee_t *attendee = run->attendees; attendee; attendee = attendee->hh.next)
        if (attendee->chosen) {
            free(attendee->regroup);
            attendee->regroup = NULL;
        } else {
            zcoll_tell_over(attendee, &(zcoll_cause_t){ZCOLL_EPEER, ZCOLL_CAME_LATE});
        }
    zcoll_gathering_free(run);
    run->trusts_exits_from = 0;
    zcoll_reconsider(run);
}

/* ---- Gathering ---- */

static bool has_ended(const zcoll_formation_t *formation)
{
    for (int rank = 0; rank < formation->size; rank++)
        if (!formation->seats[rank].how || formation->seats[rank].attendee)
            return false;
    return true;
}

/* A newcomer for which there is no room disturbs nobody. */
static void begin_if_wanted(zcoll_run_t *run)
{
    zcoll_formation_t *formation = run->formation;
    const zcoll_attendee_t *asker = run->attendees;
    while (asker && !(is_candidate(asker) && (asker->seat || formation->size < max_size_of(run))))
        asker = asker->hh.next;
    if (!asker || !(run->gathering = zcoll_duplicate(asker->regroup, sizeof *asker->regroup)))
        return;
    if (!asker->seat)
        zcoll_cause_set(run->gathering, ZCOLL_EPEER, "%s has called zcoll_regroup to join",
                        zcoll_rank_name(-1, &asker->member).text);
    set_obstacle(run, ZCOLL_EPEER, "");
    for (zcoll_entry_t *entry = formation->entries; entry; entry = entry->hh.next)
        zcoll_entry_fail(formation, entry, run->gathering);
    zcoll_record_t record = zcoll_record_of_cause("over", run->gathering);
    zcoll_tell_seated(formation, &record);
    if (!formation->formed)
        formation->awaited_since = run->clock;
}

/* Ranks that never came are given as long as a silent one, if those that did can do without. */
static void form_without_absent(zcoll_run_t *run)
{
    zcoll_formation_t *formation = run->formation;
    if (2 * formation->present <= formation->size ||
        !zcoll_is_too_silent(run->clock - formation->awaited_since,
                             zcoll_timeout_of(&run->attendees->member)))
        return;
    for (int rank = 0; rank < formation->size; rank++)
        if (!formation->seats[rank].client)
            zcoll_vacate(&formation->seats[rank], "had not joined when the others regrouped", true);
    zcoll_form_if_complete(formation);
}

static void gather(zcoll_run_t *run)
{
    if (run == zcoll_live_run(run->job))
        zcoll_absorb_forming(run);
    if (run->formation->formed)
        zcoll_judge_absent(run);
    else
        form_without_absent(run);
    const int count = choose(run);
    const bool allowed = may_form(run, count) && run->formation->formed;
    if (!allowed)
        set_obstacle(run, ZCOLL_EPEER, zcoll_last_error());
    if (run->proposal && !(allowed && proposal_holds(run, count))) {
        tell_outcome(run, "withdrawn");
        free(run->proposal);
        run->proposal = NULL;
    }
    if (run->proposal)
        commit_if_accepted(run);
    else if (allowed)
        propose(run, count);
}

void zcoll_consider(zcoll_run_t *run)
{
    run->consider_at = run->registry->now + run->consider_interval;
    run->consider_interval = fmin(2 * run->consider_interval, LAST_LOOK);
    const bool ended = has_ended(run->formation);
    if (!ended && !run->gathering)
        begin_if_wanted(run);
    if (!ended && run->gathering) {
        gather(run);
        return;
    }
    if (ended) {
        zcoll_cause_t cause;
        zcoll_cause_set(&cause, ZCOLL_EPEER, ZCOLL_JOB_HAS_ENDED, run->job->name);
        tell_waiting(run, "refused", &cause);
    } else if (run->formation->size >= max_size_of(run)) {
        set_obstacle(run, ZCOLL_OK, "it waits for room: the job has its maximum size");
    } else {
        set_obstacle(run, ZCOLL_EPEER, "");
    }
    DL_DELETE2(run->registry->restless, run, prev_restless, next_restless);
    run->restless = false;
}

/* ---- Records ---- */

zcoll_status_t zcoll_handle_regroup(zcoll_attendee_t *attendee, zcoll_reader_t *record)
{
    zcoll_cause_t cause;
    zcoll_read_cause(record, &cause);
    if (!zcoll_reader_ok(record) || attendee->regroup)
        return ZCOLL_OK;
    if (!(attendee->regroup = zcoll_duplicate(&cause, sizeof cause)))
        return zcoll_out_of_memory();
    zcoll_run_t *run = attendee->run;
    if (*run->obstacle.text) {
        zcoll_record_t obstacle = zcoll_record_of_cause("obstacle", &run->obstacle);
        zcoll_reply(run->registry, attendee->client, &obstacle);
    }
    zcoll_run_t *live = run->formation->formed ? NULL : zcoll_live_run(run->job);
    if (live)
        zcoll_absorb_forming(live);
    else
        zcoll_reconsider(run);
    return ZCOLL_OK;
}

zcoll_status_t zcoll_handle_accept(zcoll_attendee_t *attendee, zcoll_reader_t *record)
{
    const zcoll_roster_t *proposal = attendee->run->proposal;
    if (proposal && zcoll_read_is_formation(record, proposal)) {
        attendee->accepted = true;
        zcoll_reconsider(attendee->run);
    }
    return ZCOLL_OK;
}
