/* What goes into a checkpoint comes out, whatever the shards; what is damaged is refused. */
#include "checkpoints/arrays.h"
#include "checkpoints/manifest.h"
#include "support/basics.h"
#include "tests/support/stored.h"

#include <fcntl.h>
#include <unistd.h>

#define SECOND FOLDER "/zcoll-checkpoint-000002"

static size_t below(unsigned *seed, size_t limit)
{
    return (size_t)rand_r(seed) % limit;
}

static zcoll_array_t random_array(unsigned *seed, const char *name)
{
    zcoll_array_t array = {name, below(seed, ZCOLL_STRUCT), .dims = (int)below(seed, 4)};
    for (int i = 0; i < array.dims; i++)
        array.shape[i] = below(seed, i ? 5 : 30);
    uint8_t *bytes = array.data = malloc(zcoll_array_size(&array) + 1);
    for (size_t i = 0; i < zcoll_array_size(&array); i++)
        bytes[i] = (uint8_t)rand_r(seed);
    return array;
}

static void *row_of(const zcoll_array_t *array, size_t row)
{
    return (char *)array->data + row * zcoll_array_row_size(array);
}

static void any_rows_come_back_from_any_shards(void **state)
{
    (void)state;
    static const char *const names[] = {"", "a/b.c", "quote\" \\ \n \x1b", "\xe2\x88\x87w"};
    enum { COUNT = ZCOLL_COUNT(names) };
    for (unsigned round = 1; round <= 25; round++) {
        unsigned seed = round;
        zcoll_array_t arrays[COUNT];
        zcoll_piece_t pieces[COUNT] = {0};
        for (int i = 0; i < COUNT; i++)
            arrays[i] = random_array(&seed, names[i]);

        uint64_t draft;
        assert_ok(zcoll_draft_begin("made/with//parents/", &draft));
        const int shard_count = 1 + (int)below(&seed, 4);
        for (int shard = shard_count - 1; shard >= 0; shard--) {
            for (int i = 0; i < COUNT; i++) {
                const size_t first = pieces[i].first_row + pieces[i].row_count;
                const size_t left = zcoll_array_rows(&arrays[i]) - first;
                pieces[i] =
                    (zcoll_piece_t){arrays[i], first, shard ? below(&seed, left + 1) : left};
                pieces[i].array.data = row_of(&arrays[i], first);
            }
            assert_ok(zcoll_draft_write("made/with/parents", draft, shard, pieces, COUNT));
        }
        zcoll_checkpoint_info_t info;
        const zcoll_save_options_t options = {INT64_MAX - round, round % 2, .keep = -1};
        assert_ok(zcoll_draft_commit("made/with/parents", draft, shard_count, &options, &info));

        zcoll_checkpoint_t *checkpoint;
        assert_ok(zcoll_checkpoint_open(&checkpoint, "made/with/parents", round));
        assert_int_equal(zcoll_checkpoint_info(checkpoint)->step, options.step);
        assert_int_equal(zcoll_checkpoint_info(checkpoint)->final, options.final);
        for (int i = 0; i < COUNT; i++) {
            assert_true(
                zcoll_arrays_match(zcoll_checkpoint_find(checkpoint, names[i]), &arrays[i]));
            const size_t rows = zcoll_array_rows(&arrays[i]), first = below(&seed, rows + 1);
            const size_t count = below(&seed, rows - first + 1);
            const size_t size = count * zcoll_array_row_size(&arrays[i]);
            void *read = malloc(MAX(size, 1));
            assert_ok(zcoll_checkpoint_read_rows(checkpoint, names[i], first, count, read));
            assert_memory_equal(read, row_of(&arrays[i], first), size);
            assert_fails(zcoll_checkpoint_read_rows(checkpoint, names[i], 1, rows, read),
                         ZCOLL_EINVAL, "rows");
            free(read);
            free(arrays[i].data);
        }
        zcoll_checkpoint_destroy(&checkpoint);
    }
}

static void version_1_always_opens(void **state)
{
    (void)state;
    zcoll_checkpoint_t *checkpoint;
    assert_ok(
        zcoll_checkpoint_open_newest(&checkpoint, ZCOLL_SOURCE_DIR "/tests/checkpoint_v1", 0));
    assert_int_equal(zcoll_checkpoint_info(checkpoint)->step, 42);
    assert_string_equal(zcoll_checkpoint_find(checkpoint, "table")->note, "adam");
    assert_true(stored_is_right(checkpoint));
    zcoll_checkpoint_destroy(&checkpoint);
}

static void assert_second_is_skipped(const char *file)
{
    zcoll_checkpoint_t *checkpoint;
    assert_ok(zcoll_checkpoint_open_newest(&checkpoint, FOLDER, 0));
    const zcoll_checkpoint_info_t *info = zcoll_checkpoint_info(checkpoint);
    assert_string_equal(info->name, "zcoll-checkpoint-000001");
    assert_contains(info->skipped, SECOND " is damaged");
    assert_contains(info->skipped, file);
    zcoll_checkpoint_destroy(&checkpoint);
}

