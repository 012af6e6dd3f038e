/* Regrouping. The broker proposes the next roster, and commits it once all its members have
 * accepted. A member keeps each proposal until it knows the outcome, and shows it to a later
 * broker, which then needs a quorum of that roster too. Quorums overlap, so two branches cannot
 * both be committed, whenever a broker dies. */
#include "roles/registry/state.h"

/* Seconds. No record says that a process has finished exiting, so a waiting run is looked at. */
static const double FIRST_LOOK = 0.001, LAST_LOOK = 0.25;

/* The obstacle changes with each arrival, and goes to all who wait. */
static const double TELL_EVERY = 0.02, TELL_EVERY_FOR_EACH = 0.0005;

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
    if (strcmp(obstacle.text, run->obstacle.text) == 0 ||
        (run->gathering && run->registry->now < run->next_telling))
        return;
    tell_waiting(run, "obstacle", &obstacle);
    run->obstacle = obstacle;
    if (*text)
        run->next_telling =
            run->registry->now + TELL_EVERY + TELL_EVERY_FOR_EACH * HASH_COUNT(run->attendees);
}

/* ---- Proposing and committing ---- */

static void propose(zcoll_run_t *run, int count)
{
    const zcoll_formation_t *formation = run->formation;
    if (!(run->proposal = zcoll_roster_new(run, zcoll_next_generation(run), count)))
        return;
    run->proposal->standing = zcoll_best_standing(run);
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
        if (!zcoll_is_chosen(run, &proposal->members[rank]) ||
            !zcoll_attendee_find(run, proposal->members[rank].id)->was_proposed)
            return false;
    return proposal->size == count && proposal->generation == zcoll_next_generation(run);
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

/* A newcomer for which there is no room disturbs nobody. */
static void begin_if_wanted(zcoll_run_t *run)
{
    zcoll_formation_t *formation = run->formation;
    const zcoll_attendee_t *asker = run->attendees;
    while (asker && !(zcoll_is_candidate(asker) &&
                      (asker->seat || formation->size < zcoll_max_size_of(run))))
        asker = asker->hh.next;
    if (!asker || !(run->gathering = zcoll_duplicate(asker->regroup, sizeof *asker->regroup)))
        return;
    if (!asker->seat)
        zcoll_cause_set(run->gathering, ZCOLL_EPEER, "%s has called zcoll_regroup to join",
                        zcoll_rank_name(-1, &asker->member).text);
    run->next_telling = 0;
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
    const int count = zcoll_choose(run);
    bool is_well;
    const bool allowed = zcoll_may_form(run, count, &is_well) && run->formation->formed;
    if (!allowed)
        set_obstacle(run, is_well ? ZCOLL_OK : ZCOLL_EPEER, zcoll_last_error());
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
    zcoll_cause_t end;
    const bool ended = zcoll_run_has_ended(run, &end);
    if (!ended && !run->gathering)
        begin_if_wanted(run);
    if (!ended && run->gathering) {
        gather(run);
        return;
    }
    if (ended) {
        tell_waiting(run, "refused", &end);
    } else if (run->formation->size >= zcoll_max_size_of(run)) {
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
    attendee->standing = zcoll_read_optional(record, "standing", UINT64_MAX);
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

zcoll_status_t zcoll_handle_withdraw(zcoll_attendee_t *attendee, zcoll_reader_t *record)
{
    (void)record;
    free(attendee->regroup);
    attendee->regroup = NULL;
    zcoll_reconsider(attendee->run);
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
