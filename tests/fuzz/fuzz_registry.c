/* The record reader and the broker's registry, under several clients. A line is one of:
 *
 *   CLIENT RECORD
 *   lose CLIENT
 *   exit RANK JOB      a launcher's report
 */
#include "roles/registry.h"
#include "tests/fuzz/fuzz.h"

enum { CLIENTS = 6 };

typedef struct {
    void *state;
    bool connected;
} client_t;

static void check_answer(void *context, void *const *clients, int count,
                         const zcoll_record_t *record)
{
    (void)context;
    for (int i = 0; i < count; i++)
        require(((client_t *)clients[i])->connected);
    zcoll_reader_t reader;
    zcoll_reader_open(&reader, record->bytes, record->size);
    if (zcoll_reader_is(&reader, "refused"))
        require_message(zcoll_read_text(&reader, "text", ZCOLL_MAX_TEXT));
    require(!record->failed && *reader.type && zcoll_reader_ok(&reader));
    zcoll_reader_close(&reader);
}

static void lose(client_t *client)
{
    client->connected = false;
    zcoll_registry_lose(&client->state);
    require(!client->state);
}

static void play(zcoll_registry_t *registry, client_t *clients, script_t line)
{
    if (script_word(&line, "lose")) {
        lose(&clients[script_number(&line) % CLIENTS]);
    } else if (script_word(&line, "exit")) {
        const int rank = (int)(script_number(&line) % ZCOLL_MAX_RANKS);
        char *job = script_text(&line);
        if (strlen(job) <= ZCOLL_MAX_JOB)
            zcoll_registry_report_exit(registry, job, rank, "exited with status 7");
        free(job);
    } else {
        client_t *client = &clients[script_number(&line) % CLIENTS];
        zcoll_record_t record = script_value(&line);
        client->connected = true;
        zcoll_registry_receive(registry, client, &client->state, record.bytes, record.size);
        zcoll_record_free(&record);
    }
}

void fuzz_one(script_t input)
{
    client_t clients[CLIENTS] = {0};
    zcoll_registry_t *registry = zcoll_registry_new(&(zcoll_registry_host_t){.send = check_answer});
    for (script_t line; script_line(&input, &line);)
        play(registry, clients, line);
    for (int i = 0; i < CLIENTS; i++)
        lose(&clients[i]);
    require(!zcoll_registry_in_use(registry));
    zcoll_registry_destroy(registry);
}

#define JOIN(rank, more) #rank " { type join version 1 job j size 3 rank " #rank " " more " }\n"
#define ALL_JOIN(more) JOIN(0, more) JOIN(1, more) JOIN(2, more)
#define WAITING(rank, peer, count)                                                                 \
#rank " { type waiting channel 0 key 0 sequence 0 peer " #peer                                 \
          " collective 0 dtype 2 op 0 root 0 flags 0 digest 0 count " #count " }\n"
#define STATUS "5 { type status }\n"

void fuzz_add_seeds(void)
{
    /* clang-format off */
    fuzz_seed("0 { type hello version 1 }\n"
              "0 ! \x82\xa4type\xa6status\xa3job\xd9\x01j\n"
              "0 ! \x82\xa4type\xa5leave\xa1x\x94\xc4\x01x\xd4\x01x\xcd\x01\x01\x91\xc0\n");
    fuzz_seed(ALL_JOIN("role chief host h pid 7 machine 1 cores #1 shm s tcp h:1 basic true")
              "0 { type enter channel 0 }\n"
              "1 { type fail channel 0 status 5 text why }\n"
              "2 { type leave }\n" "lose 1\n" STATUS JOIN(2, ""));
    fuzz_seed(ALL_JOIN("sets [ { ranks [ 0 2 ] name a } ]")
              "0 { type add ticket 1 ranks [ 0 1 ] name b }\n"
              "1 { type add ticket 1 ranks [ 0 1 ] name b }\n" STATUS
              "0 { type remove ticket 2 channel 2 }\n"
              "1 { type remove ticket 2 channel 2 }\n"
              "2 { type remove ticket 2 channel 1 }\n");
    fuzz_seed(ALL_JOIN("") WAITING(0, 1, 4) WAITING(1, 2, 4) STATUS
              "0 { type blame ticket 1 channel 0 key 0 sequence 0 }\n"
              "1 { type resumed channel 0 key 0 sequence 0 }\n" WAITING(2, 0, 5));
    fuzz_seed(JOIN(0, "") "exit 1 j\n" JOIN(2, "") "exit 2 j\n" "lose 2\n" STATUS);
    /* clang-format on */
}
