/* The memory of a buffer, DLPack object or CUDA array, as the library needs it: flat, in row-major
 * order. */
#ifndef ZCOLL_PYTHON_VIEWS_H
#define ZCOLL_PYTHON_VIEWS_H

#include "dlpack.h"
#include "module.h"

/* How an item of the array travels: a complex number as two floats, and any other item for which
 * the library has no type as its bytes. */
typedef struct {
    zcoll_type_t type;
    size_t parts;
    bool opaque;
} item_t;

/* Must not move while it is open: a buffer's shape may point into it. */
typedef struct {
    char *data;
    size_t count; /* in elements of item.type */
    item_t item;
    bool written;
    bool may_be_on_gpu; /* set before opening; else such an array is refused */
    bool on_gpu;
    void *stream; /* there, whose earlier work makes the data */

    char *strided; /* the object's own memory, if `data` is a packed copy */
    int ndim;
    const int64_t *shape, *strides;
    int64_t *kept_layout; /* holds both, if the object is strided */
    int64_t stride_unit, item_size;

    Py_buffer buffer;
    dl_versioned_t *versioned;
    dl_legacy_t *legacy;
    PyObject *owner; /* of a CUDA array */
} view_t;

bool views_init(void);

/* For the readers of each protocol. A code is DLPack's, or -1. */
item_t item_of(int dl_code, int64_t size);
bool view_lay_out(view_t *view, bool read_only);

/* Open a zeroed view, which must be closed even if this fails. */
bool view_open(view_t *view, PyObject *object, bool written);
void view_close(view_t *view);

/* Copy a strided object to `data`, or back if it is written. Neither needs the GIL. */
void view_pack(const view_t *view);
void view_unpack(const view_t *view);

#endif
