/* What the fuzz targets share. Each fuzz_*.c defines fuzz_add_seeds() and fuzz_one().
 *
 * Most read their input as a script: lines of words, which a mutation rarely spoils, whereas it
 * would spoil the lengths in msgpack. */
#pragma once

#include "messages/record.h"
#include "support/basics.h"

#include <stdio.h>

typedef struct {
    const char *at, *end;
} script_t;

void fuzz_add_seeds(void);
void fuzz_one(script_t input);

void fuzz_seed_bytes(const void *bytes, size_t size);
void fuzz_seed(const char *text);

#define require(condition)                                                                         \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

/* Not empty, and safe to print on a terminal. */
void require_message(const char *text);

/* The path of a file in memory that holds these bytes, until the next call with that
 * number, which is below 4. */
const char *fuzz_file(int number, const void *bytes, size_t size);

/* ---- Scripts. Each function consumes what it reads, and any input is valid. ---- */

static inline size_t script_size(script_t script)
{
    return (size_t)(script.end - script.at);
}

bool script_line(script_t *script, script_t *line);

/* Whether the next word is this one; if not, it stays. */
bool script_word(script_t *line, const char *word);
uint64_t script_number(script_t *line);

/* The rest, as a string to free(). */
char *script_text(script_t *line);

/* One value as msgpack, in memory of exactly its size: 7, -7, 7.0, true, false, nil, text,
 * #binary, [ a list ], { key value }, or ( and a value to pack as binary. After the word !, the
 * rest of the line as it is. */
zcoll_record_t script_value(script_t *line);
