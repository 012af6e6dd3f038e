#include "bench_work.h"

#include "arguments.h"

#include <stdlib.h>
#include <string.h>

enum { GUARD_ELEMENTS = 16, SPOILED = 0xa5 };

static size_t element_size(const work_t *work)
{
    return type_infos[work->call.type].size;
}

static bool has(const work_t *work, unsigned traits)
{
    return has_trait(work->call.collective, traits);
}

static void add_piece(pieces_t *pieces, piece_t piece)
{
    pieces->items[pieces->count++] = piece;
}

/* An ordinary one is no better aligned than malloc() has it, like most that applications pass. */
static char *add_buffer(work_t *work, size_t count)
{
    const size_t bytes = (count + GUARD_ELEMENTS) * element_size(work);
    char *data = work->call.alloc ? backend_alloc(bytes) : malloc(bytes);
    if (!data)
        fail("out of memory for a buffer of %zu bytes", count * element_size(work));
    add_piece(&work->buffers, (piece_t){.data = data, .count = count});
    return data;
}

/* The count of `owner`'s block in the buffer of `holder`. Uneven blocks are a half and one and a
 * half of the average in turn, so the total is that of the even form. */
static size_t block_count(const work_t *work, int holder, int owner)
{
    const int ranks = work->backend->size;
    const int turn = work->call.collective == ALLTOALLV ? (holder + owner) % ranks : owner;
    if (!has(work, UNEVEN) || (turn ^ 1) >= ranks)
        return work->block;
    const size_t half = (work->block + 1) / 2;
    return turn % 2 ? work->block + half : work->block - half;
}

static size_t block_start(const work_t *work, int holder, int owner)
{
    size_t start = 0;
    for (int before = 0; before < owner; before++)
        start += block_count(work, holder, before);
    return start;
}

/* Where the output comes from, unless it has a block from each rank. */
static int source_of_output(const work_t *work)
{
    const backend_t *backend = work->backend;
    if (has(work, REDUCES))
        return ALL_RANKS;
    return has(work, FROM_ROOT) ? work->call.root
                                : (backend->rank + backend->size - 1) % backend->size;
}

static bool has_input(const work_t *work)
{
    return !has(work, FROM_ROOT) || work->backend->rank == work->call.root;
}

static bool has_output(const work_t *work)
{
    return !has(work, TO_ROOT) || work->backend->rank == work->call.root;
}

static void add_output(work_t *work, char *data, size_t count, int source)
{
    const size_t first =
        has(work, INPUT_BLOCKS) ? block_start(work, source, work->backend->rank) : 0;
    add_piece(&work->outputs, (piece_t){data, count, source, first});
}

static void place_buffers(work_t *work, size_t input_count, size_t output_count)
{
    bench_call_t *call = &work->call;
    if (!call->in_place) {
        call->send = add_buffer(work, input_count);
        call->recv = add_buffer(work, output_count);
        return;
    }
    const int rank = work->backend->rank;
    const size_t own_block = block_start(work, rank, rank) * element_size(work);
    char *buffer = add_buffer(work, input_count > output_count ? input_count : output_count);
    call->send = call->recv = buffer;
    if (has(work, OUTPUT_BLOCKS) && !has(work, INPUT_BLOCKS) && has_output(work))
        call->send = buffer + own_block;
    if (has(work, INPUT_BLOCKS) && !has(work, OUTPUT_BLOCKS) && has_input(work) &&
        !(has(work, REDUCES) && work->backend->reduces_to_front))
        call->recv = buffer + own_block;
}

