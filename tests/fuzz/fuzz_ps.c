/* A ps under several clients. A line is one of:
 *
 *   CLIENT hello|question SEQUENCE RECORD
 *   CLIENT push|pull SEQUENCE INDEX PIECE...    a piece is NAME KIND FLAGS START COUNT ROWS ROW...
 *   CLIENT beat|bye|ask SEQUENCE
 *   close CLIENT, wait SECONDS, epoch, trainers PRESENCE..., parted PS CLIENT APPLIED
 *
 * The words stale, more, cutting, committed and raw may come before a verb. */
#include "roles/ps/server.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/simulated_link.h"

enum { CLIENTS = 3, TRAINERS = 2, MAX_ROWS = 8 };

typedef struct {
    simulated_link_t near, far; /* the server's end, and the client's */
    bool open;
} client_t;

static client_t clients[CLIENTS];
static zcoll_server_t *server;
static uint64_t lineage;

/* A client may ask for a tensor of any size, which the ps then refuses. */
const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "allocator_may_return_null=1:max_allocation_size_mb=32";
}

static void ignore(void *context)
{
    (void)context;
}

static void warn(void *context, const char *line)
{
    (void)context;
    require(*line);
}

static void drop_link(void *context, int peer)
{
    (void)context;
    require(clients[peer].open);
    simulated_link_free(&clients[peer].near);
    simulated_link_free(&clients[peer].far);
    clients[peer].open = false;
}

static void announce_parted(void *context, uint64_t client, uint64_t applied)
{
    (void)context, (void)client, (void)applied;
}

static zcoll_status_t begin(void *context, uint64_t *draft)
{
    (void)context;
    *draft = 1;
    return ZCOLL_OK;
}

static zcoll_status_t write_shards(void *context, uint64_t draft, const zcoll_shard_t *shards)
{
    (void)context, (void)shards;
    return draft == 1 ? ZCOLL_OK : zcoll_fail(ZCOLL_ESYSTEM, "there is no such draft");
}

static zcoll_status_t commit(void *context, uint64_t draft, const zcoll_save_options_t *options,
                             uint64_t *number)
{
    (void)context, (void)options;
    *number = draft;
    return ZCOLL_OK;
}

static void discard(void *context, uint64_t draft)
{
    (void)context, (void)draft;
}

static zcoll_link_t *link_of(int peer)
{
    client_t *client = &clients[peer];
    if (!client->open) {
        simulated_link_pair(&client->near, &client->far, &(uint64_t){0});
        client->near.on_transfer = client->far.on_transfer = ignore;
        client->near.capacity = client->far.capacity = 2 * ZCOLL_MAX_PAYLOAD;
        client->open = true;
        zcoll_server_add_link(server, peer, &client->near.link);
    }
    return &client->far.link;
}

static void run(void)
{
    for (bool moved = true; moved;) {
        moved = zcoll_server_progress(server);
        for (client_t *client = clients; client < clients + CLIENTS; client++) {
            zcoll_link_t *far = &client->far.link;
            while (client->open &&
                   (simulated_link_deliver(&client->near) || simulated_link_deliver(&client->far)))
                moved = true;
            for (zcoll_frame_t frame; client->open && far->ops->peek(far, &frame);)
                far->ops->release(far);
        }
    }
}

/* The values of a push suit float32 tensors, and others where the pieces make up for it. */
static zcoll_record_t read_pieces(script_t *line, bool with_values)
{
    zcoll_record_t pieces = {0};
    FILE *stream = open_memstream(&pieces.bytes, &pieces.size);
    while (line->at < line->end && ftell(stream) < ZCOLL_PS_CHUNK) {
        const char name[] = {(char)('a' + script_number(line) % 4), '\0'};
        zcoll_ps_piece_t piece = {.tensor = zcoll_tensor_id(name)};
        piece.kind = (uint16_t)script_number(line);
        piece.flags = (uint16_t)script_number(line);
        piece.start = script_number(line);
        piece.count = script_number(line);
        piece.row_count = (uint32_t)script_number(line);
        fwrite(&piece, sizeof piece, 1, stream);
        for (uint32_t i = 0; i < MIN(piece.row_count, MAX_ROWS); i++)
            fwrite(&(uint64_t){script_number(line)}, sizeof(uint64_t), 1, stream);
        for (size_t i = 0; with_values && i < MIN(zcoll_piece_elements(&piece), 256); i++)
            fwrite(&(float){1}, sizeof(float), 1, stream);
    }
    fclose(stream);
    return pieces;
}

