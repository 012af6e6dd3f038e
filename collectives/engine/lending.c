/* Lending. A call that may lend begins with an offer from every rank to every other. If all offer
 * one kind of memory, and each can map the others', they read it where it lies; else all copy. */
#include "collectives/engine/access.h"
#include "collectives/kernels/kernels.h"
#include "collectives/memory/shared.h"

enum { INPUT, OUTPUT, SIDES };

/* An empty one declines. The loans are left off by a rank whose buffers nobody reads. */
typedef struct {
    uint32_t kind;
    uint32_t proven; /* every member has borrowed from its region before */
    zcoll_loan_t loans[SIDES];
} offer_t;

struct zcoll_lending {
    zcoll_lane_t *lane;
    zcoll_shared_lane_t shared; /* the lane of a call that has no device's */
    zcoll_ticket_t tickets[ZCOLL_MAX_LENDERS];
    offer_t own;
    size_t offer_size;
    int told, heard;      /* how many members, in this round */
    bool proven;          /* so were all the offers */
    uint8_t vote, result; /* whether this rank could borrow everything, and whether all could */
    const char *buffers[SIDES][ZCOLL_MAX_LENDERS];
};

static size_t lent_size(const zcoll_call_t *call, int member, int side)
{
    return zcoll_lent_size(&call->args, call->group->members.size, member,
                           side == INPUT ? ZCOLL_LENT_INPUT : ZCOLL_LENT_OUTPUT);
}

/* A device says through `lend` whether its kernel can reach a buffer, also one that nobody borrows.
 */
static bool can_fold(const zcoll_call_t *call)
{
    const zcoll_args_t *args = &call->args;
    const zcoll_traits_t *traits = &zcoll_traits[args->signature.collective];
    const int self = call->group->members.self;
    const size_t size = args->count * args->element_size;
    if (!args->lane || !traits->reduces || size == 0 || (traits->rooted && self != args->peer))
        return true;
    const void *const buffers[SIDES] = {args->send, args->recv};
    for (int side = 0; side < SIDES; side++)
        if (lent_size(call, self, side) == 0 &&
            !args->lane->memory->lend(args->lane, buffers[side], size, &(zcoll_loan_t){0}))
            return false;
    return true;
}

/* Returns its size. */
static size_t make_offer(zcoll_call_t *call, zcoll_lending_t *lending)
{
    const int self = call->group->members.self;
    offer_t *offer = &lending->own;
    size_t offer_size = offsetof(offer_t, loans);
    *offer =
        (offer_t){.kind = call->args.lane ? ZCOLL_DEVICE_KIND : ZCOLL_SHARED_KIND, .proven = 1};
    lending->buffers[INPUT][self] = call->args.send;
    lending->buffers[OUTPUT][self] = call->args.recv;
    for (int side = 0; side < SIDES; side++) {
        const size_t size = lent_size(call, self, side);
        zcoll_loan_t *loan = &offer->loans[side];
        if (size == 0)
            continue;
        if (!lending->lane->memory->lend(lending->lane, lending->buffers[side][self], size, loan))
            return 0;
        offer->proven &=
            loan->region && loan->region == call->group->proven_regions[offer->kind - 1];
        offer_size = sizeof *offer;
    }
    return can_fold(call) ? offer_size : 0;
}

void zcoll_lending_begin(zcoll_engine_t *engine, zcoll_call_t *call)
{
    if (!call->lending && !(call->lending = calloc(1, sizeof *call->lending))) {
        zcoll_group_out_of_memory(engine, call->group);
        return;
    }
    zcoll_lending_t *lending = call->lending;
    lending->shared.lane.memory = &zcoll_shared_memory;
    lending->lane = call->args.lane ? call->args.lane : &lending->shared.lane;
    lending->offer_size =
        zcoll_wants_to_lend(&call->args, call->group->layout) ? make_offer(call, lending) : 0;
    lending->told = lending->heard = 0;
    lending->proven = lending->offer_size && lending->own.proven;
    lending->vote = lending->result = true;
    call->talks = ZCOLL_OFFERING;
}

void zcoll_lending_end(zcoll_call_t *call, bool failed)
{
    zcoll_shared_memory.close(&call->lending->shared.lane, failed);
}