static void lay_out_blocks(work_t *work)
{
    bench_call_t *call = &work->call;
    const int rank = work->backend->rank;
    const int ranks = work->backend->size;
    call->counts = allocate((size_t)ranks, sizeof *call->counts);
    for (int owner = 0; owner < ranks; owner++)
        call->counts[owner] = block_count(work, rank, owner);
    call->count = call->counts[rank];

    const size_t total = work->block * (size_t)ranks;
    const size_t input_count = has(work, INPUT_BLOCKS) ? total : call->count;
    const size_t output_count = has(work, OUTPUT_BLOCKS) ? total : call->count;
    place_buffers(work, has_input(work) ? input_count : 0, has_output(work) ? output_count : 0);

    if (has_input(work))
        add_piece(&work->inputs, (piece_t){call->send, input_count, rank, 0});
    if (!has_output(work))
        return;
    if (!has(work, OUTPUT_BLOCKS)) {
        add_output(work, call->recv, call->count, source_of_output(work));
        return;
    }
    char *next = call->recv;
    for (int source = 0; source < ranks; source++) {
        add_output(work, next, call->counts[source], source);
        next += call->counts[source] * element_size(work);
    }
}

static void lay_out_tensors(work_t *work, size_t tensor_count)
{
    bench_call_t *call = &work->call;
    call->tensors = allocate(tensor_count, sizeof *call->tensors);
    call->tensor_count = tensor_count;
    call->count = work->block;

    for (size_t i = 0, first = 0; i < tensor_count; i++) {
        const size_t count = work->block / tensor_count + (i < work->block % tensor_count);
        char *send = add_buffer(work, count);
        char *recv = call->in_place ? send : add_buffer(work, count);
        call->tensors[i] = (zcoll_tensor_t){send, recv, count};
        if (has_input(work))
            add_piece(&work->inputs, (piece_t){send, count, work->backend->rank, first});
        add_piece(&work->outputs, (piece_t){recv, count, source_of_output(work), first});
        first += count;
    }
}

static size_t guarded_size(const work_t *work, size_t index)
{
    return (work->buffers.items[index].count + GUARD_ELEMENTS) * element_size(work);
}

static void *twin_of(const work_t *work, const char *pointer, size_t first_candidate)
{
    for (size_t i = first_candidate; i < work->buffers.count; i++) {
        const size_t offset = (uintptr_t)pointer - (uintptr_t)work->buffers.items[i].data;
        if (offset < guarded_size(work, i))
            return work->twins[i] + offset;
    }
    return NULL;
}

static void point_at_twins(work_t *work)
{
    bench_call_t *call = &work->call;
    work->twins = allocate(work->buffers.count + 1, sizeof *work->twins);
    for (size_t i = 0; i < work->buffers.count; i++)
        work->twins[i] = work->backend->gpu->allocate(guarded_size(work, i));
    call->send = twin_of(work, call->send, 0);
    call->recv = twin_of(work, call->recv, 0);
    for (size_t i = 0; i < call->tensor_count; i++) {
        const size_t first = call->in_place ? i : 2 * i;
        call->tensors[i].send = twin_of(work, call->tensors[i].send, first);
        call->tensors[i].recv = twin_of(work, call->tensors[i].recv, first);
    }
}

static void upload(const work_t *work)
{
    for (size_t i = 0; work->twins && i < work->buffers.count; i++)
        work->backend->gpu->copy(work->twins[i], work->buffers.items[i].data,
                                 guarded_size(work, i));
}

static void download(const work_t *work)
{
    for (size_t i = 0; work->twins && i < work->buffers.count; i++)
        work->backend->gpu->copy(work->buffers.items[i].data, work->twins[i],
                                 guarded_size(work, i));
}

static size_t blocks_in_buffer(collective_t collective, int ranks)
{
    return has_trait(collective, INPUT_BLOCKS | OUTPUT_BLOCKS) ? (size_t)ranks : 1;
}

bench_call_t work_call_for(const bench_options_t *options, int collective, int type, int op)
{
    bench_call_t call = {
        .collective = collective,
        .type = type,
        .op = op,
        .root = options->root,
        .in_place = has_trait(collective, ONE_BUFFER) ||
                    (options->in_place && !has_trait(collective, TWO_BUFFERS)),
        .async = options->async,
        .alloc = options->alloc,
        .options = options->call,
    };
    if (type != ZCOLL_F32 || (collective != ALLREDUCE && collective != ALLREDUCE_GROUPED))
        call.options.bf16_wire = false;
    return call;
}

