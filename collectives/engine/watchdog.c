/* Calls that do not move: deadlines, peers that are gone, and telling whom they wait for. */
#include "collectives/engine/state.h"

#include <stdio.h>

/* All in seconds. */
static const double REPORT_AFTER = 0.05; /* the broker then hears of a stall */
static const double ANSWER_PATIENCE = 0.02;
static const double WARN_EVERY = 60, FORMING_LIMIT = 300;

/* A closed link says who, but the broker knows why, and whether that rank was itself a victim. */
static const double VERDICT_PATIENCE = 0.25;

/* How long data may still come from a rank that is gone while its link is not seen to close. Time
 * counts in short ticks, so a process that was itself suspended does not judge on waking. */
static const double DEPARTURE_GRACE = 1, MAX_TICK = 0.125;

/* A device rings no bell. It is asked without a pause at first, and then this often. */
static const double LANE_SPIN = 0.02, LANE_POLL = 1e-3;

static zcoll_record_t record_about(const char *type, const zcoll_call_t *call)
{
    zcoll_record_t record = zcoll_record_new(type);
    zcoll_record_add_number(&record, "channel", call->group->channel);
    zcoll_record_add_number(&record, "key", call->args.key);
    zcoll_record_add_number(&record, "sequence", call->sequence);
    return record;
}

static void report_waiting(zcoll_engine_t *engine, zcoll_call_t *call)
{
    if (call->reported || !call->awaited || zcoll_call_is_tagged(call))
        return;
    zcoll_record_t record = record_about("waiting", call);
    zcoll_record_add_number(&record, "peer", (uint64_t)call->awaited->peer->rank);
    zcoll_signature_write(&record, &call->args.signature);
    engine->host.tell_broker(engine->host.context, &record);
    call->reported = true;
}

void zcoll_report_resumed(zcoll_engine_t *engine, zcoll_call_t *call)
{
    zcoll_record_t record = record_about("resumed", call);
    engine->host.tell_broker(engine->host.context, &record);
    call->reported = false;
}

/* ---- Who is missing ---- */

typedef struct {
    bool formed;
    char text[ZCOLL_MAX_TEXT / 2];
} blame_t;

static void blame_from_here(const zcoll_engine_t *engine, const zcoll_call_t *call, blame_t *blame)
{
    const zcoll_group_t *group = call->group;
    *blame = (blame_t){engine->roster && (group->has_worked || zcoll_call_is_tagged(call)), ""};
    if (call->awaited)
        zcoll_append(blame->text, sizeof blame->text, "it waits for %s",
                     zcoll_name_of(engine, call->awaited->peer->rank).text);
    else if (call->awaits_lane)
        zcoll_append(blame->text, sizeof blame->text, "it waits for %s",
                     call->talks == ZCOLL_NOT_BEGUN ? "earlier work on its stream" : "its GPU");
    else if (engine->roster)
        zcoll_append(blame->text, sizeof blame->text, "%s",
                     call->queue ? "it was still moving data" : "no rank has sent it a message");
    else
        zcoll_append(blame->text, sizeof blame->text, "%s",
                     engine->broker_trouble ? engine->broker_trouble : "the job has not formed");
}

/* Ask the broker, which sees past this rank's neighbour. False until it answers or is overdue. */
static bool find_blame(zcoll_engine_t *engine, zcoll_call_t *call, double now, blame_t *blame)
{
    zcoll_inquiry_t *inquiry = &call->group->inquiry;
    blame_from_here(engine, call, blame);
    if (engine->broker_trouble || (engine->roster && zcoll_call_is_tagged(call)))
        return true;
    if (!inquiry->ticket || now > inquiry->asked_at + DEPARTURE_GRACE) {
        free(inquiry->missing);
        *inquiry = (zcoll_inquiry_t){.ticket = ++engine->serial, .asked_at = now};
        report_waiting(engine, call);
        zcoll_record_t record = record_about("blame", call);
        zcoll_record_add_number(&record, "ticket", inquiry->ticket);
        engine->host.tell_broker(engine->host.context, &record);
    }
    if (!inquiry->missing && now < inquiry->asked_at + ANSWER_PATIENCE)
        return false;
    if (inquiry->missing) {
        blame->formed = call->group->formed |= inquiry->formed;
        if (*inquiry->missing)
            (void)snprintf(blame->text, sizeof blame->text, "%s", inquiry->missing);
    }
    inquiry->ticket = 0;
    return true;
}

