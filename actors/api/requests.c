/* Starting calls and waiting for them. A blocking call is a start and a wait. */
#include "actors/device/device.h"
#include "support/bell.h"

#include <errno.h>
#include <unistd.h>

static zcoll_status_t refuse_outsider(const zcoll_set_t *set, const zcoll_order_t *order)
{
    const char *name = zcoll_traits[order->collective].name;
    if (!set)
        return zcoll_fail(ZCOLL_EINVAL, "%s: the set is NULL", name);
    if (set->outlived)
        return zcoll_fail(ZCOLL_EABORTED,
                          "%s: the set ended with generation %d; after zcoll_regroup, ask for "
                          "zcoll_world() again and add other sets again",
                          name, set->generation);
    if (set->members.self < 0)
        return zcoll_fail(ZCOLL_EINVAL, "%s: rank %d is not in the set", name,
                          zcoll_world(set->device)->members.self);
    return zcoll_fail(ZCOLL_EINVAL, "%s: the set is not registered; it was removed, or never added",
                      name);
}

/* After so many checks that could return, GCC would take the rest for rarely run. */
__attribute__((hot)) zcoll_status_t zcoll_call(zcoll_set_t *set, const zcoll_order_t *order,
                                               const zcoll_options_t *options)
{
    zcoll_request_t **handle = options ? options->request : NULL, *request = NULL;
    if (handle)
        *handle = NULL;
    if (!set || set->members.self < 0)
        return refuse_outsider(set, order);
    zcoll_device_t *device = set->device;
    ZCOLL_TRY(zcoll_check_process(device));
    zcoll_args_t args;
    ZCOLL_TRY(zcoll_args_init(&args, order, &set->members, options));
    if (handle && !(request = malloc(sizeof *request))) {
        zcoll_args_free(&args);
        return zcoll_out_of_memory();
    }
    zcoll_outcome_t own, *outcome = request ? &request->outcome : &own;
    outcome->bell = -1;
    atomic_init(&outcome->done, false);

    zcoll_driver_enter(&device->driver);
    if (!set->group) {
        zcoll_driver_leave(&device->driver);
        zcoll_args_free(&args);
        free(request);
        return refuse_outsider(set, order);
    }
    zcoll_driver_start(&device->driver, set->group,
                       atomic_load_explicit(&set->channel, memory_order_relaxed), &args, !request,
                       outcome);
    if (request) {
        request->device = device;
        DL_APPEND(device->requests, request);
        *handle = request;
    } else if (outcome->call) {
        zcoll_driver_wait(&device->driver, outcome);
    }
    zcoll_driver_leave(&device->driver);
    return request ? ZCOLL_OK : zcoll_result_of(&outcome->cause);
}

static bool is_done(const zcoll_request_t *request)
{
    return atomic_load_explicit(&request->outcome.done, memory_order_acquire);
}

static bool is_usable(const zcoll_request_t *request)
{
    return request ? zcoll_check_process(request->device) == ZCOLL_OK
                   : zcoll_fail(false, "the request is NULL");
}

bool zcoll_request_test(zcoll_request_t *request)
{
    if (!is_usable(request))
        return true;
    if (!is_done(request))
        zcoll_driver_nudge(&request->device->driver);
    return is_done(request);
}

zcoll_status_t zcoll_request_wait(zcoll_request_t *request)
{
    if (!is_usable(request))
        return ZCOLL_EINVAL;
    if (!is_done(request)) {
        zcoll_driver_t *driver = &request->device->driver;
        zcoll_driver_enter(driver);
        zcoll_driver_wait(driver, &request->outcome);
        zcoll_driver_leave(driver);
    }
    return zcoll_result_of(&request->outcome.cause);
}

void zcoll_request_cancel(zcoll_request_t *request)
{
    if (!is_usable(request) || is_done(request))
        return;
    zcoll_driver_t *driver = &request->device->driver;
    zcoll_driver_enter(driver);
    zcoll_engine_cancel(driver->engine, &request->outcome, "cancelled");
    zcoll_driver_leave(driver);
}

int zcoll_request_fd(zcoll_request_t *request)
{
    if (!is_usable(request))
        return -1;
    zcoll_outcome_t *outcome = &request->outcome;
    zcoll_driver_enter(&request->device->driver);
    if (outcome->bell < 0 && (outcome->bell = zcoll_bell_new()) < 0)
        zcoll_error_set("cannot make a descriptor: %s", strerror(errno));
    const int bell = outcome->bell;
    if (bell >= 0 && is_done(request))
        zcoll_bell_ring(bell);
    zcoll_driver_leave(&request->device->driver);
    if (!is_done(request))
        zcoll_driver_summon(&request->device->driver);
    return bell;
}

static void free_request(zcoll_request_t *request)
{
    if (request->outcome.bell >= 0)
        close(request->outcome.bell);
    free(request);
}

void zcoll_request_destroy(zcoll_request_t **handle)
{
    zcoll_request_t *request = handle ? *handle : NULL;
    if (!request)
        return;
    *handle = NULL;
    if (!is_usable(request))
        return;
    zcoll_device_t *device = request->device;
    zcoll_driver_enter(&device->driver);
    zcoll_engine_cancel(device->driver.engine, &request->outcome, "cancelled");
    DL_DELETE(device->requests, request);
    zcoll_driver_leave(&device->driver);
    free_request(request);
}

void zcoll_requests_free_all(zcoll_device_t *device)
{
    zcoll_request_t *request, *later;
    DL_FOREACH_SAFE(device->requests, request, later)
        free_request(request);
}
