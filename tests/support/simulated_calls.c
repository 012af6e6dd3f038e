/* Judging the calls of a simulation. */
#include "tests/support/job.h"
#include "tests/support/simulator.h"

#include <inttypes.h>

uint64_t seeds(uint64_t usual)
{
    const char *factor = getenv("ZCOLL_TEST_SEED_FACTOR");
    return usual * (factor ? strtoull(factor, NULL, 10) : 1);
}

void assert_right(simulated_call_t *call, uint64_t seed)
{
    const char *fault = !call->outcome.done          ? "it hangs"
                        : call->outcome.cause.status ? call->outcome.cause.text
                                                     : trial_check(&call->trial);
    if (fault)
        fail_msg("simulation %" PRIu64 ", %s: %s", seed,
                 zcoll_traits[call->trial.spec.collective].name, fault);
    trial_free(&call->trial);
}

void assert_failed(simulated_call_t *call, zcoll_status_t status, const char *phrase, uint64_t seed)
{
    const zcoll_cause_t *cause = &call->outcome.cause;
    if (!call->outcome.done || cause->status != status || !strstr(cause->text, phrase))
        fail_msg("simulation %" PRIu64 ", rank %d: wanted \"%s\", got %s \"%s\"", seed,
                 call->trial.members.self, phrase,
                 call->outcome.done ? zcoll_status_name(cause->status) : "a hang", cause->text);
    trial_free(&call->trial);
}
