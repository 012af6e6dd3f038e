/* The long chaos run: the faults are shared between the three links and a mix of them. Needs root.
 *
 *     slow_chaos [FAULTS [SEED [auto|shm|tcp|zmq]]]      by default 1000 and 1
 */
#include "tests/support/chaos.h"

#include "support/basics.h"

#include <err.h>

static chaos_plan_t plan = {.peer_timeout = 0.3, .min_size = 2};

static void chaos(void **state)
{
    chaos_run(state, &plan);
}

int main(int argc, char **argv)
{
    static const char *const links[] = {"auto", "shm", "tcp", "zmq"};
    const long faults = argc > 1 ? strtol(argv[1], NULL, 10) : 1000;
    plan.seed = argc > 2 ? (unsigned)strtoul(argv[2], NULL, 10) : 1;
    plan.faults = (int)zcoll_divide_up((size_t)faults, argc > 3 ? 1 : ZCOLL_COUNT(links));
    int runs = 0, failures = 0;
    for (size_t link = 0; faults > 0 && link < ZCOLL_COUNT(links); link++) {
        if (argc > 3 && strcmp(argv[3], links[link]) != 0)
            continue;
        struct CMUnitTest tests[] = {network_test(chaos)};
        tests->name = links[link];
        plan.link = (zcoll_link_kind_t)link;
        failures += cmocka_run_group_tests(tests, NULL, NULL);
        runs++;
    }
    if (runs == 0)
        errx(2, "usage: slow_chaos [FAULTS [SEED [auto|shm|tcp|zmq]]]");
    return failures;
}
