/* Each rank costs a broker or a launcher descriptors, and the usual soft limit is only 1,024. */
#pragma once

#include <sys/resource.h>

/* Returns the limit as it was. */
static inline struct rlimit raise_descriptor_limit(void)
{
    struct rlimit before;
    getrlimit(RLIMIT_NOFILE, &before);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){before.rlim_max, before.rlim_max});
    return before;
}
