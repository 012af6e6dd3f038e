/* Real engines on tcp links, among which a peer may say anything: the framing, the headers, the
 * inbox, and the broker's news. A line is one of:
 *
 *   all SEED, call RANK SEED     start a random collective on every rank, or on one
 *   send|recv RANK PEER TAG COUNT
 *   message RANK PEER SIZE HEADER
 *   bytes RANK PEER VALUE        straight onto the socket
 *   hear RANK RECORD
 *   run SECONDS
 */
#include "collectives/engine.h"
#include "messages/links/tcp.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/trial.h"

#include <sys/socket.h>

enum { SIZE = 3, MAX_CALLS = 24, MAX_BYTES = 48 * 1024, TIMEOUT = 100 };

typedef struct {
    zcoll_engine_t *engine;
    zcoll_members_t members;
    zcoll_group_t *world;
    zcoll_link_t *links[SIZE];
    int sockets[SIZE];
    bool announced[SIZE];
    double wake_at;
} member_t;

typedef struct {
    trial_t trial;
    char *message; /* of a send or receive, which has no trial */
    zcoll_outcome_t outcome;
} call_t;

static member_t members[SIZE];
static call_t calls[MAX_CALLS];
static int call_count;
static double now;

static void need_link(void *context, int peer)
{
    static zcoll_secrets_t secrets;
    static zcoll_tls_t *tls;
    if (!tls)
        tls = zcoll_tls_new(&secrets);
    const int ranks[] = {((member_t *)context)->members.self, peer};
    int sockets[2];
    if (members[ranks[0]].links[peer])
        return;
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets) == 0);
    for (int i = 0; i < 2; i++) {
        zcoll_stream_t *stream = zcoll_stream_new(sockets[i], tls, i == 0);
        zcoll_stream_settle(stream, false);
        members[ranks[i]].links[ranks[!i]] = zcoll_tcp_link_new(stream, TIMEOUT);
        members[ranks[i]].sockets[ranks[!i]] = sockets[i];
    }
}

static void tell_broker(void *context, zcoll_record_t *record)
{
    (void)context;
    zcoll_record_free(record);
}

static void warn(void *context, const char *line)
{
    (void)context;
    require_message(line);
}

static bool take_turn(member_t *member)
{
    bool moved = false;
    for (int peer = 0; peer < SIZE; peer++)
        if (member->links[peer] && !member->announced[peer]) {
            zcoll_engine_add_link(member->engine, peer, member->links[peer]);
            moved = member->announced[peer] = true;
        }
    moved |= zcoll_engine_progress(member->engine) || zcoll_engine_sweep(member->engine);
    member->wake_at = zcoll_engine_tick(member->engine, now);
    return moved;
}

static void run(double seconds)
{
    for (const double end = now + seconds;;) {
        for (int turn = 0, idle = 0; idle < 2 * SIZE; turn++)
            idle = take_turn(&members[turn % SIZE]) ? 0 : idle + 1;
        double next = ZCOLL_NEVER;
        for (int rank = 0; rank < SIZE; rank++)
            next = fmin(next, members[rank].wake_at);
        if (next > end)
            return;
        now = fmax(next, now + 1e-3);
    }
}

static void start(member_t *member, call_t *call, const zcoll_order_t *order)
{
    zcoll_args_t args;
    call->outcome.bell = -1;
    call->trial.options.timeout = TIMEOUT;
    require(zcoll_args_init(&args, order, &member->members, &call->trial.options) == ZCOLL_OK);
    zcoll_engine_start(member->engine, member->world, &args, now + TIMEOUT, 0, &call->outcome);
}

static void start_collective(member_t *member, uint64_t seed)
{
    call_t *call = memset(&calls[call_count++], 0, sizeof *call);
    const trial_spec_t spec = trial_random(seed, SIZE, MAX_BYTES);
    trial_init(&call->trial, &spec, &member->members);
    start(member, call, &call->trial.order);
}

static member_t *read_member(script_t *line)
{
    return &members[script_number(line) % SIZE];
}

static int read_peer(script_t *line, const member_t *member)
{
    const int peer = (int)(script_number(line) % SIZE);
    return peer == member->members.self ? ZCOLL_ANY_RANK : peer;
}

static void start_message(script_t *line, zcoll_collective_t collective)
{
    member_t *member = read_member(line);
    zcoll_order_t order = {.collective = collective, .type = ZCOLL_U8};
    order.peer = read_peer(line, member);
    order.tag = script_number(line);
    order.count = script_number(line) % MAX_BYTES;
    if (order.peer == ZCOLL_ANY_RANK && collective == ZCOLL_SEND)
        return;
    call_t *call = memset(&calls[call_count++], 0, sizeof *call);
    order.send = order.recv = call->message = calloc(MAX(order.count, 1), 1);
    start(member, call, &order);
}

