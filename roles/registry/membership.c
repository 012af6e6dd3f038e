/* Joining, forming and leaving. */
#include "messages/secrets.h"
#include "roles/registry/state.h"

#include <assert.h>

typedef struct exit_report {
    struct exit_report *next;
    int rank;
    char how[];
} exit_report_t;

/* ---- Jobs and formations ---- */

static zcoll_job_t *job_named(zcoll_registry_t *registry, const char *name)
{
    const size_t length = strlen(name);
    zcoll_job_t *job;
    HASH_FIND(hh, registry->jobs, name, length, job);
    if (job || !(job = calloc(1, sizeof *job + length + 1)))
        return job;
    memcpy(job->name, name, length + 1);
    HASH_ADD_KEYPTR(hh, registry->jobs, job->name, length, job);
    if (ZCOLL_HASHED(job))
        return job;
    free(job);
    return NULL;
}

static void forget_job_if_empty(zcoll_registry_t *registry, zcoll_job_t *job)
{
    if (job->formations || job->exits)
        return;
    HASH_DELETE(hh, registry->jobs, job);
    free(job);
}

static void free_formation(zcoll_formation_t *formation)
{
    DL_DELETE(formation->job->formations, formation);
    for (int rank = 0; rank < formation->size; rank++) {
        zcoll_stalls_forget(&formation->seats[rank]);
        free(formation->seats[rank].how);
    }
    zcoll_sets_free(formation);
    free(formation->refusal);
    free(formation);
}

void zcoll_jobs_free(zcoll_registry_t *registry)
{
    zcoll_job_t *job, *later_job;
    HASH_ITER(hh, registry->jobs, job, later_job) {
        zcoll_formation_t *formation, *later_formation;
        DL_FOREACH_SAFE(job->formations, formation, later_formation)
            free_formation(formation);
        exit_report_t *report, *later_report;
        LL_FOREACH_SAFE(job->exits, report, later_report)
            free(report);
        job->formations = NULL;
        job->exits = NULL;
        forget_job_if_empty(registry, job);
    }
}

static void tell_everyone(zcoll_formation_t *formation, zcoll_record_t *record)
{
    int count = 0;
    for (int rank = 0; rank < formation->size; rank++)
        if (formation->seats[rank].client)
            formation->registry->recipients[count++] = formation->seats[rank].client;
    zcoll_send_to_recipients(formation->registry, count, record);
}

static void announce_departure(const zcoll_seat_t *seat)
{
    zcoll_record_t record = zcoll_record_new("gone");
    zcoll_record_add_number(&record, "rank", (uint64_t)seat->rank);
    zcoll_record_add_text(&record, "how", seat->how ? seat->how : "is gone");
    zcoll_record_add_flag(&record, "lost", seat->lost);
    tell_everyone(seat->formation, &record);
}

/* ---- Forming ---- */

static int compare_machines(const void *left, const void *right)
{
    const uint64_t a = (*(zcoll_seat_t *const *)left)->machine;
    const uint64_t b = (*(zcoll_seat_t *const *)right)->machine;
    return (a > b) - (a < b);
}

/* One rank cannot tell: bound to a single core, it may have that core to itself or not. */
static void find_crowding(zcoll_formation_t *formation)
{
    void **seats = formation->registry->recipients;
    for (int rank = 0; rank < formation->size; rank++)
        seats[rank] = &formation->seats[rank];
    qsort(seats, (size_t)formation->size, sizeof *seats, compare_machines);
    for (int first = 0, end; first < formation->size; first = end) {
        uint8_t cores[sizeof formation->seats->cores] = {0};
        int core_count = 0;
        for (end = first; end < formation->size && !compare_machines(seats + first, seats + end);
             end++)
            for (size_t i = 0; i < sizeof cores; i++)
                cores[i] |= ((zcoll_seat_t *)seats[end])->cores[i];
        for (size_t i = 0; i < sizeof cores; i++)
            core_count += __builtin_popcount(cores[i]);
        for (int i = first; i < end; i++)
            ((zcoll_seat_t *)seats[i])->member.crowded = core_count > 0 && end - first > core_count;
    }
}

