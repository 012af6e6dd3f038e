/* zcoll.Device and zcoll.ProcessSet. */
#ifndef ZCOLL_PYTHON_DEVICE_H
#define ZCOLL_PYTHON_DEVICE_H

#include "module.h"

#include <stdatomic.h>

typedef struct set set_t;
typedef struct pending pending_t;

/* The GIL guards everything but `closed`. */
typedef struct {
    PyObject ob_base;
    zcoll_device_t *handle; /* NULL once it is destroyed */
    atomic_bool closed;
    int users; /* calls in progress; once the device is closed, the last one destroys it */
    bool snapshot_claimed;
    pid_t pid;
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
bool device_enter(device_t *device);
void device_leave(device_t *device);

/* Make the library's device from the keywords of Device() and the environment. */
bool device_configure(device_t *device, PyObject *args, PyObject *keywords);
bool device_interrupted(void *device);

PyObject *set_wrap(device_t *device, zcoll_set_t *handle, int initial_id);

#endif
