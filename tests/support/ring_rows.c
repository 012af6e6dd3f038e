#include "tests/support/ring_rows.h"

#include "messages/links/shm.h"
#include "tests/support/values.h"

#include <stdatomic.h>

/* ---- Failure injection: the linker sends every new shm link through here ---- */

static _Thread_local zcoll_set_t *doomed_set;
static int fail_after;
static const zcoll_link_ops_t *_Atomic real_ops;

typedef struct {
    atomic_int transfers;
    atomic_bool has_failed;
} tally_t;

static void count_transfer(void)
{
    if (doomed_set)
        ((tally_t *)job_shared())->transfers++;
}

/* The transfer must not happen: an abort takes effect only at the engine's next pass, and by then
 * the others could have finished on the victim's chunks. */
static bool this_transfer_fails(void)
{
    tally_t *tally = job_shared();
    if (!doomed_set || tally->transfers + 1 < fail_after ||
        atomic_exchange(&tally->has_failed, true))
        return false;
    expect_ok(zcoll_abort(doomed_set, ZCOLL_ESYSTEM, "Deliberate failure"));
    return true;
}

static void *reserve(zcoll_link_t *link, size_t size)
{
    return this_transfer_fails() ? NULL : atomic_load(&real_ops)->reserve(link, size);
}

static const void *take_payload(zcoll_link_t *link, void *landing)
{
    return this_transfer_fails() ? NULL : atomic_load(&real_ops)->payload(link, landing);
}

static void commit(zcoll_link_t *link, const zcoll_packed_header_t *header, const void *payload,
                   size_t size)
{
    count_transfer();
    atomic_load(&real_ops)->commit(link, header, payload, size);
}

static void release(zcoll_link_t *link)
{
    count_transfer();
    atomic_load(&real_ops)->release(link);
}

zcoll_link_t *__real_zcoll_shm_link_new(int memory, bool dialed);
zcoll_link_t *__wrap_zcoll_shm_link_new(int memory, bool dialed);

zcoll_link_t *__wrap_zcoll_shm_link_new(int memory, bool dialed)
{
    static zcoll_link_ops_t counting[256];
    static atomic_size_t used;
    zcoll_link_t *link = __real_zcoll_shm_link_new(memory, dialed);
    if (link && fail_after) {
        zcoll_link_ops_t *ops = &counting[used++];
        *ops = *link->ops;
        real_ops = link->ops;
        ops->reserve = reserve;
        ops->commit = commit;
        ops->payload = take_payload;
        ops->release = release;
        link->ops = ops;
    }
    return link;
}

/* ---- The rows ---- */

static row_call_t *row_call;

static double value_of(zcoll_type_t type, int rank, size_t index)
{
    if (type > ZCOLL_F64)
        return 10.0 * rank + (double)index;
    const float value = (float)(pow(10, rank) * (double)index);
    return type == ZCOLL_BF16 ? widened(narrowed(value, type), type) : value;
}

static void store(void *data, zcoll_type_t type, size_t index, double value)
{
    if (type == ZCOLL_BF16)
        ((uint16_t *)data)[index] = narrowed((float)value, type);
    else if (type == ZCOLL_F32)
        ((float *)data)[index] = (float)value;
    else if (type == ZCOLL_F64)
        ((double *)data)[index] = value;
    else if (type == ZCOLL_I32)
        ((int32_t *)data)[index] = (int32_t)value;
    else
        ((int64_t *)data)[index] = (int64_t)value;
}

/* Floats of one sign are ordered like their bits. */
static bool is_close(const void *data, const row_t *row, int size, size_t index)
{
    double sum = 0;
    for (int rank = 0; rank < size; rank++) {
        sum += value_of(row->type, rank, index);
        sum = row->type <= ZCOLL_F32 ? (float)sum : sum;
    }
    int64_t due = 0, actual = 0;
    const size_t width = zcoll_type_size(row->type);
    char bytes[sizeof due] __attribute__((aligned(8)));
    store(bytes, row->type, 0, sum / size);
    memcpy(&due, bytes, width);
    memcpy(&actual, (const char *)data + index * width, width);
    return llabs(due - actual) <= (row->type == ZCOLL_F32 || row->type == ZCOLL_F64 ? 4 : 0);
}

static void run_row(rank_t *self, const row_t *row)
{
    int offsets[4];
    for (int k = 0; k < row->subdivs; k++)
        offsets[k] = k * (row->devices / row->subdivs);
    void *data = calloc(row->length, sizeof(double));
    expect(data);
    for (size_t i = 0; i < row->length; i++)
        store(data, row->type, i, value_of(row->type, self->rank, i));

    doomed_set = row->fail_after ? self->world : NULL;
    if (row->fail_after)
        nanosleep(&(struct timespec){0, 100000L * self->rank}, NULL); /* the row staggers them */
    const zcoll_status_t status =
        row_call(self, row, data,
                 &(zcoll_options_t){.subdiv_offsets = offsets, .subdiv_count = row->subdivs});
    doomed_set = NULL;
    if (row->fail_after) {
        expect_error(status, ZCOLL_ESYSTEM, "Deliberate failure");
    } else {
        expect_ok(status);
        /* Each rank checks a share, and all hold the same bits. */
        for (size_t i = (size_t)self->rank; i < row->length; i += (size_t)self->size)
            expect(is_close(data, row, self->size, i));
        uint64_t own = zcoll_hash(data, row->length * zcoll_type_size(row->type), 0), least;
        expect_ok(zcoll_allreduce(self->world, &own, &least, 1, ZCOLL_U64, ZCOLL_MIN, NULL));
        expect(least == own);
    }
    free(data);
}

static void run_rows(rank_t *self)
{
    for (const row_t *row = self->job->argument; row->length; row++)
        run_row(self, row);
}

void ring_rows_run(const row_t *rows, row_call_t *call)
{
    row_call = call;
    fail_after = rows->fail_after;
    job_run(
        &(job_t){.size = rows->workers * rows->devices, .devices = rows->devices, .argument = rows},
        run_rows);
}
