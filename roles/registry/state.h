/* The registry's insides, shared by the files of this folder.
 *
 * A job is a name. A run is one life of it, from the first join until all have gone. At any time a
 * run has one formation: the seats and sets of its newest generation. */
#pragma once

#include "messages/activity.h"
#include "messages/member.h"
#include "roles/registry.h"
#include "support/basics.h"

typedef struct zcoll_job zcoll_job_t;
typedef struct zcoll_run zcoll_run_t;
typedef struct zcoll_formation zcoll_formation_t;
typedef struct zcoll_seat zcoll_seat_t;
typedef struct zcoll_family zcoll_family_t;
typedef struct zcoll_stall zcoll_stall_t;

/* A connection that has joined. */
typedef struct {
    UT_hash_handle hh; /* by the member's id, in order of arrival */
    zcoll_run_t *run;
    void *client, **client_state;
    uint64_t attempt; /* counts the member's connections */
    zcoll_member_t member;
    uint64_t machine;
    uint8_t cores[128]; /* a bit for each that it may use */
    zcoll_seat_t *seat; /* kept after an eviction, with its vote; NULL for a newcomer */

    double heard; /* by the run's clock */
    bool silent, warned_about;
    char *beat; /* its latest */
    size_t beat_size;

    zcoll_cause_t *regroup; /* why it wants a new generation, while it waits for one */
    uint64_t standing;      /* of its snapshot */
    bool chosen;            /* for the next generation */
    bool was_proposed;      /* this connection was sent the proposal */
    bool accepted;
} zcoll_attendee_t;

/* A rank's place in a formation: awaited, taken (it has a client), or vacated (it has a `how`). */
struct zcoll_seat {
    zcoll_formation_t *formation;
    int rank;
    zcoll_member_t member;
    zcoll_attendee_t *attendee;
    void *client;
    char *how;
    bool lost, evicted, exited;

    /* While the formation is being restored. */
    bool restated;
    uint8_t *closed_channels; /* a bit each */
    size_t closed_size;
};

enum { ZCOLL_HAS_ADDED = 1, ZCOLL_HAS_ENTERED = 2, ZCOLL_HAS_REMOVED = 4 };

typedef struct zcoll_entry {
    UT_hash_handle hh; /* by channel */
    uint32_t channel;
    int id;
    bool initial;           /* the job starts with it */
    zcoll_family_t *family; /* while ranks may still add it */
    struct zcoll_entry *prev, *next;
    int *ranks, size;
    char *name;
    zcoll_cause_t *failure;
    uint8_t marks[]; /* by world rank */
} zcoll_entry_t;

typedef struct zcoll_free_id {
    struct zcoll_free_id *prev, *next;
    int id;
} zcoll_free_id_t;

struct zcoll_formation {
    zcoll_registry_t *registry;
    zcoll_run_t *run;
    uint8_t id[ZCOLL_FORMATION_ID_SIZE];
    int generation, size;
    uint64_t standing;
    int present, accounted; /* seats that are taken; and taken or vacated */
    double awaited_since;   /* by the run's clock */
    bool formed;
    bool restoring; /* members of a restarted broker have yet to tell it their sets */

    /* While it forms. */
    zcoll_cause_t *refusal; /* why it never will */
    uint64_t initial_sets;  /* their digest */
    int founder;            /* the rank that gave the size and those sets */
    bool has_first_attempt; /* some rank is not a restarted one */

    zcoll_entry_t *entries;
    zcoll_family_t *families;
    zcoll_free_id_t *free_ids;
    uint32_t next_channel;
    int next_id;
    zcoll_stall_t *stalls;
    zcoll_seat_t seats[];
};

/* A proposal of an earlier broker, which may have been committed for all that this one knows. */
typedef struct zcoll_doubt {
    struct zcoll_doubt *next;
    zcoll_roster_t *roster;
} zcoll_doubt_t;

struct zcoll_run {
    zcoll_run_t *prev, *next;
    zcoll_run_t *prev_restless, *next_restless;
    zcoll_registry_t *registry;
    zcoll_job_t *job;
    uint64_t id;
    zcoll_formation_t *formation;
    zcoll_attendee_t *attendees;
    bool elastic;
    bool replaced;          /* a later run formed while none of this one was heard from */
    int min_size, max_size; /* 0: nobody has said */
    zcoll_cause_t last_failure;

