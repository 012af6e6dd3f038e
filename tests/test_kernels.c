/* Every instruction set that this CPU has, against a scalar reference that shares no code or
 * method with the kernels. */
#include "collectives/kernels/instruction_sets.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

static const size_t widths[] = {
    [ZCOLL_F16] = 2, [ZCOLL_BF16] = 2, [ZCOLL_F32] = 4, [ZCOLL_F64] = 8, [ZCOLL_I8] = 1,
    [ZCOLL_U8] = 1,  [ZCOLL_I16] = 2,  [ZCOLL_U16] = 2, [ZCOLL_I32] = 4, [ZCOLL_U32] = 4,
    [ZCOLL_I64] = 8, [ZCOLL_U64] = 8,  [ZCOLL_BOOL] = 1};
static const zcoll_type_t half_types[] = {ZCOLL_F16, ZCOLL_BF16};

static bool is_float(zcoll_type_t type)
{
    return type <= ZCOLL_F64;
}

/* Elements travel through this file as their bits. Like the CPUs, it is little-endian. */
static uint64_t get(const void *array, zcoll_type_t type, size_t index)
{
    uint64_t bits = 0;
    memcpy(&bits, (const char *)array + index * widths[type], widths[type]);
    return bits;
}

static void put(void *array, zcoll_type_t type, size_t index, uint64_t bits)
{
    memcpy((char *)array + index * widths[type], &bits, widths[type]);
}

/* ---- The reference ---- */

typedef struct {
    int fraction_bits, bias;
} format_t;

static const format_t formats[] = {[ZCOLL_F16] = {10, 15},
                                   [ZCOLL_BF16] = {7, 127},
                                   [ZCOLL_F32] = {23, 127},
                                   [ZCOLL_F64] = {52, 1023}};

static uint64_t sign_bit(zcoll_type_t type)
{
    return 1ULL << (8 * widths[type] - 1);
}

static uint64_t infinity_bits(zcoll_type_t type)
{
    return sign_bit(type) - (1ULL << formats[type].fraction_bits);
}

static double decode(zcoll_type_t type, uint64_t bits)
{
    const format_t format = formats[type];
    const uint64_t magnitude = bits & (sign_bit(type) - 1);
    const double sign = bits & sign_bit(type) ? -1 : 1;
    if (magnitude >= infinity_bits(type))
        return magnitude == infinity_bits(type) ? sign * INFINITY : NAN;
    const uint64_t field = magnitude >> format.fraction_bits;
    const uint64_t binades = field > 0 ? field - 1 : 0; /* above the subnormals' spacing */
    const uint64_t steps = magnitude - (binades << format.fraction_bits);
    return sign * ldexp((double)steps, (int)binades + 1 - format.bias - format.fraction_bits);
}

static uint64_t encode(zcoll_type_t type, double value)
{
    const format_t format = formats[type];
    if (isnan(value))
        return infinity_bits(type) | 1ULL << (format.fraction_bits - 1);
    const uint64_t sign = signbit(value) ? sign_bit(type) : 0;
    const int lowest = 1 - format.bias;
    const int exponent = fabs(value) < ldexp(1, lowest) ? lowest : ilogb(value);
    if (exponent > format.bias)
        return sign | infinity_bits(type);
    const uint64_t steps = (uint64_t)rint(ldexp(fabs(value), format.fraction_bits - exponent));
    return sign | (((uint64_t)(exponent - lowest) << format.fraction_bits) + steps);
}

static double combine_floats(zcoll_op_t op, double a, double b)
{
    if (op == ZCOLL_SUM || op == ZCOLL_AVG)
        return a + b;
    if (op == ZCOLL_PROD)
        return a * b;
    if (isnan(a) || isnan(b))
        return NAN;
    const bool a_is_lower = a < b || (a == b && signbit(a));
    return a_is_lower == (op == ZCOLL_MIN) ? a : b;
}

/* One operation in double, then rounded to float, equals that operation in float. */
static uint64_t expected_float(const zcoll_pass_t *pass, uint64_t left, uint64_t right)
{
    if (!pass->right && !pass->divisor && pass->left_type == pass->out_type)
        return left;
    const bool single = pass->out_type != ZCOLL_F64;
    double value = decode(pass->left_type, left);
    if (pass->right)
        value = combine_floats(pass->op, value, decode(pass->right_type, right));
    if (pass->divisor)
        value = single ? (double)(float)value / (float)pass->divisor : value / pass->divisor;
    return encode(pass->out_type, single ? (float)value : value);
}

