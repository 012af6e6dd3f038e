/* zcoll.Request. */
#ifndef ZCOLL_PYTHON_REQUEST_H
#define ZCOLL_PYTHON_REQUEST_H

#include "call.h"

/* An asynchronous call. It outlives its Request if that is dropped before the call is done. */
struct pending {
    pending_t *prev, *next; /* in one of the device's lists; prev is NULL once that has closed */
    PyObject *owner;        /* the Request; borrowed */
    zcoll_request_t *handle;
    bool settled; /* the arrays are released, and the outcome is kept below */
    zcoll_status_t status;
    PyObject *outcome; /* the result, or the text of the failure */
    call_t call;
};

/* The caller must fill (*pending)->call. */
PyObject *request_new(device_t *device, pending_t **pending);

/* Cancel what is not done, and give up all handles, before the device is destroyed. */
void requests_end_all(device_t *device);

#endif
