/* What the launcher that started this process says about its job. */
#pragma once

#include "support/address.h"
#include "support/error.h"

typedef struct {
    const char *name; /* NULL if there is no launcher */
    int rank, size;
    const char *role;
    bool alone; /* it stands outside the world, as an evaluator or a ps does */
    int ps_count, trainers;
    char first_ps[ZCOLL_MAX_ADDRESS]; /* its HOST or HOST:PORT, unchecked; "" if unknown */
    bool supervised;                  /* the launcher reports the trainers' exits to the broker */
    bool on_one_host;
    char leader[ZCOLL_MAX_ADDRESS]; /* rank 0's HOST or HOST:PORT, unchecked; "" if unknown */
    uint64_t run;                   /* tells this run and attempt from others; 0 if nothing does */
} zcoll_launch_t;

/* Launchers nest, so the innermost that has left its variables counts. */
zcoll_status_t zcoll_launch_detect(zcoll_launch_t *launch);
