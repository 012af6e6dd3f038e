#include "launch_inquiry.h"

#include "status_text.h"

#include <stdlib.h>
#include <string.h>

/* The launcher passes on no signal while it waits. */
static const double PATIENCE = 2;

json_t *inquire_job(const zcoll_broker_t *broker)
{
    char *text;
    if (zcoll_broker_status(&text, zcoll_broker_address(broker), zcoll_broker_token(broker),
                            "default", PATIENCE) != ZCOLL_OK)
        return NULL;
    json_t *status = json_loads(text, 0, NULL);
    const json_t *runs = json_object_get(status, "jobs");
    json_t *job = json_array_get(runs, 0), *run;
    for_each_item(run, runs) {
        if (flag_in(run, "formed")) {
            job = run;
            break;
        }
    }
    job = json_incref(job ? job : json_array_get(json_object_get(status, "ended"), 0));
    json_decref(status);
    free(text);
    return job;
}

/* A failure names its culprit in full, as in "rank 3 (worker on node7, pid 412)". */
static int first_rank_named(const char *text)
{
    while (text && (text = strstr(text, "rank "))) {
        text += strlen("rank ");
        char *end;
        const long rank = strtol(text, &end, 10);
        if (end > text && strncmp(end, " (", 2) == 0 && rank < ZCOLL_MAX_RANKS)
            return (int)rank;
    }
    return -1;
}

int inquire_culprit(const zcoll_broker_t *broker)
{
    json_t *job = inquire_job(broker);
    const int rank = first_rank_named(json_string_value(json_object_get(job, "last_failure")));
    json_decref(job);
    return rank;
}
