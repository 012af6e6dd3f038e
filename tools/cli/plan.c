#include "arguments.h"
#include "commands.h"

#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <zcoll.h>

static const char help[] =
    "Usage: zcoll plan [--tasks T] --devices D[,D]... [OPTION]...\n"
    "Print the rings of an all-reduce and the trees of a broadcast, without running anything.\n"
    "A task is a process, and each of its devices is a rank.\n"
    "\n"
    "  -t, --tasks T          how many tasks (default: one for each value of --devices)\n"
    "  -d, --devices LIST     devices in each task, or one number for all (default 1)\n"
    "  -b, --bytes SIZE       size of the all-reduce, which sets the number of rings (default 1M)\n"
    "  -r, --root RANK        source of the broadcast (default 0)\n"
    "      --offsets LIST     one ring for each offset; a negative one runs backwards\n"
    "      --max-subdivs M    most rings for each device of a task (default 2; -1: one ring)\n"
    "      --json             print JSON\n"
    "      --dot              print a graph for Graphviz\n"
    "\n"
    "Examples:\n"
    "  zcoll plan --tasks 3 --devices 8 --bytes 256M\n"
    "  zcoll plan --devices 4,4,2 --offsets 0,-1 --root 5 --dot | dot -Tsvg >plan.svg\n";

typedef struct request request_t;
struct request {
    int task_count;
    int devices[ZCOLL_MAX_RANKS];
    size_t bytes;
    int root;
    int offsets[ZCOLL_MAX_SUBDIVS];
    zcoll_options_t options;
    void (*print)(const request_t *request, const zcoll_plan_t *plan);
};

static const int *ring_of(const zcoll_plan_t *plan, int ring)
{
    return plan->rings + (ptrdiff_t)ring * plan->size;
}

static const char *plural(int count)
{
    return count == 1 ? "" : "s";
}

static void print_tree(const request_t *request, const zcoll_plan_t *plan, int tree)
{
    bool titled = false;
    for (int parent = 0; parent < plan->size; parent++) {
        int children = 0;
        for (int rank = 0; rank < plan->size; rank++) {
            if (plan->parents[rank] != parent || plan->trees[rank] != tree)
                continue;
            if (!titled && tree > 0)
                printf("  tree %d, within task %d:\n", tree, tree - 1);
            else if (!titled)
                printf("  tree 0%s:\n", request->task_count > 1 ? ", between tasks" : "");
            titled = true;
            if (children++ == 0)
                printf("    %d ->", parent);
            printf(" %d", rank);
        }
        if (children > 0)
            putchar('\n');
    }
}

static void print_text(const request_t *request, const zcoll_plan_t *plan)
{
    printf("%d rank%s in %d task%s\n", plan->size, plural(plan->size), request->task_count,
           plural(request->task_count));
    printf("\nAll-reduce of %zu bytes:\n", request->bytes);
    for (int ring = 0; ring < plan->ring_count; ring++) {
        printf("  ring %d, offset %d:", ring, plan->offsets[ring]);
        for (int position = 0; position < plan->size; position++)
            printf(" %d", ring_of(plan, ring)[position]);
        putchar('\n');
    }
    printf("\nBroadcast from rank %d:\n", request->root);
    for (int tree = 0; tree <= request->task_count; tree++)
        print_tree(request, plan, tree);
}

static json_t *json_ints(const int *values, int count)
{
    json_t *array = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(array, json_integer(values[i]));
    return array;
}

static void print_json(const request_t *request, const zcoll_plan_t *plan)
{
    json_t *rings = json_array();
    for (int ring = 0; ring < plan->ring_count; ring++)
        json_array_append_new(rings, json_pack("{si so}", "offset", plan->offsets[ring], "ranks",
                                               json_ints(ring_of(plan, ring), plan->size)));
    json_t *links = json_array();
    for (int rank = 0; rank < plan->size; rank++)
        if (plan->parents[rank] >= 0)
            json_array_append_new(links, json_pack("{si si si}", "from", plan->parents[rank], "to",
                                                   rank, "tree", plan->trees[rank]));

    json_t *document = json_object();
    json_object_set_new(document, "size", json_integer(plan->size));
    json_object_set_new(document, "devices", json_ints(request->devices, request->task_count));
    json_object_set_new(document, "bytes", json_integer((json_int_t)request->bytes));
    json_object_set_new(document, "root", json_integer(request->root));
    json_object_set_new(document, "rings", rings);
    json_object_set_new(document, "broadcast", links);
    json_dumpf(document, stdout, 0);
    putchar('\n');
    json_decref(document);
}

