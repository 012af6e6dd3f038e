/* zcoll_alloc(), alone and between real ranks. */
#include "tests/support/job.h"
#include "tests/support/trial.h"
#include "tests/support/usage.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* Inlined, it makes GCC 12 see a dangling pointer. */
__attribute__((noinline)) static char *allocated(size_t size)
{
    void *buffer;
    expect_ok(zcoll_alloc(&buffer, size));
    return buffer;
}

static bool is_all(const char *bytes, size_t size, char value)
{
    return size == 0 || (*bytes == value && memcmp(bytes, bytes + 1, size - 1) == 0);
}

/* Of any process's buffers, with these permissions: "rw-s" for its own, "r--s" for a peer's. */
static int count_mappings(const char *permissions)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    expect(maps);
    int count = 0;
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += strstr(line, "zcoll-buffers") && strstr(line, permissions);
    (void)fclose(maps);
    return count;
}

/* Each rank gives its rank + 1 in every byte. */
static void expect_sum_works(const rank_t *self, char *buffer, size_t size)
{
    memset(buffer, self->rank + 1, size);
    expect_ok(zcoll_allreduce(self->world, buffer, buffer, size, ZCOLL_U8, ZCOLL_SUM, NULL));
    expect(is_all(buffer, size, (char)(self->size * (self->size + 1) / 2)));
}

static void allocate_at_random(rank_t *self)
{
    (void)self;
    enum { SLOTS = 40 };
    char *buffers[SLOTS] = {0};
    size_t sizes[SLOTS] = {0};
    uint64_t random = 1;
    for (int turn = 0; turn < 600; turn++) {
        const size_t slot = random_below(&random, SLOTS);
        expect(is_all(buffers[slot], sizes[slot], (char)(slot + 1)));
        expect_ok(zcoll_free(buffers[slot]));
        sizes[slot] = random_below(&random, ZCOLL_MIB >> random_below(&random, 20));
        buffers[slot] = allocated(sizes[slot]);
        expect(buffers[slot] && (uintptr_t)buffers[slot] % 64 == 0);
        expect(is_all(buffers[slot], sizes[slot], 0));
        memset(buffers[slot], (int)slot + 1, sizes[slot]);
    }
    for (int slot = 0; slot < SLOTS; slot++)
        expect_ok(zcoll_free(buffers[slot]));
    expect(count_mappings("rw-s") == 1 /* the counters */);
}

static void test_buffers_are_zeroed_aligned_and_apart(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 1, .by_hand = true}, allocate_at_random);
}

static void misuse(rank_t *self)
{
    (void)self;
    void *buffer = &buffer;
    expect_error(zcoll_alloc(NULL, 1), ZCOLL_EINVAL, "NULL");
    expect_error(zcoll_alloc(&buffer, SIZE_MAX), ZCOLL_ESYSTEM, "more than this machine has");
    expect(!buffer);
    expect_error(zcoll_free(&buffer), ZCOLL_EINVAL, "not from zcoll_alloc");
    for (size_t size = 100; size < ZCOLL_MIB; size *= 1000) {
        char *bytes = allocated(size);
        expect_error(zcoll_free(bytes + 64), ZCOLL_EINVAL, "not from zcoll_alloc");
        expect_ok(zcoll_free(bytes));
        expect_error(zcoll_free(bytes), ZCOLL_EINVAL, "free already");
    }
}

static void test_misuse_is_refused(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 1, .by_hand = true}, misuse);
}

static void allocate_many(rank_t *self)
{
    (void)self;
    enum { COUNT = 9000 };
    static char *buffers[COUNT];
    const int descriptors = count_entries("/proc/self/fd");
    for (int i = 0; i < COUNT; i++)
        buffers[i] = allocated(16 * ZCOLL_KIB);
    expect(count_entries("/proc/self/fd") <= descriptors + 1 && count_mappings("rw-s") <= 8192 + 1);
    for (int i = 0; i < COUNT; i++)
        expect_ok(zcoll_free(buffers[i]));
}

static void test_many_buffers_take_one_descriptor(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 1, .by_hand = true}, allocate_many);
}

static void fork_with_a_buffer(rank_t *self)
{
    (void)self;
    char *buffer = memset(allocated(ZCOLL_MIB), 1, ZCOLL_MIB);
    const pid_t child = fork();
    if (child == 0) {
        const bool inherited = is_all(buffer, ZCOLL_MIB, 1);
        memset(buffer, 2, ZCOLL_MIB / 2);
        const bool freed = zcoll_free(buffer) == ZCOLL_OK;
        memset(allocated(2 * ZCOLL_MIB), 3, 2 * ZCOLL_MIB);
        _exit(inherited && freed ? 0 : 1);
    }
    int status;
    expect(waitpid(child, &status, 0) == child && status == 0);
    char *later = allocated(ZCOLL_MIB);
    expect(is_all(buffer, ZCOLL_MIB, 1) && is_all(later, ZCOLL_MIB, 0));
    expect_ok(zcoll_free(buffer));
    expect_ok(zcoll_free(later));
}

