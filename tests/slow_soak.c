/* Memory and descriptors over a million calls and a thousand regroups, on each link. */
#include "tests/support/regrouping.h"
#include "tests/support/usage.h"

#include <malloc.h>
#include <stdio.h>

enum { REGROUPS = 1000, CALLS = 1000, ZMQ_CALLS = 100, WARM_UP = 50 };

/* The handles of past worlds stay, and make up most of this. */
enum { ALLOWED_HEAP_KIB = 512, ALLOWED_RESIDENT_KIB = 4096 };

static long heap_kib(void)
{
    return (long)(mallinfo2().uordblks / 1024);
}

static void soak(rank_t *self)
{
    const int calls = self->job->link == ZCOLL_LINK_ZMQ ? ZMQ_CALLS : CALLS;
    long heap = 0, resident = 0;
    int descriptors = 0;
    zcoll_broker_t *broker = NULL;
    /* The broker runs in rank 0, so that it is measured too. */
    if (self->rank == 0) {
        job_kill_broker();
        broker = start_broker_again(self);
    }
    job_meet();
    rank_start(self);
    for (int round = -WARM_UP; round < REGROUPS; round++) {
        if (round == 0) {
            heap = heap_kib();
            resident = status_kib("VmRSS:");
            descriptors = count_entries("/proc/self/fd");
        }
        commit_step(self, (uint64_t)zcoll_generation(self->device), 1000);
        regroup_to(self, self->rank, 2);
        for (int call = 0; call < calls; call++)
            expect_set_works(self->world);
        job_meet();
    }
    heap = heap_kib() - heap;
    resident = status_kib("VmRSS:") - resident;
    descriptors = count_entries("/proc/self/fd") - descriptors;
    printf("link %d, rank %d, %d calls: heap %+ld KiB, resident %+ld KiB, descriptors %+d\n",
           (int)self->job->link, self->rank, calls * REGROUPS, heap, resident, descriptors);
    expect(heap < ALLOWED_HEAP_KIB && resident < ALLOWED_RESIDENT_KIB && descriptors <= 2);
    zcoll_device_destroy(&self->device);
    job_meet();
    zcoll_broker_destroy(&broker);
}

static void test_memory_and_descriptors_stay_flat(void **state)
{
    (void)state;
    job_run_on_each_link((job_t){.size = 2, .by_hand = true}, soak);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_memory_and_descriptors_stay_flat)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