static void send_message(script_t *line)
{
    static const char *const verbs[] = {"hello", "beat", "bye", "ask", "push", "pull", "question"};
    zcoll_link_t *link = link_of((int)(script_number(line) % CLIENTS));
    zcoll_ps_message_t message = {.lineage = lineage - script_word(line, "stale")};
    message.last = !script_word(line, "more");
    message.cutting = script_word(line, "cutting");
    const bool committed = script_word(line, "committed"), raw = script_word(line, "raw");
    while (message.verb < ZCOLL_COUNT(verbs) && !script_word(line, verbs[message.verb]))
        message.verb++;
    message.sequence = script_number(line);
    message.committed = committed ? message.sequence - 1 : 0;
    const bool has_pieces = message.verb == ZCOLL_PS_PUSH || message.verb == ZCOLL_PS_PULL;
    message.index = has_pieces ? script_number(line) : 0;
    zcoll_record_t payload =
        has_pieces && !raw ? read_pieces(line, message.verb == ZCOLL_PS_PUSH) : script_value(line);
    message.payload = payload.bytes;
    message.size = payload.size;
    zcoll_ps_send(link, &message);
    zcoll_record_free(&payload);
}

static void play(script_t *line)
{
    if (script_word(line, "close")) {
        const int peer = (int)(script_number(line) % CLIENTS);
        if (clients[peer].open)
            zcoll_server_end_link(server, peer);
    } else if (script_word(line, "wait")) {
        zcoll_server_tick(server, (double)(script_number(line) % 100));
    } else if (script_word(line, "epoch")) {
        zcoll_server_begin_epoch(server, ++lineage);
    } else if (script_word(line, "trainers")) {
        uint8_t trainers[TRAINERS];
        for (int rank = 0; rank < TRAINERS; rank++)
            trainers[rank] = (uint8_t)script_number(line);
        zcoll_server_hear_trainers(server, trainers, TRAINERS);
    } else if (script_word(line, "parted")) {
        const int ps = (int)(script_number(line) % 2);
        const uint64_t client = script_number(line);
        zcoll_server_hear_parted(server, ps, client, script_number(line));
    } else {
        send_message(line);
    }
}

void fuzz_one(script_t input)
{
    script_t line;
    script_line(&input, &line);
    const zcoll_server_host_t host = {.warn = warn,
                                      .drop_link = drop_link,
                                      .announce_parted = announce_parted,
                                      .begin = begin,
                                      .write = write_shards,
                                      .commit = commit,
                                      .discard = discard,
                                      .index = (int)(script_number(&line) % 2),
                                      .ps_count = 2,
                                      .trainer_count = TRAINERS,
                                      .patience = 10};
    server = zcoll_server_new(&host, CLIENTS);
    zcoll_server_begin_epoch(server, lineage = 1);
    while (script_line(&input, &line)) {
        play(&line);
        run();
    }
    zcoll_server_destroy(server);
    for (int peer = 0; peer < CLIENTS; peer++)
        if (clients[peer].open)
            drop_link(NULL, peer);
}

/* The first line of an input is the index of the ps. */
#define START(index, more)                                                                         \
#index "\ntrainers 1 1\n0 hello 0 { client 7 rank 0 }\n1 hello 0 { client 8 rank 1 host h }\n" \
           "0 question 1 { type create name a shape [ 8 2 ] " more " }\n"                          \
           "0 question 2 { type publish name a }\n"

void fuzz_add_seeds(void)
{
    /* clang-format off */
    fuzz_seed(START(0, "optimizer adam rate 0.1 mode async")
              "0 push 3 0 0 0 1 0 8 0\n0 pull 3 0 0 0 0 0 2 2 1 3\n"
              "1 question 1 { type list from 0 }\n1 question 2 { type describe name b wait true }\n"
              "0 ask 4\n0 more push 4 0 0 2 0 0 4 0\n0 push 4 1 0 1 0 4 4 0\n0 bye 5\n");
    fuzz_seed(START(1, "optimizer sgd rate 0.1 momentum 0.5 mode sync")
              "0 push 3 0 0 0 1 0 2 1 3\n0 pull 3 0 0 0 0 0 8 0\nwait 1\n"
              "1 push 1 0 0 0 1 0 8 0\nclose 1\nparted 0 8 1\nwait 20\nepoch\n0 stale pull 4 0\n");
    fuzz_seed(START(0, "dtype int32")
              "1 push 1 0 0 1 0 0 8 0\n0 cutting question 3 { type pause }\n1 committed beat 2\n"
              "0 cutting question 4 { type write draft 1 tensors # clients #0123456789abcdef }\n"
              "0 cutting question 5 { type commit step 3 final true keep 2.0 }\n"
              "0 question 6 { type barrier }\n1 question 3 { type barrier }\n"
              "2 hello 0 { client 9 }\n2 raw pull 1 0 ! 0123456789012345678901234567890123456789\n");
    fuzz_seed(START(0, "")
              "2 hello 0 { client 8 }\nclose 2\nepoch\n0 question 3 { type barrier }\n");
    /* clang-format on */
}