    /* It runs only while members are heard from, so a suspended job does not grow silent. */
    double clock, last_beat, next_judgement;

    zcoll_cause_t *gathering; /* why the formation has ended, until the next is committed */
    zcoll_roster_t *proposal;
    zcoll_doubt_t *doubts;
    double trusts_exits_from; /* by its clock */
    double next_telling;
    zcoll_cause_t obstacle; /* what a regroup waits for, as members were last told */
    bool restless;
    double consider_at, consider_interval;
};

struct zcoll_job {
    UT_hash_handle hh;
    zcoll_run_t *runs;         /* at most one is still forming */
    struct exit_report *exits; /* ranks that their launcher says will not come */
    char name[];
};

enum { ZCOLL_REMEMBERED_RUNS = 1024 };

struct zcoll_registry {
    zcoll_registry_host_t host;
    zcoll_job_t *jobs;
    zcoll_run_t *restless; /* those in which somebody waits for a new generation */
    double now;
    zcoll_record_t ended; /* the status of the last run that has */
    /* So that a rank which has slept through the end of its run cannot revive it. */
    struct {
        uint64_t id;
        int generation;
    } past_runs[ZCOLL_REMEMBERED_RUNS];
    size_t past_run_count;
    char ended_job[ZCOLL_MAX_JOB + 1];
    void *recipients[ZCOLL_MAX_RANKS];
};

/* A handler's failure, with the last error, is the client's answer. So is a reader's problem. */

/* ---- registry.c. These consume the record. ---- */

void zcoll_reply(zcoll_registry_t *registry, void *client, zcoll_record_t *record);
void zcoll_send_to_recipients(zcoll_registry_t *registry, int count, zcoll_record_t *record);
void zcoll_tell_seated(zcoll_formation_t *formation, zcoll_record_t *record);

/* The sets of this attendee have ended, and only a regroup can give it new ones. */
void zcoll_tell_over(const zcoll_attendee_t *attendee, const zcoll_cause_t *cause);

static inline zcoll_rank_name_t zcoll_seat_name(const zcoll_seat_t *seat)
{
    return zcoll_rank_name(seat->rank, &seat->member);
}

static inline bool zcoll_is_active(const zcoll_attendee_t *attendee)
{
    return attendee->seat && attendee->seat->client;
}

/* ---- runs.c. Each maker gives NULL without memory. ---- */

zcoll_job_t *zcoll_job_named(zcoll_registry_t *registry, const char *name);
void zcoll_job_forget_if_empty(zcoll_registry_t *registry, zcoll_job_t *job);
void zcoll_jobs_free(zcoll_registry_t *registry);

/* It has no formation yet. */
zcoll_run_t *zcoll_run_new(zcoll_registry_t *registry, zcoll_job_t *job, uint64_t id);
void zcoll_run_free(zcoll_run_t *run);

/* The job's run that is still forming; and its newest formed one that has anybody left. */
zcoll_run_t *zcoll_forming_run(const zcoll_job_t *job);
zcoll_run_t *zcoll_live_run(const zcoll_job_t *job);

/* Give up on the job's formed runs that have nobody left but silent ranks. */
void zcoll_replace_silent_runs(zcoll_job_t *job);

/* Whether that roster's run has ended here, in a later generation. */
bool zcoll_is_outdated(const zcoll_registry_t *registry, const zcoll_roster_t *roster);

/* Give the run a formation of awaited seats, in place of its last; all its attendees lose theirs.
 * `join`, unless NULL, lists the initial sets. */
bool zcoll_run_reform(zcoll_run_t *run, int size, zcoll_reader_t *join);

/* The same for a formed one, in which the attendees that it lists take their seats. */
bool zcoll_run_adopt(zcoll_run_t *run, const zcoll_roster_t *roster, zcoll_reader_t *join);

