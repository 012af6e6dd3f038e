/* One collective call: its arguments in the library's terms, and the memory that it holds. */
#ifndef ZCOLL_PYTHON_CALL_H
#define ZCOLL_PYTHON_CALL_H

#include "arguments.h"
#include "device.h"
#include "views.h"

typedef struct call call_t;

typedef struct {
    signature_t signature;
    /* Open the arrays and check their lengths, which the library cannot see. */
    bool (*prepare)(call_t *call, PyObject *const *values);
    /* Runs without the GIL. */
    zcoll_status_t (*run)(call_t *call);
    /* What a successful call returns; NULL for None. */
    PyObject *(*result)(const call_t *call);
} collective_t;

struct call {
    const collective_t *collective;
    zcoll_set_t *set;
    zcoll_options_t options;
    const void *send;
    void *recv;
    size_t count;
    item_t item;
    bool on_gpu;
    zcoll_op_t op;
    int peer, size;
    uint64_t tag;
    size_t *counts, *recv_counts;
    zcoll_tensor_t *tensors;
    size_t tensor_count;
    void *discovered;
    int *subdiv_offsets;

    view_t *views; /* `pair`, unless a list needs more */
    size_t view_count;
    view_t pair[2];
};

PyObject *call_perform(const collective_t *collective, set_t *set, PyObject *const *args,
                       Py_ssize_t count, PyObject *keywords);

/* Open the next view. All of a call's arrays must hold one type. */
const view_t *call_open(call_t *call, PyObject *array, bool written);

/* Copy packed outputs back. Does not need the GIL. */
void call_unpack(const call_t *call);
PyObject *call_result(const call_t *call);
void call_release(call_t *call);

#endif
