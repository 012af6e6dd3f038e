/* Commits, pruning and clean-up, with writers that die and disks that fail at every step. */
#include "support/basics.h"
#include "support/error.h"
#include "tests/support/stored.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* ---- The library's calls that change the disk come through here. ---- */

static struct {
    int countdown; /* the call that brings it to 0 goes wrong */
    bool kills;
    char log[1024];
} disk;

static bool goes_wrong(const char *action, const char *path)
{
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    name += strncmp(name, "zcoll-", 6) == 0 ? 6 : 0;
    zcoll_append(disk.log, sizeof disk.log, "%s %.*s, ", action, (int)strcspn(name, "-."), name);
    if (--disk.countdown != 0)
        return false;
    if (disk.kills)
        raise(SIGKILL);
    errno = EIO;
    return true;
}

int fsync(int fd)
{
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) < 0 || goes_wrong("sync", path) ? -1 : 0;
}

int rename(const char *old, const char *new)
{
    return goes_wrong("rename", old) ? -1 : renameat(AT_FDCWD, old, AT_FDCWD, new);
}

int unlinkat(int fd, const char *name, int flag)
{
    return goes_wrong("delete", "file") ? -1 : (int)syscall(SYS_unlinkat, fd, name, flag);
}

/* ---- Tests ---- */

static void nothing_is_named_or_deleted_before_it_is_on_disk(void **state)
{
    (void)state;
    *disk.log = '\0';
    assert_ok(stored_save(1, 1, 1));
    assert_memory_equal(disk.log, "sync test, ", 11); /* the new folder's parent */
    *disk.log = '\0';
    assert_ok(stored_save(2, 2, 1));
    assert_string_equal(disk.log, "sync shard, sync shard, sync manifest, sync draft, "
                                  "rename draft, sync saved, "
                                  "rename checkpoint, sync saved, delete file, delete file, ");
}

static int status_of(pid_t child)
{
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static void a_writer_may_die_or_fail_at_any_step(void **state)
{
    enum { STEPS = 10 };
    for (int round = 0; round < 2 * STEPS; round++) {
        const bool kills = round < STEPS;
        assert_ok(stored_save(1, 1, 1));
        const pid_t child = fork();
        if (child == 0) {
            disk.countdown = 1 + round % STEPS;
            disk.kills = kills;
            _exit(stored_save(2, 2, 1));
        }
        const bool renamed = round % STEPS >= 5, durable = round % STEPS >= 6;
        assert_int_equal(status_of(child), kills     ? 128 + SIGKILL
                                           : durable ? ZCOLL_OK
                                                     : ZCOLL_ESYSTEM);
        assert_int_equal(stored_newest_step(), renamed ? 2 : 1);

        assert_ok(stored_save(3, 1, 1));
        assert_listing(*state, FOLDER,
                       renamed ? "zcoll-checkpoint-000003 " : "zcoll-checkpoint-000002 ");
        command_run(*state, 0, "rm -r " FOLDER);
    }
}

static void a_full_disk_keeps_the_last_checkpoint(void **state)
{
    (void)state;
    assert_ok(stored_save(1, 1, 1));
    const pid_t child = fork();
    if (child == 0) {
        signal(SIGXFSZ, SIG_IGN);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){300, 300});
        const zcoll_status_t status = stored_save(2, 1, 1);
        _exit(strstr(zcoll_last_error(), "File too large") ? (int)status : 0);
    }
    assert_int_equal(status_of(child), ZCOLL_ESYSTEM);
    assert_int_equal(stored_newest_step(), 1);
}

static void a_writer_that_was_replaced_commits_nothing(void **state)
{
    (void)state;
    uint64_t draft;
    zcoll_checkpoint_info_t info;
    assert_ok(zcoll_draft_begin(FOLDER, &draft));
    assert_ok(zcoll_draft_write(FOLDER, draft, 0, NULL, 0));
    assert_ok(stored_save(5, 1, 0));
    assert_fails(zcoll_draft_write(FOLDER, draft, 1, NULL, 0), ZCOLL_ESYSTEM, "another writer");
    assert_fails(zcoll_draft_commit(FOLDER, draft, 1, &(zcoll_save_options_t){0}, &info),
                 ZCOLL_ESYSTEM, "another writer");
    assert_int_equal(stored_newest_step(), 5);
}

