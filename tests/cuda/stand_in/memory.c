/* An allocation is a memfd, mapped twice: without access at the address that the program gets, and
 * with it where streams work. */
#include "tests/cuda/stand_in/state.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    pid_t pid;
    int file, gpu;
    ino_t inode;
    size_t size;
} handle_t;

typedef struct allocation {
    struct allocation *next;
    memory_kind_t kind;
    cu_context_t context;
    char *address, *bytes;
    unsigned long long id;
    handle_t handle;
    int opens;
} allocation_t;

static allocation_t *allocations;

static allocation_t *find(const char *address)
{
    allocation_t *allocation = allocations;
    while (allocation &&
           (uintptr_t)address - (uintptr_t)allocation->address >= allocation->handle.size)
        allocation = allocation->next;
    return allocation;
}

memory_kind_t kind_of(const void *address)
{
    const allocation_t *allocation = find(address);
    return allocation ? allocation->kind : PAGEABLE;
}

char *reach(cu_context_t context, const char *address, size_t size, bool by_kernel, bool writes)
{
    const allocation_t *allocation = find(address);
    if (!allocation)
        return by_kernel ? NULL : (char *)address;
    const size_t offset = (size_t)(address - allocation->address);
    const bool everywhere = allocation->kind == PINNED || allocation->kind == MANAGED;
    const bool foreign = !everywhere && allocation->context != context;
    /* Peer access does not cover pools, nor memory that another context has imported. */
    const bool shared =
        allocation->kind == DEVICE_MEMORY && context->reads_peer[allocation->context->gpu];
    if (size > allocation->handle.size - offset || (by_kernel && foreign && !shared))
        return NULL;
    if (writes && allocation->kind == IMPORTED)
        misuse("a peer's memory was written");
    if (foreign || allocation->kind == IMPORTED)
        stand_in_controls.bytes_from_peers += size;
    return allocation->bytes + offset;
}

/* ---- Allocating ---- */

static allocation_t *map(memory_kind_t kind, handle_t handle, int file)
{
    static unsigned long long last_id;
    allocation_t *allocation = new_object(sizeof *allocation);
    char *bytes = mmap(NULL, handle.size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    char *address = kind == PINNED || kind == MANAGED
                        ? bytes
                        : mmap(NULL, handle.size, PROT_NONE, MAP_SHARED, file, 0);
    if (bytes == MAP_FAILED || address == MAP_FAILED)
        misuse("cannot map an allocation");
    *allocation =
        (allocation_t){allocations, kind, current_context(), address, bytes, ++last_id, handle, 1};
    return allocations = allocation;
}

static cu_result_t allocate(cu_address_t *address, size_t size, memory_kind_t kind)
{
    LOCKED_IN_CONTEXT;
    REQUIRE(size > 0, INVALID_VALUE);
    REQUIRE(!stand_in_controls.no_memory, OUT_OF_MEMORY);
    const int file = memfd_create("gpu", MFD_CLOEXEC);
    struct stat status;
    if (file < 0 || ftruncate(file, (off_t)size) != 0 || fstat(file, &status) != 0)
        misuse("cannot make an allocation");
    const handle_t handle = {getpid(), file, current_context()->gpu, status.st_ino, size};
    *address = zcoll_cu_address(map(kind, handle, file)->address);
    return 0;
}

static cu_result_t release(const char *address, bool (*is_right_kind)(memory_kind_t kind))
{
    LOCKED_IN_CONTEXT;
    await_running_work();
    allocation_t *allocation = find(address);
    if (!allocation || allocation->address != address || !is_right_kind(allocation->kind))
        misuse("memory was freed that was not allocated in that way");
    if (--allocation->opens > 0)
        return 0;
    LL_DELETE(allocations, allocation);
    if (allocation->kind == IMPORTED)
        stand_in_controls.ipc_mappings--;
    else
        close(allocation->handle.file);
    if (allocation->address != allocation->bytes)
        munmap(allocation->address, allocation->handle.size);
    munmap(allocation->bytes, allocation->handle.size);
    free(allocation);
    return 0;
}

static bool is_on_device(memory_kind_t kind)
{
    return kind >= DEVICE_MEMORY;
}

static bool is_own_on_device(memory_kind_t kind)
{
    return is_on_device(kind) && kind != IMPORTED;
}

static bool is_pinned(memory_kind_t kind)
{
    return kind == PINNED;
}

static bool is_imported(memory_kind_t kind)
{
    return kind == IMPORTED;
}

cu_result_t cuMemAlloc_v2(cu_address_t *address, size_t size)
{
    return allocate(address, size, DEVICE_MEMORY);
}

cu_result_t cuMemAllocManaged(cu_address_t *address, size_t size, unsigned flags)
{
    REQUIRE(flags == ZCOLL_CU_MEM_ATTACH_GLOBAL, INVALID_VALUE);
    return allocate(address, size, MANAGED);
}

cu_result_t cuMemAllocAsync(cu_address_t *address, size_t size, cu_stream_t stream)
{
    (void)stream;
    return allocate(address, size, POOLED);
}

cu_result_t cuMemHostAlloc(void **pointer, size_t size, unsigned flags)
{
    (void)flags;
    stand_in_controls.pinned_bytes += size;
    cu_address_t address = 0;
    const cu_result_t result = allocate(&address, size, PINNED);
    *pointer = zcoll_cu_pointer(address);
    return result;
}

cu_result_t cuMemFree_v2(cu_address_t address)
{
    return release(zcoll_cu_pointer(address), is_own_on_device);
}

cu_result_t cuMemFreeHost(void *pointer)
{
    return release(pointer, is_pinned);
}

/* ---- Asking ---- */

static void answer(const allocation_t *allocation, unsigned attribute, void *value)
{
    const memory_kind_t kind = allocation->kind;
    switch (attribute) {
    case ZCOLL_CU_POINTER_ATTRIBUTE_CONTEXT:
        *(cu_context_t *)value = kind == POOLED ? NULL : allocation->context;
        break;
    case ZCOLL_CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = is_on_device(kind) ? ZCOLL_CU_MEMORYTYPE_DEVICE
                             : kind == PINNED   ? ZCOLL_CU_MEMORYTYPE_HOST
                                                : 0;
        break;
    case ZCOLL_CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *(unsigned long long *)value = allocation->id;
        break;
    case ZCOLL_CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)value = kind == MANAGED;
        break;
    case ZCOLL_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = allocation->handle.gpu;
        break;
    case ZCOLL_CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        *(unsigned *)value = kind == DEVICE_MEMORY;
        break;
    case ZCOLL_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(cu_address_t *)value = zcoll_cu_address(allocation->address);
        break;
    case ZCOLL_CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)value = allocation->handle.size;
        break;
    default:
        misuse("an attribute was asked for that the stand-in lacks");
    }
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
cu_result_t cuPointerGetAttributes(unsigned count, unsigned *attributes, void **values,
                                   cu_address_t address)
{
    REQUIRE(is_initialised(), NOT_INITIALIZED);
    LOCKED;
    const allocation_t *allocation = find(zcoll_cu_pointer(address));
    for (unsigned i = 0; i < count; i++)
        answer(allocation ? allocation : &(allocation_t){0}, attributes[i], values[i]);
    return 0;
}

