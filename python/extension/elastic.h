/* The methods of zcoll.Device for going on after a failure. */
#ifndef ZCOLL_PYTHON_ELASTIC_H
#define ZCOLL_PYTHON_ELASTIC_H

#include "device.h"

PyObject *device_regroup(device_t *device, PyObject *args, PyObject *keywords);
PyObject *device_generation(device_t *device, void *closure);
PyObject *device_commit(device_t *device, PyObject *args, PyObject *keywords);
PyObject *device_restore(device_t *device, PyObject *arrays);
PyObject *device_snapshot(device_t *device, PyObject *nothing);

#endif
