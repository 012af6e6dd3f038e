/* A device's snapshot, and giving every member the newest. */
#include "actors/device/device.h"

/* In one allocation, so that it is replaced whole or not at all. */
struct zcoll_stored {
    zcoll_snapshot_t snapshot;
    char *bytes;
    size_t size;
    zcoll_buffer_t buffers[];
};

enum { ALIGNMENT = 16, MAX_BUFFERS = 1 << 24 };

/* Only the buffers' sizes are read. NULL, with a last error, if they do not fit in memory. */
static zcoll_stored_t *new_stored(const zcoll_buffer_t *buffers, size_t count)
{
    const size_t front = roundup(sizeof(zcoll_stored_t) + count * sizeof *buffers, ALIGNMENT);
    size_t total = front;
    for (size_t i = 0; i < count && total; i++)
        total = buffers[i].size < SIZE_MAX / 4 && total < SIZE_MAX / 4
                    ? total + roundup(buffers[i].size, ALIGNMENT)
                    : 0;
    zcoll_stored_t *stored = total ? calloc(1, total) : NULL;
    if (!stored)
        return zcoll_fail(NULL, "out of memory for a snapshot");
    *stored = (zcoll_stored_t){{0, count, stored->buffers}, (char *)stored + front, total - front};
    for (size_t i = 0, at = 0; i < count; at += roundup(buffers[i++].size, ALIGNMENT))
        stored->buffers[i] = (zcoll_buffer_t){stored->bytes + at, buffers[i].size};
    return stored;
}

static zcoll_status_t check_buffers(const zcoll_device_t *device, const zcoll_buffer_t *buffers,
                                    size_t count)
{
    if (!device || (count && !buffers) || count > MAX_BUFFERS)
        return zcoll_fail(ZCOLL_EINVAL, "a snapshot needs a device and at most %d buffers",
                          MAX_BUFFERS);
    for (size_t i = 0; i < count; i++) {
        if (!buffers[i].data && buffers[i].size)
            return zcoll_fail(ZCOLL_EINVAL, "buffer %zu of the snapshot is NULL", i);
        if (zcoll_on_gpu(buffers[i].data))
            return zcoll_fail(ZCOLL_EINVAL, "buffer %zu of the snapshot is on a GPU", i);
    }
    return zcoll_check_process(device);
}

/* The first buffer whose size differs, or `count`. The snapshot has as many. */
static size_t first_misfit(const zcoll_stored_t *stored, const zcoll_buffer_t *buffers,
                           size_t count)
{
    size_t i = 0;
    while (i < count && stored->buffers[i].size == buffers[i].size)
        i++;
    return i;
}

static void copy_all(const zcoll_buffer_t *to, const zcoll_buffer_t *from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (to[i].size)
            memmove(to[i].data, from[i].data, to[i].size);
}

zcoll_status_t zcoll_commit(zcoll_device_t *device, const zcoll_buffer_t *buffers, size_t count,
                            uint64_t step)
{
    ZCOLL_TRY(check_buffers(device, buffers, count));
    pthread_mutex_lock(&device->snapshot_lock);
    zcoll_stored_t *old = device->stored;
    const bool fits =
        old && old->snapshot.count == count && first_misfit(old, buffers, count) == count;
    zcoll_stored_t *stored = fits ? old : new_stored(buffers, count);
    if (stored) {
        copy_all(stored->buffers, buffers, count);
        stored->snapshot.step = step;
        device->stored = stored;
    }
    if (stored && !fits)
        free(old);
    pthread_mutex_unlock(&device->snapshot_lock);
    return stored ? ZCOLL_OK : ZCOLL_ESYSTEM;
}

static zcoll_status_t restore(const zcoll_stored_t *stored, const zcoll_buffer_t *buffers,
                              size_t count, uint64_t *step)
{
    if (!stored)
        return zcoll_fail(ZCOLL_EINVAL, "there is no snapshot; commit one before the first step");
    if (stored->snapshot.count != count)
        return zcoll_fail(ZCOLL_EINVAL, "the snapshot has %zu buffers, not %zu",
                          stored->snapshot.count, count);
    const size_t misfit = first_misfit(stored, buffers, count);
    if (misfit < count)
        return zcoll_fail(ZCOLL_EINVAL, "buffer %zu of the snapshot has %zu bytes, not %zu", misfit,
                          stored->buffers[misfit].size, buffers[misfit].size);
    copy_all(buffers, stored->buffers, count);
    if (step)
        *step = stored->snapshot.step;
    return ZCOLL_OK;
}

zcoll_status_t zcoll_restore(zcoll_device_t *device, const zcoll_buffer_t *buffers, size_t count,
                             uint64_t *step)
{
    ZCOLL_TRY(check_buffers(device, buffers, count));
    pthread_mutex_lock(&device->snapshot_lock);
    const zcoll_status_t status = restore(device->stored, buffers, count, step);
    pthread_mutex_unlock(&device->snapshot_lock);
    return status;
}

