/* How a call reaches its buffers: directly, through pinned memory, or as loans. */
#include "collectives/engine/access.h"

const zcoll_memory_t *_Atomic zcoll_device_memory;

bool zcoll_lane_reached(zcoll_engine_t *engine, zcoll_call_t *call, uint64_t mark)
{
    zcoll_lane_t *lane = call->args.lane;
    const bool reached = !lane->fault && lane->memory->reached(lane, mark) && !lane->fault;
    if (lane->fault)
        zcoll_group_failf(engine, call->group, ZCOLL_ESYSTEM, "%s: the GPU of %s failed: %s",
                          zcoll_call_name(call), zcoll_name_of(engine, engine->rank).text,
                          lane->fault);
    call->awaits_lane = !reached;
    if (!reached)
        call->awaited = NULL;
    return reached;
}

bool zcoll_lane_drained(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_lane_t *lane = call->args.lane;
    if (!lane)
        return true;
    if (call->has_unmarked_work)
        call->mark = lane->memory->mark(lane);
    call->has_unmarked_work = false;
    return zcoll_lane_reached(engine, call, call->mark);
}

bool zcoll_memory_begin(zcoll_engine_t *engine, zcoll_call_t *call)
{
    if (call->talks == ZCOLL_NOT_BEGUN) {
        if (call->args.lane && !zcoll_lane_reached(engine, call, 0))
            return false;
        call->has_unmarked_work = false;
        call->mark = 0;
        call->talks = ZCOLL_OFFLOADING;
    }
    if (call->talks == ZCOLL_OFFLOADING) {
        call->access = call->args.lane ? ZCOLL_STAGED_ACCESS : ZCOLL_DIRECT_ACCESS;
        if (call->args.signature.flags & ZCOLL_FLAG_NCCL && !zcoll_offload(engine, call))
            return false;
        call->talks = ZCOLL_SETTLED;
        if (call->access != ZCOLL_OFFLOADED && zcoll_may_lend(&call->args, call->group->layout))
            zcoll_lending_begin(engine, call);
    }
    return zcoll_lending_settle(engine, call);
}

static void warn_of_hindrance(const zcoll_engine_t *engine, const zcoll_lane_t *lane)
{
    char line[ZCOLL_MAX_TEXT] = "";
    zcoll_append(line, sizeof line,
                 "GPU buffers go through host memory, which is slower, since %s: %s",
                 lane->hindrance, lane->hindrance_cause);
    engine->host.warn(engine->host.context, line);
}

void zcoll_memory_end(zcoll_engine_t *engine, zcoll_call_t *call, bool failed)
{
    zcoll_lane_t *lane = call->args.lane;
    if (call->talks == ZCOLL_OFFLOADING)
        zcoll_offload_end(call->group); /* or NCCL's kernel would hold the lane for ever */
    if (lane && lane->hindrance)
        warn_of_hindrance(engine, lane);
    if (lane)
        lane->memory->close(lane, failed);
    else if (call->lending)
        zcoll_lending_end(call, failed);
    call->args.lane = NULL;
    call->talks = ZCOLL_NOT_BEGUN;
    call->access = ZCOLL_DIRECT_ACCESS;
    call->awaits_lane = false;
    if (engine->has_stale_lenders)
        zcoll_forget_departed_lenders(engine);
}
