/* What the kernel says of this process's caches and its share of CPU time. `root` comes before
 * /proc and /sys: "" for the real ones. Whatever cannot be read is 0. */
#pragma once

#include <stdint.h>

typedef struct {
    int own_kib;      /* level 2 */
    int shared_kib;   /* the last level */
    int shared_cores; /* how many CPUs share that */
} zcoll_caches_t;

zcoll_caches_t zcoll_read_caches(const char *root, int cpu);

typedef struct {
    int millicores;  /* 0: no limit */
    uint64_t cgroup; /* equal for the processes of a machine that share this quota */
} zcoll_quota_t;

/* The tightest quota of this process's cgroup and those above it, in cgroups v1 and v2. */
zcoll_quota_t zcoll_read_quota(const char *root);
