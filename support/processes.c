#include "support/processes.h"

#include "support/basics.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The text must be all zero before. */
static bool read_start(const char *path, char *text, size_t capacity)
{
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    const bool has_text = read(file, text, capacity - 1) > 0;
    close(file);
    return has_text;
}

static uint64_t boot_id(void)
{
    char text[64] = "";
    return read_start("/proc/sys/kernel/random/boot_id", text, sizeof text)
               ? zcoll_hash(text, sizeof text, 0)
               : 0;
}

uint64_t zcoll_machine_id(void)
{
    char name[64] = "";
    gethostname(name, sizeof name - 1);
    const uint64_t boot = boot_id();
    return boot ? boot : zcoll_hash(name, sizeof name, 0);
}

uint64_t zcoll_pid_space(void)
{
    struct stat space;
    const uint64_t boot = boot_id();
    return boot && stat("/proc/self/ns/pid", &space) == 0
               ? zcoll_hash(&space.st_ino, sizeof space.st_ino, boot)
               : 0;
}

/* Signals still reach a process that its parent has yet to reap, but its pidfd tells. */
static bool has_exited(int pid)
{
    if (kill(pid, 0) != 0 && errno == ESRCH)
        return true;
    struct pollfd process = {(int)syscall(SYS_pidfd_open, pid, 0), POLLIN, 0};
    if (process.fd < 0)
        return false;
    const bool exited = poll(&process, 1, 0) == 1;
    close(process.fd);
    return exited;
}

static bool is_traced(int pid)
{
    char path[32], status[512] = "";
    (void)snprintf(path, sizeof path, "/proc/%d/status", pid);
    return read_start(path, status, sizeof status) && strstr(status, "\nTracerPid:\t") &&
           !strstr(status, "\nTracerPid:\t0\n");
}

zcoll_fate_t zcoll_fate_of(uint64_t pid_space, int pid)
{
    if (pid <= 0 || !pid_space || pid_space != zcoll_pid_space())
        return ZCOLL_FATE_UNKNOWN;
    return has_exited(pid)  ? ZCOLL_FATE_EXITED
           : is_traced(pid) ? ZCOLL_FATE_DEBUGGED
                            : ZCOLL_FATE_UNKNOWN;
}