/* ---- Copying ---- */

typedef struct {
    char *to;
    const char *from;
    size_t size;
} copy_t;

static bool copy(cu_context_t context, void *data)
{
    const copy_t *order = data;
    pthread_mutex_lock(&big_lock);
    char *to = reach(context, order->to, order->size, false, true);
    const char *from = reach(context, order->from, order->size, false, false);
    pthread_mutex_unlock(&big_lock);
    if (to && from)
        memcpy(to, from, order->size);
    return to && from;
}

cu_result_t cuMemcpyAsync(cu_address_t to, cu_address_t from, size_t size, cu_stream_t stream)
{
    LOCKED_IN_CONTEXT;
    const copy_t order = {zcoll_cu_pointer(to), zcoll_cu_pointer(from), size};
    if (to < from + size && from < to + size)
        misuse("a copy overlaps itself");
    const bool to_device = is_on_device(kind_of(order.to));
    if (kind_of(to_device ? order.from : order.to) == PINNED)
        *(to_device ? &stand_in_controls.bytes_to_device : &stand_in_controls.bytes_to_host) +=
            size;
    return enqueue(stream, copy, &order, sizeof order);
}

/* ---- Between processes ---- */

cu_result_t cuIpcGetMemHandle(cu_ipc_handle_t *handle, cu_address_t address)
{
    LOCKED_IN_CONTEXT;
    const allocation_t *allocation = find(zcoll_cu_pointer(address));
    REQUIRE(allocation && allocation->kind == DEVICE_MEMORY &&
                allocation->address == zcoll_cu_pointer(address),
            INVALID_VALUE);
    REQUIRE(!stand_in_controls.no_ipc_export, MAP_FAILED);
    *handle = (cu_ipc_handle_t){0};
    memcpy(handle, &allocation->handle, sizeof allocation->handle);
    return 0;
}

static allocation_t *find_imported(const handle_t *handle)
{
    allocation_t *allocation;
    LL_FOREACH(allocations, allocation) {
        if (allocation->context == current_context() && allocation->handle.inode == handle->inode)
            break;
    }
    return allocation;
}

cu_result_t cuIpcOpenMemHandle_v2(cu_address_t *address, cu_ipc_handle_t bytes, unsigned flags)
{
    LOCKED_IN_CONTEXT;
    handle_t handle;
    memcpy(&handle, &bytes, sizeof handle);
    REQUIRE(flags == ZCOLL_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, INVALID_VALUE);
    REQUIRE(handle.pid != getpid(), INVALID_CONTEXT);
    REQUIRE(!stand_in_controls.no_ipc_import, MAP_FAILED);
    REQUIRE(handle.gpu == current_context()->gpu || !stand_in_controls.no_peer_access,
            PEER_ACCESS_UNSUPPORTED);
    allocation_t *allocation = find_imported(&handle);
    if (allocation) {
        allocation->opens++;
    } else {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.file);
        const int file = open(path, O_RDWR | O_CLOEXEC);
        REQUIRE(file >= 0, INVALID_HANDLE);
        struct stat status;
        if (fstat(file, &status) == 0 && status.st_ino == handle.inode)
            allocation = map(IMPORTED, handle, file);
        close(file);
        REQUIRE(allocation, INVALID_HANDLE);
        stand_in_controls.ipc_mappings++;
    }
    stand_in_controls.ipc_opens++;
    *address = zcoll_cu_address(allocation->address);
    return 0;
}

cu_result_t cuIpcCloseMemHandle(cu_address_t address)
{
    return release(zcoll_cu_pointer(address), is_imported);
}

char *stand_in_reach(cu_context_t context, const char *address, size_t size)
{
    LOCKED;
    char *bytes = reach(context, address, size, true, false);
    if (!bytes)
        misuse("NCCL was given memory that its GPU cannot reach");
    return bytes;
}