static __int128 integer_value(zcoll_type_t type, uint64_t bits)
{
    const bool is_signed =
        type == ZCOLL_I8 || type == ZCOLL_I16 || type == ZCOLL_I32 || type == ZCOLL_I64;
    const __int128 range = (__int128)sign_bit(type) * 2;
    const __int128 value = bits & (range - 1);
    return is_signed && (bits & sign_bit(type)) ? value - range : value;
}

static uint64_t combine_integers(zcoll_type_t type, zcoll_op_t op, uint64_t a, uint64_t b)
{
    switch (op) {
    case ZCOLL_PROD:
        return a * b;
    case ZCOLL_MIN:
        return integer_value(type, a) < integer_value(type, b) ? a : b;
    case ZCOLL_MAX:
        return integer_value(type, a) < integer_value(type, b) ? b : a;
    case ZCOLL_AND:
        return a & b;
    case ZCOLL_OR:
        return a | b;
    case ZCOLL_XOR:
        return a ^ b;
    default:
        return a + b;
    }
}

static uint64_t expected_element(const zcoll_pass_t *pass, size_t index)
{
    const zcoll_type_t type = pass->out_type;
    const uint64_t left = get(pass->left, pass->left_type, index);
    const uint64_t right = pass->right ? get(pass->right, pass->right_type, index) : 0;
    if (is_float(type))
        return expected_float(pass, left, right);
    if (type == ZCOLL_BOOL)
        return (pass->right ? combine_integers(type, pass->op, left != 0, right != 0) : left) != 0;
    const uint64_t bits = pass->right ? combine_integers(type, pass->op, left, right) : left;
    const uint64_t quotient = integer_value(type, bits) / (pass->divisor ? pass->divisor : 1);
    return get(&quotient, type, 0);
}

/* ---- Inputs ---- */

static unsigned short seed[3] = {1, 2, 3};

static uint64_t random_bits(void)
{
    const uint64_t high = (uint32_t)jrand48(seed);
    return high << 32 | (uint32_t)jrand48(seed);
}

static size_t random_below(size_t limit)
{
    return (size_t)nrand48(seed) % limit;
}

enum { EDGE_COUNT = 24 };

static uint64_t edge_value(zcoll_type_t type, size_t index)
{
    const uint64_t top = sign_bit(type);
    const size_t which = index / 2;
    if (!is_float(type)) {
        const uint64_t edges[EDGE_COUNT / 2] = {0,  1,   2,   3,       6,       7,
                                                16, 127, 255, top / 2, top - 2, top - 1};
        return index % 2 ? ~edges[which] : edges[which];
    }
    const uint64_t normal = 1ULL << formats[type].fraction_bits;
    const uint64_t one = encode(type, 1);
    const uint64_t infinity = infinity_bits(type);
    const uint64_t edges[EDGE_COUNT / 2] = {0,
                                            1,
                                            3,
                                            normal - 1,
                                            normal,
                                            one,
                                            one + 1,
                                            infinity - 1,
                                            infinity,
                                            infinity + 1,
                                            encode(type, NAN),
                                            top - 1};
    return index % 2 ? edges[which] | top : edges[which];
}

/* Random bits seldom give floats close enough for their sum to need rounding. */
static uint64_t random_element(zcoll_type_t type)
{
    const size_t kind = random_below(4);
    if (kind == 0)
        return edge_value(type, random_below(EDGE_COUNT));
    if (kind == 1)
        return is_float(type) ? encode(type, erand48(seed) * 64 - 32) : random_below(3);
    return random_bits();
}

/* ---- Running a pass on every instruction set ---- */

typedef enum { APART, OUT_IS_LEFT, OUT_IS_RIGHT, LAYOUTS } layout_t;

enum { MAX_COUNT = 1 << 16, AREA_SIZE = 1 << 20, MARGIN = 128, UNTOUCHED = 0xa5 };
enum { LEFT, RIGHT, OUT, AREAS };

