/* Process sets: handles, and their registration with the broker. */
#include "actors/device/device.h"
#include "messages/sockets.h"

/* Seconds. A removal takes effect here whether or not the broker hears of it. */
static const double ADD_PATIENCE = 300, REMOVE_PATIENCE = 5;

/* Every world lists its ranks here, since the handles of past ones stay as long as their device. */
static int all_ranks[ZCOLL_MAX_RANKS];

static void count_up(void)
{
    for (int rank = 0; rank < ZCOLL_MAX_RANKS; rank++)
        all_ranks[rank] = rank;
}

static void free_set(zcoll_set_t *set)
{
    if (set->members.ranks != all_ranks)
        free((int *)set->members.ranks);
    free(set->name);
    free(set);
}

static zcoll_status_t check_ranks(const int *sorted, int count, int world_size)
{
    for (int i = 0; i < count; i++) {
        if (sorted[i] < 0 || sorted[i] >= world_size)
            return zcoll_fail(ZCOLL_EINVAL, "a set cannot hold rank %d: the world has %d ranks",
                              sorted[i], world_size);
        if (i > 0 && sorted[i] == sorted[i - 1])
            return zcoll_fail(ZCOLL_EINVAL, "a set cannot hold rank %d twice", sorted[i]);
    }
    return ZCOLL_OK;
}

/* Takes the ranks. NULL without memory. */
static zcoll_set_t *new_set(zcoll_device_t *device, const int *ranks, int size, const char *name)
{
    zcoll_set_t *set = calloc(1, sizeof *set);
    if (!set && ranks != all_ranks)
        free((int *)ranks);
    if (!set)
        return NULL;
    set->members = (zcoll_members_t){ranks, size, -1};
    if (!(set->name = strdup(name))) {
        free_set(set);
        return NULL;
    }
    set->device = device;
    set->id = -1;
    set->members.self = zcoll_position_of(&set->members, device->rank);
    set->digest =
        zcoll_hash(ranks, (size_t)size * sizeof *ranks, zcoll_hash(name, strlen(name), 0));
    DL_APPEND(device->sets, set);
    return set;
}

static zcoll_set_t *new_world(zcoll_device_t *device, int size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, count_up);
    return new_set(device, all_ranks, size, "");
}

static zcoll_status_t make(zcoll_set_t **handle, zcoll_device_t *device,
                           const zcoll_set_spec_t *spec)
{
    if (!spec->ranks || spec->size < 1)
        return zcoll_fail(ZCOLL_EINVAL, "a set needs at least one rank");
    const char *name = spec->name ? spec->name : "";
    if (strlen(name) > ZCOLL_MAX_NAME)
        return zcoll_fail(ZCOLL_EINVAL, "a set's name may have %d bytes", ZCOLL_MAX_NAME);
    int *ranks = zcoll_duplicate(spec->ranks, (size_t)spec->size * sizeof *ranks);
    if (!ranks)
        return zcoll_out_of_memory();
    qsort(ranks, (size_t)spec->size, sizeof *ranks, zcoll_compare_ints);
    const zcoll_status_t status = check_ranks(ranks, spec->size, device->size);
    if (status != ZCOLL_OK) {
        free(ranks);
        return status;
    }
    return (*handle = new_set(device, ranks, spec->size, name)) ? ZCOLL_OK : zcoll_out_of_memory();
}

/* ---- Registration, under the driver's lock ---- */

static zcoll_status_t claim(zcoll_set_t *set)
{
    zcoll_device_t *device = set->device;
    /* The world may have changed since the handle was made. */
    ZCOLL_TRY(check_ranks(set->members.ranks, set->members.size, device->size));
    const zcoll_set_t *holder;
    HASH_FIND(hh, device->registered, &set->digest, sizeof set->digest, holder);
    if (holder)
        return zcoll_fail(ZCOLL_EINVAL,
                          "%s already has these ranks; a second set of them needs "
                          "another name",
                          holder->id == 0 ? "the world" : "a registered set");
    const int self = zcoll_position_of(&set->members, device->rank);
    if (set->members.self != self)
        set->members.self = self;
    set->generation = device->driver.generation;
    set->outlived = false;
    HASH_ADD(hh, device->registered, digest, sizeof set->digest, set);
    return ZCOLL_HASHED(set) ? ZCOLL_OK : zcoll_out_of_memory();
}

static zcoll_status_t activate(zcoll_set_t *set, int id, uint32_t channel)
{
    if (set->members.self >= 0 &&
        !(set->group = zcoll_engine_open_group(set->device->driver.engine, channel, &set->members)))
        return zcoll_out_of_memory();
    set->channel = channel;
    set->id = id;
    return ZCOLL_OK;
}

