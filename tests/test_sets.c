/* Process sets through the broker. */
#include "tests/support/job.h"
#include "tests/support/usage.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#define RANKS(...) (int[]){__VA_ARGS__}, (int)ZCOLL_COUNT(((int[]){__VA_ARGS__}))

static zcoll_set_t *new_set(rank_t *self, const int *ranks, int size, const char *name)
{
    zcoll_set_t *set;
    expect_ok(zcoll_set_new(&set, self->device, &(zcoll_set_spec_t){ranks, size, name}));
    return set;
}

static zcoll_set_t *add_set(rank_t *self, const int *ranks, int size, const char *name)
{
    zcoll_set_t *set = new_set(self, ranks, size, name);
    expect_ok(zcoll_set_add(set, NULL));
    return set;
}

static void expect_unregistered(zcoll_set_t *set)
{
    expect(zcoll_set_id(set) == -1 && zcoll_size(set) == -1 && zcoll_rank(set) == -1);
    expect(!zcoll_included(set));
    expect_error(zcoll_set_remove(set), ZCOLL_EINVAL, "not registered");
    expect_error(zcoll_barrier(set, NULL), ZCOLL_EINVAL, "set");
}

static void query_add_and_remove(rank_t *self)
{
    zcoll_set_t *loose = new_set(self, RANKS(3, 0, 2), NULL);
    expect(memcmp(zcoll_set_spec(loose).ranks, (int[]){0, 2, 3}, 3 * sizeof(int)) == 0);
    expect_unregistered(loose);

    expect(zcoll_set_id(self->world) == 0 && zcoll_size(self->world) == 4);
    expect_error(zcoll_set_remove(self->world), ZCOLL_EINVAL, "the world cannot be removed");
    expect_error(zcoll_set_add(new_set(self, RANKS(3, 2, 1, 0), NULL), NULL), ZCOLL_EINVAL,
                 "the world already has");

    zcoll_set_t *odd = add_set(self, RANKS(3, 1), NULL);
    expect(zcoll_set_id(odd) == 1 && zcoll_size(odd) == 2);
    expect(zcoll_rank(odd) == (self->rank % 2 ? self->rank / 2 : -1));
    expect_error(zcoll_set_add(new_set(self, RANKS(1, 3), NULL), NULL), ZCOLL_EINVAL,
                 "already has these ranks");
    if (zcoll_included(odd)) {
        double value = self->rank;
        expect_ok(zcoll_allreduce(odd, &value, &value, 1, ZCOLL_F64, ZCOLL_AVG, NULL));
        expect(value == 2);
        value = self->rank;
        expect_error(zcoll_broadcast(odd, &value, 1, ZCOLL_F64, 0, NULL), ZCOLL_EINVAL,
                     "world rank 0");
        expect_ok(zcoll_broadcast(odd, &value, 1, ZCOLL_F64, 3, NULL));
        expect(value == 3);
    } else {
        expect_error(zcoll_barrier(odd, NULL), ZCOLL_EINVAL, "is not in the set");
    }
    zcoll_set_t *twin = add_set(self, RANKS(1, 3), "twin"), *third = add_set(self, RANKS(0), NULL);
    expect(zcoll_set_id(twin) == 2 && zcoll_set_id(third) == 3);

    /* Freed ids come back, the earliest first, and an old handle does not follow its id. */
    job_meet();
    expect_ok(zcoll_set_remove(twin));
    job_meet();
    expect_ok(zcoll_set_remove(odd));
    job_meet();
    expect_ok(zcoll_set_add(loose, NULL));
    expect(zcoll_set_id(loose) == 2);
    expect_unregistered(twin);
    expect_ok(zcoll_set_add(twin, NULL));
    expect_ok(zcoll_set_add(odd, NULL));
    expect(zcoll_set_id(twin) == 1 && zcoll_set_id(odd) == 4);
    if (zcoll_included(twin))
        expect_set_works(twin);
    job_meet();
}

static void test_queries_ids_and_duplicates(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 4}, query_add_and_remove);
}

static void keep_a_handle_from_outside(rank_t *self)
{
    zcoll_set_t *first = add_set(self, RANKS(0), NULL);
    job_meet();
    if (self->rank == 0)
        expect_ok(zcoll_set_remove(first));
    job_meet();
    expect(zcoll_set_id(add_set(self, RANKS(0), "second")) == 2);
    job_meet();
}

static void test_an_id_is_not_reused_while_anyone_holds_it(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2}, keep_a_handle_from_outside);
}

static void give_sets_at_the_start(rank_t *self)
{
    const bool disagree = self->job->argument && self->rank == 1;
    const zcoll_set_spec_t sets[] = {
        {RANKS(0, 1), NULL}, {RANKS(2, disagree ? 0 : 1), NULL}, {RANKS(1, 0), NULL}};
    self->config.sets = sets;
    self->config.set_count = 3;
    expect_error(zcoll_device_new(&self->device, &self->config), ZCOLL_EINVAL,
                 "already has these ranks");
    self->config.set_count = 2;
    rank_start(self);
    expect(!zcoll_initial_set(self->device, 3));
    if (self->job->argument)
        expect_error(zcoll_barrier(self->world, NULL), ZCOLL_EMISMATCH, "sets that job", "rank 1");
    for (int id = 1; id <= 2 && !self->job->argument; id++) {
        zcoll_set_t *set = zcoll_initial_set(self->device, id);
        expect(zcoll_set_id(set) == id);
        if (zcoll_included(set))
            expect_set_works(set);
    }
    job_meet();
}

static void test_sets_given_at_the_start(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 3, .by_hand = true}, give_sets_at_the_start);
}

static void test_ranks_that_disagree_on_those_do_not_form(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 3, .by_hand = true, .argument = "disagree"}, give_sets_at_the_start);
}

