/* A call's life: started, queued behind those it must follow, running, finished. */
#include "collectives/engine/access.h"

#include "support/bell.h"

void zcoll_call_pack_header(zcoll_call_t *call)
{
    zcoll_header_t header;
    header.kind = ZCOLL_CHUNK;
    header.channel = call->group->channel;
    header.key = call->args.key;
    header.sequence = call->sequence;
    header.signature = call->args.signature;
    zcoll_header_pack(&call->header, &header);
}

static inline void begin_running(zcoll_engine_t *engine, zcoll_call_t *call)
{
    if (!call->running)
        DL_APPEND2(engine->running, call, prev_running, next_running);
    call->running = true;
    if (call->queue && call->queue->parcels)
        zcoll_inbox_adopt(engine, call);
}

static void join_queue(zcoll_engine_t *engine, zcoll_call_t *call, zcoll_queue_t *queue)
{
    call->queue = queue;
    DL_APPEND2(queue->calls, call, prev_queued, next_queued);
    if (queue->calls == call)
        begin_running(engine, call);
    else
        engine->next_queued_deadline = fmin(engine->next_queued_deadline, call->deadline);
}

void zcoll_match_wildcard(zcoll_engine_t *engine, zcoll_group_t *group, zcoll_queue_t *queue)
{
    if (queue->id.kind != ZCOLL_RECEIVES || queue->calls || !queue->parcels)
        return;
    zcoll_call_t *call;
    const int member = group->wildcards ? zcoll_position_of(&group->members, queue->id.rank) : -1;
    DL_FOREACH2(group->wildcards, call, next_queued) {
        if (call->args.key == queue->id.key && (call->args.peer < 0 || call->args.peer == member))
            break;
    }
    if (!call || member < 0)
        return;
    DL_DELETE2(group->wildcards, call, prev_queued, next_queued);
    call->args.peer = member;
    join_queue(engine, call, queue);
}

static void start_wildcard(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_group_t *group = call->group;
    const zcoll_members_t *members = &group->members;
    DL_APPEND2(group->wildcards, call, prev_queued, next_queued);
    begin_running(engine, call);
    /* Begin somewhere else each time, so that no sender is starved. */
    const size_t first = zcoll_hash(&call->serial, sizeof call->serial, 0) % (size_t)members->size;
    for (size_t i = 0; i < (size_t)members->size && !call->queue; i++) {
        const int rank = members->ranks[(first + i) % (size_t)members->size];
        zcoll_queue_t *queue =
            zcoll_queue_find(group, (zcoll_queue_id_t){call->args.key, ZCOLL_RECEIVES, rank});
        if (queue)
            zcoll_match_wildcard(engine, group, queue);
    }
}

static zcoll_queue_t *queue_for(zcoll_engine_t *engine, zcoll_group_t *group,
                                const zcoll_args_t *args)
{
    const zcoll_collective_t collective = args->signature.collective;
    if (collective < ZCOLL_SEND)
        return args->key ? zcoll_queue_for(engine, group, (zcoll_queue_id_t){.key = args->key})
                         : &group->unkeyed;
    if (!group->ledgers &&
        !(group->ledgers = calloc((size_t)group->members.size, sizeof *group->ledgers)))
        zcoll_group_out_of_memory(engine, group);
    /* A receive from one rank must not overtake an earlier one from any. */
    const zcoll_call_t *earlier = NULL;
    if (collective == ZCOLL_RECV)
        LL_SEARCH_SCALAR2(group->wildcards, earlier, args.key, args->key, next_queued);
    if (args->peer < 0 || earlier)
        return NULL;
    return zcoll_queue_for(
        engine, group,
        (zcoll_queue_id_t){args->key, collective == ZCOLL_SEND ? ZCOLL_SENDS : ZCOLL_RECEIVES,
                           group->members.ranks[args->peer]});
}

/* A rooted call does not wait for every rank, so a series of them could bury a late one in data
 * that it must set aside. Every rank keeps the same account, and so they agree when to meet. */
