/* Binary trees. No rank waits for those after it, so successive windows form a pipeline. */
#include "collectives/algorithms/algorithms.h"

/* Up to this many bytes, the root of a few ranks does better to send to each of them itself. */
enum { MAX_STAR_SIZE = 4 * 1024 };

void zcoll_tree_spread(zcoll_schedule_t *schedule, const zcoll_tree_t *tree, zcoll_operand_t data,
                       size_t count)
{
    int child = 0;
    if (tree->parent >= 0)
        add_forward(schedule, from_peer(tree->parent, data.type), data,
                    tree->child_count ? tree->children[child++] : ZCOLL_NOBODY, count);
    for (; child < tree->child_count; child++)
        add_send(schedule, data, tree->children[child], count);
}

void zcoll_tree_reduce(zcoll_schedule_t *schedule, const zcoll_tree_t *tree,
                       const zcoll_vector_t *vector, zcoll_operand_t scratch, bool finishes)
{
    const bool root = tree->parent < 0;
    const zcoll_operand_t end = root ? vector->result : only_sent(scratch.type);
    if (tree->child_count == 0)
        add_forward(schedule, vector->own, end, tree->parent, vector->count);
    for (int i = 0; i < tree->child_count; i++) {
        const bool last = i == tree->child_count - 1;
        add_combine(schedule, i == 0 ? vector->own : scratch,
                    from_peer(tree->children[i], scratch.type), last ? end : scratch,
                    last ? tree->parent : ZCOLL_NOBODY, vector->count, last && root && finishes);
    }
}

static zcoll_tree_t star(const zcoll_layout_t *layout, int root)
{
    zcoll_tree_t tree = {.parent = layout->self == root ? -1 : root};
    for (int distance = 1; distance < layout->size && layout->self == root; distance++)
        tree.children[tree.child_count++] = around(root, distance, layout->size);
    return tree;
}

void zcoll_write_broadcast(zcoll_schedule_t *schedule)
{
    const zcoll_args_t *args = schedule->args;
    const zcoll_layout_t *layout = schedule->layout;
    const bool flat = is_close_knit(schedule) && args->count * args->element_size <= MAX_STAR_SIZE;
    const zcoll_tree_t tree =
        flat ? star(layout, args->peer) : zcoll_tree_of_layout(layout, layout->self, args->peer);
    const size_t length = zcoll_pipeline_count(schedule, args->count, args->type);
    const zcoll_range_t window =
        window_of(schedule, args->count, chunk_count(schedule, args->type));
    zcoll_show_signature(schedule, around(layout->self, 1, layout->size) == args->peer);
    for (size_t i = 0; i < parts_in(window.count, length); i++) {
        const zcoll_range_t piece = part_of(window.count, length, i);
        zcoll_tree_spread(
            schedule, &tree,
            (tree.parent < 0 ? input_at : output_at)(schedule, window.start + piece.start),
            piece.count);
    }
    zcoll_see_signature(schedule, layout->self == args->peer);
    if (flat)
        zcoll_pair_with_root(schedule);
}

/* Everyone sends to the root, which reduces in rank order. */
static void write_star_reduce(zcoll_schedule_t *schedule, const zcoll_vector_t *vector)
{
    const int self = schedule->layout->self, root = schedule->args->peer;
    zcoll_show_signature(schedule, around(self, 1, schedule->layout->size) != root);
    if (self == root)
        zcoll_fold(schedule, vector);
    else
        add_send(schedule, vector->own, root, vector->count);
    zcoll_see_signature(schedule, self != root);
}

void zcoll_write_reduce(zcoll_schedule_t *schedule)
{
    const zcoll_args_t *args = schedule->args;
    const zcoll_layout_t *layout = schedule->layout;
    const zcoll_type_t wide = accumulator_type(schedule);
    const zcoll_range_t part =
        window_of(schedule, args->count, zcoll_pipeline_count(schedule, args->count, wide));
    const zcoll_vector_t vector = {input_at(schedule, part.start), output_at(schedule, part.start),
                                   part.count};
    if (args->signature.flags & ZCOLL_FLAG_REPRODUCIBLE || layout->size <= 3) {
        write_star_reduce(schedule, &vector);
        return;
    }
    const zcoll_tree_t tree = zcoll_tree_of_layout(layout, layout->self, args->peer);
    const int next = around(layout->self, 1, layout->size);
    zcoll_show_signature(schedule, zcoll_tree_of_layout(layout, next, args->peer).child_count == 0);
    zcoll_tree_reduce(schedule, &tree, &vector, new_scratch(schedule, wide, part.count), true);
    zcoll_see_signature(schedule, tree.child_count == 0);
}
