/* Records: the msgpack maps that devices and the broker exchange. See docs/protocol.md. */
#pragma once

#include "support/error.h"

#include <msgpack.h>

enum { ZCOLL_PROTOCOL_VERSION = 1 };

/* Unpack exactly one object, refusing counts that the bytes cannot back. The result lives in
 * `zone` and points into `bytes`. */
bool zcoll_unpack(msgpack_object *object, msgpack_zone *zone, const void *bytes, size_t size);

/* ---- Writing. A record keeps its first error, so only the finished one needs a check. ---- */

typedef struct {
    char *bytes;
    size_t size, capacity;
    bool failed;
} zcoll_record_t;

/* A NULL type begins a plain map, to nest in a list. */
zcoll_record_t zcoll_record_new(const char *type);
zcoll_record_t zcoll_record_copy(const zcoll_record_t *record);
void zcoll_record_free(zcoll_record_t *record);

void zcoll_record_add_number(zcoll_record_t *record, const char *name, uint64_t value);
void zcoll_record_add_real(zcoll_record_t *record, const char *name, double value);
void zcoll_record_add_flag(zcoll_record_t *record, const char *name, bool value);
void zcoll_record_add_text(zcoll_record_t *record, const char *name, const char *text);
void zcoll_record_add_bytes(zcoll_record_t *record, const char *name, const void *bytes,
                            size_t size);
void zcoll_record_add_ranks(zcoll_record_t *record, const char *name, const int *ranks, int count);
void zcoll_record_add_sizes(zcoll_record_t *record, const char *name, const size_t *sizes,
                            size_t count);

/* `count` calls of zcoll_record_add_item() must follow. Each consumes its item. */
void zcoll_record_add_list(zcoll_record_t *record, const char *name, size_t count);
void zcoll_record_add_item(zcoll_record_t *record, zcoll_record_t *item);

/* A record of this type with the fields "status" and "text". */
zcoll_record_t zcoll_record_of_cause(const char *type, const zcoll_cause_t *cause);

/* One of the type "refused", with the last error. */
zcoll_record_t zcoll_refusal(zcoll_status_t status);

/* ---- Reading. A missing or wrong field gives a harmless value and leaves a problem. ---- */

typedef struct {
    msgpack_zone *zone;
    const msgpack_object *map;
    msgpack_object root;
    const char *type;
    char problem[160]; /* the first one; "" for none */
} zcoll_reader_t;

/* The bytes must outlive the reader, and what the reader returns lives until it is closed. */
void zcoll_reader_open(zcoll_reader_t *reader, const void *bytes, size_t size);
void zcoll_reader_close(zcoll_reader_t *reader);

bool zcoll_reader_is(const zcoll_reader_t *reader, const char *type);
bool zcoll_reader_has(const zcoll_reader_t *reader, const char *name);
bool zcoll_reader_ok(const zcoll_reader_t *reader);

uint64_t zcoll_read_number(zcoll_reader_t *reader, const char *name, uint64_t max);
int zcoll_read_int(zcoll_reader_t *reader, const char *name, int max);
const void *zcoll_read_bytes(zcoll_reader_t *reader, const char *name, size_t *size);

/* A float or an integer; `absent` if there is none. */
double zcoll_read_real(zcoll_reader_t *reader, const char *name, double absent);

/* A list of at most `capacity` unsigned integers. Returns its length. */
size_t zcoll_read_sizes(zcoll_reader_t *reader, const char *name, size_t *sizes, size_t capacity);

/* Absent, these are 0, false and "". */
uint64_t zcoll_read_optional(zcoll_reader_t *reader, const char *name, uint64_t max);
bool zcoll_read_flag(zcoll_reader_t *reader, const char *name);
const char *zcoll_read_text(zcoll_reader_t *reader, const char *name, size_t max_length);

/* At least one rank, ascending, each below `world_size`. */
const int *zcoll_read_ranks(zcoll_reader_t *reader, const char *name, int world_size, int *count);

/* The fields "status" and "text". */
void zcoll_read_cause(zcoll_reader_t *reader, zcoll_cause_t *cause);

/* The length of a list of maps, 0 if absent. zcoll_reader_enter() turns the reader to one of
 * them, and zcoll_reader_leave() back to the record. */
size_t zcoll_read_list(zcoll_reader_t *reader, const char *name, size_t max_length);
void zcoll_reader_enter(zcoll_reader_t *reader, const char *list, size_t index);
void zcoll_reader_leave(zcoll_reader_t *reader);
