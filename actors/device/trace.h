/* A timeline in the JSON trace format, which Perfetto opens. All ranks may share one file: each
 * adds its events under a lock, and leaves it whole. Every function accepts a NULL trace. */
#pragma once

#include "collectives/arguments.h"
#include "messages/activity.h"
#include "messages/member.h"

typedef struct zcoll_trace zcoll_trace_t;

/* Refuses a file that holds anything but an earlier timeline. `bell` wakes whoever serves it. */
zcoll_status_t zcoll_trace_new(zcoll_trace_t **trace, const char *path, int bell,
                               void (*warn)(void *context, const char *line), void *context);
void zcoll_trace_destroy(zcoll_trace_t *trace);

/* From any thread. These only take a note; each span ends now. A NULL cause is success. */
void zcoll_trace_call(zcoll_trace_t *trace, uint32_t channel, const zcoll_args_t *args,
                      const zcoll_cause_t *cause);
void zcoll_trace_span(zcoll_trace_t *trace, const char *name, double started,
                      const zcoll_cause_t *cause);

/* For the actor. The first marks a call that has lasted a heartbeat, and so may never end. */
void zcoll_trace_activity(zcoll_trace_t *trace, const zcoll_activity_t *activity);
void zcoll_trace_name(zcoll_trace_t *trace, const zcoll_member_t *member, int rank, int generation);

/* Write the notes if it is time to, or `at_once`. Returns when to call it next. */
double zcoll_trace_serve(zcoll_trace_t *trace, bool at_once);
