#include "actors/device/hardware.h"

#include "support/basics.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>

enum { MAX_CACHES = 16 };

typedef struct {
    char text[2560]; /* holds a mask of 8192 CPUs */
} line_t;

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    const int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* Empty if there is no such file. */
static line_t first_line(const char *folder, const char *name)
{
    line_t line = {""};
    FILE *file = open_in(folder, name);
    if (!file)
        return line;
    if (!fgets(line.text, sizeof line.text, file))
        line.text[0] = '\0';
    fclose(file);
    return line;
}

/* 0 for what is no positive number, such as "max" and "-1". */
static double positive(const char *text)
{
    return fmax((double)strtoll(text, NULL, 10), 0);
}

static double number_in(const char *folder, const char *name)
{
    const line_t line = first_line(folder, name);
    return positive(line.text);
}

/* ---- Caches ---- */

/* A mask is hexadecimal words, with commas. */
static int count_cpus(const char *folder)
{
    line_t mask = first_line(folder, "shared_cpu_map");
    int count = 0;
    for (char *rest = mask.text; rest;)
        count += __builtin_popcountl(strtoul(strsep(&rest, ","), NULL, 16));
    return count;
}

zcoll_caches_t zcoll_read_caches(const char *root, int cpu)
{
    zcoll_caches_t caches = {0};
    double last_level = 1;
    for (int index = 0; index < MAX_CACHES; index++) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s/sys/devices/system/cpu/cpu%d/cache/index%d", root, cpu,
                 index);
        const double level = number_in(folder, "level");
        if (level == 0)
            break;
        const line_t type = first_line(folder, "type");
        const int kib = (int)fmin(number_in(folder, "size"), INT_MAX);
        if (kib == 0 || strncmp(type.text, "Instruction", strlen("Instruction")) == 0)
            continue;
        if (level == 2)
            caches.own_kib = kib;
        if (level > last_level) {
            last_level = level;
            caches.shared_kib = kib;
            caches.shared_cores = count_cpus(folder);
        }
    }
    return caches;
}

/* ---- The quota ---- */

static bool lists_cpu(char *names)
{
    while (names)
        if (strcmp(strsep(&names, ","), "cpu") == 0)
            return true;
    return false;
}

/* Lines are ID:CONTROLLERS:PATH, and that of v2 has no controllers. */
static bool find_own_cgroup(const char *root, bool v2, char path[PATH_MAX])
{
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file)
        return false;
    bool found = false;
    char *line = NULL;
    for (size_t capacity = 0; !found && getline(&line, &capacity, file) > 0;) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        found = rest && (v2 ? !*controllers : lists_cpu(controllers)) &&
                snprintf(path, PATH_MAX, "%s", strsep(&rest, "\n")) < PATH_MAX;
    }
    free(line);
    fclose(file);
    return found;
}

/* The next field of a line of mountinfo, which writes a blank as \040. */
static char *next_field(char **rest)
{
    char *field = strsep(rest, " \n");
    for (char *at = field; at && (at = strchr(at, '\\')); at++) {
        if (strspn(at + 1, "01234567") < 3)
            continue;
        *at = (char)((at[1] - '0') * 64 + (at[2] - '0') * 8 + (at[3] - '0'));
        memmove(at + 1, at + 4, strlen(at + 4) + 1);
        if (!*at)
            break;
    }
    return field;
}

static double cores_allowed(const char *folder, bool v2)
{
    double time, period;
    if (v2) {
        const line_t limit = first_line(folder, "cpu.max");
        time = positive(limit.text);
        period = positive(limit.text + strcspn(limit.text, " "));
    } else {
        time = number_in(folder, "cpu.cfs_quota_us");
        period = number_in(folder, "cpu.cfs_period_us");
    }
    return period > 0 ? time / period : 0;
}

/* From `folder` up to its first `top` characters. Of equal quotas, the higher is shared by more. */
static void tighten(zcoll_quota_t *quota, char *folder, size_t top, bool v2)
{
    for (char *end = folder + strlen(folder); end; end = strrchr(folder + top, '/')) {
        *end = '\0';
        const int millicores = (int)fmin(ceil(1000 * cores_allowed(folder, v2) - 1e-6), INT_MAX);
        struct stat status;
        if (millicores > 0 && (!quota->millicores || millicores <= quota->millicores) &&
            stat(folder, &status) == 0)
            *quota = (zcoll_quota_t){
                millicores, zcoll_hash(&status.st_ino, sizeof status.st_ino, status.st_dev)};
    }
}

/* ID PARENT DEVICE SUBTREE MOUNT_POINT ... - TYPE SOURCE OPTIONS */
static void tighten_by_mount(zcoll_quota_t *quota, const char *root, char *line)
{
    char *tail = strstr(line, " - cgroup");
    if (!tail)
        return;
    *tail = '\0';
    tail += strlen(" - ");
    const bool v2 = strcmp(next_field(&tail), "cgroup2") == 0;
    next_field(&tail);
    for (int skipped = 0; skipped < 3; skipped++)
        next_field(&line);
    const char *subtree = next_field(&line), *mount_point = next_field(&line);
    char own[PATH_MAX], folder[PATH_MAX];
    if (!mount_point || !(v2 || lists_cpu(next_field(&tail))) || !find_own_cgroup(root, v2, own))
        return;

    /* A container often has only its own subtree mounted. One that we are not in says nothing. */
    const size_t mounted = strcmp(subtree, "/") == 0 ? 0 : strlen(subtree);
    if (strncmp(own, subtree, mounted) != 0 || (own[mounted] && own[mounted] != '/') ||
        strncmp(own + mounted, "/..", strlen("/..")) == 0)
        return;
    if (snprintf(folder, sizeof folder, "%s%s%s", root, mount_point, own + mounted) < PATH_MAX)
        tighten(quota, folder, strlen(root) + strlen(mount_point), v2);
}

zcoll_quota_t zcoll_read_quota(const char *root)
{
    zcoll_quota_t quota = {0};
    FILE *mounts = open_in(root, "proc/self/mountinfo");
    if (!mounts)
        return quota;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, mounts) > 0;)
        tighten_by_mount(&quota, root, line);
    free(line);
    fclose(mounts);
    return quota;
}