static void test_a_forked_child_cannot_harm_its_parent(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 1, .by_hand = true}, fork_with_a_buffer);
}

static void change_buffers_after_a_fork(rank_t *self)
{
    (void)self;
    char *written = memset(allocated(ZCOLL_MIB), 1, ZCOLL_MIB);
    char *freed = memset(allocated(ZCOLL_MIB), 2, ZCOLL_MIB);
    char *sparse = allocated(3 * ZCOLL_MIB), signal = 0;
    memset(sparse + ZCOLL_MIB, 3, ZCOLL_MIB);
    int ends[2], status;
    expect(pipe(ends) == 0);
    const pid_t child = fork();
    if (child == 0)
        _exit(!(read(ends[0], &signal, 1) == 1 && is_all(written, ZCOLL_MIB, 1) &&
                is_all(freed, ZCOLL_MIB, 2) && is_all(sparse, ZCOLL_MIB, 0) &&
                is_all(sparse + ZCOLL_MIB, ZCOLL_MIB, 3) &&
                is_all(sparse + 2 * ZCOLL_MIB, ZCOLL_MIB, 0)));
    memset(written, 7, ZCOLL_MIB);
    memset(sparse, 7, 3 * ZCOLL_MIB);
    expect_ok(zcoll_free(freed));
    memset(allocated(ZCOLL_MIB), 7, ZCOLL_MIB);
    expect(write(ends[1], &signal, 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
}

static void fork_without_room(rank_t *self)
{
    (void)self;
    char *buffer = allocated(256 * ZCOLL_MIB), text[256] = "";
    int ends[2], status;
    expect(pipe(ends) == 0);
    const rlim_t room = (size_t)status_kib("VmSize:") * ZCOLL_KIB + 128 * ZCOLL_MIB;
    const int errors = dup(STDERR_FILENO);
    expect(setrlimit(RLIMIT_AS, &(struct rlimit){room, room}) == 0);
    dup2(ends[1], STDERR_FILENO);
    const pid_t child = fork();
    if (child == 0) /* the kernel reports the fault that the child itself would die of */
        _exit(
            !(write(ends[1], buffer, 1) < 0 && errno == EFAULT && zcoll_free(buffer) == ZCOLL_OK));
    dup2(errors, STDERR_FILENO);
    expect(waitpid(child, &status, 0) == child && status == 0);
    expect(read(ends[0], text, sizeof text - 1) > 0);
    expect_phrase(text, "no memory to copy");
}

static void test_a_forked_child_gets_a_copy_or_else_nothing(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 1, .by_hand = true}, change_buffers_after_a_fork);
    job_run(&(job_t){.size = 1, .by_hand = true}, fork_without_room);
}

static void run_random_calls(rank_t *self)
{
    for (uint64_t seed = 0; seed < 50; seed++) {
        trial_spec_t spec = trial_random(seed + 100 * (uint64_t)self->size, self->size, 0);
        spec.count = (seed % 3 ? 200000 : 700000) / MAX(zcoll_type_size(spec.type), 1) + seed;
        spec.count /= spec.type == ZCOLL_STRUCT ? 12 : 1;
        spec.shared = seed % 4 || self->rank != (int)seed % self->size;
        trial_run(&spec, self->world);
    }
    expect(count_mappings("r--s") >= self->size - 1);
    expect_ok(zcoll_barrier(self->world, NULL));
}

static void test_random_calls_on_shared_and_mixed_buffers(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2}, run_random_calls);
    job_run(&(job_t){.size = 3, .devices = 2}, run_random_calls);
}

static void reduce_in_rank_order(rank_t *self)
{
    enum { COUNT = 300001 };
    float *buffers[] = {malloc(COUNT * sizeof(float)), (float *)allocated(COUNT * sizeof(float))};
    for (int kind = 0; kind < 2; kind++) {
        uint64_t random = (uint64_t)self->rank << 32;
        for (int i = 0; i < COUNT; i++)
            buffers[kind][i] = 1 / (float)(1 + random_below(&random, 100000));
        expect_ok(zcoll_allreduce(self->world, buffers[kind], buffers[kind], COUNT, ZCOLL_F32,
                                  ZCOLL_AVG, &(zcoll_options_t){.reproducible = true}));
    }
    expect(memcmp((void *)buffers[0], (void *)buffers[1], COUNT * sizeof(float)) == 0);
    free(buffers[0]);
    expect_ok(zcoll_free(buffers[1]));
}

