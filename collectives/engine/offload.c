/* The hint "nccl". Ranks vote before each step, over their own links, so all take it or none does.
 * The votes carry the call's signature, which is how mismatches are still caught.
 * Only unkeyed calls come here, so a set has one at a time, in the same order on every rank. */
#include "collectives/cuda/nccl.h"
#include "collectives/engine/access.h"

/* So that a ballot needs no credit. */
enum { MAX_RANKS = ZCOLL_EAGER_SIZE / 16 };

/* NCCL notices a dead peer before the broker says who it was, so its word is held back a little. */
static const double CONNECT_PATIENCE = 120, CONNECT_POLL = 0.1, BLAME_PATIENCE = 1;

enum { OUT_OF_REACH = 1, UNABLE = 2, STILL_CONNECTING = 4 };

typedef enum {
    IDLE,
    ASKING,     /* a vote on the buffers; the first ones also gather the ranks' GPUs */
    NAMING,     /* a vote that spreads the communicator's id */
    CONNECTING, /* in turn with */
    REPORTING,  /* a vote on how that goes */
    STARTING,
    RUNNING,
    PARTING, /* a vote, so that nobody leaves while another's kernel needs it */
    REFUSED, /* for good */
} stage_t;

struct zcoll_offload {
    zcoll_nccl_t *nccl;
    stage_t stage;
    const char *trouble; /* this rank's own */
    double began, asked_at, broke_at;

    /* A vote leaves on every rank the OR of all ballots. */
    int distance;
    bool sent;
    size_t ballot_size;
    struct {
        uint64_t objections;
        uint64_t words[];
    } * ballot;
};

/* ---- Votes ---- */

static void open_vote(zcoll_offload_t *self, stage_t stage, unsigned objections, size_t size)
{
    self->stage = stage;
    self->distance = 1;
    self->sent = false;
    self->ballot_size = sizeof *self->ballot + size;
    memset(self->ballot, 0, self->ballot_size);
    self->ballot->objections = objections;
}

static bool count_ballots(zcoll_engine_t *engine, zcoll_call_t *call, zcoll_offload_t *self)
{
    const int size = call->group->members.size, position = call->group->members.self;
    for (; self->distance < size; self->distance *= 2, self->sent = false) {
        zcoll_flow_t *to = zcoll_flow_of(engine, call, (position + self->distance) % size);
        zcoll_flow_t *from = zcoll_flow_of(engine, call, (position + size - self->distance) % size);
        zcoll_link_to(engine, from->peer);
        if (!self->sent && !zcoll_flow_reserve(engine, call, to, self->ballot_size))
            return zcoll_call_await(call, to, false);
        if (!self->sent)
            zcoll_flow_commit(engine, call, to, self->ballot, self->ballot_size);
        self->sent = true;
        const uint8_t *theirs = zcoll_inbox_take(engine, call, from, self->ballot_size, NULL);
        if (!theirs)
            return zcoll_call_await(call, from, true);
        for (size_t i = 0; i < self->ballot_size; i++)
            ((uint8_t *)self->ballot)[i] |= theirs[i];
        zcoll_inbox_release(engine, from);
        call->moved = engine->moved = true;
    }
    call->awaited = NULL;
    return true;
}

/* ---- Setting up ---- */

static void refuse(zcoll_engine_t *engine, zcoll_offload_t *self, const char *why)
{
    zcoll_nccl_free(&self->nccl);
    self->stage = REFUSED;
    char line[ZCOLL_MAX_TEXT] = "";
    if (why) {
        zcoll_append(line, sizeof line, "this set goes on without NCCL: %s", why);
        engine->host.warn(engine->host.context, line);
    }
}

static void ask(zcoll_call_t *call, zcoll_offload_t *self)
{
    const zcoll_members_t *members = &call->group->members;
    const bool reaches = zcoll_nccl_reaches(self->nccl, &call->args, members->self);
    open_vote(self, ASKING, reaches ? 0 : OUT_OF_REACH,
              self->nccl ? 0 : (size_t)members->size * sizeof(uint64_t));
    if (reaches && !self->nccl)
        self->ballot->words[members->self] = zcoll_nccl_gpu_of(call->args.lane);
}

static bool has_twins(const uint64_t *gpus, int count)
{
    for (int i = 0; i < count; i++)
        for (int j = 0; j < i; j++)
            if (gpus[i] == gpus[j])
                return true;
    return false;
}

static void name(zcoll_engine_t *engine, zcoll_call_t *call, zcoll_offload_t *self)
{
    const zcoll_layout_t *layout = call->group->layout;
    if (has_twins(self->ballot->words, layout->size)) {
        refuse(engine, self, layout->self == 0 ? "some of its ranks share a GPU" : NULL);
        return;
    }
    open_vote(self, NAMING, 0, ZCOLL_NCCL_ID_SIZE);
    const zcoll_encrypt_t encrypt = engine->host.encrypt;
    self->trouble =
        encrypt == ZCOLL_ENCRYPT_OFF || (encrypt == ZCOLL_ENCRYPT_AUTO && layout->nodes.count == 1)
            ? zcoll_nccl_load()
            : "NCCL does not encrypt; set ZCOLL_ENCRYPT=off to allow that";
    if (!self->trouble && layout->self == 0)
        self->trouble = zcoll_nccl_make_id(call->args.lane, (uint8_t *)self->ballot->words);
    self->ballot->objections = self->trouble ? UNABLE : 0;
}

static void connect_to_others(zcoll_call_t *call, zcoll_offload_t *self)
{
    const zcoll_members_t *members = &call->group->members;
    self->trouble = zcoll_nccl_connect(&self->nccl, call->args.lane, (uint8_t *)self->ballot->words,
                                       members->self, members->size);
    self->began = self->asked_at = zcoll_now();
    self->stage = CONNECTING;
}

