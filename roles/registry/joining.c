/* Joining: to form a run's first generation, or as a newcomer to one that is running. */
#include "messages/secrets.h"
#include "roles/registry/state.h"

typedef struct {
    zcoll_attendee_t model;
    int rank, size; /* 0 and 0 for one that can only be a newcomer */
    uint64_t initial_sets;
    bool elastic, restarted;
    bool is_newcomer; /* it must not help to form another run beside the one that it waits for */
    int min_size, max_size;
} applicant_t;

static zcoll_rank_name_t name_of(const applicant_t *applicant)
{
    return zcoll_rank_name(applicant->size ? applicant->rank : -1, &applicant->model.member);
}

/* ---- Forming ---- */

zcoll_roster_t *zcoll_roster_new(const zcoll_run_t *run, int generation, int size)
{
    zcoll_roster_t *roster = malloc(zcoll_roster_size(size));
    if (!roster)
        return zcoll_fail(NULL, "out of memory");
    *roster = (zcoll_roster_t){.run = run->id, .generation = generation, .size = size};
    if (zcoll_random_bytes(roster->formation, sizeof roster->formation) == ZCOLL_OK)
        return roster;
    free(roster);
    return NULL;
}

/* A failed record if memory is short. */
static zcoll_record_t roster_record(const zcoll_formation_t *formation)
{
    zcoll_roster_t *roster = zcoll_roster_new(formation->run, 0, formation->size);
    if (!roster)
        return (zcoll_record_t){.failed = true};
    memcpy(roster->formation, formation->id, sizeof formation->id);
    for (int rank = 0; rank < formation->size; rank++)
        roster->members[rank] = formation->seats[rank].member;
    const zcoll_record_t record = zcoll_roster_record("roster", roster);
    free(roster);
    return record;
}

/* Returns the status, and leaves the last error as it is. */
static zcoll_status_t refuse_formation(zcoll_formation_t *formation, zcoll_status_t status)
{
    const zcoll_cause_t cause = zcoll_last_cause(status);
    if (!formation->formed && !formation->refusal) {
        formation->refusal = zcoll_duplicate(&cause, sizeof cause);
        zcoll_record_t record = zcoll_record_of_cause("refused", &cause);
        zcoll_tell_seated(formation, &record);
    }
    return status;
}

void zcoll_form_if_complete(zcoll_formation_t *formation)
{
    zcoll_run_t *run = formation->run;
    if (formation->formed || formation->refusal || formation->accounted < formation->size)
        return;
    /* Such ranks were started again just as the others finished, and would do it all once more. */
    if (!formation->has_first_attempt && formation->present < formation->size) {
        refuse_formation(formation, zcoll_fail(ZCOLL_EPEER, ZCOLL_JOB_HAS_ENDED, run->job->name));
        return;
    }
    for (zcoll_attendee_t *attendee = run->attendees; attendee; attendee = attendee->hh.next) {
        attendee->chosen = true;
        attendee->heard = run->clock;
    }
    zcoll_find_crowding(run);
    for (zcoll_attendee_t *attendee = run->attendees; attendee; attendee = attendee->hh.next)
        attendee->seat->member = attendee->member;
    const zcoll_status_t status = zcoll_random_bytes(formation->id, sizeof formation->id);
    zcoll_record_t roster = roster_record(formation);
    if (status != ZCOLL_OK || roster.failed) {
        zcoll_record_free(&roster);
        refuse_formation(formation, status ? status : zcoll_out_of_memory());
        return;
    }
    zcoll_tell_seated(formation, &roster);
    zcoll_replace_silent_runs(run->job);
    formation->formed = true;
    zcoll_announce_departures(formation, NULL);
    zcoll_reconsider(run);
}

/* ---- Coming to a run that has formed ---- */

