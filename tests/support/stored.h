/* Checkpoints whose every byte follows from their step, in the test's scratch folder. */
#pragma once

#include "checkpoints/writer.h"
#include "tests/support/command.h"

#define FOLDER "saved"

enum { TABLE_ROWS = 10, TABLE_COLUMNS = 3 };

/* A table and a scalar. These two make no assertions, so forked children may use them. */
zcoll_status_t stored_save(uint64_t step, int shard_count, int keep);
bool stored_is_right(zcoll_checkpoint_t *checkpoint);

/* The step of the newest whole checkpoint, whose content is checked; 0 if there is none. */
uint64_t stored_newest_step(void);

/* The folder's entries, sorted and with a space after each. */
void assert_listing(command_t *command, const char *folder, const char *expected);

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != ZCOLL_OK)                                                                    \
            fail_msg("%s", zcoll_last_error());                                                    \
    } while (0)

#define assert_fails(call, status, phrase)                                                         \
    do {                                                                                           \
        assert_int_equal(call, status);                                                            \
        assert_contains(zcoll_last_error(), phrase);                                               \
    } while (0)