static const zcoll_instruction_set_t *sets[ZCOLL_MAX_INSTRUCTION_SETS];
static int set_count;
static unsigned char *area_ends[AREAS]; /* each is followed by a page that faults */
static uint64_t left_input[MAX_COUNT], right_input[MAX_COUNT], expected[MAX_COUNT];

/* A buffer at any alignment. Half of them end at the guard page, which catches reads too. */
static unsigned char *place(int area, size_t size)
{
    const size_t gap = random_below(2) ? 0 : random_below(MARGIN);
    unsigned char *buffer = area_ends[area] - gap - size;
    memset(buffer - MARGIN, UNTOUCHED, MARGIN + size + gap);
    return buffer;
}

static void assert_margins_untouched(int area, const unsigned char *buffer, size_t size)
{
    unsigned char untouched[MARGIN];
    memset(untouched, UNTOUCHED, MARGIN);
    assert_memory_equal(buffer - MARGIN, untouched, MARGIN);
    assert_memory_equal(buffer + size, untouched, (size_t)(area_ends[area] - buffer) - size);
}

static void assert_output(const zcoll_pass_t *pass, const void *output, int set)
{
    if (memcmp(output, expected, pass->count * widths[pass->out_type]) == 0)
        return;
    size_t i = 0;
    while (get(output, pass->out_type, i) == get(expected, pass->out_type, i))
        i++;
    fail_msg("instruction set %d, types %d %d -> %d, op %d, divisor %d, element %zu of %zu: "
             "%#" PRIx64 " and %#" PRIx64 " gave %#" PRIx64 ", not %#" PRIx64,
             set, pass->left_type, pass->right_type, pass->out_type,
             pass->right ? (int)pass->op : -1, pass->divisor, i, pass->count,
             get(left_input, pass->left_type, i), get(right_input, pass->right_type, i),
             get(output, pass->out_type, i), get(expected, pass->out_type, i));
}

static void check_on(int set, zcoll_pass_t pass, layout_t layout)
{
    const size_t out_size = pass.count * widths[pass.out_type];
    const size_t sizes[AREAS] = {pass.count * widths[pass.left_type],
                                 pass.count * widths[pass.right_type], out_size};
    unsigned char *buffers[AREAS];
    for (int area = 0; area < AREAS; area++)
        buffers[area] = place(area, sizes[area]);
    memcpy(buffers[LEFT], left_input, sizes[LEFT]);
    memcpy(buffers[RIGHT], right_input, sizes[RIGHT]);

    pass.left = buffers[LEFT];
    pass.right = pass.right ? buffers[RIGHT] : NULL;
    pass.out = buffers[OUT];
    const int shared = layout == OUT_IS_LEFT ? LEFT : RIGHT;
    if (layout != APART && sizes[shared] == out_size)
        pass.out = buffers[shared];
    pass.streams = random_below(2);

    sets[set]->run(&pass);

    assert_output(&pass, pass.out, set);
    for (int area = LEFT; area <= RIGHT; area++)
        if (buffers[area] != pass.out)
            assert_true(
                !memcmp(buffers[area], area == LEFT ? left_input : right_input, sizes[area]));
    for (int area = 0; area < AREAS; area++)
        assert_margins_untouched(area, buffers[area], sizes[area]);
}

/* The pass takes left_input, and right_input unless `right` is NULL. */
static void check(zcoll_pass_t pass)
{
    for (size_t i = 0; i < pass.count; i++)
        put(expected, pass.out_type, i, expected_element(&pass, i));
    for (int set = 0; set < set_count; set++)
        check_on(set, pass, (layout_t)random_below(LAYOUTS));
}

static zcoll_pass_t make_pass(zcoll_type_t left, zcoll_type_t right, zcoll_type_t out)
{
    return (zcoll_pass_t){.left = left_input,
                          .right = right_input,
                          .left_type = left,
                          .right_type = right,
                          .out_type = out};
}

static void for_each_op(zcoll_pass_t pass, void (*visit)(zcoll_pass_t))
{
    const zcoll_op_t last = is_float(pass.out_type) ? ZCOLL_AVG : ZCOLL_XOR;
    for (pass.op = ZCOLL_SUM; pass.op <= last; pass.op++)
        if (pass.op != ZCOLL_AVG || pass.out_type != ZCOLL_BOOL)
            visit(pass);
    pass.op = ZCOLL_SUM;
    pass.right = NULL;
    visit(pass);
}