static void describe(char *text, size_t capacity, const zcoll_engine_t *engine,
                     const zcoll_call_t *call)
{
    const zcoll_extras_t *extras = call->args.extras;
    (void)snprintf(text, capacity, "rank %d's %s", engine->rank, zcoll_call_name(call));
    if (extras && *extras->key_name)
        zcoll_append(text, capacity, " \"%s\"", extras->key_name);
}

/* Each of the checks below returns when to make it again. */

static double time_out(zcoll_engine_t *engine, zcoll_call_t *call, double now, bool only_if_forming)
{
    blame_t blame;
    if (!find_blame(engine, call->running ? call : call->queue->calls, now, &blame))
        return call->group->inquiry.asked_at + ANSWER_PATIENCE;
    if (only_if_forming && blame.formed) {
        call->group->formed = true;
        return ZCOLL_NEVER;
    }
    char name[ZCOLL_MAX_NAME + 64];
    describe(name, sizeof name, engine, call);
    zcoll_group_failf(engine, call->group, ZCOLL_ETIMEDOUT, "%s: %s gave up after %g s; %s",
                      blame.formed ? ZCOLL_EXECUTION_TIMEOUT : ZCOLL_RESOLUTION_TIMEOUT, name,
                      only_if_forming ? FORMING_LIMIT : call->args.timeout, blame.text);
    return ZCOLL_NEVER;
}

static double check_deadline(zcoll_engine_t *engine, zcoll_call_t *call, double now)
{
    const bool only_if_forming = call->args.timeout == 0;
    if (only_if_forming && (call->group->formed || (engine->roster && zcoll_call_is_tagged(call))))
        return ZCOLL_NEVER;
    const double deadline = only_if_forming ? call->stalled_since + FORMING_LIMIT : call->deadline;
    return now < deadline ? deadline : time_out(engine, call, now, only_if_forming);
}

static double check_stall(zcoll_engine_t *engine, zcoll_call_t *call, double now)
{
    if (now < call->stalled_since + REPORT_AFTER)
        return call->stalled_since + REPORT_AFTER;
    report_waiting(engine, call);
    const double warn_at = fmax(call->stalled_since, call->group->warned_at) + WARN_EVERY;
    blame_t blame;
    if (now < warn_at)
        return warn_at;
    if (!find_blame(engine, call, now, &blame))
        return now + ANSWER_PATIENCE;
    char name[ZCOLL_MAX_NAME + 64];
    describe(name, sizeof name, engine, call);
    zcoll_cause_t warning;
    zcoll_cause_set(&warning, ZCOLL_OK, "%s has not moved for %.0f s; %s", name,
                    now - call->stalled_since, blame.text);
    engine->host.warn(engine->host.context, warning.text);
    call->group->warned_at = now;
    return now + WARN_EVERY;
}

static void fail_for_link(zcoll_engine_t *engine, const zcoll_call_t *call, zcoll_peer_t *peer)
{
    const char *why = peer->link && peer->link->damage ? peer->link->damage
                      : peer->unreachable              ? peer->unreachable
                                                       : "it closed the connection";
    zcoll_group_failf(engine, call->group, peer->malformed ? ZCOLL_EPROTO : ZCOLL_EPEER,
                      "%s needs %s, but rank %d %s: %s", zcoll_call_name(call),
                      zcoll_name_of(engine, peer->rank).text, engine->rank,
                      peer->link ? "lost its link to it" : "cannot reach it", why);
    if (!peer->link)
        zcoll_forget_unreachable(peer);
}

