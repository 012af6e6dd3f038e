#include "tests/support/stored.h"

#include "support/basics.h"
#include "support/error.h"

typedef struct {
    float table[TABLE_ROWS][TABLE_COLUMNS];
    uint64_t pushes;
    zcoll_array_t arrays[2];
} model_t;

static void model_at(model_t *model, uint64_t step)
{
    for (int row = 0; row < TABLE_ROWS; row++)
        for (int column = 0; column < TABLE_COLUMNS; column++)
            model->table[row][column] = (float)(step * 100 + row * TABLE_COLUMNS + column);
    model->pushes = step * 7;
    model->arrays[0] =
        (zcoll_array_t){"table", ZCOLL_F32, 2, {TABLE_ROWS, TABLE_COLUMNS}, model->table, "adam"};
    model->arrays[1] = (zcoll_array_t){"pushes", ZCOLL_U64, .data = &model->pushes};
}

zcoll_status_t stored_save(uint64_t step, int shard_count, int keep)
{
    model_t model;
    model_at(&model, step);
    uint64_t draft;
    ZCOLL_TRY(zcoll_draft_begin(FOLDER, &draft));
    for (int shard = 0; shard < shard_count; shard++) {
        const size_t begin = TABLE_ROWS * shard / shard_count;
        const size_t end = TABLE_ROWS * (shard + 1) / shard_count;
        zcoll_piece_t pieces[] = {{model.arrays[0], begin, end - begin},
                                  {model.arrays[1], 0, shard == 0}};
        pieces[0].array.data = model.table[begin];
        ZCOLL_TRY(zcoll_draft_write(FOLDER, draft, shard, pieces, ZCOLL_COUNT(pieces)));
    }
    zcoll_checkpoint_info_t info;
    return zcoll_draft_commit(FOLDER, draft, shard_count,
                              &(zcoll_save_options_t){.step = step, .keep = keep}, &info);
}

bool stored_is_right(zcoll_checkpoint_t *checkpoint)
{
    model_t expected, found;
    model_at(&expected, zcoll_checkpoint_info(checkpoint)->step);
    model_at(&found, 0);
    return zcoll_checkpoint_read(checkpoint, found.arrays, 2) == ZCOLL_OK &&
           memcmp(found.table, expected.table, sizeof found.table) == 0 &&
           found.pushes == expected.pushes;
}

uint64_t stored_newest_step(void)
{
    zcoll_checkpoint_t *checkpoint;
    assert_ok(zcoll_checkpoint_open_newest(&checkpoint, FOLDER, 0));
    if (!checkpoint)
        return 0;
    assert_true(stored_is_right(checkpoint));
    const uint64_t step = zcoll_checkpoint_info(checkpoint)->step;
    zcoll_checkpoint_destroy(&checkpoint);
    return step;
}

void assert_listing(command_t *command, const char *folder, const char *expected)
{
    command_run(command, 0, "ls -A %s | tr '\\n' ' '", folder);
    assert_string_equal(command->out.text, expected);
}