static void forge(script_t *line, bool framed)
{
    static char payload[ZCOLL_MAX_PAYLOAD];
    member_t *member = read_member(line);
    const int peer = read_peer(line, member);
    if (peer == ZCOLL_ANY_RANK)
        return;
    need_link(member, peer);
    zcoll_link_t *link = member->links[peer];
    const size_t size = framed ? script_number(line) % (sizeof payload + 1) : 0;
    zcoll_record_t value = script_value(line);
    zcoll_packed_header_t header = {.size = MIN(value.size, sizeof header.bytes)};
    memcpy(header.bytes, value.bytes, header.size);
    if (!framed)
        send(member->sockets[peer], value.bytes, value.size, MSG_NOSIGNAL);
    else if (link->ops->reserve(link, size))
        link->ops->commit(link, &header, memset(payload, 'x', size), size);
    zcoll_record_free(&value);
}

static void hear(script_t *line)
{
    const member_t *member = read_member(line);
    zcoll_record_t record = script_value(line);
    zcoll_reader_t reader;
    zcoll_reader_open(&reader, record.bytes, record.size);
    if (zcoll_reader_is(&reader, "roster"))
        free(zcoll_roster_read(&reader));
    else
        zcoll_engine_hear(member->engine, &reader);
    zcoll_reader_close(&reader);
    zcoll_record_free(&record);
}

static void play(script_t line)
{
    if (script_word(&line, "all")) {
        const uint64_t seed = script_number(&line);
        for (int rank = 0; rank < SIZE; rank++)
            start_collective(&members[rank], seed);
    } else if (script_word(&line, "call")) {
        member_t *member = read_member(&line);
        start_collective(member, script_number(&line));
    } else if (script_word(&line, "send")) {
        start_message(&line, ZCOLL_SEND);
    } else if (script_word(&line, "recv")) {
        start_message(&line, ZCOLL_RECV);
    } else if (script_word(&line, "message")) {
        forge(&line, true);
    } else if (script_word(&line, "bytes")) {
        forge(&line, false);
    } else if (script_word(&line, "hear")) {
        hear(&line);
    } else if (script_word(&line, "run")) {
        run((double)(script_number(&line) % 1000));
    }
}

static void form(zcoll_roster_t *roster)
{
    static const int ranks[SIZE] = {0, 1, 2};
    roster->size = SIZE;
    for (int rank = 0; rank < SIZE; rank++) {
        roster->members[rank] = (zcoll_member_t){.process = (uint64_t)rank, .tcp = "host:1"};
        member_t *member = &members[rank];
        *member = (member_t){.members = {ranks, SIZE, rank}};
        const zcoll_engine_host_t host = {
            .context = member, .need_link = need_link, .tell_broker = tell_broker, .warn = warn};
        member->engine = zcoll_engine_new(rank, SIZE, &host);
        zcoll_engine_set_roster(member->engine, roster);
        member->world = zcoll_engine_open_group(member->engine, 0, &member->members);
    }
}

static void disband(member_t *member)
{
    zcoll_engine_close_group(member->engine, member->world);
    zcoll_engine_destroy(member->engine);
    for (int peer = 0; peer < SIZE; peer++) {
        zcoll_link_t *link = member->links[peer];
        if (link) {
            link->closed = true; /* or it would wait for the peer to read */
            link->ops->destroy(link);
        }
    }
}

void fuzz_one(script_t input)
{
    zcoll_roster_t *roster = calloc(1, sizeof *roster + SIZE * sizeof *roster->members);
    now = 1;
    call_count = 0;
    form(roster);
    for (script_t line; call_count + SIZE <= MAX_CALLS && script_line(&input, &line);)
        play(line);

    /* Whatever was said, every call ends soon after its deadline. */
    run(TIMEOUT + 1);
    for (call_t *call = calls; call < calls + call_count; call++) {
        require(call->outcome.done);
        if (call->message)
            free(call->message);
        else
            trial_free(&call->trial);
    }
    for (int rank = 0; rank < SIZE; rank++)
        disband(&members[rank]);
    free(roster);
}

void fuzz_add_seeds(void)
{
    fuzz_seed("all 1\nall 2\nrun 0\nmessage 1 0 16 [ 0 0 0 1 0 2 0 0 0 0 4 ]\nall 3\n");
    fuzz_seed("call 0 4\nmessage 1 0 0 [ 1 0 0 0 0 65536 ]\nrun 1\nmessage 2 0 3 [ 2 0 5 ]\n");
    fuzz_seed("recv 0 0 7 4\nmessage 1 0 4 [ 0 0 7 0 15 5 0 0 0 0 4 ]\nsend 0 2 7 40000\nrun 0\n"
              "message 2 0 0 [ 1 0 7 0 1 40000 ]\nmessage 2 0 0 [ 3 0 256 ]\nrecv 2 0 7 40000\n");
    static const char framed[] = "call 0 5\nbytes 1 0 ! \x04\x01\0\0\x93\x02\0\x05x\n";
    fuzz_seed_bytes(framed, sizeof framed - 1);
    fuzz_seed("call 0 6\ncall 1 6\nhear 0 { type gone rank 2 how left lost true }\n"
              "hear 1 { type removed channel 0 rank 2 }\nrun 70\n"
              "hear 2 { type verdict channel 0 ticket 1 text nobody formed true }\n"
              "hear 2 { type failed channel 0 status 3 text why late true }\n");
    fuzz_seed("hear 0 { type roster formation #0123456789abcdef members [ { } { host h pid 7 } "
              "{ tcp h:1 basic true } ] }\n");
}
