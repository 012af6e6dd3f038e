/* The options of a call. */
#include "collectives/arguments/parts.h"

zcoll_status_t zcoll_check_timeout(double timeout)
{
    if (timeout >= 0)
        return ZCOLL_OK;
    return zcoll_fail(ZCOLL_EINVAL, "the timeout is %g; give seconds, or 0 for none", timeout);
}

zcoll_status_t zcoll_check_subdivs(const zcoll_options_t *options)
{
    if (options->subdiv_count < 0 || options->subdiv_count > ZCOLL_MAX_SUBDIVS)
        return zcoll_fail(ZCOLL_EINVAL, "there are %d subdivision offsets; give 0 to %d",
                          options->subdiv_count, ZCOLL_MAX_SUBDIVS);
    if (options->subdiv_count > 0 && !options->subdiv_offsets)
        return zcoll_fail(ZCOLL_EINVAL, "subdiv_offsets is NULL");
    if (options->max_subdivs_per_device < -1)
        return zcoll_fail(ZCOLL_EINVAL, "max_subdivs_per_device is %d; it must be at least -1",
                          options->max_subdivs_per_device);
    return ZCOLL_OK;
}

static zcoll_status_t read_subdivs(zcoll_args_t *args, const zcoll_options_t *options)
{
    ZCOLL_TRY(zcoll_check_subdivs(options));
    const bool one_plain_ring = options->subdiv_count == 0 ||
                                (options->subdiv_count == 1 && options->subdiv_offsets[0] == 0);
    if (args->signature.collective != ZCOLL_ALLREDUCE)
        return one_plain_ring ? ZCOLL_OK
                              : zcoll_fail(ZCOLL_EINVAL, "only an all-reduce has subdivided rings");
    ZCOLL_TRY(zcoll_args_need_extras(args));
    zcoll_extras_t *extras = args->extras;
    extras->offset_count = options->subdiv_count;
    if (extras->offset_count > 0) {
        const size_t size = (size_t)extras->offset_count * sizeof(int);
        zcoll_args_digest(args, memcpy(extras->offsets, options->subdiv_offsets, size), size);
        args->signature.flags |= ZCOLL_FLAG_RING;
    } else {
        extras->max_subdivs = options->max_subdivs_per_device;
        /* With a byte more, it is no list of offsets. */
        char limit[sizeof(int) + 1] = {0};
        zcoll_args_digest(args, memcpy(limit, &extras->max_subdivs, sizeof(int)), sizeof limit);
    }
    return ZCOLL_OK;
}

static zcoll_status_t read_key(zcoll_args_t *args, const char *key)
{
    const size_t length = strnlen(key, ZCOLL_MAX_NAME + 1);
    if (args->signature.collective >= ZCOLL_SEND)
        return zcoll_fail(ZCOLL_EINVAL, "a send or receive is matched by its tag, not by a key");
    if (length > ZCOLL_MAX_NAME)
        return zcoll_fail(ZCOLL_EINVAL, "the key is longer than %d bytes", ZCOLL_MAX_NAME);
    ZCOLL_TRY(zcoll_args_need_extras(args));
    memcpy(args->extras->key_name, key, length + 1);
    args->key = zcoll_hash(key, length, 0) | 1;
    return ZCOLL_OK;
}

zcoll_status_t zcoll_args_read_options(zcoll_args_t *args, const zcoll_options_t *options)
{
    zcoll_signature_t *signature = &args->signature;
    ZCOLL_TRY(zcoll_check_timeout(args->timeout = options->timeout));
    if ((unsigned)options->hint > ZCOLL_HINT_NCCL)
        return zcoll_fail(ZCOLL_EINVAL, "%d is not a zcoll_hint_t", (int)options->hint);
    if (options->hint == ZCOLL_HINT_RING && signature->collective < ZCOLL_SEND)
        signature->flags |= ZCOLL_FLAG_RING;
    if (options->reproducible && zcoll_traits[signature->collective].reduces)
        signature->flags |= ZCOLL_FLAG_REPRODUCIBLE;
    if (options->bf16_wire) {
        if (signature->collective != ZCOLL_ALLREDUCE || args->type != ZCOLL_F32 ||
            options->reproducible)
            return zcoll_fail(ZCOLL_EINVAL, "bf16_wire is for an all-reduce of float32 that need "
                                            "not be reproducible");
        signature->flags |= ZCOLL_FLAG_BF16_WIRE;
    }
    if (options->subdiv_count || options->max_subdivs_per_device)
        ZCOLL_TRY(read_subdivs(args, options));
    return options->key ? read_key(args, options->key) : ZCOLL_OK;
}
