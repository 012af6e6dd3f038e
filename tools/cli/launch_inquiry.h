/* What the launcher asks its own broker. */
#pragma once

#include <jansson.h>
#include <zcoll.h>

/* The job's item of the status record, even if it has ended, to json_decref(); or NULL. */
json_t *inquire_job(const zcoll_broker_t *broker);

/* The rank that the job's failure is laid to, or -1. */
int inquire_culprit(const zcoll_broker_t *broker);
