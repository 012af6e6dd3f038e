/* What a device tells the job about itself, and the roster tells everyone. */
#pragma once

#include "messages/record.h"
#include "support/processes.h"

enum { ZCOLL_FORMATION_ID_SIZE = 16, ZCOLL_MAX_RANK_NAME = 128 };

typedef struct {
    char role[16];
    char host[65]; /* for messages only: host names need be neither unique nor resolvable */
    int pid;       /* 0 for a rank that exited without joining */

    /* Equal for devices of one process; and for those that should be able to share memory. */
    uint64_t process, node;

    uint64_t id;            /* random, and kept through every generation */
    uint64_t pid_space;     /* equal where its pid means the same process; 0 if unknown */
    int launch_rank_plus_1; /* the rank that it joined with; 0 for none. The broker fills it in */
    int timeout_ms;         /* of silence, after which it is lost; 0: it sends no heartbeats */
    bool hosts_broker;

    /* Where it listens; "" for a link that it does not offer. An empty host is the broker's. */
    char shm[33], tcp[64], zmq[64];

    bool basic;        /* a script, which knows the plain ring and tree alone */
    bool crowded;      /* more ranks share its cores or its quota than fit; the broker decides */
    int crowded_cores; /* how many cores those ranks then share; 0 if only a quota crowds them */
    int cache_kib;     /* of a core's own cache; 0 if unknown */
    int shared_cache_kib, shared_cache_cores; /* the last level, and its sharers; 0 if unknown */

    int quota_millicores; /* of CPU time, for all with its `quota_cgroup`; 0: no limit */
    uint64_t quota_cgroup;
} zcoll_member_t;

static inline double zcoll_timeout_of(const zcoll_member_t *member)
{
    return member->timeout_ms / 1e3;
}

/* The `fate` of a host that runs on a real machine. */
static inline zcoll_fate_t zcoll_find_fate(void *context, const zcoll_member_t *member)
{
    (void)context;
    return zcoll_fate_of(member->pid_space, member->pid);
}

void zcoll_member_write(zcoll_record_t *record, const zcoll_member_t *member);
void zcoll_member_read(zcoll_reader_t *reader, zcoll_member_t *member);

typedef struct {
    char text[ZCOLL_MAX_RANK_NAME];
} zcoll_rank_name_t;

/* "rank 3 (worker on node7, pid 412)", or "rank 3" where the member is NULL or never joined.
 * The rank -1 is "a newcomer". */
zcoll_rank_name_t zcoll_rank_name(int rank, const zcoll_member_t *member);

#define ZCOLL_UNDER_A_DEBUGGER "%s is silent, but under a debugger, so the job waits for it"

/* A snapshot's standing: none; a newcomer's; or this plus the last generation in which its holder
 * was one of the first members, or shared it. */
enum { ZCOLL_NO_SNAPSHOT, ZCOLL_NEWCOMERS_OWN, ZCOLL_JOBS_OWN };

/* The members of one generation of a job. It never changes. */
typedef struct {
    uint8_t formation[ZCOLL_FORMATION_ID_SIZE]; /* random, so that two generations never mix */
    uint64_t run;                               /* random, and the same for all its generations */
    int generation, size;
    uint64_t standing; /* of the best snapshot that the job has had; see ZCOLL_JOBS_OWN */
    zcoll_member_t members[];
} zcoll_roster_t;

static inline size_t zcoll_roster_size(int size)
{
    return sizeof(zcoll_roster_t) + (size_t)size * sizeof(zcoll_member_t);
}

/* How many proposed rosters a member may have accepted without learning the outcome. */
enum { ZCOLL_MAX_PROPOSALS = 64 };

zcoll_record_t zcoll_roster_record(const char *type, const zcoll_roster_t *roster);

/* To free(). NULL unless the record is a well-formed roster. */
zcoll_roster_t *zcoll_roster_read(zcoll_reader_t *reader);

/* The same as the field "roster" of another record. */
void zcoll_roster_write_nested(zcoll_record_t *record, const zcoll_roster_t *roster);
zcoll_roster_t *zcoll_roster_read_nested(zcoll_reader_t *reader);

/* Whether the field "formation" names this roster. */
bool zcoll_read_is_formation(zcoll_reader_t *reader, const zcoll_roster_t *roster);
