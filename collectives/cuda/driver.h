/* The CUDA driver, if the program has loaded it. zcoll neither loads nor initialises it. */
#pragma once

#include "collectives/cuda/driver_api.h"

#include <stdbool.h>

typedef struct {
    ZCOLL_CU_FUNCTIONS(ZCOLL_CU_POINTER)
    const char *missing; /* a function that this driver lacks, or NULL */
} zcoll_cu_driver_t;

extern zcoll_cu_driver_t zcoll_cu;

/* Sets zcoll_device_memory once the driver is in the process. Until then it costs one load, or a
 * look at the loader's counter in a program that has opened libraries at run time. */
void zcoll_cuda_notice(void);

/* Lives for ever. */
const char *zcoll_cu_error_name(cu_result_t result);

/* What the driver knows of an address. */
typedef struct {
    cu_context_t context; /* NULL for memory from a pool, or mapped by hand */
    int ordinal;
    unsigned managed, exportable;
    unsigned long long id; /* of the allocation; never used again in this process */
    cu_address_t base;
    size_t size;
} zcoll_allocation_t;

bool zcoll_cuda_owns(const void *pointer);

/* False unless it is on a GPU. */
bool zcoll_find_allocation(const void *pointer, zcoll_allocation_t *allocation);
