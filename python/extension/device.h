/* zcoll.Device and zcoll.ProcessSet. */
#ifndef ZCOLL_PYTHON_DEVICE_H
#define ZCOLL_PYTHON_DEVICE_H

#include "guarded.h"

typedef struct set set_t;
typedef struct pending pending_t;

typedef struct {
    guarded_t guarded;
    bool snapshot_claimed;
    set_t **initial_sets; /* borrowed, by id: a set owns its device, and clears its place here */
    int initial_count;
    pending_t *requests, *abandoned;
} device_t;

struct set {
    PyObject ob_base;
    device_t *device;
    zcoll_set_t *handle;
    int initial_id; /* -1 for one from new_set() */
};

/* Between the two, the handles of the device and of its sets and requests stay valid. */
static inline bool device_enter(device_t *device)
{
    return guarded_enter(&device->guarded);
}

static inline void device_leave(device_t *device)
{
    guarded_leave(&device->guarded);
}

/* Make the library's device from the keywords of Device() and the environment. */
bool device_configure(device_t *device, PyObject *args, PyObject *keywords);

PyObject *set_wrap(device_t *device, zcoll_set_t *handle, int initial_id);

#endif
