#include "messages/record_json.h"

#include "support/basics.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>

static const char REPLACEMENT[] = "\xef\xbf\xbd";

/* Of the UTF-8 character at the start, as Jansson judges it; 0 if there is none. */
static size_t character_length(const char *bytes, size_t size)
{
    for (size_t length = 1; length <= MIN(size, 4); length++) {
        json_t *character = *bytes ? json_stringn(bytes, length) : NULL;
        const bool valid = character;
        json_decref(character);
        if (valid)
            return length;
    }
    return 0;
}

/* NUL is replaced too, since many parsers refuse it. */
static json_t *text_of(const char *bytes, size_t size)
{
    if (size == 0)
        return json_string("");
    json_t *text = memchr(bytes, '\0', size) ? NULL : json_stringn(bytes, size);
    char *mended = text ? NULL : malloc(size * strlen(REPLACEMENT));
    if (!mended)
        return text;
    char *end = mended;
    for (size_t at = 0, length; at < size; at += MAX(length, 1)) {
        length = character_length(bytes + at, size - at);
        end = length ? mempcpy(end, bytes + at, length)
                     : mempcpy(end, REPLACEMENT, strlen(REPLACEMENT));
    }
    text = json_stringn(mended, (size_t)(end - mended));
    free(mended);
    return text;
}

static json_t *hexadecimal_of(const char *bytes, size_t size)
{
    char *digits = calloc(2 * size + 1, 1);
    if (!digits)
        return NULL;
    for (size_t i = 0; i < size; i++)
        (void)snprintf(digits + 2 * i, 3, "%02x", (uint8_t)bytes[i]);
    json_t *text = json_string(digits);
    free(digits);
    return text;
}

static json_t *real_of(double value)
{
    if (isfinite(value))
        return json_real(value);
    if (isnan(value))
        return json_string("NaN");
    return json_string(value > 0 ? "Infinity" : "-Infinity");
}

/* msgpack-c refuses more than 32 levels, which bounds the recursion. */
/* NOLINTBEGIN(misc-no-recursion) */
static json_t *value_of(const msgpack_object *object);

static json_t *list_of(const msgpack_object_array *items)
{
    json_t *list = json_array();
    for (uint32_t i = 0; i < items->size; i++) {
        if (json_array_append_new(list, value_of(&items->ptr[i])) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static json_t *map_of(const msgpack_object_map *fields)
{
    json_t *map = json_object();
    for (uint32_t i = 0; map && i < fields->size; i++) {
        const msgpack_object_kv *field = &fields->ptr[i];
        if (field->key.type != MSGPACK_OBJECT_STR)
            continue; /* as for any reader of records */
        json_t *key = value_of(&field->key);
        if (json_object_set_new(map, json_string_value(key), value_of(&field->val)) != 0) {
            json_decref(map);
            map = NULL;
        }
        json_decref(key);
    }
    return map;
}

static json_t *value_of(const msgpack_object *object)
{
    const msgpack_object_union *via = &object->via;
    switch (object->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        return json_boolean(via->boolean);
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return via->u64 <= INT64_MAX ? json_integer(via->i64) : json_sprintf("%" PRIu64, via->u64);
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return json_integer(via->i64);
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return real_of(via->f64);
    case MSGPACK_OBJECT_STR:
        return text_of(via->str.ptr, via->str.size);
    case MSGPACK_OBJECT_BIN:
        return hexadecimal_of(via->bin.ptr, via->bin.size);
    case MSGPACK_OBJECT_ARRAY:
        return list_of(&via->array);
    case MSGPACK_OBJECT_MAP:
        return map_of(&via->map);
    default:
        return json_null();
    }
}
/* NOLINTEND(misc-no-recursion) */

char *zcoll_json_of(const msgpack_object *object)
{
    /* Not json_dumps(), whose memory would come from any allocator that the host gave Jansson. */
    const size_t flags = JSON_COMPACT | JSON_ENSURE_ASCII | JSON_ENCODE_ANY;
    json_t *value = value_of(object);
    const size_t size = value ? json_dumpb(value, NULL, 0, flags) : 0;
    char *text = size ? calloc(size + 1, 1) : NULL;
    if (text && json_dumpb(value, text, size, flags) != size) {
        free(text);
        text = NULL;
    }
    json_decref(value);
    return text;
}