/* Returns the status, and leaves the last error as it is. */
static zcoll_status_t refuse_formation(zcoll_formation_t *formation, zcoll_status_t status)
{
    zcoll_cause_t cause;
    zcoll_cause_set(&cause, status, "%s", zcoll_last_error());
    if (!formation->formed && !formation->refusal) {
        formation->refusal = zcoll_duplicate(&cause, sizeof cause);
        zcoll_record_t record = zcoll_record_of_cause("refused", &cause);
        tell_everyone(formation, &record);
    }
    return status;
}

static void form_if_complete(zcoll_formation_t *formation)
{
    if (formation->formed || formation->refusal || formation->accounted < formation->size)
        return;
    uint8_t id[ZCOLL_FORMATION_ID_SIZE];
    if (zcoll_random_bytes(id, sizeof id) != ZCOLL_OK) {
        refuse_formation(formation, ZCOLL_ESYSTEM);
        return;
    }
    find_crowding(formation);
    zcoll_record_t roster = zcoll_record_new("roster");
    zcoll_record_add_bytes(&roster, "formation", id, sizeof id);
    zcoll_record_add_list(&roster, "members", (size_t)formation->size);
    for (int rank = 0; rank < formation->size; rank++) {
        zcoll_record_t member = zcoll_record_new(NULL);
        zcoll_member_write(&member, &formation->seats[rank].member);
        zcoll_record_add_item(&roster, &member);
    }
    tell_everyone(formation, &roster);
    formation->formed = true;
    formation->registry->formed_members += formation->present;
    for (int rank = 0; rank < formation->size; rank++)
        if (!formation->seats[rank].client)
            announce_departure(&formation->seats[rank]);
}

/* ---- Leaving ---- */

/* Give up on a rank that is not there. */
static void write_off(zcoll_seat_t *seat, const char *how, bool lost)
{
    if (seat->how || !(seat->how = strdup(how)))
        return;
    seat->lost = lost;
    seat->formation->accounted++;
}

void zcoll_vacate(zcoll_seat_t *seat, const char *how, bool lost)
{
    zcoll_formation_t *formation = seat->formation;
    zcoll_registry_t *registry = formation->registry;
    zcoll_job_t *job = formation->job;
    *seat->client_state = seat->client = NULL;
    formation->present--;
    formation->accounted--;
    registry->formed_members -= formation->formed;
    zcoll_stalls_forget(seat);
    /* A rank that is lost before the job forms may be started again. */
    if (formation->formed || !lost)
        write_off(seat, how, lost);
    if (formation->present == 0) {
        free_formation(formation);
        forget_job_if_empty(registry, job);
    } else if (formation->formed) {
        announce_departure(seat);
        zcoll_sets_forget(seat);
    }
}

void zcoll_registry_report_exit(zcoll_registry_t *registry, const char *name, int rank,
                                const char *how)
{
    zcoll_job_t *job = job_named(registry, name);
    const size_t size = strlen(how) + 1;
    exit_report_t *report = job ? malloc(sizeof *report + size) : NULL;
    if (!report)
        return;
    report->rank = rank;
    memcpy(report->how, how, size);
    LL_PREPEND(job->exits, report);

    /* A seat that is taken is left to its connection, which may still hold the rank's last words.
     */
    zcoll_formation_t *last = job->formations ? job->formations->prev : NULL;
    if (last && rank < last->size && !last->seats[rank].client) {
        write_off(&last->seats[rank], how, true);
        form_if_complete(last);
    }
}

void zcoll_registry_lose(void **state)
{
    zcoll_seat_t *seat = *state;
    if (!seat)
        return;
    zcoll_formation_t *formation = seat->formation;
    const exit_report_t *report;
    LL_SEARCH_SCALAR(formation->job->exits, report, rank, seat->rank);
    const bool others_remain = formation->present > 1;
    zcoll_vacate(seat, report ? report->how : "was lost: its process ended or its connection broke",
                 true);
    if (report && others_remain)
        write_off(seat, report->how, true);
}

/* ---- Joining ---- */

static zcoll_formation_t *new_formation(zcoll_registry_t *registry, zcoll_job_t *job, int size,
                                        zcoll_reader_t *record)
{
    zcoll_formation_t *formation =
        calloc(1, sizeof *formation + (size_t)size * sizeof(zcoll_seat_t));
    if (!formation)
        return NULL;
    formation->registry = registry;
    formation->job = job;
    formation->size = size;
    assert(!job->formations || job->formations->prev);
    DL_APPEND(job->formations, formation);
    for (int rank = 0; rank < size; rank++) {
        formation->seats[rank].formation = formation;
        formation->seats[rank].rank = rank;
    }
    const exit_report_t *report;
    LL_FOREACH(job->exits, report) {
        if (report->rank < size)
            write_off(&formation->seats[report->rank], report->how, true);
    }
    if (zcoll_initial_sets_create(formation, record))
        return formation;
    free_formation(formation);
    return NULL;
}

