#include "launch_descendants.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* 0 if the process has no parent, or is gone. */
static pid_t parent_of(pid_t pid)
{
    char text[256];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    const int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    const ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';

    /* "PID (NAME) S PARENT ...", where the name may hold anything. */
    const char *name_end = strrchr(text, ')');
    return name_end ? (pid_t)strtol(name_end + strlen(") S"), NULL, 10) : 0;
}

static bool descends_from(pid_t pid, pid_t ancestor)
{
    do
        pid = parent_of(pid);
    while (pid > 0 && pid != ancestor);
    return pid == ancestor;
}

/* The /proc of another PID namespace would name the wrong processes. */
static bool proc_is_ours(void)
{
    char self[16] = "";
    return readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

int descendants_signal(int number)
{
    DIR *processes = proc_is_ours() ? opendir("/proc") : NULL;
    if (!processes)
        return 0;

    int signalled = 0;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && descends_from(pid, getpid()) && kill(pid, number) == 0)
            signalled++;
    }
    closedir(processes);
    return signalled;
}

void descendants_kill(void)
{
    while (descendants_signal(SIGKILL) > 0 && waitpid(-1, NULL, 0) > 0)
        while (waitpid(-1, NULL, WNOHANG) > 0)
            ;
}