static void test_a_reproducible_call_gives_the_bits_of_ordinary_buffers(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 4}, reduce_in_rank_order);
}

static void free_after_lending(rank_t *self)
{
    enum { SIZE = 8 * ZCOLL_MIB };
    long resident = 0;
    int descriptors = 0;
    for (int turn = 0; turn < 4; turn++) {
        /* An untouched one, which makes the file grow. */
        char *filler = allocated(turn == 2 ? 100 * ZCOLL_MIB : 0), *buffer = allocated(SIZE);
        expect_sum_works(self, buffer, SIZE);
        expect(count_mappings("r--s") == (turn < 2 ? 1 : 2));
        expect_ok(zcoll_free(buffer));
        expect_ok(zcoll_free(filler));
        job_meet();
        resident = MAX(resident, status_kib("RssShmem:"));
        descriptors = turn ? descriptors : count_entries("/proc/self/fd");
        job_meet();
    }
    expect(resident < SIZE / 4 / 1024 && count_entries("/proc/self/fd") <= descriptors);
    zcoll_device_destroy(&self->device);
    expect(count_mappings("r--s") == 0);
}

static void test_freeing_takes_the_memory_from_peers_too(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2}, free_after_lending);
}

static void lend_to_one_that_cannot_map(rank_t *self)
{
    char *buffer = allocated(ZCOLL_MIB);
    expect_sum_works(self, buffer, 100);
    expect_ok(zcoll_allgather(self->world, buffer, buffer, 1, ZCOLL_U8, NULL));
    job_meet();
    struct rlimit usual;
    expect(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    /* Not below what a poll needs. */
    int hogs[256], hog_count = 0;
    if (self->rank == 1) {
        expect(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ZCOLL_COUNT(hogs), usual.rlim_max}) == 0);
        while ((hogs[hog_count] = dup(STDERR_FILENO)) >= 0)
            hog_count++;
    }
    expect_sum_works(self, buffer, ZCOLL_MIB);
    while (hog_count > 0)
        close(hogs[--hog_count]);
    expect(self->rank != 1 || count_mappings("r--s") == 0);
    expect_sum_works(self, buffer, ZCOLL_MIB);
    expect(self->rank != 1 || count_mappings("r--s") > 0);
    job_meet();
    expect_ok(zcoll_free(buffer));
}

static void test_ranks_copy_while_one_cannot_map(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 3}, lend_to_one_that_cannot_map);
}

static void allocate_under_a_file_limit(rank_t *self)
{
    if (self->rank == 0)
        expect(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4 * ZCOLL_MIB, 4 * ZCOLL_MIB}) == 0);
    char *buffer = allocated(5 * ZCOLL_MIB);
    expect_sum_works(self, buffer, 5 * ZCOLL_MIB);
    expect_ok(zcoll_free(buffer));
}

static void test_memory_that_cannot_be_shared_is_ordinary(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2}, allocate_under_a_file_limit);
}

static void die_while_lending(rank_t *self)
{
    char *buffer = allocated(4 * ZCOLL_MIB);
    expect_sum_works(self, buffer, 4 * ZCOLL_MIB);
    job_meet();
    zcoll_request_t *request;
    expect_ok(zcoll_allreduce(self->world, buffer, buffer, 4 * ZCOLL_MIB, ZCOLL_U8, ZCOLL_SUM,
                              &(zcoll_options_t){.request = &request}));
    if (self->rank == 1)
        (void)raise(SIGKILL);
    zcoll_status_t status = zcoll_request_wait(request);
    status = status ? status : zcoll_barrier(self->world, NULL);
    expect_error(status, ZCOLL_EPEER, "rank 1");
    zcoll_request_destroy(&request);
    expect_ok(zcoll_free(buffer));
}

static void test_a_lender_that_dies_is_named(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 3, .dying = 1 << 1}, die_while_lending);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_buffers_are_zeroed_aligned_and_apart),
        cmocka_unit_test(test_misuse_is_refused),
        cmocka_unit_test(test_many_buffers_take_one_descriptor),
        cmocka_unit_test(test_a_forked_child_cannot_harm_its_parent),
        cmocka_unit_test(test_a_forked_child_gets_a_copy_or_else_nothing),
        cmocka_unit_test(test_random_calls_on_shared_and_mixed_buffers),
        cmocka_unit_test(test_a_reproducible_call_gives_the_bits_of_ordinary_buffers),
        cmocka_unit_test(test_freeing_takes_the_memory_from_peers_too),
        cmocka_unit_test(test_ranks_copy_while_one_cannot_map),
        cmocka_unit_test(test_memory_that_cannot_be_shared_is_ordinary),
        cmocka_unit_test(test_a_lender_that_dies_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