static void for_each_kind_of_pass(void (*visit)(zcoll_pass_t))
{
    for (zcoll_type_t type = ZCOLL_F16; type <= ZCOLL_BOOL; type++)
        for_each_op(make_pass(type, type, type), visit);
    for (size_t h = 0; h < LENGTH(half_types); h++) {
        const zcoll_type_t types[] = {ZCOLL_F32, half_types[h]};
        for (int mix = 1; mix < 7; mix++)
            for_each_op(make_pass(types[mix & 1], types[mix >> 1 & 1], types[mix >> 2]), visit);
    }
}

/* ---- Tests ---- */

static const int divisors[] = {1, 2, 3, 7, 49, 200, 257, ZCOLL_MAX_RANKS, 65537, INT_MAX};

static void check_random_inputs(zcoll_pass_t pass)
{
    /* Every tail of the widest vector, alone and after whole vectors. */
    for (pass.count = 0; pass.count <= 2 * 64 + 2; pass.count++) {
        const bool divide = pass.out_type != ZCOLL_BOOL && random_below(3) == 0;
        pass.divisor = divide ? divisors[random_below(LENGTH(divisors))] : 0;
        for (size_t i = 0; i < pass.count; i++) {
            put(left_input, pass.left_type, i, random_element(pass.left_type));
            put(right_input, pass.right_type, i, random_element(pass.right_type));
        }
        check(pass);
    }
}

static void random_inputs_of_every_length_match_the_reference(void **state)
{
    (void)state;
    for_each_kind_of_pass(check_random_inputs);
}

static void check_edge_pairs(zcoll_pass_t pass)
{
    pass.count = (size_t)EDGE_COUNT * EDGE_COUNT;
    for (size_t i = 0; i < pass.count; i++) {
        put(left_input, pass.left_type, i, edge_value(pass.left_type, i / EDGE_COUNT));
        put(right_input, pass.right_type, i, edge_value(pass.right_type, i % EDGE_COUNT));
    }
    check(pass);
    for (size_t d = 0; pass.op == ZCOLL_AVG && d < LENGTH(divisors); d++) {
        pass.divisor = divisors[d];
        check(pass);
    }
}

static void every_pair_of_edge_values_matches_the_reference(void **state)
{
    (void)state;
    for_each_kind_of_pass(check_edge_pairs);
}

static void check_every_left_value(zcoll_pass_t pass)
{
    pass.count = MAX_COUNT;
    pass.divisor = pass.op == ZCOLL_AVG ? 3 : 0;
    for (size_t i = 0; i < pass.count; i++) {
        put(left_input, pass.left_type, i, i);
        put(right_input, pass.right_type, i, random_element(pass.right_type));
    }
    check(pass);
}

static void every_16_bit_float_matches_the_reference(void **state)
{
    (void)state;
    for (size_t h = 0; h < LENGTH(half_types); h++) {
        const zcoll_type_t type = half_types[h];
        for_each_op(make_pass(type, type, type), check_every_left_value);
        for_each_op(make_pass(type, ZCOLL_F32, ZCOLL_F32), check_every_left_value);
    }
}

static void narrowing_rounds_right_around_every_tie(void **state)
{
    (void)state;
    for (size_t h = 0; h < LENGTH(half_types); h++) {
        const zcoll_type_t type = half_types[h];
        zcoll_pass_t pass = make_pass(ZCOLL_F32, ZCOLL_F32, type);
        pass.right = NULL;
        pass.count = MAX_COUNT;
        for (int nudge = -1; nudge <= 1; nudge++) {
            for (size_t i = 0; i < pass.count; i++) {
                /* An even value and the next odd one are as far apart as all in their binade. */
                const double spacing = decode(type, i | 1) - decode(type, i & ~(size_t)1);
                const uint64_t tie = encode(ZCOLL_F32, decode(type, i) + spacing / 2);
                put(left_input, ZCOLL_F32, i, tie + nudge);
            }
            check(pass);
        }
    }
}

