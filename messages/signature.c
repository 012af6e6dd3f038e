#include "messages/signature.h"

#include <inttypes.h>

const zcoll_traits_t zcoll_traits[] = {
    [ZCOLL_ALLREDUCE] = {"allreduce", .reduces = true, .needs_everyone = true},
    [ZCOLL_BROADCAST] = {"broadcast", .rooted = true},
    [ZCOLL_BARRIER] = {"barrier", .needs_everyone = true},
    [ZCOLL_REDUCE] = {"reduce", .reduces = true, .rooted = true},
    [ZCOLL_ALLGATHER] = {"allgather", .needs_everyone = true},
    [ZCOLL_ALLGATHERV] = {"allgatherv", .needs_everyone = true},
    [ZCOLL_ALLGATHER_DISCOVER] = {"allgather_discover", .needs_everyone = true},
    [ZCOLL_REDUCE_SCATTER] = {"reduce_scatter", .reduces = true, .needs_everyone = true},
    [ZCOLL_REDUCE_SCATTERV] = {"reduce_scatterv", .reduces = true, .needs_everyone = true},
    [ZCOLL_GATHER] = {"gather", .rooted = true},
    [ZCOLL_GATHERV] = {"gatherv", .rooted = true, .pairwise_counts = true},
    [ZCOLL_SCATTER] = {"scatter", .rooted = true},
    [ZCOLL_SCATTERV] = {"scatterv", .rooted = true, .pairwise_counts = true},
    [ZCOLL_ALLTOALL] = {"alltoall", .needs_everyone = true},
    [ZCOLL_ALLTOALLV] = {"alltoallv", .pairwise_counts = true, .needs_everyone = true},
    [ZCOLL_SEND] = {"send", .rooted = false},
    [ZCOLL_RECV] = {"recv", .rooted = false},
};

static const char *first_difference(const zcoll_signature_t *left, const zcoll_signature_t *right)
{
    const bool send_and_receive = left->collective >= ZCOLL_SEND && right->collective >= ZCOLL_SEND;
    if (left->collective != right->collective && !send_and_receive)
        return "the collective";
    if (left->type != right->type)
        return "the type";
    if (left->op != right->op)
        return "the op";
    if (left->root != right->root)
        return "the root";
    if (left->count != right->count)
        return "the count";
    if (left->flags != right->flags)
        return "the options";
    if (left->digest != right->digest)
        return "a list of counts or offsets, max_subdivs_per_device or the size of a struct";
    return NULL;
}

bool zcoll_signature_equal(const zcoll_signature_t *left, const zcoll_signature_t *right)
{
    return first_difference(left, right) == NULL;
}

enum { DESCRIPTION = 192 };

static void describe(char text[DESCRIPTION], const zcoll_signature_t *signature)
{
    const zcoll_traits_t *traits = &zcoll_traits[signature->collective];
    zcoll_append(text, DESCRIPTION, "%s(", traits->name);
    if (signature->collective != ZCOLL_BARRIER)
        zcoll_append(text, DESCRIPTION, "count %" PRIu64 ", %s", signature->count,
                     zcoll_type_name(signature->type));
    if (traits->reduces)
        zcoll_append(text, DESCRIPTION, ", %s", zcoll_op_name(signature->op));
    if (traits->rooted)
        zcoll_append(text, DESCRIPTION, ", root %d", signature->root);
    if (signature->digest)
        zcoll_append(text, DESCRIPTION, ", digest %" PRIx64, signature->digest);
    zcoll_append(text, DESCRIPTION, ")%s%s%s%s", signature->flags & ZCOLL_FLAG_RING ? " +ring" : "",
                 signature->flags & ZCOLL_FLAG_REPRODUCIBLE ? " +reproducible" : "",
                 signature->flags & ZCOLL_FLAG_BF16_WIRE ? " +bf16_wire" : "",
                 signature->flags & ZCOLL_FLAG_NCCL ? " +nccl" : "");
}

void zcoll_signature_mismatch(zcoll_cause_t *cause, const char *one_caller,
                              const zcoll_signature_t *one, const char *other_caller,
                              const zcoll_signature_t *other)
{
    char one_call[DESCRIPTION] = "", other_call[DESCRIPTION] = "";
    describe(one_call, one);
    describe(other_call, other);
    const char *difference = first_difference(one, other);
    zcoll_cause_set(cause, ZCOLL_EMISMATCH,
                    "Ranks disagree about %s: %s called %s, but %s called %s",
                    difference ? difference : "the order of calls", one_caller, one_call,
                    other_caller, other_call);
}

void zcoll_signature_write(zcoll_record_t *record, const zcoll_signature_t *signature)
{
    zcoll_record_add_number(record, "collective", signature->collective);
    zcoll_record_add_number(record, "dtype", signature->type);
    zcoll_record_add_number(record, "op", signature->op);
    zcoll_record_add_number(record, "root", (uint64_t)signature->root);
    zcoll_record_add_number(record, "flags", signature->flags);
    zcoll_record_add_number(record, "digest", signature->digest);
    zcoll_record_add_number(record, "count", signature->count);
}

zcoll_signature_t zcoll_signature_read(zcoll_reader_t *reader)
{
    return (zcoll_signature_t){
        .collective = (zcoll_collective_t)zcoll_read_int(reader, "collective", ZCOLL_SEND),
        .type = (zcoll_type_t)zcoll_read_int(reader, "dtype", ZCOLL_STRUCT),
        .op = (zcoll_op_t)zcoll_read_int(reader, "op", ZCOLL_CUSTOM),
        .root = zcoll_read_int(reader, "root", ZCOLL_MAX_RANKS - 1),
        .flags = (unsigned)zcoll_read_int(reader, "flags", UINT8_MAX),
        .digest = zcoll_read_number(reader, "digest", UINT64_MAX),
        .count = zcoll_read_number(reader, "count", UINT64_MAX),
    };
}
