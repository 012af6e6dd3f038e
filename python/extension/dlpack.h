/* The parts of the DLPack 1.x ABI that a consumer reads. */
#ifndef ZCOLL_PYTHON_DLPACK_H
#define ZCOLL_PYTHON_DLPACK_H

#include <stdint.h>

enum { DL_MAJOR = 1 };
enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_COMPLEX = 5, DL_BOOL = 6 };
enum { DL_READ_ONLY = 1, DL_COPIED = 2 };

typedef struct {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* in elements; NULL strides are row-major */
    uint64_t byte_offset;
} dl_tensor_t;

/* In a capsule named "dltensor". */
typedef struct dl_legacy {
    dl_tensor_t tensor;
    void *owner;
    void (*release)(struct dl_legacy *self);
} dl_legacy_t;

/* In a capsule named "dltensor_versioned". */
typedef struct dl_versioned {
    uint32_t major, minor;
    void *owner;
    void (*release)(struct dl_versioned *self);
    uint64_t flags;
    dl_tensor_t tensor;
} dl_versioned_t;

/* What a type's __dlpack_c_exchange_api__ points to. */
typedef struct {
    uint32_t major, minor;
    void *older_api, *allocator;
    int (*export_tensor)(void *object, dl_versioned_t **tensor);
    void *import_tensor, *lend_tensor;
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} dl_exchange_t;

#endif