static zcoll_status_t check_fit(zcoll_job_t *job, const zcoll_seat_t *newcomer, int size,
                                uint64_t initial_sets)
{
    zcoll_formation_t *formation;
    DL_FOREACH(job->formations, formation) {
        const zcoll_seat_t *holder =
            newcomer->rank < formation->size ? &formation->seats[newcomer->rank] : NULL;
        if (holder && holder->client)
            return refuse_formation(
                formation,
                zcoll_fail(ZCOLL_EMISMATCH, "job \"%s\" has a duplicate rank: %s and %s", job->name,
                           zcoll_seat_name(holder).text, zcoll_seat_name(newcomer).text));
        if (formation->formed)
            continue;
        if (formation->refusal)
            return zcoll_fail(formation->refusal->status, "%s", formation->refusal->text);
        const zcoll_rank_name_t founder = zcoll_seat_name(&formation->seats[formation->founder]);
        if (size != formation->size)
            return refuse_formation(
                formation, zcoll_fail(ZCOLL_EMISMATCH,
                                      "Ranks disagree about the size of job \"%s\": %s says "
                                      "%d, but %s says %d",
                                      job->name, founder.text, formation->size,
                                      zcoll_seat_name(newcomer).text, size));
        if (initial_sets != formation->initial_sets)
            return refuse_formation(
                formation, zcoll_fail(ZCOLL_EMISMATCH,
                                      "Ranks disagree about the sets that job "
                                      "\"%s\" starts with: %s and %s gave different lists",
                                      job->name, founder.text, zcoll_seat_name(newcomer).text));
    }
    return ZCOLL_OK;
}

static void read_newcomer(zcoll_seat_t *newcomer, zcoll_reader_t *record, int size)
{
    newcomer->rank = zcoll_read_int(record, "rank", size - 1);
    zcoll_member_read(record, &newcomer->member);
    if (zcoll_reader_has(record, "machine")) {
        size_t cores_size;
        const void *cores = zcoll_read_bytes(record, "cores", &cores_size);
        memcpy(newcomer->cores, cores, MIN(cores_size, sizeof newcomer->cores));
        newcomer->machine = zcoll_read_number(record, "machine", UINT64_MAX);
    }
}

zcoll_status_t zcoll_handle_join(zcoll_registry_t *registry, void *client, void **state,
                                 zcoll_reader_t *record)
{
    const char *name = zcoll_read_text(record, "job", ZCOLL_MAX_JOB);
    const int size = zcoll_read_int(record, "size", ZCOLL_MAX_RANKS);
    zcoll_seat_t newcomer = {.client = client, .client_state = state};
    read_newcomer(&newcomer, record, size);
    const uint64_t initial_sets = zcoll_initial_sets_digest(record, size);
    if (!zcoll_reader_ok(record) || size == 0)
        return zcoll_fail(ZCOLL_EPROTO, "a job needs at least one rank");
    if (*state)
        return zcoll_fail(ZCOLL_EPROTO, "this connection has already joined");

    zcoll_job_t *job = job_named(registry, *name ? name : "default");
    if (!job)
        return zcoll_out_of_memory();
    ZCOLL_TRY(check_fit(job, &newcomer, size, initial_sets));
    zcoll_formation_t *formation = job->formations ? job->formations->prev : NULL;
    if (!formation || formation->formed) {
        if (!(formation = new_formation(registry, job, size, record))) {
            forget_job_if_empty(registry, job);
            return zcoll_out_of_memory();
        }
        formation->initial_sets = initial_sets;
        formation->founder = newcomer.rank;
    }

    zcoll_seat_t *seat = &formation->seats[newcomer.rank];
    formation->accounted += !seat->how;
    formation->present++;
    free(seat->how);
    newcomer.formation = formation;
    *seat = newcomer;
    *state = seat;
    zcoll_sets_greet(seat);
    form_if_complete(formation);
    return ZCOLL_OK;
}
