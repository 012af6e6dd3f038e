/* The broker's other role: which tasks of a job with roles are there, and who has finished. It
 * decides nothing about tensors or epochs, and has no socket, clock or thread. */
#pragma once

#include "messages/record.h"

typedef struct zcoll_directory zcoll_directory_t;

typedef struct {
    void *context;
    void (*send)(void *context, void *const *clients, int count, const zcoll_record_t *record);
} zcoll_directory_host_t;

zcoll_directory_t *zcoll_directory_new(const zcoll_directory_host_t *host);
void zcoll_directory_destroy(zcoll_directory_t *directory);

/* False if the record is for the registry. */
bool zcoll_directory_receive(zcoll_directory_t *directory, void *client, const void *bytes,
                             size_t size);
void zcoll_directory_lose(zcoll_directory_t *directory, void *client);

void zcoll_directory_report_exit(zcoll_directory_t *directory, const char *job, int rank,
                                 const char *how);

/* The rank that embeds this broker is leaving, which ends every job without ps tasks. */
void zcoll_directory_close(zcoll_directory_t *directory);

/* Add "tasks" and "metrics" to a status record, for the job of that name or ("") for all. */
void zcoll_directory_add_status(const zcoll_directory_t *directory, zcoll_record_t *status,
                                const char *job);

/* Whether a trainer or ps of a job that has ended has yet to leave. */
bool zcoll_directory_in_use(const zcoll_directory_t *directory);
