/* What the public enums are called, and how large the types are. */
#include "support/basics.h"
#include "zcoll.h"

static const struct {
    const char *name;
    size_t size;
} types[] = {
    [ZCOLL_F16] = {"float16", 2}, [ZCOLL_BF16] = {"bfloat16", 2}, [ZCOLL_F32] = {"float32", 4},
    [ZCOLL_F64] = {"float64", 8}, [ZCOLL_I8] = {"int8", 1},       [ZCOLL_U8] = {"uint8", 1},
    [ZCOLL_I16] = {"int16", 2},   [ZCOLL_U16] = {"uint16", 2},    [ZCOLL_I32] = {"int32", 4},
    [ZCOLL_U32] = {"uint32", 4},  [ZCOLL_I64] = {"int64", 8},     [ZCOLL_U64] = {"uint64", 8},
    [ZCOLL_BOOL] = {"bool", 1},   [ZCOLL_STRUCT] = {"struct", 0},
};

const char *zcoll_type_name(zcoll_type_t type)
{
    return (size_t)type < ZCOLL_COUNT(types) ? types[type].name : NULL;
}

size_t zcoll_type_size(zcoll_type_t type)
{
    return (size_t)type < ZCOLL_COUNT(types) ? types[type].size : 0;
}

const char *zcoll_op_name(zcoll_op_t op)
{
    static const char *const names[] = {"sum", "prod", "min", "max",   "avg",
                                        "and", "or",   "xor", "custom"};
    return (size_t)op < ZCOLL_COUNT(names) ? names[op] : NULL;
}

const char *zcoll_status_name(zcoll_status_t status)
{
    static const char *const names[] = {
        "ZCOLL_OK",       "ZCOLL_EINVAL", "ZCOLL_ETIMEDOUT", "ZCOLL_EPEER",   "ZCOLL_EMISMATCH",
        "ZCOLL_EABORTED", "ZCOLL_EAUTH",  "ZCOLL_EPROTO",    "ZCOLL_ESYSTEM", "ZCOLL_EEPOCH"};
    return (size_t)status < ZCOLL_COUNT(names) ? names[status] : NULL;
}
