#include "messages/record.h"

#include "support/basics.h"

#include <inttypes.h>

/* msgpack-c allocates for whatever count an array or map claims, so walk the bytes first and see
 * that every promised object is there. */
static bool counts_are_backed(const uint8_t *at, const uint8_t *end)
{
    /* For the tags from 0xc0: the width of a length, and the bytes that follow regardless. */
    static const uint8_t length_width[32] = {[0x04] = 1, 2, 4, 1, 2, 4, [0x19] = 1,
                                             2,          4, 2, 4, 2, 4};
    static const uint8_t fixed_size[32] = {[0x07] = 1, 1, 1, 4, 8, 1, 2, 4, 8,
                                           1,          2, 4, 8, 2, 3, 5, 9, 17};

    for (uint64_t promised = 1; promised > 0; promised--) {
        if (promised > (uint64_t)(end - at))
            return false;
        const uint8_t tag = *at++;
        uint64_t skip = 0;
        if (tag >= 0x80 && tag < 0xa0) {
            promised += (uint64_t)(tag & 0x0f) * (tag < 0x90 ? 2 : 1);
        } else if (tag >= 0xa0 && tag < 0xc0) {
            skip = tag & 0x1f;
        } else if (tag >= 0xc0 && tag < 0xe0) {
            uint64_t length = 0;
            for (int i = 0; i < length_width[tag - 0xc0] && at < end; i++)
                length = length << 8 | *at++;
            if (tag >= 0xdc)
                promised += length * (tag >= 0xde ? 2 : 1);
            else
                skip = length + fixed_size[tag - 0xc0];
        }
        if (skip > (uint64_t)(end - at))
            return false;
        at += skip;
    }
    return true;
}

bool zcoll_unpack(msgpack_object *object, msgpack_zone *zone, const void *bytes, size_t size)
{
    return size > 0 && counts_are_backed(bytes, (const uint8_t *)bytes + size) &&
           msgpack_unpack(bytes, size, NULL, zone, object) == MSGPACK_UNPACK_SUCCESS;
}

#define complain(reader, ...)                                                                      \
    (zcoll_reader_ok(reader)                                                                       \
         ? zcoll_append((reader)->problem, sizeof(reader)->problem, __VA_ARGS__)                   \
         : (void)0)

void zcoll_reader_open(zcoll_reader_t *reader, const void *bytes, size_t size)
{
    *reader = (zcoll_reader_t){.zone = msgpack_zone_new(1024), .map = &reader->root};
    if (!reader->zone || !zcoll_unpack(&reader->root, reader->zone, bytes, size) ||
        reader->root.type != MSGPACK_OBJECT_MAP) {
        reader->root = (msgpack_object){.type = MSGPACK_OBJECT_NIL};
        complain(reader, "it is not one whole msgpack map of at most 32 levels");
    }
    reader->type = zcoll_read_text(reader, "type", 32);
}

void zcoll_reader_close(zcoll_reader_t *reader)
{
    msgpack_zone_free(reader->zone);
    reader->zone = NULL;
}

static const msgpack_object *find(const msgpack_object *map, const char *name)
{
    const size_t length = strlen(name);
    for (uint32_t i = 0; map->type == MSGPACK_OBJECT_MAP && i < map->via.map.size; i++) {
        const msgpack_object_kv *field = &map->via.map.ptr[i];
        if (field->key.type == MSGPACK_OBJECT_STR && field->key.via.str.size == length &&
            memcmp(field->key.via.str.ptr, name, length) == 0)
            return field->val.type == MSGPACK_OBJECT_NIL ? NULL : &field->val;
    }
    return NULL;
}

bool zcoll_reader_is(const zcoll_reader_t *reader, const char *type)
{
    return strcmp(reader->type, type) == 0;
}

bool zcoll_reader_has(const zcoll_reader_t *reader, const char *name)
{
    return find(reader->map, name) != NULL;
}

bool zcoll_reader_ok(const zcoll_reader_t *reader)
{
    return reader->problem[0] == '\0';
}

uint64_t zcoll_read_number(zcoll_reader_t *reader, const char *name, uint64_t max)
{
    const msgpack_object *value = find(reader->map, name);
    if (value && value->type == MSGPACK_OBJECT_POSITIVE_INTEGER && value->via.u64 <= max)
        return value->via.u64;
    complain(reader, "\"%s\" must be an integer from 0 to %" PRIu64, name, max);
    return 0;
}

int zcoll_read_int(zcoll_reader_t *reader, const char *name, int max)
{
    return (int)zcoll_read_number(reader, name, (uint64_t)MAX(max, 0));
}

