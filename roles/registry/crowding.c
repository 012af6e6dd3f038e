/* Which ranks must share cores. One rank cannot tell: bound to a single core, it may have that core
 * to itself or not. */
#include "roles/registry/state.h"

static int compare_machines(const void *left, const void *right)
{
    const uint64_t a = (*(zcoll_attendee_t *const *)left)->machine;
    const uint64_t b = (*(zcoll_attendee_t *const *)right)->machine;
    return (a > b) - (a < b);
}

void zcoll_find_crowding(zcoll_run_t *run)
{
    void **chosen = run->registry->recipients;
    int count = 0;
    for (zcoll_attendee_t *attendee = run->attendees; attendee; attendee = attendee->hh.next)
        if (attendee->chosen)
            chosen[count++] = attendee;
    qsort(chosen, (size_t)count, sizeof *chosen, compare_machines);
    for (int first = 0, end; first < count; first = end) {
        uint8_t cores[sizeof run->attendees->cores] = {0};
        int core_count = 0;
        for (end = first; end < count && !compare_machines(chosen + first, chosen + end); end++)
            for (size_t i = 0; i < sizeof cores; i++)
                cores[i] |= ((zcoll_attendee_t *)chosen[end])->cores[i];
        for (size_t i = 0; i < sizeof cores; i++)
            core_count += __builtin_popcount(cores[i]);
        for (int i = first; i < end; i++)
            ((zcoll_attendee_t *)chosen[i])->member.crowded =
                core_count > 0 && end - first > core_count;
    }
}
