/* One ps's rows of one tensor, with their optimiser's state. */
#pragma once

#include "roles/ps/spec.h"
#include "roles/ps/wire.h"

typedef struct {
    UT_hash_handle hh;
    size_t row;
    _Alignas(double) char sum[];
} zcoll_row_sum_t;

typedef struct {
    UT_hash_handle hh;
    uint64_t id;
    zcoll_ps_tensor_t spec;
    char name[ZCOLL_MAX_NAME + 1];
    size_t first_row, row_count, row_size, element_size;
    char *values, *slots[2];
    uint64_t steps;

    uint64_t creator; /* the client whose initial values count */
    bool published;   /* known to ps 0 alone */
    bool created;     /* likewise: a client has asked for it in this epoch */

    /* In a synchronous mode: the round's gradients so far, and a bit for each row they touch. */
    char *sum;
    uint64_t *touched;
    zcoll_row_sum_t *row_sums; /* in their place, for listed rows of a large table */
    int addends;
    double round_rate;

    uint64_t cut_steps; /* the steps at the cut that is being made, if it is `in_cut` */
    bool in_cut;
} zcoll_shard_t;

/* All zeros. */
zcoll_status_t zcoll_shard_new(zcoll_shard_t **shard, const zcoll_ps_tensor_t *spec, int ps_count,
                               int index);
void zcoll_shard_destroy(zcoll_shard_t *shard);

/* Take the optimiser's settings and the mode from a spec that fits. */
zcoll_status_t zcoll_shard_configure(zcoll_shard_t *shard, const zcoll_ps_tensor_t *spec);

/* Whether all that the piece names lies within the shard. `rows` are the piece's numbers. */
bool zcoll_shard_holds(const zcoll_shard_t *shard, const zcoll_ps_piece_t *piece, const char *rows);

/* For pieces that it holds. A gradient that is `gathered` waits for zcoll_shard_end_round(). */
void zcoll_shard_push(zcoll_shard_t *shard, const zcoll_ps_piece_t *piece, const char *rows,
                      const char *values, bool gathered);
void zcoll_shard_pull(const zcoll_shard_t *shard, const zcoll_ps_piece_t *piece, const char *rows,
                      char *into);

/* Step with the mean of the gathered gradients. */
void zcoll_shard_end_round(zcoll_shard_t *shard);

/* into += addend, by the collectives' rules for the type. */
void zcoll_add_elements(void *into, const void *addend, size_t count, zcoll_type_t type);
