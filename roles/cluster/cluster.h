/* What the parts of a cluster description share. */
#pragma once

#include "support/error.h"

#include <jansson.h>

struct zcoll_cluster {
    zcoll_cluster_view_t view;
    char *source; /* the file's or variable's name, or NULL */
    json_t *root; /* owns the texts */
    zcoll_cluster_job_t *jobs;
    char *task_type, *master;
    int task_index;
};

/* Fill self->root with the description that the spec names, and its overrides. */
zcoll_status_t zcoll_cluster_load(zcoll_cluster_t *self, const zcoll_cluster_spec_t *spec);

/* Put the source's name before the last error. */
zcoll_status_t zcoll_cluster_blame(const zcoll_cluster_t *self, zcoll_status_t status);

/* The task's place in the job's lists, or -1. */
int zcoll_cluster_position(const zcoll_cluster_job_t *job, int index);

/* ZCOLL_NO_ROLE for any other name. */
zcoll_role_t zcoll_role_named(const char *name);

const char *zcoll_coordination_leader(const zcoll_cluster_t *self);