/* ---- Rounds. Their few bytes need no credit. ---- */

/* The root comes first, since in a broadcast only its offer can decline. */
static zcoll_flow_t *nth_flow(zcoll_engine_t *engine, zcoll_call_t *call, int index)
{
    const zcoll_members_t *members = &call->group->members;
    const int member = (call->args.peer + index) % members->size;
    return member == members->self ? NULL : zcoll_flow_of(engine, call, member);
}

static bool tell_all(zcoll_engine_t *engine, zcoll_call_t *call, const void *bytes, size_t size)
{
    for (int *told = &call->lending->told; *told < call->group->members.size; ++*told) {
        zcoll_flow_t *flow = nth_flow(engine, call, *told);
        if (!flow)
            continue;
        if (!zcoll_flow_reserve(engine, call, flow, size)) {
            for (int later = *told + 1; later < call->group->members.size; later++)
                if (nth_flow(engine, call, later))
                    zcoll_link_to(engine, nth_flow(engine, call, later)->peer);
            return zcoll_call_await(call, flow, false);
        }
        zcoll_flow_commit(engine, call, flow, bytes, size);
        flow->offer_due |= call->talks == ZCOLL_OFFERING;
        call->moved = engine->moved = true;
    }
    return true;
}

/* Up to `capacity` bytes of the member's next chunk; what it lacks is left as it is. */
static bool hear(zcoll_engine_t *engine, zcoll_call_t *call, zcoll_flow_t *flow, void *bytes,
                 size_t capacity)
{
    size_t size;
    const void *chunk = zcoll_inbox_take_any(engine, call, flow, &size);
    if (!chunk)
        return zcoll_call_await(call, flow, true);
    memcpy(bytes, chunk, MIN(size, capacity));
    zcoll_inbox_release(engine, flow);
    flow->offer_due = false;
    return call->moved = engine->moved = true;
}

static void borrow(zcoll_call_t *call, const zcoll_flow_t *flow, const offer_t *offer)
{
    zcoll_lending_t *lending = call->lending;
    zcoll_lane_t *lane = lending->lane;
    void **lender = &flow->peer->lenders[offer->kind - 1];
    lending->proven &= offer->proven != 0;
    lending->shared.borrowed = (zcoll_ticket_t){0};
    for (int side = 0; side < SIDES && lending->vote; side++) {
        const size_t size = lent_size(call, flow->member, side);
        const char **buffer = &lending->buffers[side][flow->member];
        if (size && !(*buffer = lane->memory->borrow(lane, lender, &offer->loans[side], size)))
            lending->vote = false;
    }
    lending->tickets[flow->member] = lending->shared.borrowed;
}

/* Once one has declined, the rest can wait: the schedule drops each as it comes to it. */
static bool hear_offers(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_lending_t *lending = call->lending;
    for (; lending->offer_size && lending->heard < call->group->members.size; lending->heard++) {
        zcoll_flow_t *flow = nth_flow(engine, call, lending->heard);
        offer_t offer = {0};
        if (!flow)
            continue;
        if (!hear(engine, call, flow, &offer, sizeof offer))
            return false;
        if (offer.kind == lending->own.kind)
            borrow(call, flow, &offer);
        else
            lending->offer_size = 0;
    }
    return true;
}

static bool count_votes(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_lending_t *lending = call->lending;
    for (; lending->heard < call->group->members.size; lending->heard++) {
        zcoll_flow_t *flow = nth_flow(engine, call, lending->heard);
        uint8_t vote = flow ? 0 : lending->vote;
        if (flow && !hear(engine, call, flow, &vote, sizeof vote))
            return false;
        lending->result &= vote != 0;
    }
    return true;
}

static void accept_loans(zcoll_engine_t *engine, zcoll_call_t *call)
{
    const offer_t *own = &call->lending->own;
    /* What was mapped of a rank that has gone may have been given up. */
    if (!call->lending->vote && call->group->departed >= 0)
        zcoll_call_fail_for_departure(engine, call, call->group->departed);
    else if (!call->lending->vote)
        zcoll_group_failf(engine, call->group, ZCOLL_EPROTO,
                          "%s: %s was lent memory that it cannot find", zcoll_call_name(call),
                          zcoll_name_of(engine, engine->rank).text);
    if (own->loans[INPUT].region)
        call->group->proven_regions[own->kind - 1] = own->loans[INPUT].region;
    call->access = ZCOLL_LENT_ACCESS;
}