static void admit_late(zcoll_attendee_t *attendee)
{
    zcoll_formation_t *formation = attendee->run->formation;
    zcoll_seat_t *seat = zcoll_seat_find(formation, attendee->member.id);
    /* An earlier broker ended before it had sent the first roster to everyone. */
    if (seat && formation->generation == 0) {
        zcoll_record_t roster = roster_record(formation);
        zcoll_reply(formation->registry, attendee->client, &roster);
        seat->restated = true;
    }
    zcoll_readmit(attendee);
}

void zcoll_absorb_forming(zcoll_run_t *run)
{
    zcoll_run_t *forming = zcoll_forming_run(run->job);
    if (!forming)
        return;
    zcoll_attendee_t *attendee, *later;
    HASH_ITER(hh, forming->attendees, attendee, later) {
        zcoll_attendee_t *moved = zcoll_attendee_add(run, attendee);
        if (!moved) {
            *attendee->client_state = NULL;
            continue;
        }
        attendee->beat = NULL;
        attendee->regroup = NULL;
        /* The channels of sets that it has added mean others here. */
        if (forming->formation->families)
            zcoll_tell_over(moved, &(zcoll_cause_t){ZCOLL_EPEER, ZCOLL_CAME_LATE});
        else
            admit_late(moved);
    }
    LL_CONCAT(run->doubts, forming->doubts);
    forming->doubts = NULL;
    zcoll_run_free(forming);
    zcoll_reconsider(run);
}

/* ---- Checks ---- */

static zcoll_attendee_t *holder_of(zcoll_run_t *run, int launch_rank)
{
    zcoll_formation_t *formation = run->formation;
    if (!formation->formed)
        return launch_rank < formation->size ? formation->seats[launch_rank].attendee : NULL;
    zcoll_attendee_t *attendee = run->attendees;
    while (attendee && (attendee->silent || attendee->member.launch_rank_plus_1 != launch_rank + 1))
        attendee = attendee->hh.next;
    return attendee;
}

/* Records may have been lost with a member's earlier connection, so its rank was too. */
static zcoll_status_t replace_connection(zcoll_job_t *job, const zcoll_attendee_t *model)
{
    zcoll_attendee_t *earlier = NULL;
    for (const zcoll_run_t *run = job->runs; run && !earlier; run = run->next)
        earlier = zcoll_attendee_find(run, model->member.id);
    if (earlier && earlier->attempt >= model->attempt)
        return zcoll_fail(ZCOLL_EPROTO, "a member of that id has joined on a later connection");
    if (earlier)
        zcoll_dismiss(earlier, true);
    return ZCOLL_OK;
}

/* A rank's successor can be here before the news that its connection has closed. */
static void dismiss_predecessors(zcoll_job_t *job, const applicant_t *applicant)
{
    zcoll_run_t *run, *later;
    DL_FOREACH_SAFE(job->runs, run, later) {
        const zcoll_registry_host_t *host = &run->registry->host;
        zcoll_attendee_t *holder = applicant->size ? holder_of(run, applicant->rank) : NULL;
        if (holder && host->fate(host->context, &holder->member) == ZCOLL_FATE_EXITED)
            zcoll_dismiss(holder, true);
    }
}

static zcoll_status_t check_unique(zcoll_job_t *job, const applicant_t *applicant)
{
    zcoll_run_t *run;
    DL_FOREACH(job->runs, run) {
        const zcoll_attendee_t *holder = applicant->size ? holder_of(run, applicant->rank) : NULL;
        if (holder)
            return refuse_formation(
                run->formation,
                zcoll_fail(ZCOLL_EMISMATCH, "job \"%s\" has a duplicate rank: %s and %s", job->name,
                           zcoll_rank_name(applicant->rank, &holder->member).text,
                           name_of(applicant).text));
    }
    return ZCOLL_OK;
}