static void a_streaming_copy_of_any_size_and_alignment_is_exact(void **state)
{
    (void)state;
    for (size_t size = 0; size < 5000; size += 1 + size / 300 * 97) {
        for (int set = 0; set < set_count; set++) {
            unsigned char *from = place(LEFT, size), *out = place(OUT, size);
            for (size_t i = 0; i < size; i++)
                from[i] = (unsigned char)random_bits();
            sets[set]->stream(out, from, size);
            assert_true(memcmp(out, from, size) == 0);
            assert_margins_untouched(OUT, out, size);
        }
    }
}

/* Worked out on paper, so that the kernels and the reference cannot share a misreading. */
static void known_answers_come_from_the_chosen_instruction_set(void **state)
{
    (void)state;
    static const struct {
        zcoll_type_t type;
        zcoll_op_t op;
        int divisor;
        uint64_t left, right, answer;
    } cases[] = {
        {ZCOLL_F16, ZCOLL_AVG, 2, 0x7b53, 0x7b53, 0x7b53},  /* 60000 does not overflow */
        {ZCOLL_F16, ZCOLL_AVG, 2, 0x0001, 0x0001, 0x0001},  /* 2^-24 does not vanish */
        {ZCOLL_F16, ZCOLL_SUM, 0, 0x7bff, 0x4c00, 0x7c00},  /* 65504 + 16 is infinite */
        {ZCOLL_BF16, ZCOLL_SUM, 0, 0x4380, 0x3f80, 0x4380}, /* 256 + 1 ties down */
        {ZCOLL_BF16, ZCOLL_SUM, 0, 0x4381, 0x3f80, 0x4382}, /* 258 + 1 ties up */
        {ZCOLL_F32, ZCOLL_MIN, 0, 0x00000000, 0x80000000, 0x80000000},
        {ZCOLL_F32, ZCOLL_MAX, 0, 0x80000000, 0x00000000, 0x00000000},
        {ZCOLL_F32, ZCOLL_MAX, 0, 0x7f800000, 0xff800001, 0x7fc00000},
        {ZCOLL_F32, ZCOLL_SUM, 0, 0x7f800000, 0xff800000, 0x7fc00000},
        {ZCOLL_I8, ZCOLL_SUM, 0, 0x7f, 0x01, 0x80},
        {ZCOLL_I8, ZCOLL_AVG, 2, 0xfc, 0xfd, 0xfd},   /* -7 / 2 is -3 */
        {ZCOLL_U8, ZCOLL_AVG, 257, 0xfe, 0x01, 0x00}, /* the divisor does not wrap */
        {ZCOLL_U64, ZCOLL_MAX, 0, UINT64_MAX, 1, UINT64_MAX},
        {ZCOLL_BOOL, ZCOLL_SUM, 0, 1, 1, 1},
        {ZCOLL_BOOL, ZCOLL_AND, 0, 2, 4, 1},
        {ZCOLL_BOOL, ZCOLL_XOR, 0, 2, 4, 0},
    };
    for (size_t c = 0; c < LENGTH(cases); c++) {
        uint64_t answer = 0;
        zcoll_pass_t pass = make_pass(cases[c].type, cases[c].type, cases[c].type);
        pass.left = &cases[c].left;
        pass.right = &cases[c].right;
        pass.out = &answer;
        pass.count = 1;
        pass.op = cases[c].op;
        pass.divisor = cases[c].divisor;
        zcoll_kernel_run(&pass);
        assert_int_equal(answer, cases[c].answer);
    }
}

static int set_up(void **state)
{
    (void)state;
    set_count = zcoll_usable_instruction_sets(sets);
    print_message("instruction sets on this CPU: %d\n", set_count);
    for (int area = 0; area < AREAS; area++) {
        unsigned char *memory =
            mmap(NULL, AREA_SIZE + getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED || mprotect(memory, AREA_SIZE, PROT_READ | PROT_WRITE) != 0)
            return -1;
        area_ends[area] = memory + AREA_SIZE;
    }
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(known_answers_come_from_the_chosen_instruction_set),
        cmocka_unit_test(random_inputs_of_every_length_match_the_reference),
        cmocka_unit_test(every_pair_of_edge_values_matches_the_reference),
        cmocka_unit_test(every_16_bit_float_matches_the_reference),
        cmocka_unit_test(narrowing_rounds_right_around_every_tie),
        cmocka_unit_test(a_streaming_copy_of_any_size_and_alignment_is_exact),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
