/* What the ranks of a chaos run write down, in memory that they share with the test. It has no
 * lock, since any writer may be stopped or killed at any instruction. */
#pragma once

#include "zcoll.h"

#include <stdatomic.h>
#include <sys/types.h>

enum { CHAOS_RANKS = 5, CHAOS_MAX_GENERATIONS = 1 << 16 };

typedef struct {
    /* Each plus one, so that 0 is unknown. */
    atomic_long size, first_step, last_step;
    _Atomic pid_t holders[CHAOS_RANKS];
} chaos_generation_t;

typedef struct {
    atomic_long step; /* the last one that this process has finished itself */
    atomic_int generation, size;
    atomic_bool regrouping, asked_to_regroup;
    char last_error[400];
} chaos_slot_t;

typedef struct {
    atomic_bool finish;
    atomic_long newest_generation;
    chaos_slot_t slots[CHAOS_RANKS];
    chaos_generation_t generations[CHAOS_MAX_GENERATIONS];
} chaos_ledger_t;

/* Trains until told to finish. Exits with an error as soon as it sees anything wrong. */
void chaos_rank(chaos_ledger_t *ledger, int slot, zcoll_config_t config);

/* NULL, or what shows that a step was lost or made up, or that two jobs ran at once. */
const char *chaos_ledger_flaw(const chaos_ledger_t *ledger);
