/* The one executor: it runs any schedule over any links, under flow control, without blocking. */
#include "collectives/engine/access.h"

/* After this much work a call lets the others, and the deadlines, have a turn. */
enum { TURN_SIZE = 4 * 1024 * 1024, STEP_OVERHEAD = 4096 };

static size_t size_of(const zcoll_call_t *call, const zcoll_step_t *step,
                      const zcoll_operand_t *operand)
{
    return step->count * zcoll_width(&call->args, operand->type);
}

/* ---- Credit ---- */

static void grant(zcoll_engine_t *engine, zcoll_call_t *call, zcoll_flow_t *flow)
{
    flow->granted = flow->consumed + ZCOLL_CREDIT_WINDOW;
    const zcoll_header_t credit = {.kind = ZCOLL_CREDIT,
                                   .channel = call->group->channel,
                                   .key = call->args.key,
                                   .sequence = call->sequence,
                                   .tagged = zcoll_call_is_tagged(call),
                                   .value = flow->granted};
    if (!zcoll_post_note(engine, flow->peer, &credit, ""))
        zcoll_group_out_of_memory(engine, call->group);
}

static inline void grant_if_due(zcoll_engine_t *engine, zcoll_call_t *call, zcoll_flow_t *flow)
{
    const bool wanted = call->schedule.more || flow->expected > flow->granted;
    if (wanted && call->matched &&
        flow->granted < flow->consumed + (uint64_t)ZCOLL_CREDIT_WINDOW * 3 / 4)
        grant(engine, call, flow);
}

static uint64_t budget_cost(const zcoll_args_t *args)
{
    const size_t size = args->count * args->element_size;
    return ZCOLL_SEND_OVERHEAD + (size <= ZCOLL_EAGER_SIZE ? size : 0);
}

static bool spend_budget(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_ledger_t *ledger = &call->group->ledgers[call->args.peer];
    zcoll_flow_t *flow = zcoll_flow_of(engine, call, call->args.peer);
    while (ledger->unreceived >= ZCOLL_SEND_BUDGET)
        if (!zcoll_inbox_pump(engine, flow->peer))
            return zcoll_call_await(call, flow, false);
    ledger->unreceived += budget_cost(&call->args);
    return true;
}

static void return_budget(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_ledger_t *ledger = &call->group->ledgers[call->args.peer];
    ledger->next_received = call->sequence + 1;
    ledger->unreceipted += budget_cost(&call->args);
    const zcoll_header_t receipt = {
        .kind = ZCOLL_RECEIPT, .channel = call->group->channel, .value = ledger->unreceipted};
    if (ledger->unreceipted >= ZCOLL_RECEIPT_SIZE &&
        zcoll_post_note(engine, zcoll_flow_of(engine, call, call->args.peer)->peer, &receipt, ""))
        ledger->unreceipted = 0;
}

/* ---- Steps ---- */

static void use_header_for(zcoll_call_t *call, int from, int to)
{
    if (zcoll_traits[call->args.signature.collective].pairwise_counts)
        zcoll_call_pack_header(
            call, zcoll_args_pair_count(&call->args, call->group->members.self, from, to));
}