double zcoll_read_real(zcoll_reader_t *reader, const char *name, double absent)
{
    const msgpack_object *value = find(reader->map, name);
    if (!value)
        return absent;
    if (value->type == MSGPACK_OBJECT_FLOAT32 || value->type == MSGPACK_OBJECT_FLOAT64)
        return value->via.f64;
    if (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        return (double)value->via.u64;
    if (value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER)
        return (double)value->via.i64;
    complain(reader, "\"%s\" must be a number", name);
    return absent;
}

size_t zcoll_read_sizes(zcoll_reader_t *reader, const char *name, size_t *sizes, size_t capacity)
{
    const msgpack_object *value = find(reader->map, name);
    bool good = value && value->type == MSGPACK_OBJECT_ARRAY && value->via.array.size <= capacity;
    for (size_t i = 0; good && i < value->via.array.size; i++) {
        good = value->via.array.ptr[i].type == MSGPACK_OBJECT_POSITIVE_INTEGER;
        sizes[i] = good ? value->via.array.ptr[i].via.u64 : 0;
    }
    if (!good)
        complain(reader, "\"%s\" must be a list of at most %zu integers from 0 up", name, capacity);
    return good ? value->via.array.size : 0;
}

uint64_t zcoll_read_optional(zcoll_reader_t *reader, const char *name, uint64_t max)
{
    return zcoll_reader_has(reader, name) ? zcoll_read_number(reader, name, max) : 0;
}

bool zcoll_read_flag(zcoll_reader_t *reader, const char *name)
{
    const msgpack_object *value = find(reader->map, name);
    if (value && value->type == MSGPACK_OBJECT_BOOLEAN)
        return value->via.boolean;
    if (value)
        complain(reader, "\"%s\" must be true or false", name);
    return false;
}

const char *zcoll_read_text(zcoll_reader_t *reader, const char *name, size_t max_length)
{
    const msgpack_object *value = find(reader->map, name);
    if (!value)
        return "";
    const msgpack_object_str *string = &value->via.str;
    char *text = NULL;
    if (value->type == MSGPACK_OBJECT_STR && string->size <= max_length &&
        !memchr(string->ptr, '\0', string->size))
        text = msgpack_zone_malloc(reader->zone, (size_t)string->size + 1);
    if (!text) {
        complain(reader, "\"%s\" must be a string of at most %zu bytes", name, max_length);
        return "";
    }
    memcpy(text, string->ptr, string->size);
    text[string->size] = '\0';
    return text;
}

const void *zcoll_read_bytes(zcoll_reader_t *reader, const char *name, size_t *size)
{
    const msgpack_object *value = find(reader->map, name);
    const bool found = value && value->type == MSGPACK_OBJECT_BIN;
    if (!found)
        complain(reader, "\"%s\" must be binary", name);
    *size = found ? value->via.bin.size : 0;
    return found ? value->via.bin.ptr : "";
}

const int *zcoll_read_ranks(zcoll_reader_t *reader, const char *name, int world_size, int *count)
{
    const msgpack_object *value = find(reader->map, name);
    const size_t size = value && value->type == MSGPACK_OBJECT_ARRAY ? value->via.array.size : 0;
    int *ranks = size ? msgpack_zone_malloc(reader->zone, size * sizeof *ranks) : NULL;
    for (size_t i = 0; ranks && i < size; i++) {
        const msgpack_object *rank = &value->via.array.ptr[i];
        if (rank->type == MSGPACK_OBJECT_POSITIVE_INTEGER && rank->via.u64 < (uint64_t)world_size &&
            (i == 0 || (int)rank->via.u64 > ranks[i - 1]))
            ranks[i] = (int)rank->via.u64;
        else
            ranks = NULL;
    }
    if (!ranks)
        complain(reader, "\"%s\" must list ranks below %d in ascending order", name, world_size);
    *count = ranks ? (int)size : 0;
    return ranks;
}

void zcoll_read_cause(zcoll_reader_t *reader, zcoll_cause_t *cause)
{
    const zcoll_status_t status = (zcoll_status_t)zcoll_read_int(reader, "status", ZCOLL_ESYSTEM);
    zcoll_cause_set(cause, status ? status : ZCOLL_EABORTED, "%s",
                    zcoll_read_text(reader, "text", ZCOLL_MAX_TEXT));
}

size_t zcoll_read_list(zcoll_reader_t *reader, const char *name, size_t max_length)
{
    const msgpack_object *value = find(&reader->root, name);
    if (value && value->type == MSGPACK_OBJECT_ARRAY && value->via.array.size <= max_length)
        return value->via.array.size;
    if (value)
        complain(reader, "\"%s\" must be a list of at most %zu maps", name, max_length);
    return 0;
}

void zcoll_reader_enter(zcoll_reader_t *reader, const char *list, size_t index)
{
    reader->map = &find(&reader->root, list)->via.array.ptr[index];
}

void zcoll_reader_leave(zcoll_reader_t *reader)
{
    reader->map = &reader->root;
}