static void close_group(zcoll_set_t *set)
{
    if (set->group)
        zcoll_engine_close_group(set->device->driver.engine, set->group);
    set->group = NULL;
    set->id = -1;
}

static void deactivate(zcoll_set_t *set)
{
    close_group(set);
    HASH_DELETE(hh, set->device->registered, set);
}

static void write_spec(zcoll_record_t *record, const zcoll_set_t *set)
{
    zcoll_record_add_ranks(record, "ranks", set->members.ranks, set->members.size);
    zcoll_record_add_text(record, "name", set->name);
}

static zcoll_status_t install(zcoll_set_t *set, int id)
{
    set->owned_by_device = true;
    ZCOLL_TRY(claim(set));
    return activate(set, id, (uint32_t)id);
}

bool zcoll_sets_renew(zcoll_device_t *device, int generation, int rank, int size)
{
    zcoll_engine_t *engine = zcoll_engine_new(rank, size, &device->host);
    zcoll_set_t *world = engine ? new_world(device, size) : NULL;
    if (!world) {
        zcoll_engine_destroy(engine);
        return false;
    }
    for (zcoll_set_t *set = device->registered; set; set = set->hh.next) {
        set->outlived = true;
        close_group(set);
    }
    HASH_CLEAR(hh, device->registered);
    zcoll_engine_destroy(device->driver.engine);
    device->driver.engine = engine;
    device->driver.generation = generation;
    device->rank = rank;
    device->size = size;
    world->outlived = install(world, 0) != ZCOLL_OK;
    device->world = world;
    return true;
}

zcoll_status_t zcoll_sets_init(zcoll_device_t *device, const zcoll_config_t *config,
                               zcoll_record_t *join)
{
    if (config->set_count < 0 || config->set_count >= ZCOLL_MAX_SETS ||
        (config->set_count && !config->sets))
        return zcoll_fail(
            ZCOLL_EINVAL,
            "the config's list of %d sets is NULL or too long; with the world, a job may have %d",
            config->set_count, ZCOLL_MAX_SETS);
    if (!(device->initial_sets = calloc((size_t)config->set_count + 1, sizeof(zcoll_set_t *))))
        return zcoll_out_of_memory();
    zcoll_record_add_list(join, "sets", (size_t)config->set_count);
    for (int id = 0; id <= config->set_count; id++) {
        zcoll_set_t *set;
        if (id > 0)
            ZCOLL_TRY(make(&set, device, &config->sets[id - 1]));
        else if ((set = new_world(device, device->size)))
            device->world = set;
        else
            return zcoll_out_of_memory();
        ZCOLL_TRY(install(set, id));
        device->initial_sets[device->initial_count++] = set;
        if (id > 0) {
            zcoll_record_t item = zcoll_record_new(NULL);
            write_spec(&item, set);
            zcoll_record_add_item(join, &item);
        }
    }
    /* The broker would close the connection without a word. The rest of a join is small. */
    if (join->size > ZCOLL_MAX_RECORD - 64 * ZCOLL_KIB)
        return zcoll_fail(
            ZCOLL_EINVAL,
            "the config's sets do not fit a record of 16 MiB; add some of them later");
    return ZCOLL_OK;
}

void zcoll_sets_free_all(zcoll_device_t *device)
{
    HASH_CLEAR(hh, device->registered);
    zcoll_set_t *set, *later;
    DL_FOREACH_SAFE(device->sets, set, later) {
        if (set->group)
            zcoll_engine_close_group(device->driver.engine, set->group);
        free_set(set);
    }
    free(device->initial_sets);
}

/* ---- The API ---- */

zcoll_set_t *zcoll_world(zcoll_device_t *device)
{
    return device ? device->world : NULL;
}

zcoll_set_t *zcoll_initial_set(zcoll_device_t *device, int id)
{
    if (id == 0)
        return zcoll_world(device);
    return device && id > 0 && id < device->initial_count ? device->initial_sets[id] : NULL;
}

zcoll_status_t zcoll_set_new(zcoll_set_t **set, zcoll_device_t *device,
                             const zcoll_set_spec_t *spec)
{
    if (!set || !device || !spec)
        return zcoll_fail(ZCOLL_EINVAL, "a set needs a place for its handle, a device and ranks");
    *set = NULL;
    ZCOLL_TRY(zcoll_check_process(device));
    zcoll_driver_enter(&device->driver);
    const zcoll_status_t status = make(set, device, spec);
    zcoll_driver_leave(&device->driver);
    return status;
}

static zcoll_status_t check_handle(const zcoll_set_t *set)
{
    return set ? zcoll_check_process(set->device) : zcoll_fail(ZCOLL_EINVAL, "the set is NULL");
}