static void *reserve(zcoll_engine_t *engine, const zcoll_call_t *call, zcoll_flow_t *flow,
                     size_t size)
{
    while (flow->sent + size > flow->limit)
        if (!zcoll_link_to(engine, flow->peer) || !zcoll_inbox_pump(engine, flow->peer))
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
    use_header_for(call, flow->member, call->group->members.self);
    *chunk = zcoll_inbox_take(engine, call, flow, size_of(call, step, operand),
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
    flow->consumed += size_of(call, step, operand);
    grant_if_due(engine, call, flow);
}

static bool run_step(zcoll_engine_t *engine, zcoll_call_t *call, const zcoll_step_t *step)
{
    const size_t size = size_of(call, step, &step->out);
    zcoll_flow_t *out = step->to == ZCOLL_NOBODY ? NULL : zcoll_flow_of(engine, call, step->to);
    zcoll_step_data_t data = {0};
    if (out && !(data.sent = reserve(engine, call, out, size)))
        return zcoll_call_await(call, out, false);
    if (!take(engine, call, step, &step->left, &data.left) ||
        !take(engine, call, step, &step->right, &data.right))
        return false;

    const void *payload = step->count ? zcoll_compute(call, step, &data) : data.sent;
    if (out) {
        use_header_for(call, call->group->members.self, step->to);
        zcoll_flow_commit(engine, call, out, payload, size);
        out->sent += size;
    }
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

/* Returns whether the sender may need credit. */
static bool expect(zcoll_engine_t *engine, zcoll_call_t *call, const zcoll_step_t *step,
                   const zcoll_operand_t *operand)
{
    if (operand->place != ZCOLL_PEER)
        return false;
    zcoll_flow_t *flow = zcoll_flow_of(engine, call, (int)operand->at);
    flow->expected += size_of(call, step, operand);
    grant_if_due(engine, call, flow);
    if (!flow->peer->link)
        zcoll_ask_for_link(engine, flow->peer);
    return flow->expected > ZCOLL_EAGER_SIZE;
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
    const zcoll_args_t *args = &call->args;
    zcoll_schedule_t *schedule = &call->schedule;
    zcoll_shape_t *shape = &call->written_for;
    if (call->access == ZCOLL_OFFLOADED) {
        schedule->step_count = schedule->more = schedule->failed = false;
    } else if (call->access == ZCOLL_STAGED_ACCESS) {
        if (!zcoll_staging_turn(call, window))
            schedule->failed = true;
    } else if (!shape->channel_plus_1 || call->access == ZCOLL_LENT_ACCESS) {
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
    bool needs_credit = false;
    for (size_t i = 0; i < schedule->step_count; i++) {
        needs_credit |= expect(engine, call, &schedule->steps[i], &schedule->steps[i].left);
        needs_credit |= expect(engine, call, &schedule->steps[i], &schedule->steps[i].right);
    }
    const bool whole = window == 0 && !schedule->more && !call->group->failure &&
                       call->access == ZCOLL_DIRECT_ACCESS && zcoll_call_is_plain(call);
    *shape = (zcoll_shape_t){whole ? call->group->channel + 1ULL : 0, args->signature, args->key,
                             args->peer, needs_credit};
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
    const bool large = call->args.signature.count * call->args.element_size >=
                       ZCOLL_MIN_LENT_SIZE / ZCOLL_MAX_LENDERS;
    const bool hinted = call->args.signature.flags & ZCOLL_FLAG_NCCL;
    if (((large || hinted || call->args.lane) && !zcoll_memory_begin(engine, call)) ||
        (collective == ZCOLL_SEND && !spend_budget(engine, call)))
        return false;
    /* A small call that repeats the last finds its steps, scratch and links ready. */
    const zcoll_shape_t *shape = &call->written_for;
    if (shape->channel_plus_1 && !shape->needs_credit && call->access == ZCOLL_DIRECT_ACCESS)
        call->next_step = 0;
    else
        write_window(engine, call, 0);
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

/* Success promises that what this rank sent survives its exit. */
static void finish_once_flushed(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_flush_links(engine);
    for (zcoll_flow_t *flow = call->used_flows; flow; flow = flow->next)
        if (flow->has_sent && (flow->peer->unflushed || zcoll_peer_is_cut_off(flow->peer))) {
            zcoll_call_await(call, flow, false);
            return;
        }
    if (call->args.signature.collective == ZCOLL_RECV)
        return_budget(engine, call);
    zcoll_call_finish(engine, call, NULL);
}

void zcoll_call_advance(zcoll_engine_t *engine, zcoll_call_t *call)
{
    if (!call->scheduled && !begin(engine, call))
        return;
    for (size_t work = 0; work < TURN_SIZE && !call->group->failure;) {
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