static bool must_meet(zcoll_queue_t *queue, const zcoll_args_t *args, int set_size)
{
    const zcoll_collective_t collective = args->signature.collective;
    const zcoll_traits_t *traits = &zcoll_traits[collective];
    if (!traits->rooted || set_size <= 2) {
        queue->drift = 0;
        return false;
    }
    const size_t size =
        traits->pairwise_counts ? ZCOLL_EAGER_SIZE : args->count * args->element_size;
    const bool converges =
        collective == ZCOLL_REDUCE || collective == ZCOLL_GATHER || collective == ZCOLL_GATHERV;
    queue->drift +=
        (ZCOLL_CALL_DRIFT + MIN(size, ZCOLL_MAX_DRIFT)) * (converges ? (size_t)set_size : 1);
    if (queue->drift < ZCOLL_MAX_DRIFT)
        return false;
    queue->drift = 0;
    return true;
}

static void conclude(zcoll_outcome_t *outcome, const zcoll_cause_t *cause, bool came_late)
{
    if (!cause)
        outcome->cause.status = ZCOLL_OK;
    else if (came_late && strstr(cause->text, ZCOLL_RESOLUTION_TIMEOUT))
        zcoll_cause_set(&outcome->cause, cause->status,
                        ZCOLL_EXECUTION_TIMEOUT ", since the set had given up before this call: %s",
                        cause->text);
    else
        outcome->cause = *cause;
    outcome->call = NULL;
    atomic_store_explicit(&outcome->done, true, memory_order_release);
    if (outcome->bell >= 0)
        zcoll_bell_ring(outcome->bell);
}

static void enter(zcoll_engine_t *engine, zcoll_group_t *group)
{
    zcoll_record_t record = zcoll_record_new("enter");
    zcoll_record_add_number(&record, "channel", group->channel);
    engine->host.tell_broker(engine->host.context, &record);
    group->entered = true;
}

static void number(zcoll_call_t *call)
{
    const zcoll_args_t *args = &call->args;
    zcoll_ledger_t *ledgers = call->group->ledgers;
    call->matched = args->signature.collective != ZCOLL_RECV;
    if (args->signature.collective == ZCOLL_SEND)
        call->sequence = ledgers[args->peer].sends++;
    else if (call->matched && call->queue)
        call->sequence = call->queue->next_sequence++;
    else
        call->sequence = args->peer >= 0 ? ledgers[args->peer].next_received : 0;
    if (!call->shape.channel_plus_1 || !zcoll_header_resequence(&call->header, call->sequence))
        zcoll_call_pack_header(call);
}

static void hand_over_results(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_args_t *args = &call->args;
    zcoll_group_t *group = call->group;
    group->has_worked = true;
    group->formed |= zcoll_traits[args->signature.collective].needs_everyone;
    if (args->signature.collective == ZCOLL_RECV)
        zcoll_budget_return(engine, call);
    if (args->sender)
        *args->sender = group->members.ranks[args->peer];
    if (args->extras && args->extras->discovery.recv) {
        *args->extras->discovery.recv = args->extras->discovery.allocated;
        args->extras->discovery.allocated = NULL;
    }
}

/* For a call that is in no list of the engine's, unless as a spare. */
static inline void report(zcoll_engine_t *engine, zcoll_call_t *call, const zcoll_cause_t *cause)
{
    zcoll_group_t *group = call->group;
    if (!cause)
        hand_over_results(engine, call);
    if (engine->host.observe)
        engine->host.observe(engine->host.context, group->channel, &call->args, cause);
    conclude(call->outcome, cause, group->failed_before_entry);
    if (call->queue == &group->unkeyed)
        group->last_signature = call->args.signature;
    else if (call->queue && !group->failure)
        zcoll_queue_free_if_idle(group, call->queue);
    zcoll_args_free(&call->args);
}

static bool may_replay(const zcoll_call_t *call)
{
    const zcoll_queue_t *queue = call->queue;
    return call->shape.channel_plus_1 && queue && !queue->calls && !queue->parcels &&
           call->group->departed < 0;
}

static void enlist(zcoll_engine_t *engine, zcoll_call_t *call, double deadline)
{
    zcoll_spare_claim(engine, call);
    call->deadline = deadline;
    call->awaited = NULL;
    call->running = call->reported = false;
    call->moved = true;
    call->outcome->call = call;
    DL_APPEND(engine->pending, call);
    if (call->queue)
        join_queue(engine, call, call->queue);
    else
        start_wildcard(engine, call);
}