zcoll_status_t zcoll_set_add(zcoll_set_t *set, const zcoll_options_t *options)
{
    ZCOLL_TRY(check_handle(set));
    const double timeout = options ? options->timeout : 0;
    ZCOLL_TRY(zcoll_check_timeout(timeout));
    if (options && options->request)
        return zcoll_fail(ZCOLL_EINVAL, "adding a set cannot be asynchronous");
    zcoll_device_t *device = set->device;
    zcoll_driver_enter(&device->driver);
    zcoll_status_t status = claim(set);
    const int generation = device->driver.generation;
    zcoll_driver_leave(&device->driver);
    ZCOLL_TRY(status);

    const double patience = timeout > 0 ? timeout : ADD_PATIENCE, deadline = zcoll_now() + patience;
    zcoll_record_t record = zcoll_record_new("add");
    zcoll_record_add_number(&record, "generation", (uint64_t)generation);
    write_spec(&record, set);
    zcoll_answer_t answer;
    status = zcoll_questions_ask(&device->questions, &device->host, &device->driver, &record,
                                 deadline, &answer);
    if (status == ZCOLL_ETIMEDOUT && zcoll_now() >= deadline)
        zcoll_error_set("adding a set gave up after %g s; %s", patience, zcoll_last_error());
    zcoll_driver_enter(&device->driver);
    if (device->driver.generation != generation)
        status = zcoll_fail(ZCOLL_EABORTED, "the job regrouped while the set was being added");
    else if (status != ZCOLL_OK || (status = activate(set, answer.id, answer.channel)) != ZCOLL_OK)
        deactivate(set);
    zcoll_driver_leave(&device->driver);
    return status;
}

zcoll_status_t zcoll_set_remove(zcoll_set_t *set)
{
    ZCOLL_TRY(check_handle(set));
    zcoll_device_t *device = set->device;
    zcoll_driver_enter(&device->driver);
    const int id = set->id, generation = set->generation;
    const uint32_t channel = set->channel;
    if (id > 0)
        deactivate(set);
    zcoll_driver_leave(&device->driver);
    if (id <= 0)
        return zcoll_fail(ZCOLL_EINVAL,
                          id ? "the set is not registered" : "the world cannot be removed");

    zcoll_record_t record = zcoll_record_new("remove");
    zcoll_record_add_number(&record, "generation", (uint64_t)generation);
    zcoll_record_add_number(&record, "channel", channel);
    zcoll_answer_t answer;
    zcoll_questions_ask(&device->questions, &device->host, &device->driver, &record,
                        zcoll_now() + REMOVE_PATIENCE, &answer);
    return ZCOLL_OK;
}

void zcoll_set_destroy(zcoll_set_t **handle)
{
    zcoll_set_t *set = handle ? *handle : NULL;
    if (!set)
        return;
    *handle = NULL;
    if (set->owned_by_device || zcoll_check_process(set->device) != ZCOLL_OK)
        return;
    if (set->id > 0)
        zcoll_set_remove(set);
    zcoll_driver_enter(&set->device->driver);
    DL_DELETE(set->device->sets, set);
    zcoll_driver_leave(&set->device->driver);
    free_set(set);
}

int zcoll_set_id(const zcoll_set_t *set)
{
    return set ? set->id : -1;
}

int zcoll_rank(const zcoll_set_t *set)
{
    return zcoll_set_id(set) >= 0 ? set->members.self : -1;
}

int zcoll_size(const zcoll_set_t *set)
{
    return zcoll_set_id(set) >= 0 ? set->members.size : -1;
}

bool zcoll_included(const zcoll_set_t *set)
{
    return zcoll_rank(set) >= 0;
}

zcoll_set_spec_t zcoll_set_spec(const zcoll_set_t *set)
{
    return set ? (zcoll_set_spec_t){set->members.ranks, set->members.size, set->name}
               : (zcoll_set_spec_t){NULL, 0, ""};
}

zcoll_status_t zcoll_abort(zcoll_set_t *set, zcoll_status_t status, const char *reason)
{
    ZCOLL_TRY(check_handle(set));
    if (!zcoll_included(set))
        return zcoll_fail(ZCOLL_EINVAL, "only a member of a registered set can abort it");
    /* ZCOLL_EINVAL promises that a call has done nothing, which an aborted one may have. */
    if (!zcoll_status_name(status) || status == ZCOLL_EINVAL)
        return zcoll_fail(ZCOLL_EINVAL, "a set cannot be aborted with the status %d", (int)status);
    zcoll_abort_t abort = {.generation = set->generation, .channel = set->channel};
    zcoll_cause_set(&abort.cause, status ? status : ZCOLL_EABORTED, "%s",
                    reason ? reason : "no reason given");
    zcoll_driver_post_abort(&set->device->driver, &abort);
    return ZCOLL_OK;
}
