#include "tests/support/usage.h"

#include "tests/support/job.h"

#include <dirent.h>
#include <stdio.h>
#include <unistd.h>

int count_entries(const char *folder)
{
    DIR *entries = opendir(folder);
    expect(entries);
    int count = 0;
    while (readdir(entries))
        count++;
    closedir(entries);
    return count;
}

long status_kib(const char *name)
{
    return status_kib_of(getpid(), name);
}

long status_kib_of(int process, const char *name)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/status", process);
    FILE *file = fopen(path, "r");
    expect(file);
    char line[256];
    while (strncmp(fgets(line, sizeof line, file), name, strlen(name)) != 0)
        continue;
    fclose(file);
    return strtol(line + strlen(name), NULL, 10);
}

void await_stop(int process)
{
    char path[32], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", process);
    while (state != 'T') {
        FILE *file = fopen(path, "re");
        expect(file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1);
        fclose(file);
    }
}

double processor_seconds(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}