static void the_last_three_are_kept_and_one_that_is_being_read(void **state)
{
    zcoll_checkpoint_t *first, *newer;
    assert_ok(stored_save(90, 2, 0));
    assert_ok(zcoll_checkpoint_open(&first, FOLDER, 1));
    for (uint64_t step = 80; step >= 50; step -= 10)
        assert_ok(stored_save(step, 1, 0));
    assert_listing(*state, FOLDER,
                   "zcoll-checkpoint-000001 zcoll-checkpoint-000003 zcoll-checkpoint-000004 "
                   "zcoll-checkpoint-000005 ");
    assert_int_equal(stored_newest_step(), 50);
    assert_ok(zcoll_checkpoint_open_newest(&newer, FOLDER, 5));
    assert_null(newer);
    assert_true(stored_is_right(first));
    zcoll_checkpoint_destroy(&first);
    assert_ok(stored_save(40, 1, 2));
    assert_listing(*state, FOLDER, "zcoll-checkpoint-000005 zcoll-checkpoint-000006 ");
}

static void damaged_ones_do_not_push_out_a_whole_one(void **state)
{
    for (uint64_t step = 1; step <= 3; step++)
        assert_ok(stored_save(step, 1, 0));
    command_run(*state, 0, "truncate -s -1 " FOLDER "/zcoll-checkpoint-00000[23]/shard-*");
    assert_int_equal(stored_newest_step(), 1);
    assert_ok(stored_save(4, 1, 0));
    assert_listing(*state, FOLDER,
                   "zcoll-checkpoint-000001 zcoll-checkpoint-000002 zcoll-checkpoint-000003 "
                   "zcoll-checkpoint-000004 ");
    assert_ok(stored_save(5, 1, 2));
    assert_listing(*state, FOLDER, "zcoll-checkpoint-000004 zcoll-checkpoint-000005 ");
}

static void a_slip_in_the_folder_is_no_fresh_start(void **state)
{
    (void)state;
    zcoll_checkpoint_t *checkpoint;
    assert_ok(stored_save(1, 1, 0));
    assert_fails(zcoll_checkpoint_open_newest(&checkpoint, FOLDER "/zcoll-checkpoint-000001", 0),
                 ZCOLL_EINVAL, "is one checkpoint");
    assert_fails(zcoll_checkpoint_open_newest(&checkpoint, "~/saved", 0), ZCOLL_EINVAL,
                 "full path");
}

static void a_reader_keeps_up_with_a_writer_that_keeps_one(void **state)
{
    (void)state;
    enum { LAST = 150 };
    assert_ok(stored_save(1, 3, 1));
    const pid_t child = fork();
    if (child == 0) {
        for (uint64_t step = 2; step <= LAST; step++)
            if (stored_save(step, 3, 1) != ZCOLL_OK)
                _exit(1);
        _exit(0);
    }
    int status = -1;
    for (uint64_t seen = 1; waitpid(child, &status, WNOHANG) == 0;) {
        const uint64_t step = stored_newest_step();
        assert_in_range(step, seen, LAST);
        seen = step;
    }
    assert_int_equal(status, 0);
    assert_int_equal(stored_newest_step(), LAST);
}

static void what_is_not_ours_is_never_deleted(void **state)
{
    assert_ok(stored_save(1, 1, 0));
    assert_ok(stored_save(2, 1, 0));
    command_run(*state, 0,
                "cd " FOLDER "; mv zcoll-checkpoint-000002 ../best; "
                "ln -s ../best zcoll-checkpoint-000002; ln -s ../best zcoll-draft-%016d; "
                "ln -s ../best zcoll-checkpoint-000009.removed; "
                "for copy in checkpoint-000001 zcoll-checkpoint-1 zcoll-checkpoint-000001.bak "
                "zcoll-draft-notes my.removed; do cp -r ../best $copy; done; "
                "touch zcoll-checkpoint-000001/notes.txt shard-00000.safetensors",
                7);
    assert_ok(stored_save(3, 1, 1));
    assert_ok(stored_save(4, 1, 1));
    assert_listing(*state, FOLDER "/zcoll-checkpoint-000001.removed", "notes.txt ");
    assert_listing(*state, "best", "manifest.safetensors shard-00000.safetensors ");
    command_run(*state, 0, "find " FOLDER " -type f | wc -l");
    assert_string_equal(((command_t *)*state)->out.text, "14\n"); /* 6 checkpoints, 2 files */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        command_test(nothing_is_named_or_deleted_before_it_is_on_disk),
        command_test(a_writer_may_die_or_fail_at_any_step),
        command_test(a_full_disk_keeps_the_last_checkpoint),
        command_test(a_writer_that_was_replaced_commits_nothing),
        command_test(the_last_three_are_kept_and_one_that_is_being_read),
        command_test(damaged_ones_do_not_push_out_a_whole_one),
        command_test(a_slip_in_the_folder_is_no_fresh_start),
        command_test(a_reader_keeps_up_with_a_writer_that_keeps_one),
        command_test(what_is_not_ours_is_never_deleted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
