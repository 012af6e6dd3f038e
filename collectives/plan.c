/* The public view of rings and trees, for a layout that is only described. */
#include "collectives/layout.h"
#include "support/basics.h"

static zcoll_layout_t *describe_layout(const int *devices, int task_count, int size)
{
    zcoll_member_t *members = calloc((size_t)size, sizeof *members);
    int *ranks = calloc((size_t)size, sizeof *ranks);
    zcoll_layout_t *layout = NULL;
    if (members && ranks) {
        for (int task = 0, rank = 0; task < task_count; task++)
            for (int device = 0; device < devices[task]; device++, rank++) {
                members[rank].process = (uint64_t)task;
                ranks[rank] = rank;
            }
        layout = zcoll_layout_new(&(zcoll_members_t){ranks, size, 0}, members);
    }
    free(members);
    free(ranks);
    return layout;
}

static zcoll_plan_t *draw(const zcoll_layout_t *layout, const int *offsets, int ring_count,
                          int root)
{
    const size_t size = (size_t)layout->size, rings = (size_t)ring_count;
    zcoll_plan_t *plan = malloc(sizeof *plan + (rings + (rings + 2) * size) * sizeof(int));
    if (!plan)
        return NULL;
    int *memory = (int *)(plan + 1);
    *plan = (zcoll_plan_t){.size = layout->size,
                           .ring_count = ring_count,
                           .parents = memory,
                           .trees = memory + size,
                           .rings = memory + 2 * size,
                           .offsets = memory + (rings + 2) * size};
    memcpy(plan->offsets, offsets, rings * sizeof(int));
    for (int rank = 0; rank < layout->size; rank++) {
        for (size_t ring = 0; ring < rings; ring++)
            plan->rings[ring * size + (size_t)rank] =
                zcoll_subdiv_member(layout, offsets[ring], rank);
        const int parent = plan->parents[rank] = zcoll_tree_of_layout(layout, rank, root).parent;
        const int *task_of = layout->tasks.of_seat;
        const bool within =
            layout->tasks.count > 1 && parent >= 0 && task_of[parent] == task_of[rank];
        plan->trees[rank] = within ? task_of[rank] + 1 : 0;
    }
    return plan;
}

zcoll_status_t zcoll_plan_new(zcoll_plan_t **plan, const int *devices, int task_count, size_t bytes,
                              int root, const zcoll_options_t *options)
{
    static const zcoll_options_t defaults;
    options = options ? options : &defaults;
    if (!plan || !devices || task_count < 1)
        return zcoll_fail(ZCOLL_EINVAL, "a plan needs a handle and at least one task");
    *plan = NULL;
    ZCOLL_TRY(zcoll_check_subdivs(options));
    int size = 0;
    for (int task = 0; task < task_count; task++) {
        if (devices[task] < 1 || devices[task] > ZCOLL_MAX_RANKS - size)
            return zcoll_fail(ZCOLL_EINVAL,
                              "task %d has %d devices; each needs at least 1, and "
                              "all together at most %d",
                              task, devices[task], ZCOLL_MAX_RANKS);
        size += devices[task];
    }
    if (root < 0 || root >= size)
        return zcoll_fail(ZCOLL_EINVAL, "the root, %d, is not among the %d ranks", root, size);

    zcoll_layout_t *layout = describe_layout(devices, task_count, size);
    int offsets[ZCOLL_MAX_SUBDIVS];
    if (layout && options->subdiv_count > 0)
        *plan = draw(layout, options->subdiv_offsets, options->subdiv_count, root);
    else if (layout)
        *plan = draw(layout, offsets,
                     zcoll_subdiv_offsets(offsets, layout, bytes, options->max_subdivs_per_device),
                     root);
    free(layout);
    return *plan ? ZCOLL_OK : zcoll_out_of_memory();
}

void zcoll_plan_destroy(zcoll_plan_t **plan)
{
    if (plan) {
        free(*plan);
        *plan = NULL;
    }
}
