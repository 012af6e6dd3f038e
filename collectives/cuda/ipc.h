/* Allocations of one process, mapped into another. Mapping is slow, so mappings are kept from call
 * to call, until their owner says that it has freed something. */
#pragma once

#include "collectives/cuda/gpu.h"

typedef struct {
    uint64_t process;
    uint64_t epoch; /* grows when that process finds that an exported allocation is gone */
    uint64_t id, size;
    cu_ipc_handle_t handle;
} zcoll_export_t;

typedef struct zcoll_mapping zcoll_mapping_t;

/* Random, since a pid means nothing across containers. */
uint64_t zcoll_ipc_process(void);

/* During a visit. */
cu_result_t zcoll_ipc_export(const zcoll_allocation_t *allocation, zcoll_export_t *exported);
cu_result_t zcoll_ipc_map(zcoll_mapping_t **mapping, const zcoll_gpu_t *gpu,
                          const zcoll_export_t *exported);

const char *zcoll_ipc_start(const zcoll_mapping_t *mapping);

/* No work that reads it may be left. */
void zcoll_ipc_release(zcoll_mapping_t *mapping);

/* Close the mappings of that process which no call is using. */
void zcoll_ipc_forget(uint64_t process);
