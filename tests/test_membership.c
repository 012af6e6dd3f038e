/* The rules of regrouping, under seeded kills, freezes, partitions and restarts of the broker. */
#include "tests/support/job.h"
#include "tests/support/simulator.h"
#include "tests/support/society.h"

#include <stdio.h>

enum { SEEDS = 1000, FAULTS = 16 };

static void test_no_fault_leaves_two_jobs_or_none(void **state)
{
    (void)state;
    society_tally_t tally = {0};
    const uint64_t count = seeds(SEEDS);
    for (uint64_t seed = 1; seed <= count; seed++) {
        society_t *society = society_new(seed, seed % 3 == 0, &tally);
        for (uint64_t fault = 0; fault <= seed % FAULTS * 2; fault++)
            society_disturb(society);
        society_settle(society);
        society_destroy(society);
    }
    printf("%ju seeds: %ld generations, %ld of them without a majority; %ld evictions; %ld joins "
           "with open proposals; %ld refusals; %ld forks by proof of exits; %ld runs begun again\n",
           (uintmax_t)count, tally.commits, tally.without_majority, tally.evictions,
           tally.with_open_proposals, tally.ended, tally.forks, tally.reruns);
    /* The seeds must reach the hard cases. */
    assert_true(tally.without_majority > SEEDS / 100 && tally.evictions > SEEDS / 10 &&
                tally.with_open_proposals > SEEDS / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_no_fault_leaves_two_jobs_or_none)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
