/* Making and ending a device. */
#include "actors/device/device.h"

#include "actors/device/identity.h"
#include "actors/settings/joining.h"
#include "support/forks.h"

#include <errno.h>

static bool too_long(const char *text, size_t limit)
{
    return text && strlen(text) > limit;
}

static zcoll_status_t check_config(const zcoll_config_t *config, int size)
{
    if (config->size < 0 || size > ZCOLL_MAX_RANKS)
        return zcoll_fail(ZCOLL_EINVAL, "the size is %d; it must be 1 to %d", config->size,
                          ZCOLL_MAX_RANKS);
    if (config->rank < 0 || config->rank >= size)
        return zcoll_fail(ZCOLL_EINVAL, "the rank is %d; in a job of %d it must be 0 to %d",
                          config->rank, size, size - 1);
    if (!config->broker && size > 1)
        return zcoll_fail(ZCOLL_EINVAL, "a job of %d ranks needs a broker's address", size);
    if (too_long(config->job, ZCOLL_MAX_JOB) || too_long(config->role, 15))
        return zcoll_fail(ZCOLL_EINVAL, "a job's name may have %d bytes, and a role 15",
                          ZCOLL_MAX_NAME);
    const int max_size = config->max_size ? config->max_size : ZCOLL_MAX_RANKS;
    if (config->min_size < 0 || config->min_size > max_size || max_size > ZCOLL_MAX_RANKS ||
        size > max_size)
        return zcoll_fail(ZCOLL_EINVAL,
                          "the job's maximum size is %d; it must be at least its size (%d) and its "
                          "minimum (%d), and at most %d",
                          max_size, size, config->min_size, ZCOLL_MAX_RANKS);
    if (config->ps_count > 0 && config->role && strcmp(config->role, "ps") == 0)
        return zcoll_fail(ZCOLL_EINVAL,
                          "a ps task has no rank; the world is the chief and the workers");
    return zcoll_config_check_links(config);
}

static zcoll_status_t identify(zcoll_member_t *member, const zcoll_config_t *config)
{
    zcoll_identify(member);
    zcoll_append(member->role, sizeof member->role, "%s", config->role ? config->role : "");
    /* Nobody else can join a device's private broker, so it needs no heartbeats. */
    if (config->broker)
        member->timeout_ms = (int)fmin(ceil(zcoll_config_peer_timeout(config) * 1e3), INT32_MAX);
    member->hosts_broker = config->embed_broker || config->hosts_broker;
    return zcoll_random_bytes(&member->id, sizeof member->id);
}

static zcoll_status_t prepare_membership(zcoll_device_t *self, const zcoll_config_t *config)
{
    const int size = config->elastic && config->broker ? config->size : self->size;
    zcoll_record_t join = zcoll_record_new("join");
    zcoll_record_add_number(&join, "version", ZCOLL_PROTOCOL_VERSION);
    zcoll_record_add_text(&join, "job", config->job ? config->job : "");
    zcoll_record_add_number(&join, "rank", (uint64_t)self->rank);
    zcoll_record_add_number(&join, "size", (uint64_t)size);
    zcoll_record_add_flag(&join, "elastic", config->elastic);
    zcoll_record_add_flag(&join, "restarted", config->elastic && config->restarts > 0);
    zcoll_record_add_number(&join, "min_size", (uint64_t)config->min_size);
    zcoll_record_add_number(&join, "max_size", (uint64_t)config->max_size);
    zcoll_identify_cores(&join);
    const zcoll_status_t status = zcoll_sets_init(self, config, &join);
    const zcoll_membership_host_t host = zcoll_device_membership_host(self);
    self->membership =
        zcoll_membership_new(&host, &join, &self->member, self->rank, size, config->elastic);
    return status || self->membership ? status : zcoll_out_of_memory();
}

static zcoll_status_t set_up(zcoll_device_t *self, const zcoll_config_t *config)
{
    if (config->trace)
        ZCOLL_TRY(zcoll_trace_new(&self->trace, config->trace, self->errands.bell,
                                  zcoll_device_engine_host(self).warn, self));
    self->host = zcoll_device_engine_host(self);
    self->host.encrypt = config->encrypt;
    if (!(self->driver.engine = zcoll_engine_new(self->rank, self->size, &self->host)))
        return zcoll_out_of_memory();
    ZCOLL_TRY(identify(&self->member, config));
    ZCOLL_TRY(prepare_membership(self, config));

    const zcoll_uplink_host_t uplink = zcoll_device_uplink_host(self);
    const zcoll_switchboard_host_t links = zcoll_driver_switchboard_host(&self->driver);
    ZCOLL_TRY(zcoll_connections_init(&self->connections, config, &uplink, &links));
    return zcoll_actor_start(&self->actor, &(zcoll_behaviour_t){zcoll_device_turn, self, false});
}

static zcoll_status_t create(const zcoll_config_t *config, void *place)
{
    zcoll_device_t **device = place;
    const int size = MAX(config->size, 1);
    ZCOLL_TRY(check_config(config, size));
    zcoll_device_t *self = *device = calloc(1, sizeof *self);
    if (!self)
        return zcoll_out_of_memory();
    zcoll_watch_forks();
    self->fork_depth = zcoll_fork_depth();
    self->rank = config->rank;
    self->size = size;
    self->log = config->log;
    self->log_context = config->context;
    zcoll_questions_init(&self->questions);
    pthread_mutex_init(&self->snapshot_lock, NULL);
    const bool has_errands = zcoll_mailbox_init(&self->errands);
    const zcoll_status_t status =
        zcoll_driver_init(&self->driver, self->errands.bell, config) && has_errands
            ? set_up(self, config)
            : zcoll_fail(ZCOLL_ESYSTEM, "cannot start: %s", strerror(errno));
    if (status != ZCOLL_OK)
        zcoll_device_destroy(device);
    return status;
}

zcoll_status_t zcoll_device_new(zcoll_device_t **device, const zcoll_config_t *config)
{
    if (!device)
        return zcoll_fail(ZCOLL_EINVAL, "the place for the device is NULL");
    *device = NULL;
    return zcoll_with_config(config, create, device);
}

void zcoll_device_destroy(zcoll_device_t **device)
{
    zcoll_device_t *self = device ? *device : NULL;
    if (!self)
        return;
    *device = NULL;
    if (self->fork_depth != zcoll_fork_depth())
        return;
    if (self->driver.engine) {
        zcoll_driver_enter(&self->driver);
        zcoll_sets_free_all(self);
        zcoll_requests_free_all(self);
        zcoll_driver_leave(&self->driver);
    }
    if (self->actor && !zcoll_actor_stop(self->actor))
        return;
    zcoll_connections_free(&self->connections);
    zcoll_driver_free(&self->driver);
    zcoll_mailbox_free(&self->errands);
    zcoll_questions_free(&self->questions);
    zcoll_membership_destroy(self->membership);
    zcoll_trace_destroy(self->trace);
    pthread_mutex_destroy(&self->snapshot_lock);
    free(self->stored);
    free(self->roster);
    free(self);
}

zcoll_status_t zcoll_check_process(const zcoll_device_t *device)
{
    if (device->fork_depth != zcoll_fork_depth())
        return zcoll_fail(ZCOLL_EINVAL,
                          "the device was made before a fork, and belongs to the parent");
    if (atomic_load_explicit(&device->has_left, memory_order_relaxed))
        return zcoll_fail(ZCOLL_EINVAL, "the process is exiting, and its device has left the job");
    return ZCOLL_OK;
}