/* Where one rank cannot connect, the others would wait for ever: so they vote while they wait. */
static bool report(zcoll_offload_t *self)
{
    const double now = zcoll_now();
    const bool ready = !self->trouble && zcoll_nccl_ready(self->nccl, &self->trouble);
    if (!ready && !self->trouble && now > self->began + CONNECT_PATIENCE)
        self->trouble = "it has not connected in two minutes";
    if (!ready && !self->trouble && now < self->asked_at + CONNECT_POLL)
        return false;
    self->asked_at = now;
    open_vote(self, REPORTING, ready ? 0 : self->trouble ? UNABLE : STILL_CONNECTING, 0);
    return true;
}

/* ---- A call ---- */

static void start(zcoll_call_t *call, zcoll_offload_t *self)
{
    zcoll_nccl_start(self->nccl, &call->args);
    self->broke_at = ZCOLL_NEVER;
    self->stage = STARTING;
}

static bool run(zcoll_engine_t *engine, zcoll_call_t *call, zcoll_offload_t *self)
{
    zcoll_group_t *group = call->group;
    const bool ready = zcoll_nccl_ready(self->nccl, &self->trouble);
    if (self->trouble)
        self->broke_at = fmin(self->broke_at, zcoll_now());
    if (group->departed >= 0)
        zcoll_call_fail_for_departure(engine, call, group->departed);
    if (self->trouble && zcoll_now() > self->broke_at + BLAME_PATIENCE)
        zcoll_group_failf(engine, group, ZCOLL_ESYSTEM, "%s: NCCL failed on %s: %s",
                          zcoll_call_name(call), zcoll_name_of(engine, engine->rank).text,
                          self->trouble);
    if (!ready)
        return false;
    if (self->stage == STARTING) {
        zcoll_nccl_complete(self->nccl, &call->args);
        call->has_unmarked_work = true;
        self->stage = RUNNING;
    }
    /* A kernel also ends when NCCL gives up on it. */
    if (!zcoll_lane_drained(engine, call) || !zcoll_nccl_ready(self->nccl, &self->trouble))
        return false;
    open_vote(self, PARTING, 0, 0);
    return true;
}

/* Leaves the stage IDLE or REFUSED if the call is now done, or left to the schedules. */
static void follow_vote(zcoll_engine_t *engine, zcoll_call_t *call, zcoll_offload_t *self)
{
    const uint64_t objections = self->ballot->objections;
    if (self->stage == PARTING)
        call->access = ZCOLL_OFFLOADED;
    if (self->stage == PARTING || objections & OUT_OF_REACH)
        self->stage = IDLE;
    else if (objections & UNABLE)
        refuse(engine, self, self->trouble);
    else if (objections & STILL_CONNECTING)
        self->stage = CONNECTING;
    else if (self->nccl)
        start(call, self);
    else if (self->stage == ASKING)
        name(engine, call, self);
    else
        connect_to_others(call, self);
}

static zcoll_offload_t *offload_of(zcoll_group_t *group)
{
    if (!group->offload && (group->offload = calloc(1, sizeof *group->offload)))
        group->offload->ballot = malloc(sizeof *group->offload->ballot + ZCOLL_NCCL_ID_SIZE +
                                        (size_t)group->members.size * sizeof(uint64_t));
    return group->offload && group->offload->ballot ? group->offload : NULL;
}

bool zcoll_offload(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_group_t *group = call->group;
    zcoll_offload_check_hint(engine, call);
    if (group->layout->basic || group->members.size == 1 || group->members.size > MAX_RANKS)
        return true;
    zcoll_offload_t *self = offload_of(group);
    if (!self) {
        zcoll_group_out_of_memory(engine, group);
        return false;
    }
    if (self->stage == IDLE)
        ask(call, self);
    while (self->stage != IDLE && self->stage != REFUSED) {
        const stage_t stage = self->stage;
        if (stage == CONNECTING || stage == STARTING || stage == RUNNING) {
            call->awaits_lane = !(stage == CONNECTING ? report(self) : run(engine, call, self));
            if (call->awaits_lane)
                return false;
        } else if (count_ballots(engine, call, self)) {
            follow_vote(engine, call, self);
        } else {
            return false;
        }
    }
    return true;
}

void zcoll_offload_check_hint(const zcoll_engine_t *engine, zcoll_call_t *call)
{
    const zcoll_group_t *group = call->group;
    bool scripted = group->layout && group->layout->basic;
    for (int i = 0; !group->layout && engine->roster && i < group->members.size; i++)
        scripted |= engine->roster->members[group->members.ranks[i]].basic;
    if (scripted) {
        call->args.signature.flags &= ~(unsigned)ZCOLL_FLAG_NCCL;
        zcoll_call_pack_header(call);
    }
}

void zcoll_offload_abort_failed(zcoll_engine_t *engine)
{
    bool any = false;
    for (const zcoll_group_t *group = engine->groups; group; group = group->hh.next) {
        if (group->failure && group->offload) {
            zcoll_nccl_abort(group->offload->nccl);
            any = true;
        }
    }
    /* Ending a call may wait for the other ranks' aborts, so they must hear first. */
    if (any) {
        zcoll_send_notes(engine);
        zcoll_flush_links(engine);
    }
}

void zcoll_offload_end(zcoll_group_t *group)
{
    if (!group->offload)
        return;
    zcoll_nccl_free(&group->offload->nccl);
    free(group->offload->ballot);
    free(group->offload);
    group->offload = NULL;
}
