/* The engine's insides, shared by the files of this folder. */
#pragma once

#include "collectives/engine.h"
#include "collectives/schedule.h"
#include "support/basics.h"

/* Flow control. A call sends a peer no more than that peer can always set aside, so a link never
 * stays blocked by a call that cannot go on. A set has one unkeyed collective running at a time,
 * which may send a whole window unasked. Calls with keys or tags can be many, and get only the
 * eager size until the receiver has started them; so do those whose size only the pair knows. */
enum {
    ZCOLL_CREDIT_WINDOW = 2 * 1024 * 1024,
    ZCOLL_SEND_BUDGET = 16 * 1024 * 1024, /* of eager sends to one peer, not yet received */
    ZCOLL_SEND_OVERHEAD = 256,            /* what each of those counts besides its bytes */
    ZCOLL_RECEIPT_SIZE = 1024 * 1024,
    ZCOLL_MAX_DRIFT = 4 * 1024 * 1024,
    ZCOLL_CALL_DRIFT = 4096, /* what each rooted call counts besides its bytes */
};

/* The kinds of memory that can be lent, as offers number them. */
enum { ZCOLL_SHARED_KIND = 1, ZCOLL_DEVICE_KIND, ZCOLL_KINDS = 2 };

typedef struct zcoll_lending zcoll_lending_t;
typedef struct zcoll_offload zcoll_offload_t;
typedef struct zcoll_staging zcoll_staging_t;

/* A message that was set aside. */
typedef struct zcoll_parcel {
    struct zcoll_parcel *prev, *next;
    int from; /* a world rank */
    zcoll_header_t header;
    size_t size;
    char payload[];
} zcoll_parcel_t;

/* A credit, receipt or failure that is waiting to be sent. */
typedef struct zcoll_note {
    struct zcoll_note *prev, *next;
    zcoll_packed_header_t header;
    size_t size;
    char text[];
} zcoll_note_t;

typedef struct zcoll_peer {
    int rank;
    zcoll_link_t *link;
    struct zcoll_peer *next_linked, *next_unflushed, *next_with_notes;
    bool asked, unflushed, has_notes;
    bool ended;     /* no link could be made */
    bool malformed; /* it broke the protocol */
    bool lost;      /* it went without saying so */
    char *unreachable, *departure;
    zcoll_call_t *landing; /* whose buffer the link is writing into */
    zcoll_note_t *notes;
    void *lenders[ZCOLL_KINDS]; /* what each kind has mapped of its memory */
} zcoll_peer_t;

/* One call's traffic with one member, in bytes. */
typedef struct zcoll_flow {
    uint64_t call_serial; /* it is valid only for that call, so a new call clears nothing */
    struct zcoll_flow *next;
    zcoll_peer_t *peer;
    int member;
    bool has_sent;
    bool offer_due; /* its next chunk is its offer */
    uint64_t sent, limit;
    uint64_t expected, consumed, granted;
    zcoll_parcel_t *aside;
} zcoll_flow_t;

enum { ZCOLL_COLLECTIVES, ZCOLL_SENDS, ZCOLL_RECEIVES };

typedef struct {
    uint64_t key;
    int32_t kind, rank; /* the other end of sends and receives; else 0 */
} zcoll_queue_id_t;

/* Calls that match in order, and so run one at a time. */
typedef struct {
    UT_hash_handle hh;
    zcoll_queue_id_t id;
    zcoll_call_t *calls;     /* the first is running */
    zcoll_parcel_t *parcels; /* for calls that are not running yet */
    uint64_t next_sequence;
    size_t drift; /* what its calls may have left with one rank since all last met */
} zcoll_queue_t;

/* What sends and receives with one member have in common. */
typedef struct {
    uint64_t sends, unreceived, unreceipted;
    uint64_t next_received; /* a guess at the sequence of the next message */
} zcoll_ledger_t;

/* The broker's view of who is holding a call up. */
typedef struct {
    uint64_t ticket;
    double asked_at;
    char *missing; /* NULL until it answers */
    bool formed;
} zcoll_inquiry_t;

