#include "tests/support/regrouping.h"

#include <sched.h>

void regroup_to(rank_t *self, int rank, int size)
{
    const int before = zcoll_generation(self->device);
    expect_ok(zcoll_regroup(self->device, NULL));
    self->world = zcoll_world(self->device);
    expect(zcoll_generation(self->device) > before);
    expect(zcoll_size(self->world) == size && zcoll_rank(self->world) == rank);
    expect_set_works(self->world);
}

void commit_step(rank_t *self, uint64_t step, size_t size)
{
    char *bytes = malloc(size);
    memset(bytes, (int)step, size);
    const zcoll_buffer_t buffers[] = {{&step, sizeof step}, {NULL, 0}, {bytes, size}};
    expect_ok(zcoll_commit(self->device, buffers, 3, step));
    free(bytes);
}

void expect_step(rank_t *self, uint64_t expected, size_t size)
{
    char *bytes = calloc(size, 1);
    uint64_t inner = 0, step;
    zcoll_buffer_t buffers[] = {{&inner, sizeof inner}, {NULL, 0}, {bytes, size - 1}};
    expect_error(zcoll_restore(self->device, buffers, 3, &step), ZCOLL_EINVAL, "buffer 2 ");
    expect_error(zcoll_restore(self->device, buffers, 2, &step), ZCOLL_EINVAL, "3 buffers, not 2");
    expect(inner == 0);
    buffers[2].size = size;
    expect_ok(zcoll_restore(self->device, buffers, 3, &step));
    expect(step == expected && inner == expected && zcoll_snapshot(self->device)->step == step);
    for (size_t i = 0; i < size; i++)
        expect(bytes[i] == (char)expected);
    free(bytes);
}

void wait_for_a_failure(rank_t *self, const char *phrase)
{
    char never;
    expect_error(zcoll_recv(self->world, &never, 1, ZCOLL_U8, ZCOLL_ANY_RANK, 0, NULL, NULL),
                 ZCOLL_EPEER, phrase);
}

zcoll_broker_t *start_broker_again(const rank_t *self)
{
    zcoll_broker_t *broker;
    /* The port is free only once the killed process is quite gone. */
    while (zcoll_broker_new(&broker, self->config.broker, self->config.token) != ZCOLL_OK)
        sched_yield();
    return broker;
}
