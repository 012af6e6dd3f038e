/* Servers and a client in one thread, where the client's links can fail after any one message. */
#include "messages/links/shm.h"
#include "roles/ps/exchange.h"
#include "roles/ps/server.h"
#include "tests/support/stored.h"

#include <unistd.h>

enum { SERVERS = 3, COUNT = 120 * 1000, LINEAGE = 1, CLIENT = 7 };

static const zcoll_ps_tensor_t tensor = {"w", ZCOLL_I32, 1, .shape = {COUNT}};

typedef struct {
    int index;
    zcoll_server_t *server;
    zcoll_shard_t *shard;
    zcoll_link_t *own_end, *client_end;
    bool parted;
    uint64_t applied;
    int warnings;
} place_t;

static place_t places[SERVERS];
static zcoll_exchange_t client;

/* The client's messages vanish once it has sent so many. */
static int messages_left;
static zcoll_link_ops_t real_ops, failing_ops;

static void commit_or_lose(zcoll_link_t *link, const zcoll_packed_header_t *header,
                           const void *payload, size_t size)
{
    if (messages_left-- > 0)
        real_ops.commit(link, header, payload, size);
}

static void warn(void *place, const char *line)
{
    (void)line;
    ((place_t *)place)->warnings++;
}

static void drop_link(void *context, int peer)
{
    (void)peer;
    place_t *place = context;
    real_ops.destroy(place->own_end);
    place->own_end = NULL;
}

static void announce_parted(void *context, uint64_t id, uint64_t applied)
{
    place_t *place = context;
    assert_int_equal(id, CLIENT);
    place->parted = true;
    place->applied = applied;
}

static void run_until_quiet(bool with_client)
{
    for (bool moved = true; moved;) {
        moved = with_client && zcoll_exchange_progress(&client);
        for (int i = 0; i < SERVERS; i++)
            moved |= zcoll_server_progress(places[i].server);
    }
}

static void connect_all(void)
{
    messages_left = INT32_MAX;
    for (place_t *place = places; place < places + SERVERS; place++) {
        const int memory = zcoll_shm_memory_new();
        place->own_end = zcoll_shm_link_new(memory, false);
        place->client_end = zcoll_shm_link_new(memory, true);
        close(memory);
        failing_ops = real_ops = *place->own_end->ops;
        failing_ops.commit = commit_or_lose;
        place->client_end->ops = &failing_ops;
        zcoll_server_add_link(place->server, 0, place->own_end);
        zcoll_exchange_set_link(&client, place->index, place->client_end, false);
    }
    run_until_quiet(true);
}

static void disconnect_all(void)
{
    for (place_t *place = places; place < places + SERVERS; place++) {
        zcoll_server_end_link(place->server, 0);
        real_ops.destroy(place->client_end);
    }
    run_until_quiet(false);
}

static void pass_on_announcements(void)
{
    for (int from = 0; from < SERVERS; from++)
        for (int to = 0; to < SERVERS; to++)
            if (to != from && places[from].parted)
                zcoll_server_hear_parted(places[to].server, from, CLIENT, places[from].applied);
}

/* The more trainers there are, the smaller is each one's stage. */
static void set_up(int trainers)
{
    for (int i = 0; i < SERVERS; i++) {
        const zcoll_server_host_t host = {&places[i],
                                          warn,
                                          drop_link,
                                          announce_parted,
                                          .index = i,
                                          .ps_count = SERVERS,
                                          .trainer_count = trainers};
        places[i] = (place_t){.index = i, .server = zcoll_server_new(&host, 1)};
        zcoll_server_begin_epoch(places[i].server, LINEAGE);
        assert_ok(zcoll_server_add_shard(places[i].server, &tensor, &places[i].shard));
    }
    zcoll_record_t hello = zcoll_record_new("hello");
    zcoll_record_add_number(&hello, "client", CLIENT);
    client = (zcoll_exchange_t){.lineage = LINEAGE};
    assert_true(zcoll_exchange_init(&client, SERVERS, trainers, &hello));
    connect_all();
}

static void tear_down(void)
{
    for (int i = 0; i < SERVERS; i++)
        zcoll_server_destroy(places[i].server);
    zcoll_exchange_free(&client);
}

static int total(void)
{
    int sum = 0;
    for (int i = 0; i < SERVERS; i++)
        for (size_t row = 0; row < places[i].shard->row_count; row++)
            sum += ((const int32_t *)places[i].shard->values)[row];
    return sum;
}