struct zcoll_group {
    UT_hash_handle hh;
    uint32_t channel;
    zcoll_members_t members; /* none while only peers have spoken of the set */
    zcoll_layout_t *layout;  /* from its first call after the roster */
    zcoll_queue_t unkeyed, *queues, *last_found[ZCOLL_RECEIVES + 1];
    size_t key_count, tag_count;
    zcoll_signature_t last_signature; /* of the last unkeyed collective */
    zcoll_call_t *wildcards;          /* unmatched receives from any rank, and any behind them */
    zcoll_ledger_t *ledgers;
    zcoll_offload_t *offload;
    uint64_t proven_regions[ZCOLL_KINDS]; /* this rank's, from which all have borrowed */

    bool entered; /* the broker knows that this rank has made a call */
    bool formed, has_worked;
    bool *removed_by; /* by world rank */
    int departed;     /* the position of a member that is gone, preferring a lost one; or -1 */
    zcoll_inquiry_t inquiry;
    double warned_at;

    const zcoll_cause_t *failure;
    bool failed_before_entry;
};

/* All that a small call's schedule and header depend on, but for its sequence. */
typedef struct {
    uint64_t channel_plus_1; /* 0 for none */
    size_t count;
    zcoll_signature_t signature;
    uint64_t key, pairs_digest;
    int peer;
} zcoll_shape_t;

struct zcoll_call {
    zcoll_call_t *prev, *next; /* pending, or spare */
    zcoll_call_t *prev_running, *next_running;
    zcoll_call_t *prev_queued, *next_queued; /* in its queue, or among the wildcards */
    zcoll_group_t *group;
    zcoll_queue_t *queue;
    zcoll_outcome_t *outcome;
    zcoll_args_t args;
    uint64_t serial, sequence;
    bool running;
    bool matched;   /* the sequence is known; a receive learns it from its first chunk */
    bool scheduled; /* its first window is written */
    zcoll_packed_header_t header;

    zcoll_schedule_t schedule;
    zcoll_shape_t shape; /* of the calls that can reuse its schedule, header and flows */
    bool small;
    size_t next_step;
    zcoll_flow_t *flows, *used_flows;
    int flow_capacity;
    char *scratch;
    size_t scratch_capacity;

    /* A spare call has not begun, and has direct access. */
    enum { ZCOLL_NOT_BEGUN, ZCOLL_OFFLOADING, ZCOLL_OFFERING, ZCOLL_VOTING, ZCOLL_SETTLED } talks;
    enum { ZCOLL_DIRECT_ACCESS, ZCOLL_STAGED_ACCESS, ZCOLL_LENT_ACCESS, ZCOLL_OFFLOADED } access;
    bool has_unmarked_work;
    uint64_t mark; /* of the lane's work that the call needs next */
    char *staged;
    zcoll_lending_t *lending;
    zcoll_staging_t *staging;

    /* For the watchdog. */
    zcoll_flow_t *awaited;
    bool awaits_chunk, awaits_lane, moved, reported;
    double deadline, stalled_since, last_tick;
    double grace; /* seconds of this stall in which a peer was known to be gone */
};

typedef struct {
    zcoll_call_t *calls; /* the last is the first to be reused for another shape */
    int count;
} zcoll_spares_t;

struct zcoll_engine {
    int rank, size;
    zcoll_engine_host_t host;
    const zcoll_roster_t *roster;
    zcoll_peer_t *peers, *linked, *unflushed, *with_notes;
    zcoll_group_t *groups;
    uint8_t *closed_channels; /* a bit each */
    size_t closed_capacity;

    zcoll_call_t *pending, *running;
    zcoll_spares_t spares[2]; /* by whether they are small */
    uint64_t serial;          /* of calls and tickets */
    double next_queued_deadline;
    bool stuck;     /* the last progress moved nothing */
    bool moved;     /* something has moved in this one */
    bool must_reap; /* a failed set still has calls */
    bool has_stale_lenders;

    char *broker_trouble;
    zcoll_cause_t *failure; /* of the whole device */
    msgpack_zone zone;
};

/* ---- groups.c ---- */

/* Makes a group that has no members yet, if need be. NULL if it was closed, or without memory. */
zcoll_group_t *zcoll_group_for(zcoll_engine_t *engine, uint32_t channel);
void zcoll_group_free(zcoll_engine_t *engine, zcoll_group_t *group);

zcoll_queue_t *zcoll_queue_find(zcoll_group_t *group, zcoll_queue_id_t id);

/* Finds or makes it. NULL, with the set failed, beyond the limit or without memory. */
zcoll_queue_t *zcoll_queue_for(zcoll_engine_t *engine, zcoll_group_t *group, zcoll_queue_id_t id);
void zcoll_queue_free_if_idle(zcoll_group_t *group, zcoll_queue_t *queue);
void zcoll_parcels_free(zcoll_parcel_t **parcels);

