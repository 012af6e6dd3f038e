/* The processes and the network of a chaos run, and the means to harm them. */
#pragma once

#include "tests/support/chaos.h"
#include "tests/support/chaos_ledger.h"

enum { CHAOS_HOSTS = 3, CHAOS_BROKER_HOST = 0, CHAOS_HISTORY = 12 };

typedef struct {
    pid_t pid; /* 0 while it is dead */
    int host, restarts;
    bool stopped;
} chaos_process_t;

typedef struct {
    const chaos_plan_t *plan;
    network_t *network;
    chaos_ledger_t *ledger;
    chaos_process_t ranks[CHAOS_RANKS], broker;
    bool cut_off[CHAOS_HOSTS];
    bool severed; /* the two hosts without the broker reach it, but not each other */

    double began;
    char history[CHAOS_HISTORY][120]; /* the latest events, for the report of a failure */
    int event_count;
} chaos_stage_t;

/* Starts the broker; no rank yet. */
void stage_open(chaos_stage_t *stage, void **state, const chaos_plan_t *plan);

/* Tells the job to finish, and checks that it does so cleanly and leaves nothing. */
void stage_close(chaos_stage_t *stage);

__attribute__((format(printf, 2, 3))) void stage_note(chaos_stage_t *stage, const char *format,
                                                      ...);

/* A newcomer has no rank; otherwise it has its slot's, as under a launcher. */
void stage_start_rank(chaos_stage_t *stage, int slot, int host, bool as_newcomer);
void stage_start_broker(chaos_stage_t *stage);
void stage_kill(chaos_stage_t *stage, chaos_process_t *process);
void stage_set_stopped(chaos_stage_t *stage, chaos_process_t *process, bool stopped);
void stage_set_cut_off(chaos_stage_t *stage, int host, bool cut_off);
void stage_set_severed(chaos_stage_t *stage, bool severed);

/* Fail the test, with all that is known: if a process has ended by itself, and in any case. */
void stage_check(chaos_stage_t *stage);
void stage_fail(chaos_stage_t *stage, const char *why);
