/* A short chaos run on each link; slow_chaos.c is the long one. */
#include "tests/support/chaos.h"
#include "tests/support/chaos_ledger.h"

#include <stdlib.h>

/* Links must be set up within this too, and a sanitizer slows the TLS handshakes. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
static const double PEER_TIMEOUT = 0.7;
#else
static const double PEER_TIMEOUT = 0.25;
#endif

static void run_briefly(void **state, zcoll_link_kind_t link, unsigned seed)
{
    chaos_run(state, &(chaos_plan_t){link, seed, .faults = 6, PEER_TIMEOUT, .min_size = 3});
}

static void chaos_on_shm(void **state)
{
    run_briefly(state, ZCOLL_LINK_SHM, 1);
}

static void chaos_on_tcp(void **state)
{
    run_briefly(state, ZCOLL_LINK_TCP, 3);
}

static void chaos_on_zmq(void **state)
{
    run_briefly(state, ZCOLL_LINK_ZMQ, 5);
}

static void the_ledger_shows_lost_steps_and_a_second_job(void **state)
{
    static const struct {
        long old_last, new_first;
        bool flawed;
    } cases[] = {{10, 10, false}, {10, 9, false}, {10, 8, true}, {10, 11, true}, {50, 10, true}};
    chaos_ledger_t *ledger = *state = calloc(1, sizeof *ledger);
    ledger->newest_generation = 2;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        ledger->generations[0].last_step = cases[i].old_last + 1;
        ledger->generations[2].first_step = cases[i].new_first + 1;
        assert_int_equal(chaos_ledger_flaw(ledger) != NULL, cases[i].flawed);
    }
    free(ledger);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_ledger_shows_lost_steps_and_a_second_job),
        network_test(chaos_on_shm),
        network_test(chaos_on_tcp),
        network_test(chaos_on_zmq),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
