#include "tests/support/simulated_device.h"

#include "collectives/memory/shared.h"
#include "tests/support/job.h"

simulated_device_t simulated_device;

/* Beyond every real address, and every byte that an architecture ignores. */
static const uintptr_t DEVICE_BIT = (uintptr_t)1 << 54;

typedef struct work {
    struct work *prev, *next;
    enum { COPY, FOLD, MARK } kind;
    zcoll_fold_t job; /* a copy has one input, and counts bytes */
} work_t;

typedef struct pinned {
    struct pinned *next;
    _Alignas(64) char bytes[];
} pinned_t;

typedef struct {
    zcoll_lane_t lane;
    const bool *stream_is_done;
    bool began;
    work_t *queued;
    uint64_t marks, marks_reached;
    pinned_t *pinned;
    size_t pinned_size;
} lane_t;

static void *toggled(const void *pointer)
{
    return (void *)((uintptr_t)pointer ^ DEVICE_BIT); // NOLINT(performance-no-int-to-ptr)
}

static bool owns(const void *pointer)
{
    return (uintptr_t)pointer & DEVICE_BIT;
}

static void *real(const void *pointer)
{
    return owns(pointer) ? toggled(pointer) : (void *)pointer;
}

static void do_next(lane_t *self)
{
    work_t *work = self->queued;
    zcoll_fold_t *job = &work->job;
    DL_DELETE(self->queued, work);
    if (simulated_device.fails_after && --simulated_device.fails_after == 0)
        self->lane.fault = "a simulated fault";
    for (int i = 0; i < job->input_count; i++)
        job->inputs[i] = real(job->inputs[i]);
    job->out = real(job->out);
    if (work->kind == MARK)
        self->marks_reached++;
    else if (work->kind == COPY || job->input_count == 1)
        memmove(job->out, job->inputs[0], job->count * zcoll_type_size(job->type));
    else
        zcoll_shared_memory.fold(NULL, job);
    free(work);
}

static void queue(zcoll_lane_t *lane, int kind, const zcoll_fold_t *job)
{
    lane_t *self = (lane_t *)lane;
    work_t *work = malloc(sizeof *work);
    expect(work && self->began && (kind == MARK || job->count > 0));
    *work = (work_t){.kind = kind, .job = *job};
    DL_APPEND(self->queued, work);
    while (self->queued && random_below(&simulated_device.random, 3) == 0)
        do_next(self);
}

static void copy(zcoll_lane_t *lane, void *to, const void *from, size_t size)
{
    queue(lane, COPY, &(zcoll_fold_t){{from}, 1, to, size, .type = ZCOLL_U8});
}

static void fold(zcoll_lane_t *lane, const zcoll_fold_t *job)
{
    for (int i = 0; i < job->input_count; i++)
        expect(owns(job->inputs[i]) && owns(job->out));
    simulated_device.folds++;
    queue(lane, FOLD, job);
}

static uint64_t mark(zcoll_lane_t *lane)
{
    queue(lane, MARK, &(zcoll_fold_t){0});
    return ++((lane_t *)lane)->marks;
}

static bool reached(zcoll_lane_t *lane, uint64_t wanted)
{
    lane_t *self = (lane_t *)lane;
    self->began |= (!self->stream_is_done || *self->stream_is_done) &&
                   random_below(&simulated_device.random, 2);
    expect(wanted <= self->marks && wanted + 2 > self->marks);
    while (self->marks_reached < wanted && random_below(&simulated_device.random, 8))
        do_next(self);
    const bool done = self->began && self->marks_reached >= wanted;
    simulated_device.has_overlapped |= done && self->queued;
    return done;
}

static void *pin(zcoll_lane_t *lane, size_t size)
{
    lane_t *self = (lane_t *)lane;
    pinned_t *pinned = aligned_alloc(64, sizeof *pinned + (size + 63) / 64 * 64);
    expect(pinned);
    LL_PREPEND(self->pinned, pinned);
    self->pinned_size += size;
    simulated_device.most_pinned = MAX(simulated_device.most_pinned, self->pinned_size);
    return memset(pinned->bytes, 0xdd, size);
}

static bool refuses(void)
{
    return simulated_device.refusals &&
           random_below(&simulated_device.random, (size_t)simulated_device.refusals) == 0;
}

static bool lend(zcoll_lane_t *lane, const void *buffer, size_t size, zcoll_loan_t *loan)
{
    expect(((lane_t *)lane)->began && owns(buffer));
    memcpy(loan->words, &buffer, sizeof buffer);
    loan->words[1] = size;
    return !refuses();
}

static const void *borrow(zcoll_lane_t *lane, void **lender, const zcoll_loan_t *loan, size_t size)
{
    (void)lane, (void)lender;
    const void *buffer;
    expect(size == loan->words[1]);
    memcpy(&buffer, loan->words, sizeof buffer);
    return refuses() ? NULL : buffer;
}

static zcoll_status_t open_lane(zcoll_lane_t **lane, const void *pointer, void *stream)
{
    lane_t *self = calloc(1, sizeof *self);
    expect(self && owns(pointer));
    self->lane.memory = zcoll_device_memory;
    self->stream_is_done = stream;
    simulated_device.open_lanes++;
    *lane = &self->lane;
    return ZCOLL_OK;
}

static void close_lane(zcoll_lane_t *lane, bool failed)
{
    lane_t *self = (lane_t *)lane;
    expect(failed || !self->queued);
    while (self->queued)
        do_next(self);
    pinned_t *pinned, *later;
    LL_FOREACH_SAFE(self->pinned, pinned, later)
        free(pinned);
    simulated_device.open_lanes--;
    free(self);
}

void simulated_device_adopt(trial_t *trial)
{
    static const zcoll_memory_t memory = {.owns = owns,
                                          .open = open_lane,
                                          .close = close_lane,
                                          .mark = mark,
                                          .reached = reached,
                                          .copy = copy,
                                          .fold = fold,
                                          .pin = pin,
                                          .lend = lend,
                                          .borrow = borrow};
    zcoll_device_memory = &memory;
    zcoll_order_t *order = &trial->order;
    order->send = toggled(order->send);
    /* Now and then the output stays on the host. */
    const bool apart = order->send != toggled(order->recv) && !trial->spec.in_place;
    if (!order->allocated && !(apart && trial->spec.seed % 16 == 15))
        order->recv = toggled(order->recv);
    for (size_t i = 0; i < order->tensor_count; i++) {
        trial->tensors[i].send = toggled(trial->tensors[i].send);
        trial->tensors[i].recv = toggled(trial->tensors[i].recv);
    }
}
