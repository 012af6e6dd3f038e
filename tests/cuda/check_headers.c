/* zcoll declares what it uses of CUDA and NCCL itself. Where the toolkit exists, this compiles only
 * if those declarations are right, and links only if the driver exports those names. */
#include <cuda.h>
#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

#include "collectives/cuda/nccl_api.h"
#include "tests/cuda/api.h"

#define SAME_VALUE(name, value) _Static_assert((name) == (value), #name);
#define SAME_TYPE(name, ...)                                                                       \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), unsigned(__VA_ARGS__)), #name);

ZCOLL_CU_CONSTANTS(SAME_VALUE)
TEST_CU_CONSTANTS(SAME_VALUE)
ZCOLL_CU_FUNCTIONS(SAME_TYPE)
TEST_CU_FUNCTIONS(SAME_TYPE)
_Static_assert(sizeof(cu_ipc_handle_t) == 64 && sizeof(cu_uuid_t) == 16, "structs");

#ifdef NCCL_VERSION_CODE
#define SAME_PLACE(field)                                                                          \
    _Static_assert(offsetof(nccl_config_t, field) == offsetof(ncclConfig_t, field), #field)

ZCOLL_NCCL_CONSTANTS(SAME_VALUE)
ZCOLL_NCCL_FUNCTIONS(SAME_TYPE)
_Static_assert(sizeof(nccl_id_t) == 128, "an id");
_Static_assert(__builtin_types_compatible_p(__typeof__(ncclGetErrorString), nccl_error_string_t),
               "ncclGetErrorString");
SAME_PLACE(magic);
SAME_PLACE(version);
SAME_PLACE(blocking);
SAME_PLACE(cgaClusterSize);
SAME_PLACE(minCTAs);
SAME_PLACE(maxCTAs);
SAME_PLACE(netName);
#endif

#define ADDRESS(name, ...) (void (*)(void))(name),
void (*const needed[])(void) = {ZCOLL_CU_FUNCTIONS(ADDRESS) TEST_CU_FUNCTIONS(ADDRESS)};