/* Keep the first cause and pass it on. The set's calls end at the next zcoll_engine_settle(). */
void zcoll_group_fail(zcoll_engine_t *engine, zcoll_group_t *group, const zcoll_cause_t *cause,
                      bool tell_broker);

/* Links carry a failure too: ahead of this rank's exit, and where there is no broker. */
void zcoll_group_pass_on_failure(zcoll_engine_t *engine, const zcoll_group_t *group,
                                 zcoll_peer_t *peer);

/* zcoll_group_fail(), for a cause found here. */
#define zcoll_group_failf(engine, group, status, ...)                                              \
    do {                                                                                           \
        zcoll_cause_t found;                                                                       \
        zcoll_cause_set(&found, status, __VA_ARGS__);                                              \
        zcoll_group_fail(engine, group, &found, true);                                             \
    } while (0)

void zcoll_group_out_of_memory(zcoll_engine_t *engine, zcoll_group_t *group);

/* The end of every pass: finish the calls of failed sets, send notes, and flush links. */
void zcoll_engine_settle(zcoll_engine_t *engine);

/* How a member has gone, as in "left the job"; NULL if it is there. */
const char *zcoll_departure_of(const zcoll_engine_t *engine, const zcoll_group_t *group,
                               int member);
void zcoll_group_note_departure(zcoll_engine_t *engine, zcoll_group_t *group, int rank);
void zcoll_call_fail_for_departure(zcoll_engine_t *engine, const zcoll_call_t *call, int member);

zcoll_rank_name_t zcoll_name_of(const zcoll_engine_t *engine, int rank);

/* ---- calls.c ---- */

/* A NULL cause is success. Not for use while another call is being advanced. */
void zcoll_call_finish(zcoll_engine_t *engine, zcoll_call_t *call, const zcoll_cause_t *cause);
void zcoll_call_pack_header(zcoll_call_t *call);

/* If the queue has messages and no receive, give it the oldest wildcard with its tag. */
void zcoll_match_wildcard(zcoll_engine_t *engine, zcoll_group_t *group, zcoll_queue_t *queue);

static inline const char *zcoll_call_name(const zcoll_call_t *call)
{
    return zcoll_traits[call->args.signature.collective].name;
}

static inline bool zcoll_call_is_tagged(const zcoll_call_t *call)
{
    return call->args.signature.collective >= ZCOLL_SEND;
}

/* Make the header that of a chunk from one position to another. */
static inline void zcoll_call_address(zcoll_call_t *call, int from, int to)
{
    if (zcoll_traits[call->args.signature.collective].pairwise_counts)
        zcoll_header_recount(
            &call->header, zcoll_args_pair_count(&call->args, call->group->members.self, from, to));
}

/* The header that is due is known to the byte, which checks the signature too. */
static inline bool zcoll_call_expects(const zcoll_call_t *call, const zcoll_frame_t *frame)
{
    return frame->header_size == call->header.size &&
           memcmp(frame->header, call->header.bytes, frame->header_size) == 0;
}

/* How much it may send a peer without credit. */
static inline uint64_t zcoll_call_allowance(const zcoll_call_t *call)
{
    const bool whole_window = call->queue == &call->group->unkeyed &&
                              !zcoll_traits[call->args.signature.collective].pairwise_counts;
    return whole_window ? ZCOLL_CREDIT_WINDOW : ZCOLL_EAGER_SIZE;
}

static inline size_t zcoll_operand_size(const zcoll_call_t *call, const zcoll_step_t *step,
                                        const zcoll_operand_t *operand)
{
    return step->count * zcoll_width(&call->args, operand->type);
}

static inline zcoll_flow_t *zcoll_flow_of(zcoll_engine_t *engine, zcoll_call_t *call, int member)
{
    zcoll_flow_t *flow = &call->flows[member];
    if (flow->call_serial != call->serial) {
        const uint64_t unasked = zcoll_call_allowance(call);
        *flow = (zcoll_flow_t){.call_serial = call->serial,
                               .next = call->used_flows,
                               .peer = &engine->peers[call->group->members.ranks[member]],
                               .member = member,
                               .limit = unasked,
                               .granted = unasked};
        call->used_flows = flow;
    }
    return flow;
}

