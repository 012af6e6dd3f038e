#include "collectives/cuda/driver.h"

#include "collectives/cuda/lane.h"

#include <dlfcn.h>
#include <link.h>

zcoll_cu_driver_t zcoll_cu;

/* ---- Noticing the driver ---- */

/* The last library that was there when ours began; any that is opened later comes after it. */
static struct link_map *last_at_start;

/* The loader's count of libraries added, when the driver was last not among them. */
static unsigned long long absent_at;

/* Held while we hold the loader's lock, which a child that was forked just then would never get. */
static pthread_mutex_t walking = PTHREAD_MUTEX_INITIALIZER;

static void begin_walk(void)
{
    pthread_mutex_lock(&walking);
}

static void end_walk(void)
{
    pthread_mutex_unlock(&walking);
}

static bool is_driver(const char *path)
{
    const char *slash = strrchr(path, '/');
    return strncmp(slash ? slash + 1 : path, "libcuda.so", strlen("libcuda.so")) == 0;
}

static int find_last(struct dl_phdr_info *library, size_t size, void *last)
{
    (void)size;
    *(const char **)last = library->dlpi_name;
    return is_driver(library->dlpi_name);
}

/* The handle is kept, so that the entry outlives any dlclose(). */
__attribute__((constructor)) static void remember_last_library(void)
{
    const char *name = NULL;
    void *last = dl_iterate_phdr(find_last, &name) ? NULL : dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (!last || dlinfo(last, RTLD_DI_LINKMAP, &last_at_start) != 0)
        (void)dlerror();
    pthread_atfork(begin_walk, end_walk, end_walk);
}

static int find_driver(struct dl_phdr_info *library, size_t size, void *added)
{
    (void)size;
    *(unsigned long long *)added = library->dlpi_adds;
    if (library->dlpi_adds == absent_at)
        return -1;
    return is_driver(library->dlpi_name);
}

static void *function_of(void *library, const char *name)
{
    void *function = dlsym(library, name);
    if (!function)
        zcoll_cu.missing = name;
    return function;
}

static void adopt_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return;
#define FIND(name, ...) zcoll_cu.name = function_of(library, #name);
    ZCOLL_CU_FUNCTIONS(FIND)
    if (zcoll_cu.cuPointerGetAttributes)
        zcoll_device_memory = &zcoll_cuda_memory;
}

void zcoll_cuda_notice(void)
{
    if ((last_at_start && !__atomic_load_n(&last_at_start->l_next, __ATOMIC_RELAXED)) ||
        zcoll_device_memory)
        return;
    unsigned long long added = 0;
    begin_walk();
    const bool found = dl_iterate_phdr(find_driver, &added) > 0;
    if (!found)
        absent_at = added;
    end_walk();
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (found)
        pthread_once(&once, adopt_driver);
}

/* ---- Asking it ---- */

const char *zcoll_cu_error_name(cu_result_t result)
{
    const char *name = NULL;
    return zcoll_cu.cuGetErrorName(result, &name) == 0 ? name : "an unknown CUDA error";
}

/* A driver that nobody has initialised, as in a forked child, answers with an error. */
bool zcoll_cuda_owns(const void *pointer)
{
    unsigned attributes[] = {ZCOLL_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                             ZCOLL_CU_POINTER_ATTRIBUTE_IS_MANAGED};
    unsigned type = 0, managed = 0;
    return pointer &&
           zcoll_cu.cuPointerGetAttributes(2, attributes, (void *[]){&type, &managed},
                                           zcoll_cu_address(pointer)) == 0 &&
           (type == ZCOLL_CU_MEMORYTYPE_DEVICE || managed);
}

bool zcoll_on_gpu(const void *pointer)
{
    zcoll_cuda_notice();
    return zcoll_device_memory == &zcoll_cuda_memory && zcoll_cuda_owns(pointer);
}

bool zcoll_find_allocation(const void *pointer, zcoll_allocation_t *allocation)
{
    *allocation = (zcoll_allocation_t){0};
    unsigned attributes[] = {ZCOLL_CU_POINTER_ATTRIBUTE_CONTEXT,
                             ZCOLL_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                             ZCOLL_CU_POINTER_ATTRIBUTE_IS_MANAGED,
                             ZCOLL_CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                             ZCOLL_CU_POINTER_ATTRIBUTE_BUFFER_ID,
                             ZCOLL_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                             ZCOLL_CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *values[] = {&allocation->context,    &allocation->ordinal, &allocation->managed,
                      &allocation->exportable, &allocation->id,      &allocation->base,
                      &allocation->size};
    return zcoll_cuda_owns(pointer) &&
           zcoll_cu.cuPointerGetAttributes(ZCOLL_COUNT(attributes), attributes, values,
                                           zcoll_cu_address(pointer)) == 0;
}