static zcoll_status_t check_fit(zcoll_formation_t *formation, const applicant_t *applicant)
{
    const char *job = formation->run->job->name;
    if (formation->refusal)
        return zcoll_result_of(formation->refusal);
    const zcoll_rank_name_t founder = zcoll_seat_name(&formation->seats[formation->founder]);
    if (applicant->size != formation->size)
        return zcoll_fail(ZCOLL_EMISMATCH,
                          "Ranks disagree about the size of job \"%s\": %s says %d, but %s says %d",
                          job, founder.text, formation->size, name_of(applicant).text,
                          applicant->size);
    if (applicant->initial_sets != formation->initial_sets)
        return zcoll_fail(ZCOLL_EMISMATCH,
                          "Ranks disagree about the sets that job \"%s\" starts with: %s and %s "
                          "gave different lists",
                          job, founder.text, name_of(applicant).text);
    return ZCOLL_OK;
}

static zcoll_status_t check_bound(const zcoll_run_t *run, const applicant_t *applicant,
                                  const char *which, int agreed, int given)
{
    if (agreed && given && agreed != given)
        return zcoll_fail(ZCOLL_EMISMATCH,
                          "Ranks disagree about the %s size of job \"%s\": %s says %d, but earlier "
                          "ranks said %d",
                          which, run->job->name, name_of(applicant).text, given, agreed);
    return ZCOLL_OK;
}

static zcoll_status_t check_terms(zcoll_run_t *run, const applicant_t *applicant)
{
    if (!run->formation->formed)
        ZCOLL_TRY(check_fit(run->formation, applicant));
    if (HASH_COUNT(run->attendees) >= ZCOLL_MAX_RANKS)
        return zcoll_fail(ZCOLL_ESYSTEM, "a job may have %d ranks and newcomers", ZCOLL_MAX_RANKS);
    ZCOLL_TRY(check_bound(run, applicant, "minimum", run->min_size, applicant->min_size));
    return check_bound(run, applicant, "maximum", run->max_size, applicant->max_size);
}

/* ---- Joining ---- */

/* A process that has left a run and joins again means the next one. */
static bool belongs_to(const zcoll_run_t *run, const applicant_t *applicant)
{
    zcoll_formation_t *formation = run->formation;
    if (applicant->is_newcomer || zcoll_seat_find(formation, applicant->model.member.id))
        return true;
    for (int rank = 0; rank < formation->size; rank++) {
        const zcoll_seat_t *seat = &formation->seats[rank];
        if (seat->how && !seat->lost && zcoll_launch_rank(seat) == applicant->rank &&
            seat->member.process == applicant->model.member.process)
            return false;
    }
    return applicant->elastic || run->gathering || formation->generation > 0;
}

static zcoll_status_t found_run(zcoll_run_t **founded, zcoll_registry_t *registry, zcoll_job_t *job,
                                const applicant_t *applicant, zcoll_reader_t *record)
{
    uint64_t id;
    ZCOLL_TRY(zcoll_random_bytes(&id, sizeof id));
    zcoll_run_t *run = zcoll_run_new(registry, job, id);
    if (!run || !zcoll_run_reform(run, applicant->size, record)) {
        if (run)
            zcoll_run_free(run);
        return zcoll_out_of_memory();
    }
    run->formation->initial_sets = applicant->initial_sets;
    run->formation->founder = applicant->rank;
    zcoll_apply_exit_reports(run->formation);
    *founded = run;
    return ZCOLL_OK;
}

static void take_first_seat(zcoll_attendee_t *attendee, const applicant_t *applicant)
{
    zcoll_formation_t *formation = attendee->run->formation;
    zcoll_seat_t *seat = &formation->seats[applicant->rank];
    zcoll_seat_take(seat, attendee);
    seat->member = attendee->member;
    formation->has_first_attempt |= !applicant->restarted;
    zcoll_sets_greet(seat);
    if (attendee->run->gathering)
        zcoll_tell_over(attendee, attendee->run->gathering);
    zcoll_form_if_complete(formation);
}