static void work_on_overlapping_sets(rank_t *self)
{
    const bool outer = self->rank == 0 || self->rank == 3;
    expect_set_works(outer ? add_set(self, RANKS(0, 3), NULL) : add_set(self, RANKS(1, 2), NULL));
    if (self->rank == 3)
        return;
    zcoll_set_t *three = add_set(self, RANKS(0, 1, 2), NULL);
    if (self->rank == 2) {
        expect_set_works(three);
        job_await(0);
        return;
    }
    zcoll_set_t *sets[] = {add_set(self, RANKS(0, 1), NULL), three};
    int sums[2] = {self->rank + 1, self->rank + 1};
    zcoll_request_t *requests[2];
    for (int turn = 0, i = self->rank; turn < 2; turn++, i = !i)
        expect_ok(zcoll_allreduce(sets[i], &sums[i], &sums[i], 1, ZCOLL_I32, ZCOLL_SUM,
                                  &(zcoll_options_t){.request = &requests[i]}));
    expect_ok(zcoll_request_wait(requests[0]));
    expect_ok(zcoll_request_wait(requests[1]));
    expect(sums[0] == 3 && sums[1] == 6);

    /* Blocking, the same orders cannot work. */
    sets[1] = add_set(self, RANKS(0, 1), "other");
    expect_set_works(sets[1]);
    expect_error(zcoll_barrier(sets[self->rank], &(zcoll_options_t){.timeout = 0.2}),
                 ZCOLL_ETIMEDOUT, self->rank ? "waits for rank 0" : "waits for rank 1");
    job_signal(1 + self->rank);
    job_await(2 - self->rank);
    job_signal(0);
}

static void test_members_alone_make_overlapping_sets(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 4}, work_on_overlapping_sets);
}

static void fail_one_set(rank_t *self)
{
    zcoll_set_t *doomed = add_set(self, RANKS(0, 1), "doomed"),
                *removed = add_set(self, RANKS(0, 1), "removed");
    zcoll_request_t *request;
    if (self->rank == 0) {
        expect_ok(zcoll_barrier(doomed, &(zcoll_options_t){.request = &request}));
        expect_ok(zcoll_set_remove(doomed));
        expect_error(zcoll_request_wait(request), ZCOLL_EABORTED, "rank 0");
        expect_ok(zcoll_set_remove(removed));
        job_signal(0);
    } else {
        job_await(0);
        /* The first may still meet the barrier that rank 0 had begun. */
        zcoll_barrier(doomed, NULL);
        expect_error(zcoll_barrier(doomed, NULL), ZCOLL_EABORTED, "rank 0");
        expect_error(zcoll_barrier(removed, NULL), ZCOLL_EABORTED, "rank 0", "removed the set");
        expect_ok(zcoll_set_remove(doomed));
    }
    expect_set_works(self->world);
    expect_ok(zcoll_set_add(doomed, NULL));
    expect_set_works(doomed);
}

static void test_removal_aborts_calls_and_other_sets_go_on(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 2}, fail_one_set);
}

static void add_and_remove_2000_sets(rank_t *self)
{
    expect_set_works(self->world);
    const int descriptors = count_entries("/proc/self/fd"),
              threads = count_entries("/proc/self/task");
    for (int i = 0; i < 2000; i++) {
        zcoll_set_t *set = add_set(self, RANKS(0, 1), "again");
        expect(zcoll_set_id(set) <= 2);
        expect_set_works(set);
        zcoll_set_destroy(&set);
    }
    expect(count_entries("/proc/self/fd") <= descriptors &&
           count_entries("/proc/self/task") == threads);
    job_meet();
}

static void test_descriptors_and_threads_stay_flat(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 2}, add_and_remove_2000_sets);
}

static void work_with_64_descriptors(rank_t *self)
{
    expect(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}) == 0);
    rank_start(self);
    expect_set_works(add_set(self, RANKS(0, 1, 2), "few"));
    job_meet();

    /* From none to plenty, every number of free descriptors gives an error or a working device. */
    int hoard[64], count = 0;
    zcoll_device_destroy(&self->device);
    while (self->rank == 0 && (hoard[count] = open("/dev/null", O_RDONLY)) >= 0)
        count++;
    int refusals = 0, successes = 0;
    while (count > 0) {
        zcoll_status_t status = zcoll_device_new(&self->device, &(zcoll_config_t){0});
        if (status == ZCOLL_OK)
            status = zcoll_barrier(zcoll_world(self->device), &(zcoll_options_t){.timeout = 0.5});
        if (status != ZCOLL_OK && status != ZCOLL_ETIMEDOUT)
            expect_error(status, ZCOLL_ESYSTEM, "Too many open files");
        ++*(status == ZCOLL_OK ? &successes : &refusals);
        zcoll_device_destroy(&self->device);
        close(hoard[--count]);
    }
    expect(self->rank != 0 || (refusals > 0 && successes > 0));
}

static void test_running_out_of_descriptors_is_an_error(void **state)
{
    (void)state;
    job_run(&(job_t){.size = 3, .by_hand = true}, work_with_64_descriptors);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_queries_ids_and_duplicates),
        cmocka_unit_test(test_an_id_is_not_reused_while_anyone_holds_it),
        cmocka_unit_test(test_sets_given_at_the_start),
        cmocka_unit_test(test_ranks_that_disagree_on_those_do_not_form),
        cmocka_unit_test(test_members_alone_make_overlapping_sets),
        cmocka_unit_test(test_removal_aborts_calls_and_other_sets_go_on),
        cmocka_unit_test(test_descriptors_and_threads_stay_flat),
        cmocka_unit_test(test_running_out_of_descriptors_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
