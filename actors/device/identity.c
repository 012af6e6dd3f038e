#include "actors/device/identity.h"

#include "actors/device/hardware.h"
#include "support/basics.h"
#include "support/processes.h"

#include <sched.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

/* Not the core that it happens to run on: where cores differ, a rerun must choose the same. */
static int first_allowed_core(void)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0)
        for (int core = 0; core < CPU_SETSIZE; core++)
            if (CPU_ISSET((size_t)core, &cores))
                return core;
    return 0;
}

static int kib_or_sysconf(int kib, int name)
{
    return kib ? kib : (int)(MAX(sysconf(name), 0) / 1024);
}

/* sysconf() gives 0 on arm64, and some sandboxes have no /sys. */
static void identify_hardware(zcoll_member_t *member)
{
    const zcoll_caches_t caches = zcoll_read_caches("", first_allowed_core());
    member->cache_kib = kib_or_sysconf(caches.own_kib, _SC_LEVEL2_CACHE_SIZE);
    member->shared_cache_kib = kib_or_sysconf(caches.shared_kib, _SC_LEVEL3_CACHE_SIZE);
    member->shared_cache_cores = caches.shared_cores;

    const zcoll_quota_t quota = zcoll_read_quota("");
    member->quota_millicores = quota.millicores;
    member->quota_cgroup = quota.cgroup;
}

void zcoll_identify(zcoll_member_t *member)
{
    gethostname(member->host, sizeof member->host - 1);
    member->pid = getpid();
    member->pid_space = zcoll_pid_space();

    /* The shm link starts from an abstract socket, which reaches as far as the network namespace.
     */
    struct stat network = {0};
    stat("/proc/thread-self/ns/net", &network);
    member->node = zcoll_hash(&network.st_ino, sizeof network.st_ino, zcoll_machine_id());

    /* Pids repeat between containers; the place where this program was loaded hardly does. */
    const uint64_t process[] = {(uint64_t)member->pid, getauxval(AT_RANDOM)};
    member->process = zcoll_hash(process, sizeof process, member->node);
    identify_hardware(member);
}

void zcoll_identify_cores(zcoll_record_t *join)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        return;
    zcoll_record_add_number(join, "machine", zcoll_machine_id());
    zcoll_record_add_bytes(join, "cores", &cores, sizeof cores);
}
