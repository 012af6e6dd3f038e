/* The short way for a small call that repeats an earlier one. It needs no credit, and its chunks
 * are nearly always the next on their links, so its steps can be run without entering it in any
 * list or account. Whatever else happens, or takes long, is left to the executor. */
#include "collectives/engine/state.h"

enum { PAIRED_POLLS = 256 }; /* time for the other core to go round a few ranks */

static bool take(zcoll_call_t *call, const zcoll_step_t *step, const zcoll_operand_t *operand,
                 const void **chunk, int *polls)
{
    if (operand->place != ZCOLL_PEER)
        return true;
    zcoll_peer_t *peer = call->flows[operand->at].peer;
    zcoll_link_t *link = peer->link;
    zcoll_frame_t frame;
    if (!link || link->damage)
        return false;
    zcoll_call_address(call, (int)operand->at, call->group->members.self);
    while (!link->ops->peek(link, &frame)) {
        if (--*polls < 0)
            return false;
        zcoll_relax();
    }
    if (!zcoll_call_expects(call, &frame) ||
        frame.payload_size != zcoll_operand_size(call, step, operand))
        return false;
    call->matched = true;
    return (*chunk = zcoll_inbox_payload(call, peer, zcoll_landing_of(call, step))) != NULL;
}

static bool run_step(zcoll_engine_t *engine, zcoll_call_t *call, const zcoll_step_t *step,
                     int *polls)
{
    const size_t size = zcoll_operand_size(call, step, &step->out);
    const bool sends = step->to != ZCOLL_NOBODY;
    zcoll_flow_t *out = sends ? &call->flows[step->to] : NULL;
    zcoll_step_data_t data = {0};
    if ((sends && !(data.sent = zcoll_flow_reserve(engine, call, out, size))) ||
        !take(call, step, &step->left, &data.left, polls) ||
        !take(call, step, &step->right, &data.right, polls))
        return false;
    zcoll_step_perform(engine, call, step, &data, out, size);
    if (step->left.place == ZCOLL_PEER)
        zcoll_inbox_release(engine, &call->flows[step->left.at]);
    if (step->right.place == ZCOLL_PEER)
        zcoll_inbox_release(engine, &call->flows[step->right.at]);
    return true;
}

__attribute__((flatten)) bool zcoll_replay(zcoll_engine_t *engine, zcoll_call_t *call, int polls)
{
    if (call->args.signature.collective == ZCOLL_SEND && !zcoll_budget_spend(call))
        return false;
    /* In a run of such calls the pair keeps each other going, and the other ranks catch up in
     * batches. Yielding at once would cost a context switch a call. */
    if (polls == 0 && call->schedule.paired &&
        call->group->last_signature.collective == call->args.signature.collective)
        polls = PAIRED_POLLS;
    call->scheduled = true;
    for (bool has_sent = false; call->next_step < call->schedule.step_count; call->next_step++) {
        const zcoll_step_t *step = &call->schedule.steps[call->next_step];
        if (has_sent && (step->left.place == ZCOLL_PEER || step->right.place == ZCOLL_PEER)) {
            zcoll_flush_links(engine);
            has_sent = false;
        }
        if (!run_step(engine, call, step, &polls))
            return false;
        has_sent |= step->to != ZCOLL_NOBODY;
    }
    return !zcoll_flush_call(engine, call);
}
