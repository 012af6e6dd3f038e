/* A schedule: the steps that one rank takes, in order, for one cache-sized window of a call.
 * Algorithms write schedules and know nothing of links; the executor runs them.
 *
 * What one rank sends another must be received in the same order. A schedule may count on a link
 * holding a few chunks that the receiver has not reached. */
#pragma once

#include "collectives/layout.h"

/* A call may send this much to a peer that has not started it. */
enum { ZCOLL_EAGER_SIZE = 32 * 1024 };

/* A call whose larger buffer is smaller than this gains nothing by lending. */
enum { ZCOLL_MIN_LENT_SIZE = 128 * 1024 };

enum { ZCOLL_NOBODY = -1, ZCOLL_EVERYONE = -2 };

typedef enum {
    ZCOLL_NOWHERE,
    ZCOLL_INPUT,
    ZCOLL_OUTPUT, /* a window reads only what it has written there itself */
    ZCOLL_SCRATCH,
    ZCOLL_PEER,
    ZCOLL_STAGED,     /* the executor's stand-in for an input or output on a device */
    ZCOLL_LENT_INPUT, /* of the step's lender; such a step only writes the output */
    ZCOLL_LENT_OUTPUT,
} zcoll_place_t;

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
    int to;         /* or nobody */
    bool finishes;  /* the reduction is complete here, so an average divides */
    int16_t lender; /* a member, or everyone: their buffers reduced in order */
} zcoll_step_t;

typedef struct {
    const zcoll_args_t *args;
    const zcoll_layout_t *layout;
    size_t window;
    bool meets_first; /* begin with a barrier, because ranks may have drifted too far apart */
    bool lent;        /* the members can read each other's buffers */

    /* Left by the algorithm. */
    zcoll_step_t *steps;
    size_t step_count, capacity;
    size_t scratch_size;
    bool more;   /* another window follows */
    bool failed; /* memory ran out */
    bool paired; /* it waits for one rank, on another core, which waits for it alone */
} zcoll_schedule_t;

/* Choose the algorithm and write this window's steps. */
void zcoll_schedule_write(zcoll_schedule_t *schedule);

/* Whether the call's ranks ask each other about lending. They all get the same answer. */
bool zcoll_may_lend(const zcoll_args_t *args, const zcoll_layout_t *layout);

/* Whether this rank's buffers suit it. */
bool zcoll_wants_to_lend(const zcoll_args_t *args, const zcoll_layout_t *layout);

/* The bytes of a member's lent input or output that others read; it may be 0. */
size_t zcoll_lent_size(const zcoll_args_t *args, int size, int member, zcoll_place_t place);

static inline bool zcoll_is_callers(const zcoll_operand_t *operand)
{
    return operand->place == ZCOLL_INPUT || operand->place == ZCOLL_OUTPUT;
}

static inline size_t zcoll_width(const zcoll_args_t *args, zcoll_type_t type)
{
    return type == args->type ? args->element_size : zcoll_type_size(type);
}
