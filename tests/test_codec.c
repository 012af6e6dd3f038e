/* Headers and records, whole and damaged. */
#include "messages/header.h"
#include "messages/member.h"
#include "tests/support/job.h"
#include "tests/support/trial.h"

static uint64_t any_width(uint64_t *random)
{
    return random_next(random) >> random_below(random, 64);
}

static void test_headers_survive_the_trip_and_no_cut_of_one_passes(void **state)
{
    (void)state;
    msgpack_zone *zone = msgpack_zone_new(256);
    uint64_t random = 0;
    for (int i = 0; i < 2000; i++) {
        const zcoll_header_t header = {.kind = random_below(&random, ZCOLL_RECEIPT + 1),
                                       .channel = (uint32_t)any_width(&random),
                                       .key = any_width(&random),
                                       .sequence = any_width(&random),
                                       .value = 1 + random_below(&random, ZCOLL_ESYSTEM),
                                       .signature = {random_below(&random, ZCOLL_SEND + 1),
                                                     ZCOLL_STRUCT, ZCOLL_CUSTOM,
                                                     (int)random_below(&random, ZCOLL_MAX_RANKS), 7,
                                                     any_width(&random), any_width(&random)}};
        zcoll_packed_header_t packed, again;
        zcoll_header_t unpacked;
        zcoll_header_pack(&packed, &header);
        assert_true(zcoll_header_unpack(&unpacked, zone, packed.bytes, packed.size));
        assert_true(header.kind != ZCOLL_CHUNK ||
                    zcoll_signature_equal(&header.signature, &unpacked.signature));
        zcoll_header_pack(&again, &unpacked);
        assert_int_equal(again.size, packed.size);
        assert_memory_equal(again.bytes, packed.bytes, packed.size);
        for (size_t size = 0; size <= packed.size + 1; size++)
            assert_true(size == packed.size ||
                        !zcoll_header_unpack(&unpacked, zone, packed.bytes, size));
    }
    msgpack_zone_free(zone);
}

static void test_claimed_counts_are_checked_before_anything_is_allocated(void **state)
{
    (void)state;
    static const char *const greedy[] = {"\xdd\xff\xff\xff\xff", "\xdf\xff\xff\xff\xff",
                                         "\xdb\xff\xff\xff\xff", "\x91\xdd\x7f\xff\xff\xff"};
    for (size_t i = 0; i < ZCOLL_COUNT(greedy); i++) {
        msgpack_zone *zone = msgpack_zone_new(256);
        msgpack_object object;
        assert_false(zcoll_unpack(&object, zone, greedy[i], strlen(greedy[i])));
        assert_true(msgpack_zone_is_empty(zone));
        msgpack_zone_free(zone);
    }
}

static void test_every_kind_of_value_may_stand_in_an_unknown_field(void **state)
{
    (void)state;
    static const char filler[70000];
    static const size_t sizes[] = {0, 1, 2, 4, 8, 16, 31, 200, 300, sizeof filler};
    msgpack_sbuffer buffer;
    msgpack_sbuffer_init(&buffer);
    msgpack_packer packer = {&buffer, msgpack_sbuffer_write};
    msgpack_pack_map(&packer, 2);
    msgpack_pack_str_with_body(&packer, "unknown", 7);
    msgpack_pack_array(&packer, 6 * ZCOLL_COUNT(sizes) + 2);
    msgpack_pack_float(&packer, 1.5F);
    msgpack_pack_double(&packer, 0.1);
    for (size_t i = 0; i < ZCOLL_COUNT(sizes); i++) {
        msgpack_pack_str_with_body(&packer, filler, sizes[i]);
        msgpack_pack_bin_with_body(&packer, filler, sizes[i]);
        msgpack_pack_ext_with_body(&packer, filler, sizes[i], 3);
        msgpack_pack_int64(&packer, -(int64_t)(sizes[i] * sizes[i]));
        msgpack_pack_uint64(&packer, sizes[i] * sizes[i]);
        msgpack_pack_map(&packer, sizes[i]);
        for (size_t k = 0; k < 2 * sizes[i]; k++)
            msgpack_pack_nil(&packer);
    }
    msgpack_pack_str_with_body(&packer, "type", 4);
    msgpack_pack_str_with_body(&packer, "found", 5);

    zcoll_reader_t reader;
    zcoll_reader_open(&reader, buffer.data, buffer.size);
    assert_string_equal(reader.problem, "");
    assert_string_equal(reader.type, "found");
    zcoll_reader_close(&reader);
    msgpack_sbuffer_destroy(&buffer);
}

static void test_a_damaged_roster_is_refused_or_harmless(void **state)
{
    (void)state;
    zcoll_record_t record = zcoll_record_new("roster"), item = zcoll_record_new(NULL);
    zcoll_member_write(
        &item, &(zcoll_member_t){.host = "node7", .pid = 412, .tcp = "[::1]:9", .basic = true});
    zcoll_record_add_bytes(&record, "formation", "0123456789abcdef", ZCOLL_FORMATION_ID_SIZE);
    zcoll_record_add_list(&record, "members", 1);
    zcoll_record_add_item(&record, &item);
    uint64_t random = 0;
    int refused = 0;
    for (int i = 0; i < 20000; i++) {
        zcoll_record_t damaged = zcoll_record_copy(&record);
        for (int flips = i ? 1 + i % 3 : 0; flips > 0; flips--)
            damaged.bytes[random_below(&random, damaged.size)] = (char)random_next(&random);
        zcoll_reader_t reader;
        zcoll_reader_open(&reader, damaged.bytes, damaged.size);
        zcoll_roster_t *roster = zcoll_roster_read(&reader);
        refused += !roster;
        if (i == 0)
            assert_string_equal(zcoll_rank_name(3, roster->members).text,
                                "rank 3 (worker on node7, pid 412)");
        if (roster)
            assert_true(strlen(roster->members->host) < sizeof roster->members->host);
        free(roster);
        zcoll_reader_close(&reader);
        zcoll_record_free(&damaged);
    }
    assert_in_range(refused, 5000, 19999);
    zcoll_record_free(&record);
}

static void test_a_cause_stays_one_line_of_whole_characters(void **state)
{
    (void)state;
    zcoll_cause_t cause;
    zcoll_cause_set(&cause, ZCOLL_EABORTED, "a\nb\033[2Jc");
    assert_string_equal(cause.text, "a b [2Jc");
    zcoll_cause_set(&cause, ZCOLL_EABORTED, "%*s\xc3\xa9", ZCOLL_MAX_TEXT - 2, "x");
    assert_int_equal(strlen(cause.text), ZCOLL_MAX_TEXT - 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_headers_survive_the_trip_and_no_cut_of_one_passes),
        cmocka_unit_test(test_claimed_counts_are_checked_before_anything_is_allocated),
        cmocka_unit_test(test_every_kind_of_value_may_stand_in_an_unknown_field),
        cmocka_unit_test(test_a_damaged_roster_is_refused_or_harmless),
        cmocka_unit_test(test_a_cause_stays_one_line_of_whole_characters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
