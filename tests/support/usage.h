/* What a process holds, and how it stands. */
#pragma once

/* Entries of a folder such as /proc/self/fd. */
int count_entries(const char *folder);

/* A figure of /proc/self/status, such as "VmHWM:", in KiB. */
long status_kib(const char *name);
long status_kib_of(int process, const char *name);

/* Until a signal has stopped the process, which need not be a child. */
void await_stop(int process);

/* Used so far, by all its threads. */
double processor_seconds(void);

/* A sanitizer's own memory and time would drown what is being measured. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define skip_if_sanitized() skip()
#else
#define skip_if_sanitized() ((void)0)
#endif
