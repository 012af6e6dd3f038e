#include "actors/device/identity.h"

#include "support/basics.h"
#include "support/processes.h"

#include <sched.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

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
    member->cache_kib = (int)(MAX(sysconf(_SC_LEVEL2_CACHE_SIZE), 0) / 1024);
}

void zcoll_identify_cores(zcoll_record_t *join)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        return;
    zcoll_record_add_number(join, "machine", zcoll_machine_id());
    zcoll_record_add_bytes(join, "cores", &cores, sizeof cores);
}
