/* Subdivided rings and broadcast trees. */
#include "collectives/layout.h"
#include "tests/support/job.h"

static zcoll_plan_t *plan_for(int tasks, int devices, size_t bytes, int root,
                              zcoll_options_t options)
{
    int counts[32];
    for (int task = 0; task < tasks; task++)
        counts[task] = devices;
    zcoll_plan_t *plan;
    assert_int_equal(zcoll_plan_new(&plan, counts, tasks, bytes, root, &options), ZCOLL_OK);
    return plan;
}

/* Three tasks of eight devices, each in this order. */
static void assert_ring(const zcoll_plan_t *plan, int ring, const int order[8])
{
    for (int place = 0; place < 24; place++)
        assert_int_equal(plan->rings[ring * 24 + place], place / 8 * 8 + order[place % 8]);
}

static void test_explicit_offsets_turn_and_reverse_each_task(void **state)
{
    (void)state;
    zcoll_plan_t *plan = plan_for(
        3, 8, 0, 0,
        (zcoll_options_t){.subdiv_offsets = (int[]){0, 4, -4, 3, -3, 11}, .subdiv_count = 6});
    assert_int_equal(plan->ring_count, 6);
    assert_ring(plan, 0, (int[]){0, 1, 2, 3, 4, 5, 6, 7});
    assert_ring(plan, 1, (int[]){4, 5, 6, 7, 0, 1, 2, 3});
    assert_ring(plan, 2, (int[]){3, 2, 1, 0, 7, 6, 5, 4});
    assert_ring(plan, 3, (int[]){3, 4, 5, 6, 7, 0, 1, 2});
    assert_ring(plan, 4, (int[]){4, 3, 2, 1, 0, 7, 6, 5});
    assert_ring(plan, 5, (int[]){3, 4, 5, 6, 7, 0, 1, 2});
    zcoll_plan_destroy(&plan);

    assert_int_equal(
        zcoll_plan_new(&plan, (int[]){3, 1, 2}, 3, 0, 0,
                       &(zcoll_options_t){.subdiv_offsets = (int[]){-1}, .subdiv_count = 1}),
        ZCOLL_OK);
    assert_memory_equal(plan->rings, ((int[]){1, 0, 2, 3, 4, 5}), 6 * sizeof(int));
    zcoll_plan_destroy(&plan);
}

static void test_automatic_offsets_follow_the_size_up_to_the_cap(void **state)
{
    (void)state;
    static const struct {
        int tasks, devices;
        size_t bytes;
        int max_subdivs, explicit_count, ring_count, offsets[4];
    } cases[] = {
        {3, 8, 4, 0, 0, 1, {0}},
        {3, 8, 0, 0, 0, 1, {0}},
        {3, 8, 96 * ZCOLL_MIB, 0, 0, 1, {0}},
        {3, 8, 144 * ZCOLL_MIB, 0, 0, 2, {0, -4}},
        {3, 8, 300 * ZCOLL_MIB, 0, 0, 4, {0, -2, 4, -6}},
        {4, 1, 100 * ZCOLL_MIB, 0, 0, 2, {0, -1}},
        {4, 1, 100 * ZCOLL_MIB, 4, 1, 1, {0}},
        {4, 1, 100 * ZCOLL_MIB, 4, 0, 4, {0, -1, 2, -3}},
        {4, 1, 100 * ZCOLL_MIB, -1, 0, 1, {0}},
    };
    for (size_t i = 0; i < ZCOLL_COUNT(cases); i++) {
        zcoll_plan_t *plan =
            plan_for(cases[i].tasks, cases[i].devices, cases[i].bytes, 0,
                     (zcoll_options_t){.subdiv_offsets = (int[]){0},
                                       .subdiv_count = cases[i].explicit_count,
                                       .max_subdivs_per_device = cases[i].max_subdivs});
        assert_int_equal(plan->ring_count, cases[i].ring_count);
        assert_memory_equal(plan->offsets, cases[i].offsets,
                            (size_t)plan->ring_count * sizeof(int));
        zcoll_plan_destroy(&plan);
    }
}

