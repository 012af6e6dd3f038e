#include "messages/header.h"

#include "support/basics.h"

static inline int append(void *cursor, const char *bytes, size_t size)
{
    char **at = cursor;
    memcpy(*at, bytes, size);
    *at += size;
    return 0;
}

#define PACK(what, value) msgpack_pack_##what(&(msgpack_packer){&at, append}, value)

/* Flattened, so that the packer's callback becomes a few stores. */
__attribute__((flatten)) void zcoll_header_pack(zcoll_packed_header_t *packed,
                                                const zcoll_header_t *header)
{
    char *at = packed->bytes;
    PACK(array, header->kind == ZCOLL_CHUNK ? 11 : header->kind == ZCOLL_CREDIT ? 6 : 3);
    PACK(uint8, (uint8_t)header->kind);
    PACK(uint32, header->channel);
    if (header->kind <= ZCOLL_CREDIT) {
        PACK(uint64, header->key);
        packed->sequence_at = (uint8_t)(at - packed->bytes);
        PACK(uint64, header->sequence);
        packed->sequence_end = (uint8_t)(at - packed->bytes);
    }
    if (header->kind == ZCOLL_CHUNK) {
        const zcoll_signature_t *signature = &header->signature;
        PACK(uint8, (uint8_t)MIN(signature->collective, ZCOLL_SEND));
        PACK(uint8, (uint8_t)signature->type);
        PACK(uint8, (uint8_t)signature->op);
        PACK(uint16, (uint16_t)signature->root);
        PACK(uint8, (uint8_t)signature->flags);
        PACK(uint64, signature->digest);
        packed->count_at = (uint8_t)(at - packed->bytes);
        PACK(uint64, signature->count);
    } else {
        if (header->kind == ZCOLL_CREDIT)
            PACK(uint8, header->tagged);
        PACK(uint64, header->value);
    }
    packed->size = (size_t)(at - packed->bytes);
}

__attribute__((flatten)) bool zcoll_header_resequence(zcoll_packed_header_t *packed,
                                                      uint64_t sequence)
{
    char *at = packed->bytes + packed->sequence_at;
    PACK(uint64, sequence);
    return at == packed->bytes + packed->sequence_end;
}

__attribute__((flatten)) void zcoll_header_recount(zcoll_packed_header_t *packed, uint64_t count)
{
    char *at = packed->bytes + packed->count_at;
    PACK(uint64, count);
    packed->size = (size_t)(at - packed->bytes);
}

bool zcoll_header_unpack(zcoll_header_t *header, msgpack_zone *zone, const void *bytes, size_t size)
{
    uint64_t field[11] = {0};
    msgpack_object array;
    msgpack_zone_clear(zone);
    if (!zcoll_unpack(&array, zone, bytes, size) || array.type != MSGPACK_OBJECT_ARRAY ||
        array.via.array.size > ZCOLL_COUNT(field))
        return false;
    const uint32_t count = array.via.array.size;
    for (uint32_t i = 0; i < count; i++) {
        if (array.via.array.ptr[i].type != MSGPACK_OBJECT_POSITIVE_INTEGER)
            return false;
        field[i] = array.via.array.ptr[i].via.u64;
    }
    if (field[0] > ZCOLL_RECEIPT || field[1] > UINT32_MAX)
        return false;

    *header = (zcoll_header_t){.kind = (zcoll_kind_t)field[0], .channel = (uint32_t)field[1]};
    if (header->kind > ZCOLL_CREDIT) {
        header->value = field[2];
        return count == 3 && (header->kind != ZCOLL_FAILURE ||
                              (field[2] != ZCOLL_OK && field[2] <= ZCOLL_ESYSTEM));
    }
    header->key = field[2];
    header->sequence = field[3];
    if (header->kind == ZCOLL_CREDIT) {
        header->tagged = field[4] != 0;
        header->value = field[5];
        return count == 6;
    }
    header->tagged = field[4] == ZCOLL_SEND;
    header->signature = (zcoll_signature_t){.collective = (zcoll_collective_t)field[4],
                                            .type = (zcoll_type_t)field[5],
                                            .op = (zcoll_op_t)field[6],
                                            .root = (int)field[7],
                                            .flags = (unsigned)field[8],
                                            .digest = field[9],
                                            .count = field[10]};
    return count == 11 && field[4] <= ZCOLL_SEND && field[5] <= ZCOLL_STRUCT &&
           field[6] <= ZCOLL_CUSTOM && field[7] < ZCOLL_MAX_RANKS && field[8] <= UINT8_MAX;
}
