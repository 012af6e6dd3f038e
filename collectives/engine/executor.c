/* The one executor: it runs any schedule over any links, under flow control, without blocking. */
#include "collectives/engine/access.h"

/* After this much work a call lets the others, and the deadlines, have a turn. */
enum { TURN_SIZE = 4 * 1024 * 1024, SHARED_TURN_SIZE = 16 * 1024, STEP_OVERHEAD = 4096 };

/* ---- Steps ---- */

static void *reserve(zcoll_engine_t *engine, const zcoll_call_t *call, zcoll_flow_t *flow,
                     size_t size)
{
    while (flow->sent + size > flow->limit)
        if (!zcoll_link_to(engine, flow->peer) ||
            !zcoll_inbox_seek_credit(engine, call, flow->peer))
            return NULL;
    return zcoll_flow_reserve(engine, call, flow, size);
}

static bool take(zcoll_engine_t *engine, zcoll_call_t *call, const zcoll_step_t *step,
                 const zcoll_operand_t *operand, const void **chunk)
{
    if (operand->place != ZCOLL_PEER)
        return true;
    zcoll_flow_t *flow = zcoll_flow_of(engine, call, (int)operand->at);
    if (flow->offer_due && !zcoll_drop_offer(engine, call, flow))
        return false;
    zcoll_call_address(call, flow->member, call->group->members.self);
    *chunk = zcoll_inbox_take(engine, call, flow, zcoll_operand_size(call, step, operand),
                              zcoll_landing_of(call, step));
    return *chunk || zcoll_call_await(call, flow, true);
}

static void release(zcoll_engine_t *engine, zcoll_call_t *call, const zcoll_step_t *step,
                    const zcoll_operand_t *operand)
{
    if (operand->place != ZCOLL_PEER)
        return;
    zcoll_flow_t *flow = &call->flows[operand->at];
    zcoll_inbox_release(engine, flow);
    flow->consumed += zcoll_operand_size(call, step, operand);
    zcoll_grant_if_due(engine, call, flow);
}

static bool run_step(zcoll_engine_t *engine, zcoll_call_t *call, const zcoll_step_t *step)
{
    const size_t size = zcoll_operand_size(call, step, &step->out);
    zcoll_flow_t *out = step->to == ZCOLL_NOBODY ? NULL : zcoll_flow_of(engine, call, step->to);
    zcoll_step_data_t data = {0};
    if (out && !(data.sent = reserve(engine, call, out, size)))
        return zcoll_call_await(call, out, false);
    if (!take(engine, call, step, &step->left, &data.left) ||
        !take(engine, call, step, &step->right, &data.right))
        return false;

    zcoll_step_perform(engine, call, step, &data, out, size);
    if (out)
        out->sent += size;
    release(engine, call, step, &step->left);
    release(engine, call, step, &step->right);
    return true;
}

/* A staged window waits for its input. With loans, a chunk vouches for all that came before. */
static bool memory_allows(zcoll_engine_t *engine, zcoll_call_t *call, const zcoll_step_t *step)
{
    if (call->access == ZCOLL_STAGED_ACCESS)
        return call->next_step > 0 || zcoll_lane_reached(engine, call, call->mark);
    return step->to == ZCOLL_NOBODY ||
           (zcoll_lane_drained(engine, call) && zcoll_loan_stands(engine, call, step->to));
}

/* ---- Windows ---- */

static void expect(zcoll_engine_t *engine, zcoll_call_t *call, const zcoll_step_t *step,
                   const zcoll_operand_t *operand)
{
    if (operand->place != ZCOLL_PEER)
        return;
    zcoll_flow_t *flow = zcoll_flow_of(engine, call, (int)operand->at);
    flow->expected += zcoll_operand_size(call, step, operand);
    zcoll_grant_if_due(engine, call, flow);
    zcoll_link_to(engine, flow->peer);
}

void zcoll_call_write_steps(const zcoll_call_t *call, zcoll_schedule_t *schedule, size_t window)
{
    schedule->args = &call->args;
    schedule->layout = call->group->layout;
    schedule->window = window;
    schedule->lent = call->access == ZCOLL_LENT_ACCESS;
    zcoll_schedule_write(schedule);
}

static void write_window(zcoll_engine_t *engine, zcoll_call_t *call, size_t window)
{
    zcoll_schedule_t *schedule = &call->schedule;
    if (call->access == ZCOLL_OFFLOADED) {
        schedule->step_count = schedule->more = schedule->failed = false;
    } else if (call->access == ZCOLL_STAGED_ACCESS) {
        if (!zcoll_staging_turn(call, window))
            schedule->failed = true;
    } else {
        zcoll_call_write_steps(call, schedule, window);
    }
    call->next_step = 0;
    if (schedule->scratch_size > call->scratch_capacity) {
        free(call->scratch);
        call->scratch = aligned_alloc(64, schedule->scratch_size);
        call->scratch_capacity = call->scratch ? schedule->scratch_size : 0;
    }
    if (schedule->failed || schedule->scratch_size > call->scratch_capacity)
        zcoll_group_out_of_memory(engine, call->group);
    for (size_t i = 0; i < schedule->step_count; i++) {
        expect(engine, call, &schedule->steps[i], &schedule->steps[i].left);
        expect(engine, call, &schedule->steps[i], &schedule->steps[i].right);
    }
}