/* Every ring, and the broadcast, is a picture of its own, with the ranks boxed by task. */
static void print_dot_nodes(const request_t *request, const char *picture)
{
    for (int task = 0, rank = 0; task < request->task_count; task++) {
        printf("    subgraph cluster_%s_task%d {\n      label=\"task %d\";\n", picture, task, task);
        for (int device = 0; device < request->devices[task]; device++, rank++)
            printf("      %s_%d [label=%d];\n", picture, rank, rank);
        puts("    }");
    }
}

static void print_dot(const request_t *request, const zcoll_plan_t *plan)
{
    puts("digraph plan {\n  node [shape=circle];");
    for (int ring = 0; ring < plan->ring_count; ring++) {
        const int *ranks = ring_of(plan, ring);
        char name[16];
        snprintf(name, sizeof name, "ring%d", ring);
        printf("  subgraph cluster_%s {\n    label=\"ring %d, offset %d\";\n", name, ring,
               plan->offsets[ring]);
        print_dot_nodes(request, name);
        for (int i = 0; plan->size > 1 && i < plan->size; i++)
            printf("    %s_%d -> %s_%d;\n", name, ranks[i], name, ranks[(i + 1) % plan->size]);
        puts("  }");
    }
    printf("  subgraph cluster_tree {\n    label=\"broadcast from rank %d\";\n", request->root);
    print_dot_nodes(request, "tree");
    for (int rank = 0; rank < plan->size; rank++)
        if (plan->parents[rank] >= 0)
            printf("    tree_%d -> tree_%d;\n", plan->parents[rank], rank);
    puts("  }\n}");
}

/* Either of --tasks and --devices may stand for the other. */
static void complete_layout(request_t *request, int listed)
{
    if (listed == 0 && request->task_count == 0)
        fail_usage("no layout: give --devices, --tasks or both");
    if (request->task_count == 0)
        request->task_count = listed;
    if (listed > 1 && listed != request->task_count)
        fail_usage("--tasks is %d, but --devices lists %d", request->task_count, listed);
    for (int task = listed; task < request->task_count; task++)
        request->devices[task] = listed ? request->devices[0] : 1;
}

static void parse_request(int argc, char **argv, request_t *request)
{
    enum { OFFSETS = 256, MAX_SUBDIVS, JSON, DOT };
    static const struct option options[] = {
        {"tasks", required_argument, NULL, 't'},
        {"devices", required_argument, NULL, 'd'},
        {"bytes", required_argument, NULL, 'b'},
        {"root", required_argument, NULL, 'r'},
        {"offsets", required_argument, NULL, OFFSETS},
        {"max-subdivs", required_argument, NULL, MAX_SUBDIVS},
        {"json", no_argument, NULL, JSON},
        {"dot", no_argument, NULL, DOT},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    int listed = 0;
    for (int option; (option = next_option(argc, argv, "t:d:b:r:h", options, help)) != -1;) {
        switch (option) {
        case 't':
            request->task_count = parse_int("--tasks", optarg, 1, ZCOLL_MAX_RANKS);
            break;
        case 'd':
            listed = parse_ints("--devices", optarg, 1, ZCOLL_MAX_RANKS, request->devices,
                                ZCOLL_MAX_RANKS);
            break;
        case 'b':
            request->bytes = parse_bytes("--bytes", optarg);
            break;
        case 'r':
            request->root = parse_int("--root", optarg, 0, ZCOLL_MAX_RANKS - 1);
            break;
        case OFFSETS:
            request->options.subdiv_offsets = request->offsets;
            request->options.subdiv_count = parse_ints("--offsets", optarg, -INT_MAX, INT_MAX,
                                                       request->offsets, ZCOLL_MAX_SUBDIVS);
            break;
        case MAX_SUBDIVS:
            request->options.max_subdivs_per_device =
                parse_int("--max-subdivs", optarg, -1, INT_MAX);
            break;
        default:
            request->print = option == JSON ? print_json : print_dot;
        }
    }
    refuse_operands(argc, argv);
    complete_layout(request, listed);
}

int plan_command(int argc, char **argv)
{
    request_t request = {.bytes = 1 << 20, .print = print_text};
    parse_request(argc, argv, &request);

    zcoll_plan_t *plan;
    const zcoll_status_t status = zcoll_plan_new(&plan, request.devices, request.task_count,
                                                 request.bytes, request.root, &request.options);
    if (status == ZCOLL_EINVAL)
        fail_usage("%s", zcoll_last_error());
    if (status != ZCOLL_OK)
        fail("%s", zcoll_last_error());
    request.print(&request, plan);
    zcoll_plan_destroy(&plan);
    return EXIT_SUCCESS;
}
