#include "roles/ps/exchange.h"

enum { PULLS_AHEAD = 8, UNFLUSHED_LIMIT = 1024 * 1024, MESSAGES_A_TURN = 4 };

bool zcoll_exchange_init(zcoll_exchange_t *self, int ps_count, int trainer_count,
                         zcoll_record_t *hello)
{
    self->hello = *hello;
    self->lanes = calloc((size_t)ps_count, sizeof *self->lanes);
    self->zone = msgpack_zone_new(1024);
    if (!self->lanes || !self->zone || hello->failed)
        return false;
    self->ps_count = ps_count;
    self->trainer_count = trainer_count;
    return true;
}

void zcoll_exchange_free(zcoll_exchange_t *self)
{
    free(self->lanes);
    msgpack_zone_free(self->zone);
    zcoll_record_free(&self->hello);
}

static bool is_question(const zcoll_errand_t *errand)
{
    return errand->question.size > 0;
}

static bool must_ask(const zcoll_errand_t *errand, const zcoll_ps_lane_t *lane)
{
    return (errand->streams || errand->joins) && !lane->run.allowed;
}

static zcoll_errand_t *running(const zcoll_exchange_t *self)
{
    return self->queue && self->queue->sequence ? self->queue : NULL;
}

void zcoll_exchange_set_link(zcoll_exchange_t *self, int ps, zcoll_link_t *link, bool unbounded)
{
    zcoll_ps_lane_t *lane = &self->lanes[ps];
    *lane = (zcoll_ps_lane_t){.link = link, .unbounded = unbounded, .run.done = lane->run.done};
}

int zcoll_exchange_first_unready(const zcoll_exchange_t *self)
{
    int ps = 0;
    while (ps < self->ps_count && self->lanes[ps].ready)
        ps++;
    return ps;
}

/* A ps that is silent is more to blame than one that says whom it waits for. */
static int blame(const zcoll_errand_t *errand, const zcoll_ps_lane_t *lane)
{
    if (lane->run.done)
        return 0;
    const bool clogged = errand->round_is_agreed && (lane->run.push.item < errand->pushes.count ||
                                                     !lane->link->ops->flush(lane->link));
    return lane->run.waits ? 2 : lane->run.awaited || clogged ? 3 : 1;
}

int zcoll_exchange_slowest(const zcoll_exchange_t *self)
{
    const zcoll_errand_t *errand = running(self);
    int slowest = 0;
    for (int ps = 1; errand && ps < self->ps_count; ps++)
        if (blame(errand, &self->lanes[ps]) > blame(errand, &self->lanes[slowest]))
            slowest = ps;
    return slowest;
}

/* ---- The queue ---- */

static bool exceeds_stage(const zcoll_exchange_t *self, const zcoll_transfers_t *pushes, int ps)
{
    const size_t limit = zcoll_stage_limit(self->trainer_count, self->visits);
    size_t size = 0;
    for (zcoll_cursor_t cursor = {0}; cursor.item < pushes->count && size <= limit;) {
        const zcoll_extent_t extent = zcoll_transfers_measure(pushes, ps, &cursor);
        size += extent.front + extent.values;
    }
    return size > limit;
}

void zcoll_exchange_add(zcoll_exchange_t *self, zcoll_errand_t *errand)
{
    errand->pushes.on_sockets = errand->pulls.on_sockets = self->has_socket_links;
    for (int ps = 0; ps < self->ps_count && !errand->streams; ps++)
        errand->streams = exceeds_stage(self, &errand->pushes, ps);
    DL_APPEND(self->queue, errand);
}

static void start(zcoll_exchange_t *self, zcoll_errand_t *errand)
{
    errand->sequence = ++self->sequence;
    self->notice[0] = '\0';
    for (int ps = 0; ps < self->ps_count; ps++) {
        memset(&self->lanes[ps].run, 0, sizeof self->lanes[ps].run);
        self->lanes[ps].run.done =
            is_question(errand) && (ps < errand->first_ps || ps >= errand->end_ps);
    }
}

static void end(zcoll_exchange_t *self, zcoll_errand_t *errand)
{
    DL_DELETE(self->queue, errand);
    errand->done = true;
}

void zcoll_exchange_cancel(zcoll_exchange_t *self, zcoll_errand_t *errand,
                           const zcoll_cause_t *cause)
{
    for (int ps = 0; errand->sequence && ps < self->ps_count; ps++)
        if (self->lanes[ps].run.lands)
            self->lanes[ps].link->ops->release(self->lanes[ps].link);
    errand->cause = *cause;
    if (errand->pushes.count && cause->status != ZCOLL_EEPOCH)
        zcoll_append(errand->cause.text, sizeof errand->cause.text, "; its pushes %s",
                     errand->committed      ? "were committed, and count"
                     : errand->has_streamed ? "were too large to stage, and a part may count"
                                            : "do not count");
    end(self, errand);
}

/* ---- Sending ---- */

static zcoll_ps_message_t message_of(const zcoll_exchange_t *self, zcoll_verb_t verb)
{
    /* With none running, the next one's number tells a ps that the last has been given up. */
    return (zcoll_ps_message_t){.verb = verb,
                                .lineage = self->lineage,
                                .sequence = self->sequence + !running(self),
                                .committed = self->committed,
                                .cutting = self->cutting};
}

