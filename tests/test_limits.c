/* The limits of docs/limits.md: what is at one works, and what is just beyond is refused by name.
 */
#include "messages/sockets.h"
#include "tests/support/job.h"

#include <stdio.h>

enum { PATIENCE_MS = 60000, MAX_NESTING = 32 };

static const char *text_of(size_t length)
{
    static char text[ZCOLL_MAX_TOKEN + 2];
    memset(text, 'x', length);
    text[length] = '\0';
    return text;
}

static zcoll_status_t try_config(zcoll_config_t config)
{
    zcoll_device_t *device;
    const zcoll_status_t status = zcoll_device_new(&device, &config);
    if (status == ZCOLL_OK && config.size <= 1)
        expect_set_works(zcoll_world(device));
    zcoll_device_destroy(&device);
    return status;
}

static void ranks(rank_t *self)
{
    self->config.size = ZCOLL_MAX_RANKS + 1;
    expect_error(try_config(self->config), ZCOLL_EINVAL, "size", "16384");
    self->config.size = ZCOLL_MAX_RANKS;
    self->config.rank = ZCOLL_MAX_RANKS - 1;
    expect_ok(try_config(self->config));
}

static void names(rank_t *self)
{
    enum { JOB = ZCOLL_MAX_NAME + 32, ROLE = 15 };
    expect_ok(try_config((zcoll_config_t){.job = text_of(JOB)}));
    expect_error(try_config((zcoll_config_t){.job = text_of(JOB + 1)}), ZCOLL_EINVAL, "job's name");
    expect_ok(try_config((zcoll_config_t){.role = text_of(ROLE)}));
    expect_error(try_config((zcoll_config_t){.role = text_of(ROLE + 1)}), ZCOLL_EINVAL, "role 15");

    zcoll_keys_t keys;
    expect_ok(zcoll_keys_from_token(&keys, text_of(ZCOLL_MAX_TOKEN)));
    expect_error(zcoll_keys_from_token(&keys, text_of(ZCOLL_MAX_TOKEN + 1)), ZCOLL_EINVAL, "token",
                 "1024");

    rank_start(self);
    zcoll_set_t *set;
    zcoll_set_spec_t spec = {(int[]){0}, 1, text_of(ZCOLL_MAX_NAME + 1)};
    expect_error(zcoll_set_new(&set, self->device, &spec), ZCOLL_EINVAL, "set's name", "255");
    expect_error(zcoll_barrier(self->world, &(zcoll_options_t){.key = spec.name}), ZCOLL_EINVAL,
                 "key", "255");
    spec.name = text_of(ZCOLL_MAX_NAME);
    expect_ok(zcoll_set_new(&set, self->device, &spec));
    expect_ok(zcoll_set_add(set, NULL));
    expect_ok(zcoll_barrier(set, &(zcoll_options_t){.key = spec.name}));
}

static void keep_first(void *into, const void *next, size_t count, void *context)
{
    (void)into, (void)next, (void)count, (void)context;
}

static void arguments(rank_t *self)
{
    static char element[ZCOLL_MAX_ELEMENT_SIZE + 1];
    rank_start(self);
    zcoll_reducer_t reducer = {sizeof element, keep_first, NULL};
    zcoll_options_t options = {.reducer = &reducer};
#define REDUCE(count, type, op)                                                                    \
    zcoll_allreduce(self->world, element, element, count, type, op, &options)
    expect_error(REDUCE(1, ZCOLL_STRUCT, ZCOLL_CUSTOM), ZCOLL_EINVAL, "element", "16384");
    reducer.element_size--;
    expect_ok(REDUCE(1, ZCOLL_STRUCT, ZCOLL_CUSTOM));

    options = (zcoll_options_t){.subdiv_offsets = (int[ZCOLL_MAX_SUBDIVS + 1]){0},
                                .subdiv_count = ZCOLL_MAX_SUBDIVS + 1};
    expect_error(REDUCE(1, ZCOLL_U8, ZCOLL_SUM), ZCOLL_EINVAL, "subdiv", "64");
    options.subdiv_count--;
    expect_ok(REDUCE(1, ZCOLL_U8, ZCOLL_SUM));
    expect_error(REDUCE(SIZE_MAX / 4 + 1, ZCOLL_U8, ZCOLL_SUM), ZCOLL_EINVAL, "count", "memory");
#undef REDUCE
}

static void keys(rank_t *self)
{
    rank_start(self);
    char key[16];
    const zcoll_options_t options = {.key = key};
    for (int i = 0; i <= ZCOLL_MAX_KEYS; i++) {
        snprintf(key, sizeof key, "%d", i);
        if (i < ZCOLL_MAX_KEYS)
            expect_ok(zcoll_barrier(self->world, &options));
    }
    expect_error(zcoll_barrier(self->world, &options), ZCOLL_ESYSTEM, "keys", "1048576");
}

