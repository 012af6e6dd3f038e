/* The barrier of the chief and the workers. */
#include "actors/device/device.h"

zcoll_status_t zcoll_wait_for_workers(zcoll_device_t *device, const zcoll_options_t *options)
{
    if (device && strcmp(device->member.role, zcoll_role_name(ZCOLL_EVALUATOR)) == 0)
        return zcoll_fail(ZCOLL_EINVAL, "the evaluator takes no part in the workers' barrier");
    return zcoll_barrier(zcoll_world(device), options);
}
