/* What the roster says of each rank's cores, quota and caches. */
#include "actors/device/identity.h"
#include "roles/registry.h"
#include "support/basics.h"

#include <setjmp.h>
#include <stdarg.h>
#include <unistd.h>

#include <cmocka.h>

enum { MAX_RANKS = 4 };

typedef struct {
    uint64_t machine;
    uint8_t cores;
    int millicores;
    uint64_t cgroup;
} place_t;

static void keep_roster(void *context, void *const *clients, int count,
                        const zcoll_record_t *record)
{
    (void)clients;
    (void)count;
    zcoll_roster_t **roster = context;
    zcoll_reader_t reader;
    zcoll_reader_open(&reader, record->bytes, record->size);
    if (!*roster && zcoll_reader_has(&reader, "members"))
        *roster = zcoll_roster_read(&reader);
    zcoll_reader_close(&reader);
}

static zcoll_fate_t unknown_fate(void *context, const zcoll_member_t *member)
{
    (void)context;
    (void)member;
    return ZCOLL_FATE_UNKNOWN;
}

/* `crowded` has an x for each rank that must be, and a dot for the others. */
static void expect(const char *crowded, const place_t *places)
{
    const int size = (int)strlen(crowded);
    zcoll_roster_t *roster = NULL;
    zcoll_registry_t *registry = zcoll_registry_new(
        &(zcoll_registry_host_t){.context = &roster, .send = keep_roster, .fate = unknown_fate});
    void *states[MAX_RANKS] = {0};
    for (int rank = 0; rank < size; rank++) {
        const place_t *place = &places[rank];
        zcoll_record_t join = zcoll_record_new("join");
        zcoll_record_add_number(&join, "version", ZCOLL_PROTOCOL_VERSION);
        zcoll_record_add_text(&join, "job", "default");
        zcoll_record_add_number(&join, "rank", (uint64_t)rank);
        zcoll_record_add_number(&join, "size", (uint64_t)size);
        zcoll_record_add_number(&join, "machine", place->machine);
        zcoll_record_add_bytes(&join, "cores", &place->cores, sizeof place->cores);
        zcoll_member_write(&join, &(zcoll_member_t){.shared_cache_kib = 4096,
                                                    .shared_cache_cores = 6,
                                                    .quota_millicores = place->millicores,
                                                    .quota_cgroup = place->cgroup});
        zcoll_registry_receive(registry, &states[rank], &states[rank], join.bytes, join.size);
        zcoll_record_free(&join);
    }
    zcoll_registry_tick(registry, 0);

    char found[MAX_RANKS + 1] = "";
    for (int rank = 0; roster && rank < size; rank++) {
        found[rank] = roster->members[rank].crowded ? 'x' : '.';
        assert_int_equal(roster->members[rank].shared_cache_kib, 4096);
        assert_int_equal(roster->members[rank].shared_cache_cores, 6);
    }
    assert_string_equal(found, crowded);
    for (int rank = 0; rank < size; rank++)
        zcoll_registry_lose(&states[rank]);
    zcoll_registry_destroy(registry);
    free(roster);
}

static void ranks_are_crowded_where_their_cores_together_are_too_few(void **state)
{
    (void)state;
    expect("..", (place_t[]){{1, 0x1, 0, 0}, {1, 0x2, 0, 0}});
    expect("xx", (place_t[]){{1, 0x1, 0, 0}, {1, 0x1, 0, 0}});
    expect("x.xx", (place_t[]){{1, 0x3, 0, 0}, {2, 0x3, 0, 0}, {1, 0x3, 0, 0}, {1, 0x3, 0, 0}});
}

static void a_quota_crowds_only_those_who_share_it(void **state)
{
    (void)state;
    expect("..", (place_t[]){{1, 0xff, 2000, 7}, {1, 0xff, 2000, 7}});
    expect("x.x", (place_t[]){{1, 0xff, 1500, 7}, {1, 0xff, 0, 0}, {1, 0xff, 1500, 7}});
    expect("..x", (place_t[]){{1, 0xff, 1000, 7}, {1, 0xff, 1000, 8}, {1, 0xff, 500, 9}});
    expect("..", (place_t[]){{1, 0xff, 1000, 7}, {2, 0xff, 1000, 7}});
    expect("xx", (place_t[]){{1, 0x1, 4000, 7}, {1, 0x1, 4000, 8}});
}

static void a_member_knows_the_caches_that_the_system_does(void **state)
{
    (void)state;
    if (sysconf(_SC_LEVEL2_CACHE_SIZE) <= 0 || sysconf(_SC_LEVEL3_CACHE_SIZE) <= 0)
        skip();
    zcoll_member_t member = {0};
    zcoll_identify(&member);
    assert_true(member.cache_kib > 0 && member.shared_cache_kib >= member.cache_kib);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_are_crowded_where_their_cores_together_are_too_few),
        cmocka_unit_test(a_quota_crowds_only_those_who_share_it),
        cmocka_unit_test(a_member_knows_the_caches_that_the_system_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