size_t work_block_for(const bench_call_t *call, int ranks, size_t bytes)
{
    if (bytes == 0 || call->collective == BARRIER)
        return 0;
    const size_t block =
        bytes / type_infos[call->type].size / blocks_in_buffer(call->collective, ranks);
    return block > 0 ? block : 1;
}

size_t work_bytes(const work_t *work)
{
    return work->block * element_size(work) *
           blocks_in_buffer(work->call.collective, work->backend->size);
}

void work_init(work_t *work, const bench_call_t *call, const backend_t *backend, int tensors,
               size_t block)
{
    *work = (work_t){.call = *call, .backend = backend, .block = block};
    const size_t most_pieces = (size_t)(has(work, GROUPED) ? tensors : backend->size);
    work->buffers.items = allocate(2 * most_pieces, sizeof(piece_t));
    work->inputs.items = allocate(most_pieces, sizeof(piece_t));
    work->outputs.items = allocate(most_pieces, sizeof(piece_t));
    work->two_periods = allocate(2 * (size_t)PERIOD, element_size(work));
    if (has(work, GROUPED))
        lay_out_tensors(work, (size_t)tensors);
    else
        lay_out_blocks(work);
    if (backend->gpu)
        point_at_twins(work);
}

void work_free(work_t *work)
{
    for (size_t i = 0; i < work->buffers.count; i++)
        (work->call.alloc ? backend_free : free)(work->buffers.items[i].data);
    for (size_t i = 0; work->twins && i < work->buffers.count; i++)
        work->backend->gpu->free(work->twins[i]);
    free(work->twins);
    free(work->buffers.items);
    free(work->inputs.items);
    free(work->outputs.items);
    free(work->two_periods);
    free(work->call.counts);
    free(work->call.tensors);
}

bool work_overwrites_input(const work_t *work)
{
    return work->call.in_place &&
           (has(work, REDUCES) || (has(work, INPUT_BLOCKS) && has(work, OUTPUT_BLOCKS)));
}

void work_fill(work_t *work, int seed, variety_t variety)
{
    work->pattern = pattern_for(&work->call, work->backend->size, seed, variety);
    for (size_t i = 0; i < work->buffers.count; i++)
        memset(work->buffers.items[i].data, SPOILED, guarded_size(work, i));
    for (size_t i = 0; i < work->inputs.count; i++)
        pattern_write(&work->pattern, &work->inputs.items[i]);
    if (variety == PERIODIC)
        pattern_write(&work->pattern,
                      &(piece_t){work->two_periods, 2 * (size_t)PERIOD, work->backend->rank, 0});
    upload(work);
}

void work_refresh(const work_t *work)
{
    const size_t size = element_size(work);
    for (size_t i = 0; i < work->inputs.count; i++) {
        const piece_t *input = &work->inputs.items[i];
        const char *period = work->two_periods + input->first % PERIOD * size;
        for (size_t done = 0; done < input->count; done += PERIOD) {
            const size_t left = input->count - done;
            memcpy(input->data + done * size, period, (left < PERIOD ? left : PERIOD) * size);
        }
    }
    upload(work);
}

static size_t count_overrun(const piece_t *buffer, size_t size)
{
    static const unsigned char untouched[] = {SPOILED, SPOILED, SPOILED, SPOILED,
                                              SPOILED, SPOILED, SPOILED, SPOILED};
    size_t wrong = 0;
    for (size_t i = 0; i < GUARD_ELEMENTS; i++)
        wrong += memcmp(buffer->data + (buffer->count + i) * size, untouched, size) != 0;
    return wrong;
}

size_t work_count_wrong(const work_t *work)
{
    download(work);
    size_t wrong = 0;
    for (size_t i = 0; i < work->outputs.count; i++)
        wrong += pattern_count_wrong(&work->pattern, &work->outputs.items[i]);
    for (size_t i = 0; i < work->inputs.count && !work->call.in_place; i++)
        wrong += pattern_count_wrong(&work->pattern, &work->inputs.items[i]);
    for (size_t i = 0; i < work->buffers.count; i++)
        wrong += count_overrun(&work->buffers.items[i], element_size(work));
    return wrong;
}
