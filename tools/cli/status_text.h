/* Pieces of a report, made from a record in which any field may be missing or be a user's text. */
#pragma once

#include "arguments.h"

#include <jansson.h>
#include <stdbool.h>
#include <zcoll.h>

/* Absent, or of another type, these are "", -1 and false. */
const char *text_in(const json_t *item, const char *key);
json_int_t number_in(const json_t *item, const char *key);
bool flag_in(const json_t *item, const char *key);

#define for_each_item(item, list)                                                                  \
    for (size_t item##_at = 0; ((item) = json_array_get(list, item##_at)); item##_at++)

/* Short enough to pass by value. What does not fit is cut off. */
typedef struct {
    char text[400];
} phrase_t;

phrase_t phrase(const char *format, ...) FORMAT_FIRST;

/* The field's text or number; "" for anything else. */
phrase_t value_in(const json_t *item, const char *key);

/* A new map from each key to the list of the items that have it, in order of first appearance. */
typedef phrase_t key_maker_t(const json_t *context, const json_t *item);
json_t *group_by(const json_t *items, key_maker_t *key_of, const json_t *context);

typedef struct {
    int count;
    bool holds[ZCOLL_MAX_RANKS];
} ranks_t;

void ranks_add(ranks_t *ranks, json_int_t rank);
bool ranks_hold(const ranks_t *ranks, json_int_t rank);
void ranks_read(ranks_t *ranks, const json_t *list);

/* "0-3,7", or after a few ranges "0,2,4,6,8,10 and 494 more". */
phrase_t ranks_listed(const ranks_t *ranks);

/* "rank 3", or "ranks 0-3". */
phrase_t ranks_named(const ranks_t *ranks);

/* Prints a line in which whatever a terminal would act on, or reorder, is spelled out. */
void print_line(const char *format, ...) FORMAT_FIRST;

/* Prints lists of strings in aligned columns, the first being the heading; leaves out the columns
 * that have nothing but a heading, and the rows beyond `limit`. Consumes `rows`. */
void print_table(json_t *rows, size_t limit);

/* Adds a row of the texts before the NULL. */
void table_add(json_t *rows, ...) __attribute__((sentinel));
