#include "collectives/layout.h"

#include "messages/link.h"
#include "support/basics.h"

enum {
    BASIC_CHUNK = 128 * 1024, /* part of the protocol */
    MIN_CHUNK = 32 * 1024,
    USUAL_CACHE_KIB = 1024,
    SUBDIV_BYTES = 4 * 1024 * 1024, /* a rank's share of one ring, above which another is added */
};

typedef struct {
    uint64_t node, task;
    int member;
} placing_t;

static int compare_placings(const void *left, const void *right)
{
    const placing_t *a = left, *b = right;
    if (a->node != b->node)
        return a->node < b->node ? -1 : 1;
    if (a->task != b->task)
        return a->task < b->task ? -1 : 1;
    return a->member - b->member;
}

/* Sort by node and task. Their ids are arbitrary, so each is then renamed to its lowest member and
 * the sort repeated: the order depends on ranks alone. */
static void sort_placings(placing_t *placings, int size)
{
    qsort(placings, (size_t)size, sizeof *placings, compare_placings);
    for (int first = 0, end; first < size; first = end) {
        int lowest = placings[first].member, task_lowest = lowest;
        uint64_t task = placings[first].task;
        for (end = first; end < size && placings[end].node == placings[first].node; end++) {
            if (placings[end].task != task) {
                task = placings[end].task;
                task_lowest = placings[end].member;
                lowest = MIN(lowest, task_lowest);
            }
            placings[end].task = (uint64_t)task_lowest;
        }
        for (int i = first; i < end; i++)
            placings[i].node = (uint64_t)lowest;
    }
    qsort(placings, (size_t)size, sizeof *placings, compare_placings);
}

static int *place_runs(zcoll_runs_t *runs, int *memory, size_t size)
{
    *runs = (zcoll_runs_t){.of_seat = memory, .heads = memory + size, .start = memory + 2 * size};
    return memory + 3 * size + 1;
}

static void take_seat(zcoll_runs_t *runs, int seat, int member, bool begins_run)
{
    if (begins_run) {
        runs->heads[runs->count] = member;
        runs->start[runs->count++] = seat;
    }
    runs->of_seat[seat] = runs->count - 1;
    runs->start[runs->count] = seat + 1;
}

/* An incoming chunk, an outgoing one and the caller's share should stay in a core's own cache.
 * Between nodes, system calls cost more than cache misses do. */
static size_t chunk_size(const zcoll_layout_t *layout, int cache_kib)
{
    if (layout->basic)
        return BASIC_CHUNK;
    if (layout->nodes.count > 1)
        return layout->nodes.count == layout->size ? ZCOLL_MAX_PAYLOAD : ZCOLL_MAX_PAYLOAD / 2;
    size_t size = ZCOLL_MAX_PAYLOAD / 2;
    while (size > MIN_CHUNK && size * 8 > (size_t)cache_kib * ZCOLL_KIB)
        size /= 2;
    return size;
}

/* Twice this rank's share of the last level. Ranks that take turns on a core share it too. */
static size_t uncached_size(const zcoll_layout_t *layout, const zcoll_member_t *own)
{
    if (own->shared_cache_kib == 0)
        return SIZE_MAX;
    int sharers = zcoll_team_of_node(layout).size;
    if (own->shared_cache_cores > 0 && !own->crowded)
        sharers = MIN(sharers, own->shared_cache_cores);
    return 2 * (size_t)own->shared_cache_kib * ZCOLL_KIB / (size_t)sharers;
}

zcoll_layout_t *zcoll_layout_new(const zcoll_members_t *set, const zcoll_member_t *members)
{
    const size_t size = (size_t)set->size;
    zcoll_layout_t *layout = malloc(sizeof *layout + (8 * size + 2) * sizeof(int));
    placing_t *placings = malloc(size * sizeof *placings);
    if (!layout || !placings) {
        free(layout);
        free(placings);
        return NULL;
    }
    int *memory = (int *)(layout + 1);
    *layout = (zcoll_layout_t){
        .size = set->size, .self = set->self, .seated = memory, .seat_of = memory + size};
    place_runs(&layout->nodes, place_runs(&layout->tasks, memory + 2 * size, size), size);

    int cache_kib = INT32_MAX;
    for (int i = 0; i < set->size; i++) {
        const zcoll_member_t *member = &members[set->ranks[i]];
        placings[i] =
            (placing_t){*member->shm ? member->node : member->process, member->process, i};
        layout->basic |= member->basic;
        layout->crowded |= member->crowded;
        layout->crowded_cores =
            i ? MIN(layout->crowded_cores, member->crowded_cores) : member->crowded_cores;
        cache_kib = MIN(cache_kib, member->cache_kib ? member->cache_kib : USUAL_CACHE_KIB);
    }
    for (int i = 0; i < set->size && layout->basic; i++)
        placings[i] = (placing_t){.member = i};
    sort_placings(placings, set->size);
    for (int seat = 0; seat < set->size; seat++) {
        const placing_t *placing = &placings[seat];
        layout->seated[seat] = placing->member;
        layout->seat_of[placing->member] = seat;
        take_seat(&layout->nodes, seat, placing->member,
                  placing->node == (uint64_t)placing->member);
        take_seat(&layout->tasks, seat, placing->member,
                  placing->task == (uint64_t)placing->member);
    }
    free(placings);
    layout->chunk_size = chunk_size(layout, cache_kib);
    layout->uncached_size =
        set->self < 0 ? SIZE_MAX : uncached_size(layout, &members[set->ranks[set->self]]);
    return layout;
}

