/* The record reader, the broker's registry and directory, and the devices' side of membership. A
 * client is a real device or a script, and either side may be sent anything. A line is one of:
 *
 *   CLIENT RECORD               to the broker
 *   hear CLIENT RECORD          to a device
 *   device CLIENT RANK SIZE MIN MAX [elastic] [restarted]
 *   withdraw|freeze|kill|lose CLIENT
 *   regroup|add|remove|fail CLIENT NUMBER
 *   exit RANK JOB               a launcher's report
 *   restart                     the broker
 *   wait SECONDS
 *
 * Then all mail is carried; but "only COUNT" before a line stops after so many letters. */
#include "messages/task.h"
#include "roles/directory.h"
#include "roles/membership.h"
#include "roles/registry.h"
#include "tests/fuzz/fuzz.h"

enum { CLIENTS = 6, TIMEOUT_MS = 4000, MAX_LETTERS = 100000 };

typedef struct {
    void *state;
    bool connected, frozen, killed;
    zcoll_membership_t *device;
    zcoll_member_t member;
    int generation;
} client_t;

typedef struct letter {
    struct letter *prev, *next;
    client_t *client;
    bool to_broker;
    zcoll_record_t record;
} letter_t;

static client_t clients[CLIENTS];
static zcoll_registry_t *registry;
static zcoll_directory_t *directory;
static letter_t *letters;
static uint64_t ticket;
static double now;

/* ---- Mail ---- */

static void post(client_t *client, bool to_broker, const void *bytes, size_t size)
{
    letter_t *letter = malloc(sizeof *letter);
    *letter = (letter_t){.client = client,
                         .to_broker = to_broker,
                         .record = {.bytes = zcoll_duplicate(bytes, size), .size = size}};
    DL_APPEND(letters, letter);
}

static void free_letter(letter_t *letter)
{
    zcoll_record_free(&letter->record);
    free(letter);
}

static void hand_to_broker(client_t *client, const zcoll_record_t *record)
{
    client->connected = true;
    if (client->state || !zcoll_directory_receive(directory, client, record->bytes, record->size))
        zcoll_registry_receive(registry, client, &client->state, record->bytes, record->size);
}

static void hand_to_client(zcoll_membership_t *device, const zcoll_record_t *record)
{
    zcoll_reader_t reader;
    zcoll_reader_open(&reader, record->bytes, record->size);
    if (!device) {
        zcoll_view_t view = {0};
        if (zcoll_reader_is(&reader, "view") && zcoll_view_read(&reader, &view))
            require(zcoll_view_first_unready(&view) <= view.ps_count);
        zcoll_view_free(&view);
    } else if (zcoll_reader_is(&reader, "refused") && !zcoll_reader_has(&reader, "ticket")) {
        zcoll_cause_t cause;
        zcoll_read_cause(&reader, &cause);
        zcoll_membership_refused(device, &cause);
    } else {
        zcoll_membership_hear(device, &reader, record->bytes, record->size);
    }
    zcoll_reader_close(&reader);
}

static void carry(uint64_t count)
{
    zcoll_registry_tick(registry, now);
    for (letter_t *letter; count > 0 && (letter = letters); count--, free_letter(letter)) {
        DL_DELETE(letters, letter);
        if (letter->to_broker)
            hand_to_broker(letter->client, &letter->record);
        else
            hand_to_client(letter->client->device, &letter->record);
        zcoll_registry_tick(registry, now);
    }
}

/* ---- The hosts ---- */

static void send_to_clients(void *context, void *const *recipients, int count,
                            const zcoll_record_t *record)
{
    (void)context;
    zcoll_reader_t reader;
    zcoll_reader_open(&reader, record->bytes, record->size);
    if (zcoll_reader_is(&reader, "refused"))
        require_message(zcoll_read_text(&reader, "text", ZCOLL_MAX_TEXT));
    require(!record->failed && *reader.type && zcoll_reader_ok(&reader));
    zcoll_reader_close(&reader);
    for (int i = 0; i < count; i++) {
        require(((client_t *)recipients[i])->connected);
        post(recipients[i], false, record->bytes, record->size);
    }
}