static void launch(zcoll_engine_t *engine, zcoll_call_t *call, double deadline, int polls)
{
    /* A send usually follows such a receive. With copying out ahead of it, two ranks would take
     * turns where they could work at once. */
    const bool lingers =
        polls == ZCOLL_WAITS_LATER && call->args.signature.collective == ZCOLL_RECV;
    if (!lingers && may_replay(call) && zcoll_replay(engine, call, polls)) {
        report(engine, call, NULL);
        return;
    }
    enlist(engine, call, deadline);
    if (!lingers && call->running)
        zcoll_call_advance(engine, call);
}

void zcoll_engine_start(zcoll_engine_t *engine, zcoll_group_t *group, zcoll_args_t *args,
                        double deadline, int polls, zcoll_outcome_t *outcome)
{
    if (!group->entered)
        enter(engine, group);
    zcoll_queue_t *queue = group->failure ? NULL : queue_for(engine, group, args);
    const bool meets_first = queue && must_meet(queue, args, group->members.size);
    zcoll_call_t *call = group->failure ? NULL : zcoll_spare_for(engine, group, args, meets_first);
    if (call) {
        call->group = group;
        call->queue = queue;
        call->args = *args;
        call->outcome = outcome;
        call->scheduled = false;
        call->next_step = 0;
        number(call);
        launch(engine, call, deadline, polls);
    } else {
        zcoll_group_out_of_memory(engine, group); /* unless it has failed already */
        zcoll_args_free(args);
        conclude(outcome, group->failure, true);
    }
    zcoll_engine_settle(engine);
}

static void leave_queue(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_group_t *group = call->group;
    zcoll_queue_t *queue = call->queue;
    if (call->running)
        DL_DELETE2(engine->running, call, prev_running, next_running);
    if (!queue) {
        DL_DELETE2(group->wildcards, call, prev_queued, next_queued);
        return;
    }
    DL_DELETE2(queue->calls, call, prev_queued, next_queued);
    if (group->failure)
        return;
    if (queue->calls && call->running)
        begin_running(engine, queue->calls);
    zcoll_match_wildcard(engine, group, queue);
}

void zcoll_call_finish(zcoll_engine_t *engine, zcoll_call_t *call, const zcoll_cause_t *cause)
{
    for (zcoll_flow_t *flow = call->used_flows; flow; flow = flow->next) {
        if (flow->aside)
            zcoll_parcels_free(&flow->aside);
        /* The link must stop writing into a buffer that is the caller's again. */
        if (flow->peer->landing == call)
            zcoll_inbox_release(engine, flow);
    }
    if (call->talks != ZCOLL_NOT_BEGUN || call->args.lane)
        zcoll_memory_end(engine, call, cause != NULL);
    if (call->reported)
        zcoll_report_resumed(engine, call);
    leave_queue(engine, call);
    DL_DELETE(engine->pending, call);
    report(engine, call, cause);
    zcoll_spare_return(engine, call);
    engine->moved = true;
}

/* Such a receive may have all of its message, and only not have had its turn to copy it out. */
static bool has_eager_message(const zcoll_call_t *call)
{
    return call->args.signature.collective == ZCOLL_RECV && call->matched &&
           call->args.count * call->args.element_size <= ZCOLL_EAGER_SIZE;
}

static void cancel(zcoll_engine_t *engine, zcoll_call_t *call, const char *why)
{
    zcoll_cause_t cause;
    zcoll_cause_set(&cause, ZCOLL_EABORTED, "%s %s its %s",
                    zcoll_name_of(engine, engine->rank).text, why, zcoll_call_name(call));
    if (call->matched)
        zcoll_group_fail(engine, call->group, &cause, true);
    else
        zcoll_call_finish(engine, call, &cause);
}

void zcoll_engine_cancel(zcoll_engine_t *engine, zcoll_outcome_t *outcome, const char *why)
{
    if (!outcome->call)
        return;
    while (outcome->call && has_eager_message(outcome->call)) {
        engine->moved = false;
        zcoll_call_advance(engine, outcome->call);
        if (!engine->moved)
            break;
    }
    if (outcome->call)
        cancel(engine, outcome->call, why);
    zcoll_engine_settle(engine);
}
