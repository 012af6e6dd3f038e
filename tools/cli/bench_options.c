#include "bench_options.h"

#include "arguments.h"

#include <limits.h>
#include <string.h>

enum { DEFAULT_TENSORS = 16, MAX_TENSORS = 1 << 20, MAX_NAMES = 32 };

static const char help[] =
    "Usage: zcoll bench [OPTION]...\n"
    "Time collectives, and count the elements that they get wrong.\n"
    "\n"
    "Ranks:\n"
    "  -n, --ranks N          start N ranks on this host (default 2)\n"
    "      --join             be one rank of the job that the environment describes\n"
    "                         (the default under a launcher)\n"
    "Work (a LIST has commas, or is 'all'):\n"
    "  -c, --collective LIST  allreduce (default), reduce, broadcast, barrier, allgather[v],\n"
    "                         allgather_discover, reduce_scatter[v], gather[v], scatter[v],\n"
    "                         alltoall[v], sendrecv, allreduce_grouped, broadcast_grouped\n"
    "  -t, --type LIST        float32 (default), float16, bfloat16, float64, [u]int8, [u]int16,\n"
    "                         [u]int32, [u]int64, bool\n"
    "  -o, --op LIST          sum (default), prod, min, max, avg, and, or, xor\n"
    "  -s, --sizes SIZES      bytes in the larger buffer: sizes and ranges FROM:TO[:FACTOR],\n"
    "                         with commas, and K, M or G (default 8:64M, doubling)\n"
    "  -r, --root RANK        (default 0)\n"
    "      --tensors K        split each size into K tensors of one grouped call\n"
    "      --in-place         use one buffer for input and output\n"
    "      --async            start each call with a request, then wait for it\n"
    "      --fresh            write the input before each call, as training does\n"
    "      --alloc            take the buffers from zcoll_alloc(), not malloc()\n"
    "      --device DEVICE    where the buffers are: cpu (default) or cuda\n"
    "      --seed N           choose other values; all ranks need the same\n"
    "Library:\n"
    "      --link LINK        auto, shm, tcp or zmq (default: ZCOLL_LINK)\n"
    "      --hint HINT        auto (default), ring or nccl\n"
    "      --reproducible     reduce in rank order\n"
    "      --bf16-wire        all-reduce float32 with bfloat16 between hosts\n"
    "      --timeout S        deadline of each call (default: none)\n"
    "Timing:\n"
    "      --time S           about how long to time each size (default 0.1)\n"
    "      --rounds R         report the median of R rounds (default 5)\n"
    "      --iterations I     calls in a round (default: as many as fit the time)\n"
    "      --json             print JSON in place of the table\n"
    "      --serve SOCKET     take the work and its timing from tools/compare\n"
    "\n"
    "Examples:\n"
    "  zcoll bench -n 4 --sizes 1K:16M:4\n"
    "  zcoll bench -c all -t bfloat16 -s 4K,1M --in-place --json\n";

static unsigned parse_set(const char *option, const char *text, const char *const *names, int count)
{
    const char *choices[MAX_NAMES];
    memcpy(choices, names, (size_t)count * sizeof *names);
    choices[count] = "all";

    unsigned set = 0;
    for (char *rest = strdupa(text); rest;) {
        const int choice = parse_choice(option, strsep(&rest, ","), choices, count + 1);
        set |= choice == count ? (1U << count) - 1 : 1U << choice;
    }
    return set;
}

static unsigned parse_collectives(const char *text)
{
    const char *names[COLLECTIVE_COUNT];
    for (int i = 0; i < COLLECTIVE_COUNT; i++)
        names[i] = collective_infos[i].name;
    return parse_set("--collective", text, names, COLLECTIVE_COUNT);
}

static unsigned parse_types(const char *text)
{
    const char *names[TYPE_COUNT];
    for (int i = 0; i < TYPE_COUNT; i++)
        names[i] = type_infos[i].name;
    return parse_set("--type", text, names, TYPE_COUNT);
}

static void add_range(bench_options_t *options, const char *text)
{
    char *rest = strdupa(text);
    const size_t from = parse_bytes("--sizes", strsep(&rest, ":"));
    const size_t to = rest ? parse_bytes("--sizes", strsep(&rest, ":")) : from;
    const size_t factor = rest ? (size_t)parse_int("--sizes: factor", rest, 2, INT_MAX) : 2;
    if (to < from)
        fail_usage("--sizes: the range '%s' runs backwards", text);

    for (size_t size = from;; size = size ? size * factor : 1) {
        if (options->size_count == MAX_SIZES)
            fail_usage("--sizes: more than %d sizes", MAX_SIZES);
        options->sizes[options->size_count++] = size;
        if (size == to || size > to / factor)
            return;
    }
}

static void parse_sizes(bench_options_t *options, const char *text)
{
    options->size_count = 0;
    for (char *rest = strdupa(text); rest;)
        add_range(options, strsep(&rest, ","));
}

/* --tensors turns the chosen collectives into their grouped forms, unless some are named. */
static void apply_tensors(bench_options_t *options)
{
    static const collective_t forms[][2] = {{ALLREDUCE, ALLREDUCE_GROUPED},
                                            {BROADCAST, BROADCAST_GROUPED}};
    const unsigned grouped = 1U << ALLREDUCE_GROUPED | 1U << BROADCAST_GROUPED;
    if (options->collectives & grouped)
        return;
    for (int i = 0; i < COUNT_OF(forms); i++)
        if (is_chosen(options->collectives, forms[i][0]))
            options->collectives ^= 1U << forms[i][0] | 1U << forms[i][1];
    if (!(options->collectives & grouped))
        fail_usage("--tensors needs allreduce or broadcast");
}