static void add_status(void *context, zcoll_record_t *status, const char *job)
{
    (void)context;
    zcoll_directory_add_status(directory, status, job);
}

static zcoll_fate_t fate(void *context, const zcoll_member_t *member)
{
    (void)context;
    return clients[member->pid % CLIENTS].killed ? ZCOLL_FATE_EXITED
           : member->pid_space == 1              ? ZCOLL_FATE_DEBUGGED
                                                 : ZCOLL_FATE_UNKNOWN;
}

static void send_to_broker(void *client, const void *bytes, size_t size)
{
    post(client, true, bytes, size);
}

static void deliver(void *client, zcoll_reader_t *record, const void *bytes, size_t size)
{
    (void)client, (void)record, (void)bytes, (void)size;
}

static void begin(void *client, const zcoll_roster_t *roster, int rank)
{
    require(rank >= 0 && rank < roster->size);
    ((client_t *)client)->generation = roster->generation;
}

static void end(void *client, const zcoll_cause_t *cause)
{
    (void)client;
    require(cause->status != ZCOLL_OK);
}

static void trouble(void *client, const char *text)
{
    (void)client, (void)text;
}

static void describe(void *client, zcoll_record_t *beat)
{
    (void)client;
    zcoll_activity_write(beat, &(zcoll_activity_t){.calls = 1, .in_call = true});
}

/* ---- Events ---- */

static void introduce(client_t *client)
{
    zcoll_record_t join = zcoll_membership_introduction(client->device);
    post(client, true, join.bytes, join.size);
    zcoll_record_free(&join);
    zcoll_membership_set_trouble(client->device, NULL);
}

/* A device connects again. */
static void disconnect(client_t *client)
{
    client->connected = false;
    if (client->state)
        zcoll_registry_lose(&client->state);
    require(!client->state);
    zcoll_directory_lose(directory, client);
    letter_t *letter, *later;
    DL_FOREACH_SAFE(letters, letter, later) {
        if (letter->client == client) {
            DL_DELETE(letters, letter);
            free_letter(letter);
        }
    }
    if (client->device)
        zcoll_membership_set_trouble(client->device, "the connection broke");
    if (client->device && zcoll_membership_wants_broker(client->device))
        introduce(client);
}

static void kill_client(client_t *client)
{
    zcoll_membership_destroy(client->device);
    client->device = NULL;
    client->killed = true;
    disconnect(client);
}

static void start_device(client_t *client, script_t *line)
{
    kill_client(client);
    *client = (client_t){.member = {.host = "host",
                                    .pid = CLIENTS + (int)(client - clients),
                                    .id = ++ticket,
                                    .timeout_ms = TIMEOUT_MS}};
    const int given = (int)(script_number(line) % CLIENTS);
    const int size = (int)(script_number(line) % CLIENTS), rank = given % MAX(size, 1);
    zcoll_record_t join = zcoll_record_new("join");
    zcoll_record_add_number(&join, "version", ZCOLL_PROTOCOL_VERSION);
    zcoll_record_add_text(&join, "job", "j");
    zcoll_record_add_number(&join, "rank", (uint64_t)rank);
    zcoll_record_add_number(&join, "size", (uint64_t)size);
    zcoll_record_add_number(&join, "min_size", script_number(line));
    zcoll_record_add_number(&join, "max_size", script_number(line));
    const bool elastic = script_word(line, "elastic") || size == 0;
    zcoll_record_add_flag(&join, "elastic", elastic);
    zcoll_record_add_flag(&join, "restarted", elastic && script_word(line, "restarted"));
    client->member.hosts_broker = script_word(line, "hosts_broker");
    const zcoll_membership_host_t host = {client, send_to_broker, deliver,  begin,
                                          end,    trouble,        describe, fate};
    client->device = zcoll_membership_new(&host, &join, &client->member, rank, size, elastic);
    introduce(client);
}