static void a_change_to_any_byte_is_found(void **state)
{
    (void)state;
    assert_ok(stored_save(10, 1, 0));
    assert_ok(stored_save(20, 2, 0));
    static const char *const paths[] = {SECOND "/manifest.safetensors",
                                        SECOND "/shard-00000.safetensors"};
    for (size_t i = 0; i < ZCOLL_COUNT(paths); i++) {
        const int fd = open(paths[i], O_RDWR);
        uint8_t byte;
        for (off_t at = 0; pread(fd, &byte, 1, at) == 1; at++) {
            const uint8_t flipped = byte ^ (1 << at % 8);
            assert_int_equal(pwrite(fd, &flipped, 1, at), 1);
            assert_second_is_skipped(strrchr(paths[i], '/') + 1);
            assert_int_equal(pwrite(fd, &byte, 1, at), 1);
        }
        close(fd);
    }
    assert_int_equal(stored_newest_step(), 20);
}

static void files_that_were_cut_lost_or_swapped_are_found(void **state)
{
    static const char *const harms[] = {
        "truncate -s -1 $f", "truncate -s 0 $f", "truncate -s 20 $f", "echo >>$f",          "rm $f",
        "rm $f; mkfifo $f",  "rm $f; mkdir $f",  "cp ../*01/$f $f",   "cp shard-00000* $f",
    };
    assert_ok(stored_save(10, 2, 0));
    for (size_t i = 0; i < ZCOLL_COUNT(harms); i++) {
        assert_ok(stored_save(20, 2, 0));
        command_run(*state, 0, "cd " SECOND "; f=shard-00001.safetensors; %s", harms[i]);
        assert_second_is_skipped("shard-00001.safetensors");
        command_run(*state, 0, "rm -r " SECOND);
    }
}

static void only_damaged_checkpoints_are_no_fresh_start(void **state)
{
    assert_int_equal(stored_newest_step(), 0);
    assert_ok(stored_save(10, 1, 0));
    assert_ok(stored_save(20, 1, 0));
    command_run(*state, 0,
                "rm " FOLDER "/*1/manifest*; f=$(echo " SECOND "/shard*); "
                "truncate -s -1 $f; printf x >>$f");
    zcoll_checkpoint_t *checkpoint;
    assert_fails(zcoll_checkpoint_open_newest(&checkpoint, FOLDER, 0), ZCOLL_EPROTO,
                 "000001 is damaged: manifest.safetensors is missing");
    assert_contains(zcoll_last_error(), "000002 is damaged: array \"table\"");

    float row[TABLE_COLUMNS];
    assert_ok(zcoll_checkpoint_open(&checkpoint, FOLDER, 2));
    assert_fails(zcoll_checkpoint_read_rows(checkpoint, "table", 0, 1, row), ZCOLL_EPROTO,
                 "000002 is damaged");
    zcoll_checkpoint_destroy(&checkpoint);
    assert_fails(zcoll_checkpoint_open(&checkpoint, FOLDER, 3), ZCOLL_EINVAL, "no checkpoint");
    assert_fails(zcoll_checkpoint_open_newest(&checkpoint, SECOND "/manifest.safetensors", 0),
                 ZCOLL_ESYSTEM, "Not a directory");
}

static void a_later_version_is_neither_skipped_nor_pruned(void **state)
{
    assert_ok(stored_save(10, 1, 0));
    command_run(*state, 0, "mkdir " SECOND);
    json_t *description = json_pack("{si}", "version", 2);
    assert_ok(zcoll_file_write(SECOND, "manifest.safetensors", description, NULL, 0));
    json_decref(description);
    zcoll_checkpoint_t *checkpoint;
    assert_fails(zcoll_checkpoint_open_newest(&checkpoint, FOLDER, 0), ZCOLL_EMISMATCH,
                 SECOND " cannot be read: it has format version 2");
    assert_ok(stored_save(30, 1, 1));
    assert_listing(*state, FOLDER, "zcoll-checkpoint-000002 zcoll-checkpoint-000003 ");
}

static void shards_that_do_not_add_up_are_not_committed(void **state)
{
    (void)state;
    int32_t data[4] = {0};
    const zcoll_array_t ints = {"w", ZCOLL_I32, 1, {4}, data, NULL};
    const zcoll_array_t floats = {"w", ZCOLL_F32, 1, {4}, data, NULL};
    const struct {
        zcoll_piece_t second;
        int shard_count;
        const char *cause;
    } cases[] = {
        {{ints, 3, 1}, 2, "no shard holds row 2"},
        {{ints, 1, 3}, 2, "two shards hold row 1"},
        {{floats, 2, 2}, 2, "int32[4] in one shard and float32[4] in another"},
        {{ints, 2, 2}, 3, "shard-00002.safetensors is missing"},
    };
    for (size_t i = 0; i < ZCOLL_COUNT(cases); i++) {
        uint64_t draft;
        zcoll_checkpoint_info_t info;
        assert_ok(zcoll_draft_begin(FOLDER, &draft));
        assert_ok(zcoll_draft_write(FOLDER, draft, 0, &(zcoll_piece_t){ints, 0, 2}, 1));
        assert_ok(zcoll_draft_write(FOLDER, draft, 1, &cases[i].second, 1));
        assert_fails(zcoll_draft_commit(FOLDER, draft, cases[i].shard_count,
                                        &(zcoll_save_options_t){0}, &info),
                     ZCOLL_EPROTO, cases[i].cause);
    }
    assert_int_equal(stored_newest_step(), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        command_test(any_rows_come_back_from_any_shards),
        command_test(version_1_always_opens),
        command_test(a_change_to_any_byte_is_found),
        command_test(files_that_were_cut_lost_or_swapped_are_found),
        command_test(only_damaged_checkpoints_are_no_fresh_start),
        command_test(a_later_version_is_neither_skipped_nor_pruned),
        command_test(shards_that_do_not_add_up_are_not_committed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
