/* Both ends of a shm link in one thread, under seeded traffic. */
#include "messages/links/shm.h"
#include "tests/support/job.h"
#include "tests/support/simulator.h"
#include "tests/support/values.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOVES = 1500 };

typedef struct {
    zcoll_link_t *link;
    size_t sent, received;
    size_t sizes[MOVES];
    uint8_t marks[MOVES]; /* of what it has sent: the first byte, from which the rest count up */
} end_t;

static uint8_t counting[ZCOLL_MAX_PAYLOAD + 256];
static size_t turned_around;

static int open_ends(end_t ends[2], bool crowded)
{
    const int memory = zcoll_shm_memory_new();
    for (int i = 0; i < 2; i++) {
        ends[i] = (end_t){.link = zcoll_shm_link_new(memory, i)};
        assert_non_null(ends[i].link);
        ends[i].link->crowded = crowded;
    }
    return memory;
}

static void close_ends(end_t ends[2], int memory)
{
    for (int i = 0; i < 2; i++)
        ends[i].link->ops->destroy(ends[i].link);
    close(memory);
}

static void commit(end_t *end, const void *payload, size_t size, uint8_t mark)
{
    zcoll_packed_header_t header = {.size = 1 + end->sent % ZCOLL_MAX_HEADER};
    memcpy(header.bytes, counting + mark, header.size);
    end->link->ops->commit(end->link, &header, payload, size);
    end->sizes[end->sent] = size;
    end->marks[end->sent++] = mark;
}

static bool try_to_send(end_t *end, uint64_t *random)
{
    const size_t size = random_below(random, 20)
                            ? random_below(random, ZCOLL_MAX_PAYLOAD >> random_below(random, 15))
                            : ZCOLL_MAX_PAYLOAD;
    const uint8_t mark = (uint8_t)random_next(random); /* which also shifts the source */
    void *room = end->link->ops->reserve(end->link, size);
    if (room && random_below(random, 8))
        commit(end, mark % 2 ? counting + mark : memcpy(room, counting + mark, size), size, mark);
    return room;
}

static uint8_t *take(const end_t *end, const end_t *other)
{
    zcoll_frame_t frame;
    const bool found = end->link->ops->peek(end->link, &frame);
    assert_int_equal(found, end->received < other->sent);
    if (!found)
        return NULL;
    const uint8_t *due = counting + other->marks[end->received];
    const void *payload = end->link->ops->payload(end->link, NULL);
    assert_int_equal(frame.header_size, 1 + end->received % ZCOLL_MAX_HEADER);
    assert_int_equal(frame.payload_size, other->sizes[end->received]);
    assert_true(memcmp(frame.header, due, frame.header_size) == 0);
    assert_true(memcmp(payload, due, frame.payload_size) == 0);
    return (uint8_t *)payload;
}

static bool receive(end_t *end, const end_t *other, bool replies)
{
    uint8_t *payload = take(end, other);
    if (!payload)
        return false;
    const size_t size = other->sizes[end->received];
    uint8_t *room = replies ? end->link->ops->reserve(end->link, size) : NULL;
    if (room) {
        const uint8_t mark = other->marks[end->received] + 1;
        if (end->link->ops->turn_around(end->link, payload)) {
            room = payload;
            turned_around++;
        }
        commit(end, memcpy(room, counting + mark, size), size, mark);
    }
    end->link->ops->release(end->link);
    end->received++;
    return true;
}

static void test_messages_arrive_whole_and_an_empty_link_has_room(void **state)
{
    (void)state;
    static end_t ends[2];
    for (uint64_t seed = 0; seed < seeds(16); seed++) {
        const int memory = open_ends(ends, seed % 2);
        uint64_t random = scramble(seed);
        /* From balanced traffic to a stream in one direction that fills the link. */
        const size_t first_acts = 1 + seed % 4 * 3, sends = 1 + seed / 4 % 4;
        for (int move = 0; move < MOVES; move++) {
            const bool second = random_below(&random, first_acts + 1) == 0;
            end_t *end = &ends[second], *other = &ends[!second];
            if (random_below(&random, sends + 2) >= sends)
                receive(end, other, random_below(&random, 3) == 0);
            else if (!try_to_send(end, &random))
                assert_true(other->received < end->sent);
        }
        while (receive(&ends[0], &ends[1], false) || receive(&ends[1], &ends[0], false))
            continue;
        close_ends(ends, memory);
    }
    assert_true(turned_around > 100);
}

static void test_scribbled_memory_never_leads_outside_it(void **state)
{
    (void)state;
    static end_t ends[2];
    int refused = 0;
    for (uint64_t seed = 0; seed < seeds(400); seed++) {
        const int memory = open_ends(ends, false);
        struct stat status;
        assert_int_equal(fstat(memory, &status), 0);
        const size_t size = (size_t)status.st_size;
        char *view = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
        for (int i = 0; i < 8; i++) {
            assert_non_null(ends[0].link->ops->reserve(ends[0].link, 0));
            commit(&ends[0], NULL, 0, 0);
        }
        /* The word after a slot's count says where its payload is. */
        uint64_t random = scramble(seed);
        const uint32_t kept_bits = seed % 2 ? UINT32_MAX : ~(3U << 4 | 1U << 24 | 3U << 27);
        for (uint32_t *word = (uint32_t *)view; word < (uint32_t *)(view + 4096); word += 32)
            word[1] = word[0] ? (uint32_t)random_next(&random) & kept_bits : 0;

        zcoll_link_t *link = ends[1].link;
        static char copy[ZCOLL_MAX_PAYLOAD];
        for (zcoll_frame_t frame; link->ops->peek(link, &frame); link->ops->release(link)) {
            assert_true(frame.payload_size <= sizeof copy && frame.header_size <= ZCOLL_MAX_HEADER);
            memcpy(copy, link->ops->payload(link, NULL), frame.payload_size);
        }
        refused += link->damage != NULL;
        munmap(view, size);
        close_ends(ends, memory);
    }
    assert_true(refused > 100);
}

int main(void)
{
    for (size_t i = 0; i < sizeof counting; i++)
        counting[i] = (uint8_t)i;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_messages_arrive_whole_and_an_empty_link_has_room),
        cmocka_unit_test(test_scribbled_memory_never_leads_outside_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