static bool send_record(zcoll_exchange_t *self, zcoll_ps_lane_t *lane, zcoll_verb_t verb,
                        const zcoll_record_t *record)
{
    zcoll_ps_message_t message = message_of(self, verb);
    message.payload = record ? record->bytes : NULL;
    message.size = record ? record->size : 0;
    message.last = verb == ZCOLL_PS_ASK && self->queue->streams;
    return zcoll_ps_send(lane->link, &message);
}

static bool send_pieces(zcoll_exchange_t *self, int ps, zcoll_verb_t verb,
                        const zcoll_transfers_t *list, zcoll_cursor_t *cursor)
{
    zcoll_ps_lane_t *lane = &self->lanes[ps];
    const bool pushes = verb == ZCOLL_PS_PUSH;
    zcoll_cursor_t after = *cursor;
    const zcoll_extent_t extent = zcoll_transfers_measure(list, ps, &after);
    zcoll_ps_message_t message = message_of(self, verb);
    /* Most of a large tensor thus goes from the caller's memory straight to the socket. */
    message.continues = pushes && extent.run && cursor->at > 0;
    message.size = (message.continues ? 0 : extent.front) + (pushes ? extent.values : 0);
    char *room = lane->link->ops->reserve(lane->link, message.size);
    if (!room)
        return false;
    if (!message.continues)
        zcoll_transfers_write(list, ps, cursor, pushes, room);
    *cursor = after;
    message.payload = message.continues ? extent.run : room;
    if (pushes && lane->run.allowed)
        message.round = self->queue->round;
    message.index = lane->run.index++;
    message.last = cursor->item == list->count;
    zcoll_ps_commit(lane->link, &message);
    lane->run.unflushed += message.size;
    return true;
}

static bool send_push(zcoll_exchange_t *self, zcoll_errand_t *errand, int ps)
{
    zcoll_ps_lane_t *lane = &self->lanes[ps];
    for (int other = 0; errand->joins && !errand->round_is_agreed && other < self->ps_count;
         other++)
        if (!self->lanes[other].run.allowed)
            return false;
    errand->round_is_agreed = true;
    if (lane->unbounded && lane->run.unflushed >= UNFLUSHED_LIMIT) {
        if (!lane->link->ops->flush(lane->link))
            return false;
        lane->run.unflushed = 0;
    }
    errand->has_streamed |= errand->streams;
    return send_pieces(self, ps, ZCOLL_PS_PUSH, &errand->pushes, &lane->run.push);
}

static bool send_next(zcoll_exchange_t *self, zcoll_errand_t *errand, int ps)
{
    zcoll_ps_lane_t *lane = &self->lanes[ps];
    if (is_question(errand) || must_ask(errand, lane)) {
        if (lane->run.asked ||
            !send_record(self, lane, is_question(errand) ? ZCOLL_PS_QUESTION : ZCOLL_PS_ASK,
                         &errand->question))
            return false;
        lane->run.asked = true;
    } else if (lane->run.push.item < errand->pushes.count) {
        return send_push(self, errand, ps);
    } else {
        if (!errand->committed || lane->run.pulls_sent || lane->run.awaited == PULLS_AHEAD ||
            !send_pieces(self, ps, ZCOLL_PS_PULL, &errand->pulls, &lane->run.pull))
            return false;
        lane->run.pulls_sent = lane->run.pull.item == errand->pulls.count;
    }
    lane->run.awaited++;
    return true;
}

/* No ps may apply staged pushes before all would have them even if this process died now. */
static bool commit_if_due(zcoll_exchange_t *self, zcoll_errand_t *errand)
{
    if (errand->committed || is_question(errand))
        return false;
    for (int ps = 0; errand->pushes.count && ps < self->ps_count; ps++) {
        const zcoll_ps_lane_t *lane = &self->lanes[ps];
        if (lane->run.push.item < errand->pushes.count ||
            (self->ps_count > 1 && !lane->link->ops->flush(lane->link)))
            return false;
    }
    self->committed = errand->pushes.count ? errand->sequence : self->committed;
    return errand->committed = true;
}

/* ---- Receiving ---- */

/* What the next answer to a pull must hold, and where that leaves the pull. */
typedef struct {
    zcoll_extent_t extent;
    zcoll_cursor_t after;
} due_t;

static bool take_answer(zcoll_errand_t *errand, zcoll_ps_lane_t *lane, int ps,
                        const zcoll_ps_message_t *answer, const due_t *due)
{
    if (lane->run.awaited-- == 0)
        return false;
    if (is_question(errand)) {
        zcoll_record_t *kept = &errand->answers[ps];
        *kept = zcoll_record_copy(
            &(zcoll_record_t){.bytes = (char *)answer->payload, .size = answer->size});
        lane->run.done = true;
    } else if (must_ask(errand, lane)) {
        lane->run.allowed = true;
        if (errand->joins && !errand->round_is_agreed)
            errand->round = MAX(errand->round, answer->round);
    } else {
        if (due->extent.values != answer->size)
            return false;
        if (due->extent.run != answer->payload)
            zcoll_transfers_take_values(&errand->pulls, ps, &lane->run.answer, answer->payload);
        lane->run.answer = due->after;
        lane->run.done = lane->run.pulls_sent && lane->run.awaited == 0;
    }
    lane->run.waits = false;
    return true;
}