/* A member whose going dooms the call, although the call is not waiting on its link; or -1. */
static int find_absentee(const zcoll_engine_t *engine, const zcoll_call_t *call)
{
    const zcoll_group_t *group = call->group;
    if (group->departed < 0)
        return -1;
    const bool lost = engine->peers[group->members.ranks[group->departed]].lost;
    if (call->queue)
        return lost && zcoll_traits[call->args.signature.collective].needs_everyone
                   ? group->departed
                   : -1;
    if (call->args.peer >= 0)
        return zcoll_departure_of(engine, group, call->args.peer) ? call->args.peer : -1;
    for (int member = 0; member < group->members.size && !lost; member++)
        if (member != group->members.self && !zcoll_departure_of(engine, group, member))
            return -1;
    return group->departed;
}

static double check_peers(zcoll_engine_t *engine, zcoll_call_t *call, double now)
{
    const zcoll_flow_t *flow = call->awaited;
    const bool ended = flow && zcoll_peer_has_ended(flow->peer);
    const bool departed = flow && zcoll_departure_of(engine, call->group, flow->member);
    const int absentee = departed ? flow->member : find_absentee(engine, call);
    if (!ended && absentee < 0) {
        call->grace = -1;
        return ZCOLL_NEVER;
    }
    /* Judge only when all that the peer sent has been read. */
    if (flow && (zcoll_inbox_pump(engine, flow->peer) || (call->awaits_chunk && flow->aside)))
        return now;
    if (ended && call->scheduled && call->next_step == call->schedule.step_count &&
        !call->awaits_chunk && !zcoll_peer_is_cut_off(flow->peer))
        return now; /* it only waited to flush, which has become pointless */

    call->grace = call->grace < 0 ? 0 : call->grace + fmin(now - call->last_tick, MAX_TICK);
    if (departed && ended)
        zcoll_call_fail_for_departure(engine, call, flow->member);
    else if (absentee >= 0 && call->grace >= (ended ? VERDICT_PATIENCE : DEPARTURE_GRACE))
        zcoll_call_fail_for_departure(engine, call, absentee);
    else if (ended &&
             (flow->peer->malformed || engine->broker_trouble || call->grace >= VERDICT_PATIENCE))
        fail_for_link(engine, call, flow->peer);
    return now + MAX_TICK;
}

static double watch(zcoll_engine_t *engine, zcoll_call_t *call, double now)
{
    if (call->moved) {
        call->moved = false;
        call->stalled_since = now;
        call->grace = -1;
        if (call->reported)
            zcoll_report_resumed(engine, call);
    }
    const double peers = check_peers(engine, call, now);
    call->last_tick = now;
    if (call->group->failure)
        return now;
    const double deadline = check_deadline(engine, call, now);
    const double lane = !call->awaits_lane                      ? ZCOLL_NEVER
                        : now < call->stalled_since + LANE_SPIN ? now
                                                                : now + LANE_POLL;
    return fmin(fmin(peers, deadline), fmin(lane, check_stall(engine, call, now)));
}

double zcoll_engine_tick(zcoll_engine_t *engine, double now)
{
    double next = ZCOLL_NEVER;
    zcoll_call_t *call;
    DL_FOREACH2(engine->running, call, next_running) {
        if (!call->group->failure)
            next = fmin(next, watch(engine, call, now));
    }
    if (now >= engine->next_queued_deadline) {
        engine->next_queued_deadline = ZCOLL_NEVER;
        DL_FOREACH(engine->pending, call) {
            if (call->running || call->group->failure)
                continue;
            engine->next_queued_deadline = fmin(engine->next_queued_deadline, call->deadline);
            if (now >= call->deadline)
                next = fmin(next, time_out(engine, call, now, false));
        }
    }
    const bool ends_calls = engine->must_reap;
    zcoll_engine_settle(engine);
    if (ends_calls)
        return now;
    return engine->next_queued_deadline > now ? fmin(next, engine->next_queued_deadline) : next;
}
