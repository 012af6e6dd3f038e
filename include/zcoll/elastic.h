/* Going on after a failure, with the ranks that are left or new. Part of <zcoll.h>; include that.
 */
#ifndef ZCOLL_ELASTIC_H
#define ZCOLL_ELASTIC_H

#include "../zcoll.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Form the job's next generation, with the ranks that are left in their old order and newcomers
 * after them; then ask for zcoll_world() again. Entering fails every set on every rank, so all
 * come. It waits for each rank that is neither gone nor silent, for the job's minimum size, and for
 * a majority of the last generation unless all the absent are known to have exited. Of the options
 * only the timeout counts; 0 is 300 s, but none while it waits for room or for ranks that are at
 * work.
 *
 * The old handles stay valid, but are no longer registered: calls on them fail, and they can be
 * added again. On success every member holds the newest snapshot of the last generation's members;
 * a newcomer's counts only if they have none. After a failure it may be called again. */
ZCOLL_API zcoll_status_t zcoll_regroup(zcoll_device_t *device, const zcoll_options_t *options);

/* 0 at first, and higher after each regroup; the same on every member. */
ZCOLL_API int zcoll_generation(const zcoll_device_t *device);

/* ---- Snapshots: the state that outlives a failure. They are in host memory. ---- */

typedef struct {
    void *data;
    size_t size; /* bytes */
} zcoll_buffer_t;

/* Copy the buffers as they are after `step` steps, in place of the device's last snapshot. This
 * involves no other rank. After a failure the last snapshot stands. */
ZCOLL_API zcoll_status_t zcoll_commit(zcoll_device_t *device, const zcoll_buffer_t *buffers,
                                      size_t count, uint64_t step);

/* Copy the snapshot back. ZCOLL_EINVAL, with nothing written, if there is none or its buffers have
 * other sizes. */
ZCOLL_API zcoll_status_t zcoll_restore(zcoll_device_t *device, const zcoll_buffer_t *buffers,
                                       size_t count, uint64_t *step);

typedef struct {
    uint64_t step;
    size_t count;
    const zcoll_buffer_t *buffers;
} zcoll_snapshot_t;

/* For state whose size varies: the snapshot itself, to read until the next commit or regroup.
 * NULL if there is none. */
ZCOLL_API const zcoll_snapshot_t *zcoll_snapshot(zcoll_device_t *device);

#ifdef __cplusplus
}
#endif

#endif