static zcoll_errand_t errand;

/* Add 1 to every element, with links that fail after `messages`. False if it needed no more. */
static bool push_and_lose_links(int messages)
{
    static int32_t ones[COUNT];
    static zcoll_transfer_t transfer;
    for (int i = 0; i < COUNT; i++)
        ones[i] = 1;
    const zcoll_ps_item_t item = {"w", ones, COUNT, ZCOLL_I32, .kind = ZCOLL_PUSH_ADD};
    assert_ok(zcoll_transfer_init(&transfer, &item, &tensor, SERVERS, true));
    errand = (zcoll_errand_t){.pushes = {.items = &transfer, .count = 1}};
    zcoll_exchange_add(&client, &errand);
    messages_left = messages;
    run_until_quiet(true);
    disconnect_all();
    return messages_left < 0;
}

static void a_staged_push_counts_everywhere_or_nowhere_whenever_its_client_dies(void **state)
{
    (void)state;
    int completed_by_others = 0;
    for (int messages = 0, cut_short = true; cut_short; messages++) {
        set_up(1);
        cut_short = push_and_lose_links(messages);
        const int before = total();
        pass_on_announcements();
        assert_int_equal(total(), before ? COUNT : 0);
        completed_by_others += total() != before;
        tear_down();
    }
    assert_int_equal(completed_by_others, SERVERS - 1);
}

static void a_push_that_is_sent_again_counts_once_wherever_its_links_broke(void **state)
{
    (void)state;
    for (int form = 0; form < 4; form++) {
        const bool streams = form & 1, announces = form & 2;
        for (int messages = 0, cut_short = true; cut_short; messages++) {
            set_up(streams ? 1000 : 1);
            cut_short = push_and_lose_links(messages);
            assert_int_equal(errand.streams, streams);
            if (total() % COUNT && streams && !errand.committed)
                assert_true(places[0].warnings + places[1].warnings + places[2].warnings > 0);
            if (announces)
                pass_on_announcements();
            connect_all();
            assert_true(errand.done);
            assert_int_equal(total(), COUNT);
            disconnect_all();
            tear_down();
        }
    }
}

static void a_piece_beyond_the_shard_ends_the_link_and_changes_nothing(void **state)
{
    (void)state;
    const uint64_t id = zcoll_tensor_id("w"), rows = COUNT / SERVERS;
    const struct {
        zcoll_ps_piece_t piece;
        uint64_t rest[2];
    } pushes[] = {
        {{id + 1, 0, 4, .kind = ZCOLL_PUSH_ADD}, {1, 1}},
        {{id, rows - 3, 4, .kind = ZCOLL_PUSH_ADD}, {1, 1}},
        {{id, UINT64_MAX, 4, .kind = ZCOLL_PUSH_ADD}, {1, 1}},
        {{id, 0, 5, .kind = ZCOLL_PUSH_ADD}, {1, 1}},
        {{id, 0, 0, .row_count = 2, .kind = ZCOLL_PUSH_ADD}, {0, rows}},
        {{id, 0, 1, .row_count = UINT32_MAX, .kind = ZCOLL_PUSH_ADD}, {0, 1}},
        {{id, 0, 4, .kind = ZCOLL_PUSH_GRADIENT}, {1, 1}},
    };
    for (size_t i = 0; i < ZCOLL_COUNT(pushes); i++) {
        set_up(1);
        zcoll_ps_send(places[0].client_end,
                      &(zcoll_ps_message_t){ZCOLL_PS_PUSH, LINEAGE, 1, .last = true,
                                            .payload = (const char *)&pushes[i],
                                            .size = sizeof *pushes});
        zcoll_ps_send(places[0].client_end,
                      &(zcoll_ps_message_t){ZCOLL_PS_PULL, LINEAGE, .sequence = 1});
        run_until_quiet(false);
        assert_null(places[0].own_end);
        assert_int_equal(places[0].warnings, 1);
        assert_int_equal(total(), 0);
        disconnect_all();
        tear_down();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_staged_push_counts_everywhere_or_nowhere_whenever_its_client_dies),
        cmocka_unit_test(a_push_that_is_sent_again_counts_once_wherever_its_links_broke),
        cmocka_unit_test(a_piece_beyond_the_shard_ends_the_link_and_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