static bool pay_for_send(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_flow_t *flow = zcoll_flow_of(engine, call, call->args.peer);
    while (!zcoll_budget_spend(call))
        if (!zcoll_inbox_pump(engine, flow->peer))
            return zcoll_call_await(call, flow, false);
    return true;
}

static bool begin(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_group_t *group = call->group;
    const zcoll_collective_t collective = call->args.signature.collective;
    if (!engine->roster || group->failure)
        return false;
    if (!call->queue) {
        zcoll_peer_t *peer;
        LL_FOREACH2(engine->linked, peer, next_linked) {
            while (!call->queue && zcoll_inbox_pump(engine, peer))
                continue;
        }
    }
    if (!group->layout &&
        !(group->layout = zcoll_layout_new(&group->members, engine->roster->members)))
        zcoll_group_out_of_memory(engine, group);
    /* Whoever is gone cannot have finished a call that needs what this rank has yet to send. */
    if (group->departed >= 0 && zcoll_traits[collective].needs_everyone)
        zcoll_call_fail_for_departure(engine, call, group->departed);
    if (group->failure || !call->queue)
        return false;
    const bool talks = call->args.lane || call->args.signature.flags & ZCOLL_FLAG_NCCL ||
                       call->talks != ZCOLL_NOT_BEGUN || zcoll_may_lend(&call->args, group->layout);
    if ((talks && !zcoll_memory_begin(engine, call)) ||
        (collective == ZCOLL_SEND && !pay_for_send(engine, call)))
        return false;
    if (!call->shape.channel_plus_1) {
        write_window(engine, call, 0);
        zcoll_call_remember_shape(call);
    }
    return call->scheduled = true;
}

static bool next_window(zcoll_engine_t *engine, zcoll_call_t *call)
{
    if (call->schedule.more) {
        write_window(engine, call, call->schedule.window + 1);
        return true;
    }
    if (!call->args.extras || !call->args.extras->discovery.pending)
        return false;
    if (zcoll_args_end_discovery(&call->args, &call->group->members) == ZCOLL_OK)
        write_window(engine, call, 0);
    else
        zcoll_group_out_of_memory(engine, call->group);
    return true;
}

/* After the last window: whether the device has the output, and no offer is left on a link. */
static bool wind_up(zcoll_engine_t *engine, zcoll_call_t *call)
{
    if (call->access == ZCOLL_STAGED_ACCESS)
        zcoll_staging_store(call);
    for (zcoll_flow_t *flow = call->used_flows; flow; flow = flow->next)
        if (flow->offer_due && !zcoll_drop_offer(engine, call, flow))
            return false;
    return zcoll_lane_drained(engine, call);
}

static void finish_once_flushed(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_flow_t *unflushed = zcoll_flush_call(engine, call);
    if (unflushed)
        zcoll_call_await(call, unflushed, false);
    else
        zcoll_call_finish(engine, call, NULL);
}

void zcoll_call_advance(zcoll_engine_t *engine, zcoll_call_t *call)
{
    if (!call->scheduled && !begin(engine, call))
        return;
    /* A send and a receive go in step, so that each finds the other's buffers in the cache. */
    const bool alone = call->prev_running == call;
    const size_t turn = zcoll_call_is_tagged(call) && !alone ? SHARED_TURN_SIZE : TURN_SIZE;
    for (size_t work = 0; work < turn && !call->group->failure;) {
        if (engine->with_notes)
            zcoll_send_notes(engine);
        if (call->next_step == call->schedule.step_count) {
            if (call->talks == ZCOLL_SETTLED && !call->schedule.more && !wind_up(engine, call))
                return;
            if (next_window(engine, call))
                continue;
            finish_once_flushed(engine, call);
            return;
        }
        const zcoll_step_t *step = &call->schedule.steps[call->next_step];
        if (call->access != ZCOLL_DIRECT_ACCESS && !memory_allows(engine, call, step))
            return;
        if (step->lender != ZCOLL_NOBODY)
            zcoll_read_lent(call, step);
        else if (!run_step(engine, call, step))
            return;
        work += STEP_OVERHEAD + step->count * call->args.element_size;
        call->next_step++;
        call->awaited = NULL;
        call->moved = engine->moved = true;
    }
}
