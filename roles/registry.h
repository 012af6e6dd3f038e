/* The broker's role: jobs, their members and sets, failures, and who waits for whom. It has no
 * socket, clock or thread. docs/protocol.md lists the records. */
#pragma once

#include "messages/member.h"

/* A job's name on the wire: the user's, and a suffix for the launcher's run. */
enum { ZCOLL_MAX_JOB = ZCOLL_MAX_NAME + 32 };

/* Whether a job answers to the name that a script or a person gives, which need not have that
 * suffix. Every job answers to "". */
bool zcoll_job_matches(const char *job, const char *name);

typedef struct zcoll_registry zcoll_registry_t;

typedef struct {
    void *context;
    void (*send)(void *context, void *const *clients, int count, const zcoll_record_t *record);
    bool public; /* other hosts can reach this broker */
    zcoll_fate_t (*fate)(void *context, const zcoll_member_t *member);
    /* NULL, or adds to the answer to "status". The job is "" for all. */
    void (*add_status)(void *context, zcoll_record_t *status, const char *job);
} zcoll_registry_host_t;

zcoll_registry_t *zcoll_registry_new(const zcoll_registry_host_t *host);
void zcoll_registry_destroy(zcoll_registry_t *registry);

/* Bring the time, before and after each batch of records. Returns when to do so next. */
double zcoll_registry_tick(zcoll_registry_t *registry, double now);

/* `state` is the registry's own pointer for this client: NULL at first, and always in the same
 * place until the client is lost. */
void zcoll_registry_receive(zcoll_registry_t *registry, void *client, void **state,
                            const void *bytes, size_t size);
void zcoll_registry_lose(void **state);

/* How long that client may be silent; 0 for ever, or if it has not joined. */
double zcoll_registry_timeout_of(void *const *state);

void zcoll_registry_report_exit(zcoll_registry_t *registry, const char *job, int rank,
                                const char *how);

/* Whether any member of a job that has formed is still there. */
bool zcoll_registry_in_use(const zcoll_registry_t *registry);
