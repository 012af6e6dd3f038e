/* A device's parts, and the handles that the public API gives out. */
#pragma once

#include "actors/actor.h"
#include "actors/connections.h"
#include "actors/device/driver.h"
#include "actors/device/questions.h"
#include "actors/device/trace.h"
#include "roles/membership.h"
#include "roles/registry.h"
#include "support/basics.h"

typedef struct zcoll_stored zcoll_stored_t;

struct zcoll_set {
    zcoll_set_t *prev, *next;
    UT_hash_handle hh; /* by digest, while it is registered or being added */
    uint64_t digest;
    zcoll_device_t *device;
    zcoll_members_t members;
    char *name;
    bool owned_by_device;

    /* Changed under the driver's lock. The id is -1 unless the set is registered. */
    atomic_int id;
    _Atomic uint32_t channel;
    atomic_int generation; /* in which it was last registered */
    atomic_bool outlived;  /* it was, when that generation ended */
    zcoll_group_t *group;  /* for a member */
};

struct zcoll_request {
    zcoll_request_t *prev, *next;
    zcoll_device_t *device;
    zcoll_outcome_t outcome;
};

struct zcoll_device {
    zcoll_driver_t driver;
    unsigned fork_depth;
    atomic_bool has_left, regrouping;
    atomic_bool is_waiting_well; /* its regroup waits for room, or for ranks that are at work */
    zcoll_set_t *_Atomic world;

    /* Under the driver's lock. Only the actor changes the first two. */
    int rank, size;
    zcoll_set_t *sets, *registered;
    zcoll_request_t *requests;
    zcoll_set_t **initial_sets; /* by id, the world first */
    int initial_count;

    zcoll_engine_host_t host;
    zcoll_questions_t questions;
    void (*log)(void *context, const char *line);
    void *log_context;
    zcoll_trace_t *trace; /* or NULL */

    pthread_mutex_t snapshot_lock;
    zcoll_stored_t *stored;
    uint64_t standing;
    atomic_bool was_member; /* of the first generation */

    /* The actor's own, between its start and its end. */
    zcoll_actor_t *actor;
    zcoll_mailbox_t errands;
    zcoll_connections_t connections;
    zcoll_member_t member;
    zcoll_membership_t *membership;
    zcoll_roster_t *roster;
};

/* ---- actor.c ---- */

/* How its parts reach the actor. */
zcoll_engine_host_t zcoll_device_engine_host(zcoll_device_t *device);
zcoll_membership_host_t zcoll_device_membership_host(zcoll_device_t *device);
zcoll_uplink_host_t zcoll_device_uplink_host(zcoll_device_t *device);
bool zcoll_device_turn(void *device, zcoll_pollset_t *set, bool stopping);

/* ---- api/ ---- */

/* Make the world and the config's sets, and list the latter in the join record. */
zcoll_status_t zcoll_sets_init(zcoll_device_t *device, const zcoll_config_t *config,
                               zcoll_record_t *join);

/* Under the lock: unregister every set, and make a new engine and world. False without memory, and
 * then nothing has changed. */
bool zcoll_sets_renew(zcoll_device_t *device, int generation, int rank, int size);

uint64_t zcoll_snapshot_standing(zcoll_device_t *device);

/* Give every member of the world the newest snapshot. */
zcoll_status_t zcoll_snapshot_share(zcoll_device_t *device, double deadline, bool *may_retry);

/* Under the lock: end every call, and free every set and request. */
void zcoll_sets_free_all(zcoll_device_t *device);
void zcoll_requests_free_all(zcoll_device_t *device);

/* Check and start a call; wait for it unless the options ask for a request. */
zcoll_status_t zcoll_call(zcoll_set_t *set, const zcoll_order_t *order,
                          const zcoll_options_t *options);

/* Fails in a forked child or an exiting process, where the device's actor is gone. */
zcoll_status_t zcoll_check_process(const zcoll_device_t *device);
