/* A ps's role: its shards, and the requests of its clients. It works on links that it is given, and
 * has no socket, clock or thread. */
#pragma once

#include "messages/task.h"
#include "roles/ps/shard.h"

typedef struct zcoll_server zcoll_server_t;

typedef struct {
    void *context;
    void (*warn)(void *context, const char *line);
    void (*drop_link)(void *context, int peer);
    /* Have every other ps hear of this in zcoll_server_hear_parted(). */
    void (*announce_parted)(void *context, uint64_t client, uint64_t applied);

    /* Checkpoints. Only ps 0 begins, commits and discards; each ps writes the shards `in_cut`. */
    zcoll_status_t (*begin)(void *context, uint64_t *draft);
    zcoll_status_t (*write)(void *context, uint64_t draft, const zcoll_shard_t *shards);
    zcoll_status_t (*commit)(void *context, uint64_t draft, const zcoll_save_options_t *options,
                             uint64_t *number);
    void (*discard)(void *context, uint64_t draft);

    int index, ps_count, trainer_count;
    double patience; /* seconds for which a silent client may hold up others */
} zcoll_server_host_t;

/* Peers are numbers below `peer_limit`. */
zcoll_server_t *zcoll_server_new(const zcoll_server_host_t *host, int peer_limit);
void zcoll_server_destroy(zcoll_server_t *server);

/* Drop every shard, and refuse the requests of any other lineage from now on. */
void zcoll_server_begin_epoch(zcoll_server_t *server, uint64_t lineage);

/* A tensor of zeros, in place of any of that name. */
zcoll_status_t zcoll_server_add_shard(zcoll_server_t *server, const zcoll_ps_tensor_t *spec,
                                      zcoll_shard_t **shard);

void zcoll_server_add_link(zcoll_server_t *server, int peer, zcoll_link_t *link);
void zcoll_server_end_link(zcoll_server_t *server, int peer);

/* By rank, as zcoll_presence_t. It goes on knowing what a restarted broker does not. */
void zcoll_server_hear_trainers(zcoll_server_t *server, const uint8_t *trainers, int count);
const uint8_t *zcoll_server_trainers(const zcoll_server_t *server);

typedef enum {
    ZCOLL_TRAINING,   /* nobody has finished */
    ZCOLL_FINISHING,  /* some have, and others are at work */
    ZCOLL_DESERTED,   /* the chief has, and the workers that have not are lost or frozen */
    ZCOLL_LEADERLESS, /* nobody is at work, and the chief or a worker that never came is awaited */
    ZCOLL_ALL_FINISHED,
} zcoll_ending_t;

/* The text, unless NULL, gets the name of a trainer that has neither finished nor is at work. */
zcoll_ending_t zcoll_server_ending(const zcoll_server_t *server, char *text, size_t capacity);

void zcoll_server_hear_parted(zcoll_server_t *server, int ps, uint64_t client, uint64_t applied);

/* For when announcements may have been lost with a broker. */
void zcoll_server_repeat_announcements(zcoll_server_t *server);

/* Do what can be done; false if that was nothing. */
bool zcoll_server_progress(zcoll_server_t *server);

/* Before sleeping. Make progress once more afterwards. */
void zcoll_server_arm(zcoll_server_t *server, zcoll_pollset_t *set);

/* While some client waits for another, tell it every so often how much time has passed. */
bool zcoll_server_needs_ticks(const zcoll_server_t *server);
void zcoll_server_tick(zcoll_server_t *server, double seconds);