static int parent_by_the_rule(int rank, int source)
{
    if (rank == source)
        return -1;
    if (source == 0)
        return (rank - 1) / 2;
    return rank < 2 ? source : rank / 2 - 1;
}

static void test_each_rank_sends_to_those_whose_parent_it_is(void **state)
{
    (void)state;
    int members[32];
    for (int i = 0; i < 32; i++)
        members[i] = i;
    for (int size = 1; size <= 32; size++)
        for (int source = 0; source < size; source++)
            for (int rank = 0; rank < size; rank++) {
                const zcoll_tree_t tree =
                    zcoll_tree_of_team(&(zcoll_team_t){members, size, rank}, source);
                assert_int_equal(tree.parent, parent_by_the_rule(rank, source));
                int children = 0;
                for (int other = 0; other < size; other++)
                    if (parent_by_the_rule(other, source) == rank)
                        assert_int_equal(tree.children[children++], other);
                assert_int_equal(tree.child_count, children);
            }
}

static void test_a_broadcast_passes_between_task_heads_first(void **state)
{
    (void)state;
    zcoll_plan_t *plan = plan_for(4, 4, 0, 6, (zcoll_options_t){0});
    const int parents[] = {6, 0, 0, 1, 6, 6, -1, 4, 0, 8, 8, 9, 0, 12, 12, 13};
    const int trees[] = {0, 1, 1, 1, 2, 2, 0, 2, 0, 3, 3, 3, 0, 4, 4, 4};
    assert_memory_equal(plan->parents, parents, sizeof parents);
    assert_memory_equal(plan->trees, trees, sizeof trees);
    zcoll_plan_destroy(&plan);
}

static void test_seats_keep_nodes_and_tasks_together_in_rank_order(void **state)
{
    (void)state;
    const zcoll_member_t members[] = {
        {.shm = "a", .node = 9, .process = 50}, {.shm = "a", .node = 2, .process = 7},
        {.shm = "a", .node = 9, .process = 4},  {.process = 3, .node = 9},
        {.shm = "a", .node = 9, .process = 50}, {.shm = "a", .node = 2, .process = 7},
    };
    zcoll_layout_t *layout =
        zcoll_layout_new(&(zcoll_members_t){(int[]){0, 1, 2, 3, 4, 5}, 6, 0}, members);
    assert_memory_equal(layout->seated, ((int[]){0, 4, 2, 1, 5, 3}), 6 * sizeof(int));
    assert_int_equal(layout->nodes.count, 3);
    assert_int_equal(layout->tasks.count, 4);
    free(layout);
}

static size_t uncached_mib(zcoll_member_t each, int size)
{
    const zcoll_member_t members[] = {each, each, each, each};
    zcoll_layout_t *layout =
        zcoll_layout_new(&(zcoll_members_t){(int[]){0, 1, 2, 3}, size, 0}, members);
    const size_t mib = layout->uncached_size >> 20;
    free(layout);
    return mib;
}

static void test_the_last_cache_is_divided_among_the_ranks_that_share_it(void **state)
{
    (void)state;
    zcoll_member_t member = {.shared_cache_kib = 32 * 1024, .shared_cache_cores = 2};
    assert_int_equal(uncached_mib(member, 1), 64);
    assert_int_equal(uncached_mib(member, 4), 32);
    member.crowded = true;
    assert_int_equal(uncached_mib(member, 4), 16);
    assert_int_equal(uncached_mib((zcoll_member_t){0}, 4), SIZE_MAX >> 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_explicit_offsets_turn_and_reverse_each_task),
        cmocka_unit_test(test_automatic_offsets_follow_the_size_up_to_the_cap),
        cmocka_unit_test(test_each_rank_sends_to_those_whose_parent_it_is),
        cmocka_unit_test(test_a_broadcast_passes_between_task_heads_first),
        cmocka_unit_test(test_seats_keep_nodes_and_tasks_together_in_rank_order),
        cmocka_unit_test(test_the_last_cache_is_divided_among_the_ranks_that_share_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
