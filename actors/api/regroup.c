/* zcoll_regroup: a new generation from the broker, then the newest snapshot from a member. */
#include "actors/device/device.h"

static const double DEFAULT_PATIENCE = 300; /* seconds */

static zcoll_status_t regroup(zcoll_device_t *device, double seconds)
{
    const double deadline = zcoll_now() + seconds;
    const unsigned interruptions = device->driver.interruptions;
    for (;;) {
        const int before = device->driver.generation;
        zcoll_record_t record = zcoll_record_new("regroup");
        zcoll_record_add_number(&record, "standing", zcoll_snapshot_standing(device));
        zcoll_answer_t answer;
        const zcoll_status_t asked = zcoll_questions_ask(
            &device->questions, &device->host, &device->driver, &record, deadline, &answer);
        if (asked == ZCOLL_ETIMEDOUT && zcoll_now() >= deadline)
            return zcoll_fail(asked, "zcoll_regroup gave up after %g s; %s", seconds,
                              zcoll_last_error());
        if (asked != ZCOLL_OK)
            return zcoll_fail(asked, "zcoll_regroup failed: %s", zcoll_last_error());
        if (device->driver.generation == before)
            return zcoll_out_of_memory();

        /* A rank that is lost meanwhile costs another round, not this call. */
        bool may_retry;
        const zcoll_status_t shared = zcoll_snapshot_share(device, deadline, &may_retry);
        if (shared == ZCOLL_OK || !may_retry || zcoll_now() >= deadline ||
            device->driver.interruptions != interruptions)
            return shared;
    }
}

zcoll_status_t zcoll_regroup(zcoll_device_t *device, const zcoll_options_t *options)
{
    if (!device)
        return zcoll_fail(ZCOLL_EINVAL, "the device is NULL");
    ZCOLL_TRY(zcoll_check_process(device));
    const double timeout = options ? options->timeout : 0;
    ZCOLL_TRY(zcoll_check_timeout(timeout));
    if (options && options->request)
        return zcoll_fail(ZCOLL_EINVAL, "zcoll_regroup cannot be asynchronous");
    if (atomic_exchange(&device->regrouping, true))
        return zcoll_fail(ZCOLL_EINVAL, "another thread is in zcoll_regroup for this device");

    const double started = zcoll_now();
    zcoll_status_t status;
    do
        status = regroup(device, timeout > 0 ? timeout : DEFAULT_PATIENCE);
    while (status == ZCOLL_ETIMEDOUT && timeout == 0 && device->is_waiting_well);
    if (status != ZCOLL_OK) {
        zcoll_record_t record = zcoll_record_new("withdraw");
        device->host.tell_broker(device->host.context, &record);
    }
    const zcoll_cause_t cause = zcoll_last_cause(status);
    zcoll_trace_span(device->trace, "regroup", started, status ? &cause : NULL);
    device->regrouping = false;
    return status;
}

int zcoll_generation(const zcoll_device_t *device)
{
    return device ? device->driver.generation : -1;
}