/* Returns false, for a caller that cannot go on. */
static inline bool zcoll_call_await(zcoll_call_t *call, zcoll_flow_t *flow, bool chunk)
{
    call->awaited = flow;
    call->awaits_chunk = chunk;
    return false;
}

/* ---- spares.c, replay.c ---- */

/* A spare call to serve these arguments, which has a shape only if it is theirs. It stays among the
 * spares until it is claimed. NULL without memory. */
zcoll_call_t *zcoll_spare_for(zcoll_engine_t *engine, zcoll_group_t *group,
                              const zcoll_args_t *args, bool meets_first);
void zcoll_spare_claim(zcoll_engine_t *engine, zcoll_call_t *call);
void zcoll_spare_return(zcoll_engine_t *engine, zcoll_call_t *call); /* may free it */
void zcoll_spares_free(zcoll_engine_t *engine);

/* Once its first window is written: give it a shape, if that window is all there is to it. */
void zcoll_call_remember_shape(zcoll_call_t *call);

/* Run a call that has a shape, and is next in its queue but not yet in it, looking up to `polls`
 * times for chunks. True if it has succeeded; else the executor can go on from where it stands. */
bool zcoll_replay(zcoll_engine_t *engine, zcoll_call_t *call, int polls);

/* ---- credit.c ---- */

void zcoll_grant(zcoll_engine_t *engine, zcoll_call_t *call, zcoll_flow_t *flow);

static inline void zcoll_grant_if_due(zcoll_engine_t *engine, zcoll_call_t *call,
                                      zcoll_flow_t *flow)
{
    const bool wanted = call->schedule.more || flow->expected > flow->granted;
    if (wanted && call->matched &&
        flow->granted < flow->consumed + (uint64_t)ZCOLL_CREDIT_WINDOW * 3 / 4)
        zcoll_grant(engine, call, flow);
}

/* A send pays before it begins, which is false while it cannot. Its receive pays that back. */
bool zcoll_budget_spend(zcoll_call_t *call);
void zcoll_budget_return(zcoll_engine_t *engine, zcoll_call_t *call);

/* ---- peers.c ---- */

void zcoll_ask_for_link(zcoll_engine_t *engine, zcoll_peer_t *peer);

/* Let the next call that needs the peer try for a link again. */
void zcoll_forget_unreachable(zcoll_peer_t *peer);

static inline zcoll_link_t *zcoll_link_to(zcoll_engine_t *engine, zcoll_peer_t *peer)
{
    if (!peer->link)
        zcoll_ask_for_link(engine, peer);
    return peer->link;
}

static inline void zcoll_mark_unflushed(zcoll_engine_t *engine, zcoll_peer_t *peer)
{
    if (!peer->unflushed) {
        peer->unflushed = true;
        LL_PREPEND2(engine->unflushed, peer, next_unflushed);
    }
}

/* The link's room for a chunk, whatever the credit; NULL if there is none yet. */
static inline void *zcoll_flow_reserve(zcoll_engine_t *engine, const zcoll_call_t *call,
                                       zcoll_flow_t *flow, size_t size)
{
    zcoll_link_t *link = zcoll_link_to(engine, flow->peer);
    const bool gone =
        call->group->departed >= 0 && zcoll_departure_of(engine, call->group, flow->member);
    return link && !link->closed && !gone ? link->ops->reserve(link, size) : NULL;
}

static inline void zcoll_flow_commit(zcoll_engine_t *engine, zcoll_call_t *call, zcoll_flow_t *flow,
                                     const void *payload, size_t size)
{
    zcoll_call_address(call, call->group->members.self, flow->member);
    flow->peer->link->ops->commit(flow->peer->link, &call->header, payload, size);
    flow->has_sent = true;
    zcoll_mark_unflushed(engine, flow->peer);
}

static inline bool zcoll_peer_has_ended(const zcoll_peer_t *peer)
{
    return peer->link ? peer->link->closed : peer->ended;
}

/* Whether its link broke with our data still on this side, though the peer may well be there. */
static inline bool zcoll_peer_is_cut_off(const zcoll_peer_t *peer)
{
    zcoll_link_t *link = peer->link;
    return link && link->closed && (peer->unreachable || link->damage) && !peer->departure &&
           !link->ops->flush(link);
}

/* Success promises that what this rank sent survives its exit. Returns a flow that is short of
 * that after a flush, or NULL. */
zcoll_flow_t *zcoll_flush_call(zcoll_engine_t *engine, const zcoll_call_t *call);

