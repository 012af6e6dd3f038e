/* A schedule: the steps that one rank takes, in order, for one cache-sized window of a call.
 * Algorithms write schedules and know nothing of links; the executor runs them.
 *
 * What one rank sends another must be received in the same order. A schedule may count on a link
 * holding a few chunks that the receiver has not reached. */
#pragma once

#include "collectives/layout.h"

/* A call may send this much to a peer that has not started it. */
enum { ZCOLL_EAGER_SIZE = 32 * 1024 };

enum { ZCOLL_NOBODY = -1 };

typedef enum { ZCOLL_NOWHERE, ZCOLL_INPUT, ZCOLL_OUTPUT, ZCOLL_SCRATCH, ZCOLL_PEER } zcoll_place_t;

typedef struct {
    zcoll_place_t place;
    zcoll_type_t type;
    size_t at; /* bytes into the buffer, or the peer's position */
} zcoll_operand_t;

/* out = left op right, also sent to a peer. */
typedef struct {
    zcoll_operand_t left;
    zcoll_operand_t right; /* nowhere: a plain copy or conversion */
    zcoll_operand_t out;   /* nowhere: only sent, as this operand's type */
    size_t count;
    int to;        /* or nobody */
    bool finishes; /* the reduction is complete here, so an average divides */
} zcoll_step_t;

typedef struct {
    const zcoll_args_t *args;
    const zcoll_layout_t *layout;
    size_t window;
    bool meets_first; /* begin with a barrier, because ranks may have drifted too far apart */

    /* Left by the algorithm. */
    zcoll_step_t *steps;
    size_t step_count, capacity;
    size_t scratch_size;
    bool more;   /* another window follows */
    bool failed; /* memory ran out */
} zcoll_schedule_t;

/* Choose the algorithm and write this window's steps. */
void zcoll_schedule_write(zcoll_schedule_t *schedule);

static inline size_t zcoll_width(const zcoll_args_t *args, zcoll_type_t type)
{
    return type == args->type ? args->element_size : zcoll_type_size(type);
}