const zcoll_snapshot_t *zcoll_snapshot(zcoll_device_t *device)
{
    if (!device || zcoll_check_process(device) != ZCOLL_OK)
        return NULL;
    pthread_mutex_lock(&device->snapshot_lock);
    const zcoll_stored_t *stored = device->stored;
    pthread_mutex_unlock(&device->snapshot_lock);
    return stored ? &stored->snapshot : NULL;
}

/* ---- Sharing ---- */

/* A rank that was evicted may be at a higher step, but on a path that the job has not taken. So the
 * last generation whose snapshot a member shared counts before its step. */
typedef struct {
    uint64_t standing, step, count;
} offer_t;

static uint64_t standing_of(const zcoll_device_t *device)
{
    const uint64_t least = device->was_member ? ZCOLL_JOBS_OWN : ZCOLL_NEWCOMERS_OWN;
    return device->stored ? MAX(device->standing, least) : ZCOLL_NO_SNAPSHOT;
}

uint64_t zcoll_snapshot_standing(zcoll_device_t *device)
{
    pthread_mutex_lock(&device->snapshot_lock);
    const uint64_t standing = standing_of(device);
    pthread_mutex_unlock(&device->snapshot_lock);
    return standing;
}

typedef struct {
    zcoll_set_t *world;
    double deadline;
    zcoll_options_t options;
    bool lacks_memory;
} sharing_t;

static const zcoll_options_t *time_left(sharing_t *sharing)
{
    sharing->options = (zcoll_options_t){.timeout = fmax(sharing->deadline - zcoll_now(), 1e-3),
                                         .key = "zcoll_regroup"};
    return &sharing->options;
}

static zcoll_status_t give_up(sharing_t *sharing)
{
    sharing->lacks_memory = true;
    zcoll_abort(sharing->world, ZCOLL_ESYSTEM, "it has no memory for the snapshot");
    return zcoll_fail(ZCOLL_ESYSTEM, "out of memory for the snapshot of a regroup");
}

static zcoll_status_t find_newest(sharing_t *sharing, offer_t *offer, int *root)
{
    const int size = zcoll_set_spec(sharing->world).size;
    offer_t *offers = malloc((size_t)size * sizeof *offers);
    if (!offers)
        return give_up(sharing);
    const zcoll_status_t status =
        zcoll_allgather(sharing->world, offer, offers, 3, ZCOLL_U64, time_left(sharing));
    for (int rank = 1; rank < size && status == ZCOLL_OK; rank++)
        if (offers[rank].standing != offers[*root].standing
                ? offers[rank].standing > offers[*root].standing
                : offers[rank].step > offers[*root].step)
            *root = rank;
    if (status == ZCOLL_OK)
        *offer = offers[*root];
    free(offers);
    return status;
}

/* `received` is left NULL on the root, and is to be freed also after a failure. */
static zcoll_status_t spread(sharing_t *sharing, const zcoll_stored_t *own, const offer_t *newest,
                             int root, zcoll_stored_t **received)
{
    const bool is_root = zcoll_rank(sharing->world) == root;
    const size_t count = newest->count;
    zcoll_buffer_t *sizes = count <= MAX_BUFFERS ? calloc(count + 1, sizeof *sizes) : NULL;
    if (!sizes)
        return give_up(sharing);
    for (size_t i = 0; is_root && own && i < count; i++)
        sizes[i].size = own->buffers[i].size;
    const zcoll_status_t status = zcoll_broadcast(sharing->world, sizes, count * sizeof *sizes,
                                                  ZCOLL_U8, root, time_left(sharing));
    if (status == ZCOLL_OK && !is_root)
        own = *received = new_stored(sizes, count);
    free(sizes);
    ZCOLL_TRY(status);
    if (!own)
        return give_up(sharing);
    return zcoll_broadcast(sharing->world, own->bytes, own->size, ZCOLL_U8, root,
                           time_left(sharing));
}

zcoll_status_t zcoll_snapshot_share(zcoll_device_t *device, double deadline, bool *may_retry)
{
    sharing_t sharing = {.world = zcoll_world(device), .deadline = deadline};
    pthread_mutex_lock(&device->snapshot_lock);
    zcoll_stored_t *own = device->stored, *received = NULL;
    offer_t offer = {0};
    if (own)
        offer = (offer_t){standing_of(device), own->snapshot.step, own->snapshot.count};
    int root = 0;
    zcoll_status_t status = find_newest(&sharing, &offer, &root);
    if (status == ZCOLL_OK && offer.standing)
        status = spread(&sharing, own, &offer, root, &received);
    if (status == ZCOLL_OK)
        device->standing = ZCOLL_JOBS_OWN + (uint64_t)zcoll_generation(device);
    if (status == ZCOLL_OK && received) {
        received->snapshot.step = offer.step;
        device->stored = received;
        received = own;
    }
    free(received);
    pthread_mutex_unlock(&device->snapshot_lock);
    *may_retry = !sharing.lacks_memory;
    return status;
}
