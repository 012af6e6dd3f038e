/* The kernels, once for each instruction set. All give the same bits. */
#pragma once

#include "collectives/kernels/kernels.h"

typedef struct {
    void (*run)(const zcoll_pass_t *pass);
    void (*stream)(void *out, const void *from, size_t size);
} zcoll_instruction_set_t;

enum { ZCOLL_MAX_INSTRUCTION_SETS = 3 };

extern const zcoll_instruction_set_t zcoll_kernels_baseline;
extern const zcoll_instruction_set_t zcoll_kernels_avx2;   /* x86-64 only */
extern const zcoll_instruction_set_t zcoll_kernels_avx512; /* x86-64 only */

/* List those that this CPU can run, slowest first, and return how many there are. */
int zcoll_usable_instruction_sets(const zcoll_instruction_set_t *sets[ZCOLL_MAX_INSTRUCTION_SETS]);