zcoll_attendee_t *zcoll_attendee_find(const zcoll_run_t *run, uint64_t id);
zcoll_attendee_t *zcoll_attendee_add(zcoll_run_t *run, const zcoll_attendee_t *model);
void zcoll_attendee_free(zcoll_attendee_t *attendee);
zcoll_seat_t *zcoll_seat_find(zcoll_formation_t *formation, uint64_t id);
void zcoll_seat_take(zcoll_seat_t *seat, zcoll_attendee_t *attendee);

/* The rank that a launcher knows it by; -1 for none. */
int zcoll_launch_rank(const zcoll_seat_t *seat);

/* ---- joining.c ---- */

zcoll_status_t zcoll_handle_join(zcoll_registry_t *registry, void *client, void **state,
                                 zcoll_reader_t *record);
void zcoll_form_if_complete(zcoll_formation_t *formation);

/* Those that wait for a run to form become newcomers to this one, which they had not found. */
void zcoll_absorb_forming(zcoll_run_t *run);

/* To free(); its members are to be filled in. NULL, with a last error, on failure. */
zcoll_roster_t *zcoll_roster_new(const zcoll_run_t *run, int generation, int size);

/* ---- crowding.c ---- */

/* Set each chosen attendee's `crowded`. */
void zcoll_find_crowding(zcoll_run_t *run);

/* ---- departures.c ---- */

/* Give up on the seat's rank, whether it is there or not. `how` completes "rank 3 ...". */
void zcoll_vacate(zcoll_seat_t *seat, const char *how, bool lost);

/* Frees the attendee, and with the last one its run. */
void zcoll_dismiss(zcoll_attendee_t *attendee, bool lost);
void zcoll_handle_leave(void **state, bool lost);

/* Vacate each awaited seat whose launcher has reported its exit. */
void zcoll_apply_exit_reports(zcoll_formation_t *formation);
void zcoll_exit_reports_free(zcoll_job_t *job);

/* Tell one member, or with NULL all, of the seats that are vacated. */
void zcoll_announce_departures(zcoll_formation_t *formation, const zcoll_attendee_t *to);

/* Proof, not suspicion: it said so, its launcher did, or its process can be seen to be gone. */
bool zcoll_has_exited(const zcoll_run_t *run, const zcoll_member_t *member, zcoll_seat_t *seat);

#define ZCOLL_CAME_LATE "the job is running without this rank, which zcoll_regroup would admit"
#define ZCOLL_JOB_HAS_ENDED "job \"%s\" has ended: none of its ranks is left"

/* ---- liveness.c ---- */

void zcoll_note_heard(zcoll_attendee_t *attendee);
zcoll_status_t zcoll_handle_beat(zcoll_attendee_t *attendee, zcoll_reader_t *record,
                                 const void *bytes, size_t size);

/* Its latest, for which the reader is opened. */
zcoll_activity_t zcoll_activity_of(const zcoll_attendee_t *attendee, zcoll_reader_t *reader);

/* Vacate the awaited seats of a formed run that have exited, or been silent for too long. */
void zcoll_judge_absent(zcoll_run_t *run);

/* ---- quorum.c ---- */

bool zcoll_is_candidate(const zcoll_attendee_t *attendee);
int zcoll_max_size_of(const zcoll_run_t *run);

/* Members come before newcomers. Returns how many are chosen. */
int zcoll_choose(zcoll_run_t *run);
bool zcoll_is_chosen(const zcoll_run_t *run, const zcoll_member_t *member);
uint64_t zcoll_best_standing(const zcoll_run_t *run);
int zcoll_next_generation(const zcoll_run_t *run);

/* Else it leaves a last error, and says whether it only waits for ranks that are at work. */
bool zcoll_may_form(zcoll_run_t *run, int count, bool *is_well);

/* With the cause, if so. */
bool zcoll_run_has_ended(zcoll_run_t *run, zcoll_cause_t *cause);

/* ---- generations.c ---- */

zcoll_status_t zcoll_handle_regroup(zcoll_attendee_t *attendee, zcoll_reader_t *record);
zcoll_status_t zcoll_handle_withdraw(zcoll_attendee_t *attendee, zcoll_reader_t *record);
zcoll_status_t zcoll_handle_accept(zcoll_attendee_t *attendee, zcoll_reader_t *record);