static zcoll_status_t place(zcoll_registry_t *registry, zcoll_job_t *job, applicant_t *applicant,
                            zcoll_reader_t *record)
{
    dismiss_predecessors(job, applicant);
    ZCOLL_TRY(check_unique(job, applicant));
    zcoll_run_t *run = applicant->is_newcomer ? NULL : zcoll_forming_run(job);
    if (!run && (run = zcoll_live_run(job)) && !belongs_to(run, applicant))
        run = NULL;
    if (!run && applicant->is_newcomer) {
        zcoll_record_t answer = zcoll_record_new("early");
        zcoll_reply(registry, applicant->model.client, &answer);
        return ZCOLL_OK;
    }
    if (!run)
        ZCOLL_TRY(found_run(&run, registry, job, applicant, record));
    const zcoll_status_t status = check_terms(run, applicant);
    if (status != ZCOLL_OK)
        return refuse_formation(run->formation, status);
    zcoll_attendee_t *attendee;
    ZCOLL_TRY(zcoll_attend(&attendee, run, &applicant->model, record));
    if (run->formation->formed)
        admit_late(attendee);
    else
        take_first_seat(attendee, applicant);
    return ZCOLL_OK;
}

static zcoll_status_t read_applicant(applicant_t *applicant, zcoll_reader_t *record)
{
    zcoll_attendee_t *model = &applicant->model;
    applicant->size = zcoll_read_int(record, "size", ZCOLL_MAX_RANKS);
    applicant->rank = zcoll_read_int(record, "rank", applicant->size - 1);
    applicant->initial_sets = zcoll_initial_sets_digest(record, applicant->size);
    applicant->elastic = zcoll_read_flag(record, "elastic");
    applicant->is_newcomer = zcoll_read_flag(record, "newcomer") || applicant->size == 0;
    applicant->restarted = zcoll_read_flag(record, "restarted");
    applicant->min_size = (int)zcoll_read_optional(record, "min_size", ZCOLL_MAX_RANKS);
    applicant->max_size = (int)zcoll_read_optional(record, "max_size", ZCOLL_MAX_RANKS);
    model->attempt = zcoll_read_optional(record, "attempt", UINT64_MAX);
    zcoll_member_read(record, &model->member);
    model->member.launch_rank_plus_1 = applicant->size ? applicant->rank + 1 : 0;
    if (zcoll_reader_has(record, "machine")) {
        size_t cores_size;
        const void *cores = zcoll_read_bytes(record, "cores", &cores_size);
        memcpy(model->cores, cores, MIN(cores_size, sizeof model->cores));
        model->machine = zcoll_read_number(record, "machine", UINT64_MAX);
    }
    if (!zcoll_reader_ok(record) || (applicant->size == 0 && !applicant->elastic))
        return zcoll_fail(ZCOLL_EPROTO, "a job needs at least one rank");
    return model->member.id ? ZCOLL_OK
                            : zcoll_random_bytes(&model->member.id, sizeof model->member.id);
}

zcoll_status_t zcoll_handle_join(zcoll_registry_t *registry, void *client, void **state,
                                 zcoll_reader_t *record)
{
    const char *name = zcoll_read_text(record, "job", ZCOLL_MAX_JOB);
    name = *name ? name : "default";
    applicant_t applicant = {.model = {.client = client, .client_state = state}};
    ZCOLL_TRY(read_applicant(&applicant, record));
    if (*state)
        return zcoll_fail(ZCOLL_EPROTO, "this connection has already joined");
    zcoll_job_t *job = zcoll_job_named(registry, name);
    if (!job)
        return zcoll_out_of_memory();

    ZCOLL_TRY(replace_connection(job, &applicant.model));
    const zcoll_status_t status = zcoll_reader_has(record, "roster")
                                      ? zcoll_resume(registry, job, &applicant.model, record)
                                      : place(registry, job, &applicant, record);
    zcoll_run_t *run = *state ? ((zcoll_attendee_t *)*state)->run : NULL;
    if (run) {
        run->elastic |= applicant.elastic;
        run->min_size = run->min_size ? run->min_size : applicant.min_size;
        run->max_size = run->max_size ? run->max_size : applicant.max_size;
    }
    zcoll_job_forget_if_empty(registry, job);
    return status;
}
