/* A client's side of pushes and pulls: cutting the caller's items into each ps's pieces. */
#pragma once

#include "roles/ps/wire.h"

typedef struct {
    zcoll_ps_piece_t piece; /* what all its pieces have in common */
    char *data;
    zcoll_type_t type;
    size_t element_size, row_size, rows_per_shard;
    size_t first_row, row_count;

    /* For a list of rows: entries `starts[p]` to `starts[p + 1]` go to ps p. Each has a row of the
     * shard, and a place in `data`. In a push, `repeats` chains the places of one row, up to 0. */
    size_t *starts, *places, *repeats;
    uint64_t *rows;
} zcoll_transfer_t;

typedef struct {
    zcoll_transfer_t *items;
    size_t count;
    bool on_sockets; /* where each message costs system calls; a shm ring holds more small ones */
} zcoll_transfers_t;

/* Check the item against its tensor. Whatever it returns, the transfer is to be freed. */
zcoll_status_t zcoll_transfer_init(zcoll_transfer_t *transfer, const zcoll_ps_item_t *item,
                                   const zcoll_ps_tensor_t *tensor, int ps_count, bool pushes);
void zcoll_transfer_free(zcoll_transfer_t *transfer);

/* A place in one ps's run of pieces; all zero at the start. The cuts depend on nothing else, so a
 * request that is sent again has the same messages. */
typedef struct {
    size_t item, at, column;
} zcoll_cursor_t;

typedef struct {
    size_t front, values; /* bytes: of the pieces with their rows' numbers, and of their values */
    char *run; /* where the values are, if they are one piece and lie in a row; else NULL */
} zcoll_extent_t;

/* Each deals with the pieces of one message, and moves the cursor past them. */
zcoll_extent_t zcoll_transfers_measure(const zcoll_transfers_t *list, int ps,
                                       zcoll_cursor_t *cursor);
void zcoll_transfers_write(const zcoll_transfers_t *list, int ps, zcoll_cursor_t *cursor,
                           bool with_values, char *into);
void zcoll_transfers_take_values(const zcoll_transfers_t *list, int ps, zcoll_cursor_t *cursor,
                                 const char *values);
