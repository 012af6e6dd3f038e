/* Kinds of memory besides the ordinary one. Part of <zcoll.h>; include that. */
#ifndef ZCOLL_MEMORY_H
#define ZCOLL_MEMORY_H

#include "../zcoll.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `size` bytes, zeroed and aligned to 64, for any use; they belong to no device. A large
 * collective on one host skips its copies when all its ranks pass buffers from here, whole or in
 * part. Otherwise they act as ordinary memory.
 *
 * A forked child gets its own copy, which fork() takes the time and memory to make at once; see
 * docs/collectives.md. ZCOLL_ESYSTEM if there is no such memory. */
ZCOLL_API zcoll_status_t zcoll_alloc(void **buffer, size_t size);

/* Accepts NULL. ZCOLL_EINVAL for what zcoll_alloc() did not give, or what is free already. */
ZCOLL_API zcoll_status_t zcoll_free(void *buffer);

/* Whether calls take this address for CUDA device or managed memory. */
ZCOLL_API bool zcoll_on_gpu(const void *pointer);

#ifdef __cplusplus
}
#endif

#endif
