#include "messages/record.h"

#include "support/basics.h"

static int append(void *context, const char *bytes, size_t size)
{
    zcoll_record_t *record = context;
    if (!record->failed && record->size + size > record->capacity) {
        const size_t capacity = 2 * (record->size + size) + 128;
        char *grown = realloc(record->bytes, capacity);
        record->failed = !grown;
        if (grown) {
            record->bytes = grown;
            record->capacity = capacity;
        }
    }
    if (record->failed)
        return -1;
    if (size)
        memcpy(record->bytes + record->size, bytes, size);
    record->size += size;
    return 0;
}

/* Count the field in the map's head and write its name; the packer is for its value. */
static msgpack_packer begin_field(zcoll_record_t *record, const char *name)
{
    msgpack_packer packer = {record, append};
    if (!record->failed)
        record->bytes[2]++;
    msgpack_pack_str_with_body(&packer, name, strlen(name));
    return packer;
}

zcoll_record_t zcoll_record_new(const char *type)
{
    static const char empty_map16[] = {(char)0xde, 0, 0};
    zcoll_record_t record = {0};
    append(&record, empty_map16, sizeof empty_map16);
    if (type)
        zcoll_record_add_text(&record, "type", type);
    return record;
}

zcoll_record_t zcoll_record_copy(const zcoll_record_t *record)
{
    zcoll_record_t copy = {.failed = record->failed};
    append(&copy, record->bytes, record->size);
    return copy;
}

void zcoll_record_free(zcoll_record_t *record)
{
    free(record->bytes);
    *record = (zcoll_record_t){0};
}

void zcoll_record_add_number(zcoll_record_t *record, const char *name, uint64_t value)
{
    msgpack_packer packer = begin_field(record, name);
    msgpack_pack_uint64(&packer, value);
}

void zcoll_record_add_real(zcoll_record_t *record, const char *name, double value)
{
    msgpack_packer packer = begin_field(record, name);
    msgpack_pack_double(&packer, value);
}

void zcoll_record_add_flag(zcoll_record_t *record, const char *name, bool value)
{
    msgpack_packer packer = begin_field(record, name);
    (value ? msgpack_pack_true : msgpack_pack_false)(&packer);
}

void zcoll_record_add_text(zcoll_record_t *record, const char *name, const char *text)
{
    msgpack_packer packer = begin_field(record, name);
    msgpack_pack_str_with_body(&packer, text, strlen(text));
}

void zcoll_record_add_bytes(zcoll_record_t *record, const char *name, const void *bytes,
                            size_t size)
{
    msgpack_packer packer = begin_field(record, name);
    msgpack_pack_bin_with_body(&packer, bytes, size);
}

void zcoll_record_add_ranks(zcoll_record_t *record, const char *name, const int *ranks, int count)
{
    msgpack_packer packer = begin_field(record, name);
    msgpack_pack_array(&packer, (size_t)count);
    for (int i = 0; i < count; i++)
        msgpack_pack_int(&packer, ranks[i]);
}

void zcoll_record_add_sizes(zcoll_record_t *record, const char *name, const size_t *sizes,
                            size_t count)
{
    msgpack_packer packer = begin_field(record, name);
    msgpack_pack_array(&packer, count);
    for (size_t i = 0; i < count; i++)
        msgpack_pack_uint64(&packer, sizes[i]);
}

void zcoll_record_add_list(zcoll_record_t *record, const char *name, size_t count)
{
    msgpack_packer packer = begin_field(record, name);
    msgpack_pack_array(&packer, count);
}

void zcoll_record_add_item(zcoll_record_t *record, zcoll_record_t *item)
{
    record->failed |= item->failed;
    append(record, item->bytes, item->size);
    zcoll_record_free(item);
}

zcoll_record_t zcoll_record_of_cause(const char *type, const zcoll_cause_t *cause)
{
    zcoll_record_t record = zcoll_record_new(type);
    zcoll_record_add_number(&record, "status", cause->status);
    zcoll_record_add_text(&record, "text", cause->text);
    return record;
}

zcoll_record_t zcoll_refusal(zcoll_status_t status)
{
    const zcoll_cause_t cause = zcoll_last_cause(status);
    return zcoll_record_of_cause("refused", &cause);
}
