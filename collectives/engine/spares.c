/* Finished calls are kept with their steps, flows and scratch, so the next allocates nothing.
 * Programs repeat their calls, and so small ones are kept by shape, ready to run again. */
#include "collectives/engine/access.h"

enum { MAX_LARGE_SPARES = 4, MAX_SMALL_SPARES = 16 };

static void free_call(zcoll_call_t *call)
{
    free(call->schedule.steps);
    free(call->flows);
    free(call->scratch);
    free(call->lending);
    zcoll_staging_free(call->staging);
    free(call);
}

void zcoll_spares_free(zcoll_engine_t *engine)
{
    zcoll_call_t *call, *later;
    for (size_t i = 0; i < ZCOLL_COUNT(engine->spares); i++)
        DL_FOREACH_SAFE(engine->spares[i].calls, call, later)
            free_call(call);
}

/* Such calls need little memory, so many can be kept. */
static bool is_small(const zcoll_args_t *args)
{
    return MAX(args->count, args->blocks.longest) * args->element_size < ZCOLL_MIN_LENT_SIZE &&
           !args->lane && !(args->signature.flags & ZCOLL_FLAG_NCCL) &&
           args->signature.collective != ZCOLL_ALLGATHER_DISCOVER;
}

static bool fits(const zcoll_shape_t *shape, const zcoll_group_t *group, const zcoll_args_t *args)
{
    return shape->count == args->count &&
           shape->signature.collective == args->signature.collective &&
           shape->channel_plus_1 == group->channel + 1ULL && shape->key == args->key &&
           shape->peer == args->peer && shape->pairs_digest == args->pairs_digest &&
           zcoll_signature_equal(&shape->signature, &args->signature);
}

static bool needs_credit(const zcoll_call_t *call)
{
    size_t sent = 0;
    for (size_t i = 0; i < call->schedule.step_count; i++) {
        const zcoll_step_t *step = &call->schedule.steps[i];
        sent += step->to == ZCOLL_NOBODY ? 0 : zcoll_operand_size(call, step, &step->out);
    }
    const uint64_t allowance = zcoll_call_allowance(call);
    for (const zcoll_flow_t *flow = call->used_flows; flow; flow = flow->next)
        if (flow->expected > allowance)
            return true;
    return sent > allowance;
}

void zcoll_call_remember_shape(zcoll_call_t *call)
{
    const zcoll_args_t *args = &call->args;
    if (call->small && !call->schedule.more && !call->schedule.meets_first &&
        call->talks == ZCOLL_NOT_BEGUN && !call->group->failure && !needs_credit(call))
        call->shape = (zcoll_shape_t){.channel_plus_1 = call->group->channel + 1ULL,
                                      .count = args->count,
                                      .signature = args->signature,
                                      .key = args->key,
                                      .pairs_digest = args->pairs_digest,
                                      .peer = args->peer};
}

static zcoll_call_t *blank_call(zcoll_engine_t *engine, int set_size, bool small)
{
    zcoll_spares_t *spares = &engine->spares[small];
    zcoll_call_t *call = spares->calls ? spares->calls->prev : NULL;
    if (!spares->calls || (call->shape.channel_plus_1 && spares->count < MAX_SMALL_SPARES)) {
        if (!(call = calloc(1, sizeof *call)))
            return NULL;
        call->small = small;
        DL_APPEND(spares->calls, call);
        spares->count++;
    }
    call->shape.channel_plus_1 = 0;
    call->serial = ++engine->serial;
    call->used_flows = NULL;
    if (call->flow_capacity < set_size) {
        free(call->flows);
        call->flows = calloc((size_t)set_size, sizeof *call->flows);
        call->flow_capacity = call->flows ? set_size : 0;
    }
    return call->flows ? call : NULL;
}

zcoll_call_t *zcoll_spare_for(zcoll_engine_t *engine, zcoll_group_t *group,
                              const zcoll_args_t *args, bool meets_first)
{
    const bool small = is_small(args);
    zcoll_call_t *call = small && !meets_first ? engine->spares[small].calls : NULL;
    while (call && !fits(&call->shape, group, args))
        call = call->next;
    if (!call && (call = blank_call(engine, group->members.size, small)))
        call->schedule.meets_first = meets_first;
    return call;
}

void zcoll_spare_claim(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_spares_t *spares = &engine->spares[call->small];
    DL_DELETE(spares->calls, call);
    spares->count--;
    for (zcoll_flow_t *flow = call->used_flows; flow; flow = flow->next)
        flow->sent = flow->consumed = 0;
}

void zcoll_spare_return(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_spares_t *spares = &engine->spares[call->small];
    const int most = call->small ? MAX_SMALL_SPARES : MAX_LARGE_SPARES;
    if (call->shape.channel_plus_1)
        DL_PREPEND(spares->calls, call);
    else
        DL_APPEND(spares->calls, call);
    if (++spares->count > most) {
        zcoll_call_t *last = spares->calls->prev;
        zcoll_spare_claim(engine, last);
        free_call(last);
    }
}
