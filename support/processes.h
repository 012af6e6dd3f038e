/* What one process can see of another on the same machine. */
#pragma once

#include <stdint.h>

typedef enum { ZCOLL_FATE_UNKNOWN, ZCOLL_FATE_DEBUGGED, ZCOLL_FATE_EXITED } zcoll_fate_t;

/* Containers on one kernel share it, whatever their host names say. */
uint64_t zcoll_machine_id(void);

/* Equal for processes to which a pid means the same; 0 if that cannot be told. */
uint64_t zcoll_pid_space(void);

zcoll_fate_t zcoll_fate_of(uint64_t pid_space, int pid);
