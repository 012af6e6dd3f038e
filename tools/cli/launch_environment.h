/* The variables through which a task learns its place. */
#pragma once

#include "launch_tasks.h"
#include "status_local.h"

/* In the task's process, before exec. False, with errno set, on failure. */
bool environment_export(const launch_t *launch, const task_t *task, const broker_access_t *broker,
                        int restarts);