static client_t *read_client(script_t *line)
{
    return &clients[script_number(line) % CLIENTS];
}

/* What a device's application asks of it. Each type ignores the fields of the others. */
static void ask(const char *type, script_t *line)
{
    const client_t *client = read_client(line);
    const int number = (int)(script_number(line) % 16);
    zcoll_record_t record = zcoll_record_of_cause(type, &(zcoll_cause_t){ZCOLL_EABORTED, "why"});
    zcoll_record_add_number(&record, "channel", (uint64_t)number);
    zcoll_record_add_number(&record, "standing", (uint64_t)number);
    zcoll_record_add_ranks(&record, "ranks", (const int[]){0, 1}, 1 + number % 2);
    if (strcmp(type, "fail") != 0) {
        zcoll_record_add_number(&record, "ticket", ++ticket);
        zcoll_record_add_number(&record, "generation", (uint64_t)client->generation);
    }
    if (client->device)
        zcoll_membership_tell(client->device, record.bytes, record.size);
    zcoll_record_free(&record);
}

static void stop_broker(void)
{
    zcoll_registry_destroy(registry);
    zcoll_directory_destroy(directory);
}

static void start_broker(void)
{
    registry = zcoll_registry_new(
        &(zcoll_registry_host_t){.send = send_to_clients, .fate = fate, .add_status = add_status});
    directory = zcoll_directory_new(&(zcoll_directory_host_t){.send = send_to_clients});
    for (client_t *client = clients; client < clients + CLIENTS; client++) {
        client->state = NULL;
        disconnect(client);
    }
}

static void pass_time(uint64_t seconds)
{
    for (uint64_t halves = 2 * seconds; halves > 0; halves--) {
        now += 0.5;
        for (const client_t *client = clients; client < clients + CLIENTS; client++)
            if (client->device && !client->frozen)
                zcoll_membership_tick(client->device, now);
        carry(MAX_LETTERS);
    }
}

static void play(script_t *line)
{
    static const char *const requests[] = {"regroup", "withdraw", "add", "remove", "fail"};
    for (size_t i = 0; i < ZCOLL_COUNT(requests); i++)
        if (script_word(line, requests[i])) {
            ask(requests[i], line);
            return;
        }
    if (script_word(line, "device")) {
        start_device(read_client(line), line);
    } else if (script_word(line, "freeze")) {
        read_client(line)->frozen ^= true;
    } else if (script_word(line, "kill")) {
        kill_client(read_client(line));
    } else if (script_word(line, "lose")) {
        disconnect(read_client(line));
    } else if (script_word(line, "restart")) {
        stop_broker();
        start_broker();
    } else if (script_word(line, "wait")) {
        pass_time(script_number(line) % 10);
    } else if (script_word(line, "exit")) {
        const int rank = (int)(script_number(line) % ZCOLL_MAX_RANKS);
        char *job = script_text(line);
        if (strlen(job) <= ZCOLL_MAX_JOB) {
            zcoll_registry_report_exit(registry, job, rank, "exited with status 7");
            zcoll_directory_report_exit(directory, job, rank, "exited with status 7");
        }
        free(job);
    } else {
        const bool to_broker = !script_word(line, "hear");
        client_t *client = read_client(line);
        zcoll_record_t record = script_value(line);
        post(client, to_broker, record.bytes, record.size);
        zcoll_record_free(&record);
    }
}

void fuzz_one(script_t input)
{
    memset(clients, 0, sizeof clients);
    ticket = 0;
    now = 1;
    start_broker();
    for (script_t line; script_line(&input, &line);) {
        const bool partly = script_word(&line, "only");
        const uint64_t count = partly ? script_number(&line) % 100 : MAX_LETTERS;
        play(&line);
        carry(count);
        require(partly || !letters); /* no exchange goes on for ever */
    }
    for (int i = 0; i < CLIENTS; i++)
        kill_client(&clients[i]);
    require(!zcoll_registry_in_use(registry) && !zcoll_directory_in_use(directory));
    stop_broker();
}
