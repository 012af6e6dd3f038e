/* Which ranks must share cores. One rank cannot tell: bound to a single core, it may have that core
 * to itself or not. The same holds for a cgroup's quota of CPU time. */
#include "roles/registry/state.h"

#include <limits.h>

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_machines(const void *left, const void *right)
{
    const zcoll_attendee_t *a = *(void *const *)left, *b = *(void *const *)right;
    return compare_numbers(a->machine, b->machine);
}

static int compare_cgroups(const void *left, const void *right)
{
    const zcoll_attendee_t *a = *(void *const *)left, *b = *(void *const *)right;
    const int order = compare_machines(left, right);
    return order ? order : compare_numbers(a->member.quota_cgroup, b->member.quota_cgroup);
}

/* The ranks that fit in what these share; INT_MAX if nothing is known of it. */
static int room_on_cores(void *const *sharers, int count)
{
    int cores = 0;
    for (size_t i = 0; i < sizeof((zcoll_attendee_t *)NULL)->cores; i++) {
        unsigned any = 0;
        for (int sharer = 0; sharer < count; sharer++)
            any |= ((const zcoll_attendee_t *)sharers[sharer])->cores[i];
        cores += __builtin_popcount(any);
    }
    return cores ? cores : INT_MAX;
}

static int room_in_quota(void *const *sharers, int count)
{
    (void)count;
    const int millicores = ((const zcoll_attendee_t *)sharers[0])->member.quota_millicores;
    return millicores ? millicores / 1000 : INT_MAX;
}

static void mark_crowds(void **sorted, int count, int (*compare)(const void *, const void *),
                        int (*room)(void *const *, int))
{
    for (int first = 0, end = 0; first < count; first = end) {
        while (end < count && compare(sorted + first, sorted + end) == 0)
            end++;
        const int places = room(sorted + first, end - first);
        for (int i = first; end - first > places && i < end; i++) {
            zcoll_member_t *member = &((zcoll_attendee_t *)sorted[i])->member;
            member->crowded = true;
            if (room == room_on_cores)
                member->crowded_cores = places;
        }
    }
}

void zcoll_find_crowding(zcoll_run_t *run)
{
    void **chosen = run->registry->recipients;
    int count = 0;
    for (zcoll_attendee_t *attendee = run->attendees; attendee; attendee = attendee->hh.next)
        if (attendee->chosen) {
            attendee->member.crowded = false;
            attendee->member.crowded_cores = 0;
            chosen[count++] = attendee;
        }
    qsort(chosen, (size_t)count, sizeof *chosen, compare_cgroups);
    mark_crowds(chosen, count, compare_machines, room_on_cores);
    mark_crowds(chosen, count, compare_cgroups, room_in_quota);
}
