#include "collectives/cuda/ipc.h"

#include <sys/random.h>
#include <unistd.h>

enum { MAX_EXPORTS = 1024 };

struct zcoll_mapping {
    struct zcoll_mapping *next;
    const zcoll_gpu_t *gpu;
    zcoll_export_t exported;
    cu_address_t address;
    int users;
};

typedef struct export
{
    struct export *prev, *next;
    cu_address_t base;
    unsigned long long id;
    cu_ipc_handle_t handle;
}
export_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static export_t *exports; /* the one that has gone unchecked for longest comes first */
static size_t export_count;
static uint64_t epoch, this_process;
static zcoll_mapping_t *mappings;

static void name_process(void)
{
    if (getentropy(&this_process, sizeof this_process) != 0)
        this_process = zcoll_hash(&(double){zcoll_now()}, sizeof(double), (uint64_t)getpid());
}

uint64_t zcoll_ipc_process(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, name_process);
    return this_process;
}

/* ---- The owner ---- */

static void check_exports(size_t count)
{
    for (; count > 0 && exports; count--) {
        export_t *export = exports;
        zcoll_allocation_t now;
        DL_DELETE(exports, export);
        if (export_count < MAX_EXPORTS &&
            zcoll_find_allocation(zcoll_cu_pointer(export->base), &now) && now.id == export->id) {
            DL_APPEND(exports, export);
        } else {
            free(export);
            export_count--;
            epoch++;
        }
    }
}

static export_t *add_export(const zcoll_allocation_t *allocation, cu_result_t *result)
{
    /* The new allocation may lie where an old one did, whose mapping must then go first. */
    check_exports(export_count);
    export_t *export = calloc(1, sizeof *export);
    *result = export ? zcoll_cu.cuIpcGetMemHandle(&export->handle, allocation->base)
                     : ZCOLL_CUDA_ERROR_OUT_OF_MEMORY;
    if (*result) {
        free(export);
        return NULL;
    }
    export->base = allocation->base;
    export->id = allocation->id;
    DL_APPEND(exports, export);
    export_count++;
    return export;
}

cu_result_t zcoll_ipc_export(const zcoll_allocation_t *allocation, zcoll_export_t *exported)
{
    export_t *export;
    cu_result_t result = 0;
    pthread_mutex_lock(&lock);
    check_exports(1);
    DL_SEARCH_SCALAR(exports, export, id, allocation->id);
    if (export || (export = add_export(allocation, &result)))
        *exported = (zcoll_export_t){zcoll_ipc_process(), epoch, allocation->id, allocation->size,
                                     export->handle};
    pthread_mutex_unlock(&lock);
    return result;
}

/* ---- Its peers ---- */

static void unmap(zcoll_mapping_t *mapping)
{
    /* A context that was reset has closed it already. */
    unsigned long long id;
    if (zcoll_cu.cuCtxGetId(mapping->gpu->context, &id) == 0 && id == mapping->gpu->id) {
        ZCOLL_VISIT(visit, mapping->gpu);
        if (!visit.result)
            zcoll_cu.cuIpcCloseMemHandle(mapping->address);
    }
    free(mapping);
}

static void unmap_older(uint64_t process, uint64_t than_epoch)
{
    for (zcoll_mapping_t **place = &mappings, *mapping; (mapping = *place);) {
        if (mapping->users || mapping->exported.process != process ||
            mapping->exported.epoch >= than_epoch) {
            place = &mapping->next;
        } else {
            *place = mapping->next;
            unmap(mapping);
        }
    }
}

static zcoll_mapping_t *add_mapping(const zcoll_gpu_t *gpu, const zcoll_export_t *exported,
                                    cu_result_t *result)
{
    zcoll_mapping_t *mapping = malloc(sizeof *mapping);
    cu_address_t address;
    *result = mapping ? zcoll_cu.cuIpcOpenMemHandle_v2(&address, exported->handle,
                                                       ZCOLL_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
                      : ZCOLL_CUDA_ERROR_OUT_OF_MEMORY;
    if (*result) {
        free(mapping);
        return NULL;
    }
    *mapping = (zcoll_mapping_t){mappings, gpu, *exported, address, 0};
    return mappings = mapping;
}

cu_result_t zcoll_ipc_map(zcoll_mapping_t **mapping, const zcoll_gpu_t *gpu,
                          const zcoll_export_t *exported)
{
    zcoll_mapping_t *found;
    cu_result_t result = 0;
    pthread_mutex_lock(&lock);
    LL_FOREACH(mappings, found) {
        if (found->gpu == gpu && found->exported.process == exported->process &&
            found->exported.id == exported->id) {
            found->exported.epoch = exported->epoch;
            break;
        }
    }
    unmap_older(exported->process, exported->epoch);
    if (found || (found = add_mapping(gpu, exported, &result)))
        found->users++;
    pthread_mutex_unlock(&lock);
    *mapping = found;
    return result;
}

const char *zcoll_ipc_start(const zcoll_mapping_t *mapping)
{
    return zcoll_cu_pointer(mapping->address);
}

void zcoll_ipc_release(zcoll_mapping_t *mapping)
{
    pthread_mutex_lock(&lock);
    mapping->users--;
    pthread_mutex_unlock(&lock);
}

void zcoll_ipc_forget(uint64_t process)
{
    pthread_mutex_lock(&lock);
    unmap_older(process, UINT64_MAX);
    pthread_mutex_unlock(&lock);
}