static void check_some_op_applies(const bench_options_t *options)
{
    for (int type = 0; type < TYPE_COUNT; type++)
        for (int op = 0; op < OP_COUNT; op++)
            if (is_chosen(options->types, type) && is_chosen(options->ops, op) &&
                op_applies(op, type))
                return;
    fail_usage("--op %s does not apply to %s", op_names[__builtin_ctz(options->ops)],
               type_infos[__builtin_ctz(options->types)].name);
}

enum {
    JOIN = 256,
    TENSORS,
    IN_PLACE,
    ASYNC,
    FRESH,
    ALLOC,
    DEVICE,
    SEED,
    LINK,
    HINT,
    REPRODUCIBLE,
    BF16_WIRE,
    TIMEOUT,
    TIME,
    ROUNDS,
    ITERATIONS,
    JSON,
    SERVE,
};

static const struct option long_options[] = {
    {"ranks", required_argument, NULL, 'n'},
    {"join", no_argument, NULL, JOIN},
    {"collective", required_argument, NULL, 'c'},
    {"type", required_argument, NULL, 't'},
    {"op", required_argument, NULL, 'o'},
    {"sizes", required_argument, NULL, 's'},
    {"root", required_argument, NULL, 'r'},
    {"tensors", required_argument, NULL, TENSORS},
    {"in-place", no_argument, NULL, IN_PLACE},
    {"async", no_argument, NULL, ASYNC},
    {"fresh", no_argument, NULL, FRESH},
    {"alloc", no_argument, NULL, ALLOC},
    {"device", required_argument, NULL, DEVICE},
    {"seed", required_argument, NULL, SEED},
    {"link", required_argument, NULL, LINK},
    {"hint", required_argument, NULL, HINT},
    {"reproducible", no_argument, NULL, REPRODUCIBLE},
    {"bf16-wire", no_argument, NULL, BF16_WIRE},
    {"timeout", required_argument, NULL, TIMEOUT},
    {"time", required_argument, NULL, TIME},
    {"rounds", required_argument, NULL, ROUNDS},
    {"iterations", required_argument, NULL, ITERATIONS},
    {"json", no_argument, NULL, JSON},
    {"serve", required_argument, NULL, SERVE},
    {"help", no_argument, NULL, 'h'},
    {0},
};

static void take_option(bench_options_t *options, int option, const char *value)
{
    switch (option) {
    case 'n':
        options->ranks = parse_int("-n", value, 1, ZCOLL_MAX_RANKS);
        break;
    case JOIN:
        options->join = true;
        break;
    case 'c':
        options->collectives = parse_collectives(value);
        break;
    case 't':
        options->types = parse_types(value);
        break;
    case 'o':
        options->ops = parse_set("--op", value, op_names, OP_COUNT);
        break;
    case 's':
        parse_sizes(options, value);
        break;
    case 'r':
        options->root = parse_int("--root", value, 0, ZCOLL_MAX_RANKS - 1);
        break;
    case TENSORS:
        options->tensors = parse_int("--tensors", value, 1, MAX_TENSORS);
        break;
    case IN_PLACE:
        options->in_place = true;
        break;
    case ASYNC:
        options->async = true;
        break;
    case FRESH:
        options->fresh = true;
        break;
    case ALLOC:
        options->alloc = true;
        break;
    case SERVE:
        options->serve = value;
        break;
    case DEVICE:
        options->cuda = parse_choice("--device", value, (const char *[]){"cpu", "cuda"}, 2);
        break;
    case SEED:
        options->seed = parse_int("--seed", value, 0, INT_MAX);
        break;
    case LINK:
        options->link = parse_choice("--link", value, link_names, COUNT_OF(link_names));
        break;
    case HINT:
        options->call.hint = parse_choice("--hint", value, hint_names, COUNT_OF(hint_names));
        break;
    case REPRODUCIBLE:
        options->call.reproducible = true;
        break;
    case BF16_WIRE:
        options->call.bf16_wire = true;
        break;
    case TIMEOUT:
        options->call.timeout = parse_seconds("--timeout", value);
        break;
    case TIME:
        options->seconds = parse_seconds("--time", value);
        break;
    case ROUNDS:
        options->rounds = parse_int("--rounds", value, 1, MAX_ROUNDS);
        break;
    case ITERATIONS:
        options->iterations = parse_int("--iterations", value, 1, INT_MAX);
        break;
    default:
        options->json = true;
    }
}

void bench_options_parse(bench_options_t *options, int argc, char **argv)
{
    *options = (bench_options_t){
        .collectives = 1U << ALLREDUCE,
        .types = 1U << ZCOLL_F32,
        .ops = 1U << ZCOLL_SUM,
        .link = -1,
        .seconds = 0.1,
        .rounds = 5,
    };
    parse_sizes(options, "8:64M");
    for (int option; (option = next_option(argc, argv, "n:c:t:o:s:r:h", long_options, help)) != -1;)
        take_option(options, option, optarg);
    refuse_operands(argc, argv);

    if (options->tensors > 0)
        apply_tensors(options);
    else
        options->tensors = DEFAULT_TENSORS;
    check_some_op_applies(options);
    if (options->cuda && options->alloc)
        fail_usage("--alloc gives memory on the host, so it does not go with --device cuda");
    if (options->call.bf16_wire &&
        !(is_chosen(options->types, ZCOLL_F32) &&
          options->collectives & (1U << ALLREDUCE | 1U << ALLREDUCE_GROUPED)))
        fail_usage("--bf16-wire needs an allreduce of float32");
}

void bench_options_check_root(const bench_options_t *options, int size)
{
    if (options->root >= size)
        fail_usage("--root %d is not one of the %d ranks", options->root, size);
}
