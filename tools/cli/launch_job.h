/* The launcher's picture of its job, for the launch files alone. */
#pragma once

#include "launch_keeper.h"
#include "launch_verdict.h"

typedef enum { RUNNING, IN_GRACE, STOPPING, KILLING } phase_t;

typedef struct {
    task_t task;
    enum { DUE, LIVE, OVER } state;
    pid_t pid; /* 0 until the keeper has started it */
    int restarts;
    bool outsider;          /* a spare, or started again, and not yet seen to be a member */
    bool unblocks_job;      /* the launcher has had it killed, so that the others can regroup */
    bool written_off;       /* the launcher has had it killed, as the job is over */
    double stopped_seconds; /* since the last trainer ended */
} slot_t;

typedef struct {
    const launch_t *launch;
    zcoll_broker_t *broker;
    keeper_t keeper;

    slot_t *slots; /* by task number */
    int slot_count;
    int due, live, live_trainers; /* those that are due count as live too */
    int finished_trainers;        /* that exited with 0 */

    phase_t phase;
    double phase_ends;

    double next_inspection, idle_seconds; /* of stragglers */
    keeper_event_t last_loss;             /* of a rank that the job went on without */
    int blocked_inspections;              /* in a row, at which a regroup lacked stopped ranks */
    bool survivor_awaited;                /* no rank has been seen at work since then */

    verdict_t verdict;
    verdict_t evaluator_verdict;  /* its failure ends nothing, but the job has not gone well */
    keeper_event_t start_failure; /* its status is 0 if there was none */
    int stop_signal;              /* what ended the job from outside, or 0 */
    bool stopped_unwell;
    int outlived_grace; /* tasks */
} job_t;

/* ---- launch_exits.c ---- */

void job_enter(job_t *job, phase_t phase, double seconds);
void job_on_exit(job_t *job, const keeper_event_t *event);

/* The task will not run again. */
void job_retire(job_t *job, slot_t *slot);

/* ---- launch_stragglers.c ---- */

/* Kill the ranks of an elastic job that can only keep the others, or the launcher, waiting. */
void job_inspect_stragglers(job_t *job);