/* ---- Teams ---- */

static zcoll_team_t team_of_run(const zcoll_layout_t *layout, const zcoll_runs_t *runs, int member)
{
    const int seat = layout->seat_of[member], *start = &runs->start[runs->of_seat[seat]];
    return (zcoll_team_t){layout->seated + start[0], start[1] - start[0], seat - start[0]};
}

zcoll_team_t zcoll_team_of_all(const zcoll_layout_t *layout)
{
    return (zcoll_team_t){layout->seated, layout->size, layout->seat_of[layout->self]};
}

zcoll_team_t zcoll_team_of_node(const zcoll_layout_t *layout)
{
    return team_of_run(layout, &layout->nodes, layout->self);
}

zcoll_team_t zcoll_team_of_heads(const zcoll_layout_t *layout)
{
    const zcoll_runs_t *nodes = &layout->nodes;
    const int node = nodes->of_seat[layout->seat_of[layout->self]];
    return (zcoll_team_t){nodes->heads, nodes->count,
                          nodes->heads[node] == layout->self ? node : -1};
}

/* ---- Rings ---- */

zcoll_ring_t zcoll_ring_of_team(const zcoll_team_t *team)
{
    const int last = team->size - 1, self = team->self;
    return (zcoll_ring_t){team->size, self, team->members[self == last ? 0 : self + 1],
                          team->members[self == 0 ? last : self - 1]};
}

int zcoll_subdiv_member(const zcoll_layout_t *layout, int offset, int place)
{
    const zcoll_team_t task = team_of_run(layout, &layout->tasks, layout->seated[place]);
    const int turned = (int)((task.self + llabs(offset)) % task.size);
    return task.members[offset >= 0 ? turned : task.size - 1 - turned];
}

zcoll_ring_t zcoll_subdiv_ring(const zcoll_layout_t *layout, int offset)
{
    const zcoll_team_t task = team_of_run(layout, &layout->tasks, layout->self);
    const int size = layout->size, turn = (int)(llabs(offset) % task.size);
    const int turned = offset >= 0 ? task.self : task.size - 1 - task.self;
    const int place =
        (int)(task.members - layout->seated) + (turned + task.size - turn) % task.size;
    return (zcoll_ring_t){size, place, zcoll_subdiv_member(layout, offset, (place + 1) % size),
                          zcoll_subdiv_member(layout, offset, (place + size - 1) % size)};
}

int zcoll_subdiv_offsets(int offsets[ZCOLL_MAX_SUBDIVS], const zcoll_layout_t *layout, size_t bytes,
                         int max_per_device)
{
    const int devices = layout->size / layout->tasks.count;
    const long long cap =
        max_per_device < 0 ? 1 : (max_per_device ? max_per_device : 2LL) * devices;
    int count = 1;
    while (count < MIN(cap, ZCOLL_MAX_SUBDIVS) &&
           bytes / ((size_t)layout->size * (size_t)count) > SUBDIV_BYTES)
        count++;
    const int stride = MAX(1, devices / count);
    for (int k = 0; k < count; k++)
        offsets[k] = k % 2 ? -k * stride : k * stride;
    return count;
}

/* ---- Trees ---- */

/* Add a team's links. `root_member` stands in for the member at the index `root`. */
static void add_links(zcoll_tree_t *tree, const zcoll_team_t *team, int root, int root_member)
{
    const int self = team->self;
    if (self != root) {
        const int parent = root == 0 ? (self - 1) / 2 : self < 2 ? root : self / 2 - 1;
        tree->parent = parent == root ? root_member : team->members[parent];
    }
    /* Any root but 0 also feeds 0 and 1, which head the two halves of the rest. */
    const int first = 2 * self + (root == 0 ? 1 : 2), candidates[] = {0, 1, first, first + 1};
    for (int i = root != 0 && self == root ? 0 : 2; i < 4; i++)
        if (candidates[i] < team->size && candidates[i] != root)
            tree->children[tree->child_count++] = team->members[candidates[i]];
}

zcoll_tree_t zcoll_tree_of_team(const zcoll_team_t *team, int root)
{
    zcoll_tree_t tree = {.parent = -1};
    add_links(&tree, team, root, team->members[root]);
    return tree;
}

zcoll_tree_t zcoll_tree_of_layout(const zcoll_layout_t *layout, int member, int root)
{
    const zcoll_runs_t *runs = layout->nodes.count > 1 ? &layout->nodes : &layout->tasks;
    const int run = runs->of_seat[layout->seat_of[member]];
    const int root_run = runs->of_seat[layout->seat_of[root]];
    const int head = run == root_run ? root : runs->heads[run];
    zcoll_tree_t tree = {.parent = -1};
    if (member == head)
        add_links(&tree, &(zcoll_team_t){runs->heads, runs->count, run}, root_run, root);
    const zcoll_team_t local = team_of_run(layout, runs, member);
    add_links(&tree, &local, layout->seat_of[head] - runs->start[run], head);
    return tree;
}