static void sets(rank_t *self)
{
    static const int zero = 0;
    static char set_names[ZCOLL_MAX_SETS][ZCOLL_MAX_NAME + 1];
    static zcoll_set_spec_t specs[ZCOLL_MAX_SETS];
    for (int i = 0; i < ZCOLL_MAX_SETS; i++) {
        snprintf(set_names[i], sizeof *set_names, "%0*d", ZCOLL_MAX_NAME, i);
        specs[i] = (zcoll_set_spec_t){&zero, 1, set_names[i]};
    }
    self->config.sets = specs;
    self->config.set_count = ZCOLL_MAX_SETS;
    expect_error(try_config(self->config), ZCOLL_EINVAL, "sets", "65536");
    self->config.set_count = ZCOLL_MAX_SETS - 2;
    expect_error(try_config(self->config), ZCOLL_EINVAL, "sets", "16 MiB");

    for (int i = 0; i < ZCOLL_MAX_SETS; i++)
        specs[i].name += ZCOLL_MAX_NAME - 5;
    rank_start(self);
    zcoll_set_t *last, *extra;
    expect_ok(zcoll_set_new(&last, self->device, &specs[ZCOLL_MAX_SETS - 2]));
    expect_ok(zcoll_set_new(&extra, self->device, &specs[ZCOLL_MAX_SETS - 1]));
    expect_ok(zcoll_set_add(last, NULL));
    expect_error(zcoll_set_add(extra, NULL), ZCOLL_ESYSTEM, "set", "65536");
    expect_ok(zcoll_set_remove(last));
    expect_ok(zcoll_set_add(extra, NULL));
    expect_set_works(extra);
}

/* A hello with a field more, in which an empty binary lies so deep, padded to `size` bytes. */
static zcoll_record_t hello_of(int nesting, size_t size)
{
    static const char head[] = "\x83\xa4type\xa5hello\xa7version\x01\xa1x";
    zcoll_record_t record = {.bytes = calloc(size, 1), .size = size};
    char *at = mempcpy(record.bytes, head, sizeof head - 1);
    for (int level = 1; level < nesting; level++)
        *at++ = (char)0x91;
    *at++ = (char)0xc6;
    const uint32_t rest = htonl((uint32_t)(record.bytes + size - at - 4));
    memcpy(at, &rest, sizeof rest);
    return record;
}

static void send_hello(void *dealer, int nesting, size_t size)
{
    zcoll_record_t record = hello_of(nesting, size);
    expect(zcoll_socket_send_record(dealer, &record));
    zcoll_record_free(&record);
}

static void await_input(void *socket)
{
    expect(zmq_poll(&(zmq_pollitem_t){.socket = socket, .events = ZMQ_POLLIN}, 1, PATIENCE_MS) ==
           1);
}

static void expect_answer(void *dealer, const char *phrase)
{
    char answer[ZCOLL_MAX_TEXT] = "";
    await_input(dealer);
    expect(zmq_recv(dealer, answer, sizeof answer, 0) > 0);
    expect(memmem(answer, sizeof answer, phrase, strlen(phrase)));
}

static void records(rank_t *self)
{
    enum { CURVE_OVERHEAD = 33 };
    zcoll_secrets_t secrets;
    zcoll_endpoint_t broker;
    zcoll_address_t address;
    expect_ok(zcoll_secrets_derive(&secrets, self->config.token));
    expect_ok(zcoll_endpoint_parse(&broker, self->config.broker));
    expect(zcoll_address_resolve(&address, 1, broker.host, broker.port));
    void *context = zcoll_context_new(), *monitor;
    void *dealer = zcoll_dealer_new(context, &secrets, &address, &monitor);

    send_hello(dealer, MAX_NESTING + 1, 100);
    expect_answer(dealer, "32 levels");
    send_hello(dealer, MAX_NESTING, 100);
    expect_answer(dealer, "welcome");
    send_hello(dealer, 1, ZCOLL_MAX_RECORD - CURVE_OVERHEAD);
    expect_answer(dealer, "welcome");
    send_hello(dealer, 1, ZCOLL_MAX_RECORD - CURVE_OVERHEAD + 1);
    for (int event = 0, value; event != ZMQ_EVENT_DISCONNECTED;) {
        await_input(monitor);
        zcoll_monitor_next(monitor, &event, &value);
    }
    zcoll_socket_close(dealer, monitor);
    zcoll_context_destroy(context);
    expect_ok(try_config(self->config));
}

static void run_limit(void **state)
{
    job_run(&(job_t){.size = 1, .by_hand = true}, *(void (**)(rank_t *)) * state);
}

#define LIMIT(function)                                                                            \
    {                                                                                              \
        "test_" #function, run_limit, NULL, NULL, &(void (*)(rank_t *))                            \
        {                                                                                          \
            function                                                                               \
        }                                                                                          \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {LIMIT(ranks), LIMIT(names), LIMIT(arguments),
                                       LIMIT(keys),  LIMIT(sets),  LIMIT(records)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