/* Something has changed that a regroup may depend on. */
void zcoll_reconsider(zcoll_run_t *run);
void zcoll_consider(zcoll_run_t *run);
void zcoll_gathering_free(zcoll_run_t *run);

/* ---- restoring.c ---- */

/* A join by a member that already has a roster. */
zcoll_status_t zcoll_resume(zcoll_registry_t *registry, zcoll_job_t *job, zcoll_attendee_t *model,
                            zcoll_reader_t *record);

/* Add an attendee, and the proposals that its join lists. A failure frees a run that has none. */
zcoll_status_t zcoll_attend(zcoll_attendee_t **attendee, zcoll_run_t *run,
                            const zcoll_attendee_t *model, zcoll_reader_t *record);

/* Seat a member of a formed run that comes late, or tell it that it is out. */
void zcoll_readmit(zcoll_attendee_t *attendee);
zcoll_status_t zcoll_handle_gone(zcoll_seat_t *seat, zcoll_reader_t *record);
zcoll_status_t zcoll_handle_restated(zcoll_seat_t *seat, zcoll_reader_t *record);
void zcoll_restore_if_complete(zcoll_formation_t *formation);

/* ---- sets.c ---- */

uint64_t zcoll_initial_sets_digest(zcoll_reader_t *record, int size);

/* The world, and the sets that the record lists unless it is NULL. */
bool zcoll_initial_sets_create(zcoll_formation_t *formation, zcoll_reader_t *record);
void zcoll_sets_greet(zcoll_seat_t *seat);
void zcoll_sets_forget(zcoll_seat_t *seat);
void zcoll_sets_free(zcoll_formation_t *formation);

/* NULL for a set that has been freed. */
zcoll_entry_t *zcoll_read_entry(zcoll_seat_t *seat, zcoll_reader_t *record);
void zcoll_entry_fail(zcoll_formation_t *formation, zcoll_entry_t *entry,
                      const zcoll_cause_t *cause);

/* The entry may be gone afterwards. */
void zcoll_entry_remove(zcoll_seat_t *seat, zcoll_entry_t *entry);

zcoll_status_t zcoll_handle_add(zcoll_seat_t *seat, zcoll_reader_t *record);
zcoll_status_t zcoll_handle_holds(zcoll_seat_t *seat, zcoll_reader_t *record);
zcoll_status_t zcoll_handle_remove(zcoll_seat_t *seat, zcoll_reader_t *record);
zcoll_status_t zcoll_handle_enter(zcoll_seat_t *seat, zcoll_reader_t *record);
zcoll_status_t zcoll_handle_fail(zcoll_seat_t *seat, zcoll_reader_t *record);

/* ---- stalls.c ---- */

zcoll_status_t zcoll_handle_waiting(zcoll_seat_t *seat, zcoll_reader_t *record);
zcoll_status_t zcoll_handle_resumed(zcoll_seat_t *seat, zcoll_reader_t *record);
zcoll_status_t zcoll_handle_blame(zcoll_seat_t *seat, zcoll_reader_t *record);
void zcoll_stalls_forget(zcoll_seat_t *seat);

/* Add the list "stalls": each stalled rank's call, and whom it waits for. */
void zcoll_stalls_write(zcoll_record_t *record, const zcoll_formation_t *formation);

/* "it waits for rank 3 (...), which ...; and for ...", naming the first few. */
typedef struct {
    char text[ZCOLL_MAX_TEXT / 2];
    int count;
} zcoll_culprits_t;

void zcoll_accuse(zcoll_culprits_t *culprits, zcoll_rank_name_t name, const char *how);
const char *zcoll_culprits_finish(zcoll_culprits_t *culprits);

/* ---- status.c ---- */

void zcoll_note_failure(zcoll_run_t *run, const zcoll_cause_t *cause);

/* Keep the status of a run that is about to be freed, in place of the last such. */
void zcoll_status_remember(const zcoll_run_t *run);

zcoll_record_t zcoll_status_record(const zcoll_registry_t *registry, zcoll_reader_t *request);