/* Only queues it: a step may hold a reservation on that link. False without memory. */
bool zcoll_post_note(zcoll_engine_t *engine, zcoll_peer_t *peer, const zcoll_header_t *header,
                     const char *text);
void zcoll_send_notes(zcoll_engine_t *engine);
void zcoll_flush_links(zcoll_engine_t *engine);

/* ---- inbox.c ---- */

/* The flow's next chunk, which must have `size` bytes; NULL if it is not there yet. The link may
 * put it at `landing`. */
const void *zcoll_inbox_take(zcoll_engine_t *engine, zcoll_call_t *call, zcoll_flow_t *flow,
                             size_t size, void *landing);
const void *zcoll_inbox_take_any(zcoll_engine_t *engine, zcoll_call_t *call, zcoll_flow_t *flow,
                                 size_t *size);
void zcoll_inbox_release(zcoll_engine_t *engine, zcoll_flow_t *flow);

/* The payload of the peer's oldest message, which is the call's. */
static inline const void *zcoll_inbox_payload(zcoll_call_t *call, zcoll_peer_t *peer, void *landing)
{
    if (landing)
        peer->landing = call;
    return peer->link->ops->payload(peer->link, landing);
}

/* Handle the oldest message from a peer, setting it aside if need be. False if there is none. */
bool zcoll_inbox_pump(zcoll_engine_t *engine, zcoll_peer_t *peer);

/* The same, but it leaves a large chunk that another call is about to take. */
bool zcoll_inbox_seek_credit(zcoll_engine_t *engine, const zcoll_call_t *call, zcoll_peer_t *peer);

/* Give a call that has begun to run what arrived for it earlier. */
void zcoll_inbox_adopt(zcoll_engine_t *engine, zcoll_call_t *call);

/* ---- executor.c, compute.c, watchdog.c ---- */

void zcoll_call_write_steps(const zcoll_call_t *call, zcoll_schedule_t *schedule, size_t window);

/* In a grouped call, the last tensor that begins at or before this element. */
size_t zcoll_tensor_at(const zcoll_args_t *args, size_t element);

/* Run what steps can be run, up to a bound; finish the call after its last. */
void zcoll_call_advance(zcoll_engine_t *engine, zcoll_call_t *call);

/* A step's data. `left` and `right` are given for operands from peers, and `sent` is the link's
 * room. Returns where the bytes to send are: there, or in memory that holds them anyway. */
typedef struct {
    const void *left, *right;
    void *sent;
} zcoll_step_data_t;
const void *zcoll_compute(const zcoll_call_t *call, const zcoll_step_t *step,
                          const zcoll_step_data_t *data);

/* A result that goes back to where an operand came from is best made in that operand's place. */
static inline void zcoll_try_turning_around(const zcoll_step_t *step, zcoll_link_t *link,
                                            zcoll_step_data_t *data)
{
    const bool left = step->left.place == ZCOLL_PEER;
    const zcoll_operand_t *operand = left ? &step->left : &step->right;
    const void *chunk = left ? data->left : data->right;
    if (chunk && operand->at == (size_t)step->to && operand->type == step->out.type &&
        link->ops->turn_around && link->ops->turn_around(link, chunk))
        data->sent = (void *)chunk;
}

/* Compute a step whose inputs and room are there, and send the result unless `out` is NULL. */
static inline void zcoll_step_perform(zcoll_engine_t *engine, zcoll_call_t *call,
                                      const zcoll_step_t *step, zcoll_step_data_t *data,
                                      zcoll_flow_t *out, size_t size)
{
    if (out)
        zcoll_try_turning_around(step, out->peer->link, data);
    const void *payload = zcoll_compute(call, step, data);
    if (out)
        zcoll_flow_commit(engine, call, out, payload, size);
}

/* Whether its buffers are so large that they leave the caches before they are used again. */
bool zcoll_call_outgrows_caches(const zcoll_call_t *call);

/* Where a step's chunk can be received directly, or NULL. */
void *zcoll_landing_of(const zcoll_call_t *call, const zcoll_step_t *step);

/* Tell the broker that a call which it heard to be waiting no longer is. */
void zcoll_report_resumed(zcoll_engine_t *engine, zcoll_call_t *call);

#define ZCOLL_RESOLUTION_TIMEOUT "Collective has timed out waiting for other workers"
#define ZCOLL_EXECUTION_TIMEOUT "Collective has timed out during execution"
