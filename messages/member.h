/* What a device tells the job about itself, and the roster tells everyone. */
#pragma once

#include "messages/record.h"

enum { ZCOLL_FORMATION_ID_SIZE = 16, ZCOLL_MAX_RANK_NAME = 128 };

typedef struct {
    char role[16];
    char host[65]; /* for messages only: host names need be neither unique nor resolvable */
    int pid;       /* 0 for a rank that exited without joining */

    /* Equal for devices of one process; and for those that should be able to share memory. */
    uint64_t process, node;

    /* Where it listens; "" for a link that it does not offer. An empty host is the broker's. */
    char shm[33], tcp[64], zmq[64];

    bool basic;    /* a script, which knows the plain ring and tree alone */
    bool crowded;  /* its machine has more ranks than cores for them; the broker decides */
    int cache_kib; /* of a core's own cache; 0 if unknown */
} zcoll_member_t;

void zcoll_member_write(zcoll_record_t *record, const zcoll_member_t *member);
void zcoll_member_read(zcoll_reader_t *reader, zcoll_member_t *member);

typedef struct {
    char text[ZCOLL_MAX_RANK_NAME];
} zcoll_rank_name_t;

/* "rank 3 (worker on node7, pid 412)", or "rank 3" where the member is NULL or never joined. */
zcoll_rank_name_t zcoll_rank_name(int rank, const zcoll_member_t *member);

/* The members of one formation of a job. It never changes. */
typedef struct {
    uint8_t formation[ZCOLL_FORMATION_ID_SIZE]; /* random, so that two runs never mix */
    int size;
    zcoll_member_t members[];
} zcoll_roster_t;

/* To free(). NULL unless the record is a well-formed roster of this size. */
zcoll_roster_t *zcoll_roster_read(zcoll_reader_t *reader, int size);
