#include "launch_descendants.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    char state;
    pid_t parent; /* 0 if the process has none, or is gone */
} process_t;

static process_t look_up(pid_t pid)
{
    char text[256];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    const int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return (process_t){0};
    const ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';

    /* "PID (NAME) S PARENT ...", where the name may hold anything. */
    const char *name_end = strrchr(text, ')');
    if (!name_end || strlen(name_end) < strlen(") S "))
        return (process_t){0};
    return (process_t){name_end[2], (pid_t)strtol(name_end + strlen(") S"), NULL, 10)};
}

bool in_family(pid_t pid, pid_t head)
{
    while (pid > 0 && pid != head)
        pid = look_up(pid).parent;
    return pid > 0;
}

/* The /proc of another PID namespace would name the wrong processes. */
static bool proc_is_ours(void)
{
    char self[16] = "";
    return readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

/* Returns for how many of all processes `visit` returned true. */
static int count_processes(bool (*visit)(pid_t pid, pid_t ancestor, int number), pid_t ancestor,
                           int number)
{
    DIR *processes = proc_is_ours() ? opendir("/proc") : NULL;
    if (!processes)
        return 0;

    int count = 0;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        count += pid > 0 && visit(pid, ancestor, number);
    }
    closedir(processes);
    return count;
}

static bool is_kin_in_state(pid_t pid, pid_t head, int state)
{
    return look_up(pid).state == state && in_family(pid, head);
}

bool family_is_stopped(pid_t head)
{
    return count_processes(is_kin_in_state, head, 'T') > 0;
}

static bool signal_if_descendant(pid_t pid, pid_t ancestor, int number)
{
    return pid != ancestor && in_family(pid, ancestor) && kill(pid, number) == 0;
}

int descendants_signal(pid_t ancestor, int number)
{
    return count_processes(signal_if_descendant, ancestor, number);
}

void descendants_kill(void)
{
    while (descendants_signal(getpid(), SIGKILL) > 0 && waitpid(-1, NULL, 0) > 0)
        while (waitpid(-1, NULL, WNOHANG) > 0)
            ;
}
