/* Flow control: credit for a running call, and the budget of sends that nobody has received yet. */
#include "collectives/engine/state.h"

void zcoll_grant(zcoll_engine_t *engine, zcoll_call_t *call, zcoll_flow_t *flow)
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

static uint64_t budget_cost(const zcoll_args_t *args)
{
    const size_t size = args->count * args->element_size;
    return ZCOLL_SEND_OVERHEAD + (size <= ZCOLL_EAGER_SIZE ? size : 0);
}

bool zcoll_budget_spend(zcoll_call_t *call)
{
    zcoll_ledger_t *ledger = &call->group->ledgers[call->args.peer];
    if (ledger->unreceived >= ZCOLL_SEND_BUDGET)
        return false;
    ledger->unreceived += budget_cost(&call->args);
    return true;
}

void zcoll_budget_return(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_ledger_t *ledger = &call->group->ledgers[call->args.peer];
    ledger->next_received = call->sequence + 1;
    ledger->unreceipted += budget_cost(&call->args);
    if (ledger->unreceipted < ZCOLL_RECEIPT_SIZE)
        return;
    const zcoll_header_t receipt = {
        .kind = ZCOLL_RECEIPT, .channel = call->group->channel, .value = ledger->unreceipted};
    if (zcoll_post_note(engine, zcoll_flow_of(engine, call, call->args.peer)->peer, &receipt, ""))
        ledger->unreceipted = 0;
}