/* Pulled values that lie in a row may be read from the socket into their place. */
static bool peek(zcoll_exchange_t *self, int ps, zcoll_ps_message_t *message, due_t *due)
{
    zcoll_ps_lane_t *lane = &self->lanes[ps];
    const zcoll_errand_t *errand = running(self);
    if (!zcoll_ps_peek_header(lane->link, self->zone, message))
        return false;
    *due = (due_t){.after = lane->run.answer};
    if (errand && message->sequence == errand->sequence && !self->overtaken)
        due->extent = zcoll_transfers_measure(&errand->pulls, ps, &due->after);
    const bool fits = message->verb == ZCOLL_PS_ANSWER && due->extent.values == message->size;
    char *landing = fits ? due->extent.run : NULL;
    message->payload = lane->link->ops->payload(lane->link, landing);
    lane->run.lands = !message->payload && (landing || lane->run.lands);
    return message->payload;
}

static bool receive(zcoll_exchange_t *self, int ps)
{
    zcoll_ps_lane_t *lane = &self->lanes[ps];
    zcoll_errand_t *errand = running(self);
    zcoll_ps_message_t message;
    due_t due;
    bool good = peek(self, ps, &message, &due);
    if (!good && !lane->link->closed)
        return false;
    const bool current = good && errand && message.sequence == errand->sequence;
    if (good && message.verb == ZCOLL_PS_WELCOME) {
        lane->ready = true;
    } else if (current && message.verb == ZCOLL_PS_STALE) {
        self->overtaken = true;
    } else if (current && message.verb == ZCOLL_PS_WAITING) {
        self->notice[0] = '\0';
        zcoll_append(self->notice, sizeof self->notice, "%.*s", (int)message.size, message.payload);
        lane->run.waits = true;
    } else if (current && !self->overtaken) {
        good = take_answer(errand, lane, ps, &message, &due);
    }
    if (good)
        lane->link->ops->release(lane->link);
    lane->ended = !good;
    lane->ready &= good;
    return true;
}

/* ---- Turns ---- */

static bool run(zcoll_exchange_t *self, zcoll_errand_t *errand)
{
    bool moved = false, done = true;
    for (int ps = 0; ps < self->ps_count; ps++) {
        const zcoll_ps_lane_t *lane = &self->lanes[ps];
        for (int i = 0; i < MESSAGES_A_TURN && lane->link && lane->ready && !lane->run.done; i++) {
            if (!send_next(self, errand, ps))
                break;
            moved = true;
        }
        done &= lane->run.done;
    }
    if (done)
        end(self, errand);
    return done || commit_if_due(self, errand) || moved;
}

bool zcoll_exchange_progress(zcoll_exchange_t *self)
{
    bool moved = false;
    if (self->queue && !running(self) && zcoll_exchange_first_unready(self) == self->ps_count) {
        start(self, self->queue);
        moved = true;
    }
    for (int ps = 0; ps < self->ps_count; ps++) {
        zcoll_ps_lane_t *lane = &self->lanes[ps];
        if (lane->link && !lane->greeted)
            moved |= lane->greeted = send_record(self, lane, ZCOLL_PS_HELLO, &self->hello);
        for (int i = 0; i < MESSAGES_A_TURN && lane->link && !lane->ended && receive(self, ps); i++)
            moved = true;
    }
    if (running(self) && !self->overtaken)
        moved |= run(self, self->queue);
    zcoll_exchange_flush(self);
    return moved;
}

void zcoll_exchange_arm(zcoll_exchange_t *self, zcoll_pollset_t *set)
{
    for (int ps = 0; ps < self->ps_count; ps++)
        if (self->lanes[ps].link)
            self->lanes[ps].link->ops->arm(self->lanes[ps].link, set);
}

bool zcoll_exchange_flush(zcoll_exchange_t *self)
{
    bool flushed = true;
    for (int ps = 0; ps < self->ps_count; ps++)
        if (self->lanes[ps].link && !self->lanes[ps].ended)
            flushed &= self->lanes[ps].link->ops->flush(self->lanes[ps].link);
    return flushed;
}

/* A client that waits for others at one ps is silent towards the rest. Should two ever wait for
 * each other at different ps tasks, those then go on without them. */
void zcoll_exchange_signal(zcoll_exchange_t *self, zcoll_verb_t verb)
{
    const bool runs = running(self);
    for (int ps = 0; runs && ps < self->ps_count; ps++)
        if (self->lanes[ps].run.waits)
            return;
    for (int ps = 0; ps < self->ps_count; ps++)
        if (self->lanes[ps].ready && !(runs && self->lanes[ps].run.awaited))
            send_record(self, &self->lanes[ps], verb, NULL);
    zcoll_exchange_flush(self);
}