bool zcoll_lending_settle(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_lending_t *lending = call->lending;
    if (call->talks == ZCOLL_OFFERING) {
        if (!tell_all(engine, call, &lending->own, lending->offer_size) ||
            !hear_offers(engine, call))
            return false;
        const bool declined = lending->offer_size == 0;
        call->talks = declined || lending->proven ? ZCOLL_SETTLED : ZCOLL_VOTING;
        lending->told = lending->heard = 0;
        if (!declined && lending->proven)
            accept_loans(engine, call);
    }
    if (call->talks == ZCOLL_VOTING) {
        if (!tell_all(engine, call, &lending->vote, sizeof lending->vote) ||
            !count_votes(engine, call))
            return false;
        call->talks = ZCOLL_SETTLED;
        if (lending->result)
            accept_loans(engine, call);
    }
    call->awaited = NULL;
    return !call->group->failure;
}

bool zcoll_drop_offer(zcoll_engine_t *engine, zcoll_call_t *call, zcoll_flow_t *flow)
{
    char nothing;
    return hear(engine, call, flow, &nothing, 0);
}

/* ---- Reading ---- */

bool zcoll_loan_stands(zcoll_engine_t *engine, zcoll_call_t *call, int member)
{
    if (zcoll_ticket_is_valid(&call->lending->tickets[member]))
        return true;
    zcoll_flow_t *flow = zcoll_flow_of(engine, call, member);
    while (zcoll_inbox_pump(engine, flow->peer))
        continue;
    return zcoll_call_await(call, flow, false);
}

void zcoll_read_lent(zcoll_call_t *call, const zcoll_step_t *step)
{
    const zcoll_args_t *args = &call->args;
    zcoll_lane_t *lane = call->lending->lane;
    const char *const *buffers =
        call->lending->buffers[step->left.place == ZCOLL_LENT_INPUT ? INPUT : OUTPUT];
    char *out = args->recv + step->out.at;
    call->has_unmarked_work = true;
    if (step->lender != ZCOLL_EVERYONE) {
        const char *from = buffers[step->lender] + step->left.at;
        const size_t size = step->count * args->element_size;
        /* In an all-reduce in place, a peer has just read what is overwritten. */
        const bool was_read = step->left.place == ZCOLL_LENT_OUTPUT && args->send == args->recv;
        if (from != out && !args->lane && !was_read && zcoll_call_outgrows_caches(call))
            zcoll_kernel_stream(out, from, size);
        else if (from != out)
            lane->memory->copy(lane, out, from, size);
        return;
    }
    const int size = call->group->members.size;
    zcoll_fold_t fold = {.input_count = size,
                         .out = out,
                         .count = step->count,
                         .type = args->type,
                         .op = args->signature.op,
                         .divisor = args->signature.op == ZCOLL_AVG ? size : 0};
    for (int member = 0; member < size; member++)
        fold.inputs[member] = buffers[member] + step->left.at;
    lane->memory->fold(lane, &fold);
}

/* ---- What was mapped ---- */

void zcoll_forget_lender(zcoll_peer_t *peer)
{
    const zcoll_memory_t *const kinds[ZCOLL_KINDS] = {&zcoll_shared_memory, zcoll_device_memory};
    for (int kind = 0; kind < ZCOLL_KINDS; kind++) {
        if (peer->lenders[kind])
            kinds[kind]->forget(peer->lenders[kind]);
        peer->lenders[kind] = NULL;
    }
}

void zcoll_forget_departed_lenders(zcoll_engine_t *engine)
{
    engine->has_stale_lenders = true;
    for (const zcoll_call_t *call = engine->running; call; call = call->next_running)
        if (call->access == ZCOLL_LENT_ACCESS ||
            (call->talks != ZCOLL_NOT_BEGUN && call->talks != ZCOLL_SETTLED))
            return;
    for (zcoll_peer_t *peer = engine->linked; peer; peer = peer->next_linked)
        if (peer->departure)
            zcoll_forget_lender(peer);
    engine->has_stale_lenders = false;
}
