#include "roles/ps/shard.h"

#include "collectives/kernels/kernels.h"
#include "roles/ps/optimizers.h"

#include <sys/mman.h>

enum { WORD_BITS = 64, ROWS_AHEAD = 8, LINE = 64, PREFETCHED = 512 };

static size_t bytes_of(const zcoll_shard_t *self)
{
    return self->row_count * self->row_size * self->element_size;
}

/* Huge pages spare rows that lie far apart a miss in the TLB each. */
static bool allocate(char **array, size_t bytes)
{
    const size_t huge = 2 * ZCOLL_MIB;
    if (*array || !(*array = calloc(MAX(bytes, 1), 1)))
        return *array;
    const size_t skipped = -(uintptr_t)*array % huge;
    if (bytes >= skipped + huge)
        madvise(*array + skipped, (bytes - skipped) / huge * huge, MADV_HUGEPAGE);
    return true;
}

zcoll_status_t zcoll_shard_configure(zcoll_shard_t *self, const zcoll_ps_tensor_t *spec)
{
    bool good = allocate(&self->values, bytes_of(self));
    for (int i = 0; i < zcoll_optimizer_slots(&spec->optimizer); i++)
        good = good && allocate(&self->slots[i], bytes_of(self));
    if (spec->mode != ZCOLL_ASYNC) {
        if (!self->touched)
            self->touched = calloc(self->row_count / WORD_BITS + 1, sizeof *self->touched);
        good = good && self->touched && allocate(&self->sum, bytes_of(self));
    }
    if (!good)
        return zcoll_fail(ZCOLL_ESYSTEM, "no memory for its %zu MiB of tensor \"%s\", or its state",
                          bytes_of(self) / ZCOLL_MIB, spec->name);
    self->spec.optimizer = spec->optimizer;
    self->spec.mode = spec->mode;
    return ZCOLL_OK;
}

zcoll_status_t zcoll_shard_new(zcoll_shard_t **shard, const zcoll_ps_tensor_t *spec, int ps_count,
                               int index)
{
    zcoll_shard_t *self = malloc(sizeof *self);
    if (!self)
        return zcoll_out_of_memory();
    const size_t first_row = zcoll_shard_start(spec, ps_count, index);
    *self = (zcoll_shard_t){.id = zcoll_tensor_id(spec->name),
                            .spec = *spec,
                            .first_row = first_row,
                            .row_count = zcoll_shard_start(spec, ps_count, index + 1) - first_row,
                            .row_size = zcoll_spec_row_size(spec),
                            .element_size = zcoll_type_size(spec->type)};
    zcoll_append(self->name, sizeof self->name, "%s", spec->name);
    self->spec.name = self->name;
    const zcoll_status_t status = zcoll_shard_configure(self, spec);
    if (status == ZCOLL_OK)
        *shard = self;
    else
        zcoll_shard_destroy(self);
    return status;
}

void zcoll_shard_destroy(zcoll_shard_t *self)
{
    ZCOLL_HASH_FREE(self->row_sums, free);
    free(self->values);
    free(self->slots[0]);
    free(self->slots[1]);
    free(self->sum);
    free(self->touched);
    free(self);
}

/* ---- Pieces. Each is one or more runs of `count` elements. ---- */

static size_t row_at(const char *rows, size_t i)
{
    uint64_t row;
    memcpy(&row, rows + i * sizeof row, sizeof row);
    return row;
}

bool zcoll_shard_holds(const zcoll_shard_t *self, const zcoll_ps_piece_t *piece, const char *rows)
{
    const size_t limit = self->row_size * (piece->row_count ? 1 : self->row_count);
    bool holds = piece->start <= limit && piece->count <= limit - piece->start;
    for (size_t i = 0; i < piece->row_count; i++)
        holds &= row_at(rows, i) < self->row_count;
    return holds;
}

static size_t offset_of_run(const zcoll_shard_t *self, const zcoll_ps_piece_t *piece,
                            const char *rows, size_t i)
{
    const size_t row = piece->row_count ? row_at(rows, i) : 0;
    return (row * self->row_size + piece->start) * self->element_size;
}

static void prefetch(const char *array, size_t offset, size_t bytes)
{
    for (size_t at = 0; array && at < MIN(bytes, PREFETCHED); at += LINE)
        __builtin_prefetch(array + offset + at);
}

void zcoll_shard_pull(const zcoll_shard_t *self, const zcoll_ps_piece_t *piece, const char *rows,
                      char *into)
{
    const size_t bytes = piece->count * self->element_size;
    for (size_t i = 0; i < MAX(piece->row_count, 1); i++) {
        if (i + ROWS_AHEAD < piece->row_count)
            prefetch(self->values, offset_of_run(self, piece, rows, i + ROWS_AHEAD), bytes);
        memcpy(into + i * bytes, self->values + offset_of_run(self, piece, rows, i), bytes);
    }
}

void zcoll_add_elements(void *into, const void *addend, size_t count, zcoll_type_t type)
{
    zcoll_kernel_run(&(zcoll_pass_t){.left = into,
                                     .right = addend,
                                     .out = into,
                                     .count = count,
                                     .left_type = type,
                                     .right_type = type,
                                     .out_type = type,
                                     .op = ZCOLL_SUM});
}

typedef struct {
    zcoll_step_t *loop;
    zcoll_factors_t factors;
} stepper_t;

static stepper_t stepper_of(const zcoll_shard_t *self, double rate, int addends)
{
    const zcoll_optimizer_t *optimizer = &self->spec.optimizer;
    return (stepper_t){zcoll_optimizer_loop(optimizer, self->spec.type),
                       zcoll_optimizer_factors(optimizer, rate, MAX(self->steps, 1), addends)};
}

static void step(zcoll_shard_t *self, const stepper_t *stepper, size_t offset, const char *gradient,
                 size_t count)
{
    stepper->loop(&stepper->factors, self->values + offset,
                  self->slots[0] ? self->slots[0] + offset : NULL,
                  self->slots[1] ? self->slots[1] + offset : NULL, gradient, count);
}

static void touch(zcoll_shard_t *self, size_t offset, size_t bytes)
{
    const size_t row_bytes = self->row_size * self->element_size;
    const size_t end = bytes ? (offset + bytes - 1) / row_bytes + 1 : 0;
    for (size_t row = bytes ? offset / row_bytes : 0, run; row < end; row += run) {
        run = MIN(end - row, WORD_BITS - row % WORD_BITS);
        self->touched[row / WORD_BITS] |= UINT64_MAX >> (WORD_BITS - run) << row % WORD_BITS;
    }
}

/* Scattered rows would touch every page of `sum`. NULL if the row is to be summed there anyway. */
static char *own_sum_of(zcoll_shard_t *self, size_t row)
{
    enum { WORTHWHILE_ROW = 64, WORTHWHILE_SHARD = 4 << 20 };
    const size_t row_bytes = self->row_size * self->element_size;
    if (row_bytes < WORTHWHILE_ROW || bytes_of(self) < WORTHWHILE_SHARD)
        return NULL;
    zcoll_row_sum_t *entry;
    const unsigned hash = (unsigned)(row * UINT64_C(0x9e3779b97f4a7c15) >> 32);
    HASH_FIND_BYHASHVALUE(hh, self->row_sums, &row, sizeof row, hash, entry);
    if (entry || !(entry = calloc(1, sizeof *entry + row_bytes)))
        return entry ? entry->sum : NULL;
    entry->row = row;
    HASH_ADD_BYHASHVALUE(hh, self->row_sums, row, sizeof row, hash, entry);
    if (ZCOLL_HASHED(entry))
        return entry->sum;
    free(entry);
    return NULL;
}

static void gather(zcoll_shard_t *self, const zcoll_ps_piece_t *piece, const char *rows,
                   const char *values)
{
    self->addends = MAX(self->addends + (piece->flags & ZCOLL_PIECE_BEGINS), 1);
    self->round_rate = fmax(self->round_rate, piece->rate);
    const size_t bytes = piece->count * self->element_size;
    for (size_t i = 0; i < MAX(piece->row_count, 1); i++, values += bytes) {
        const size_t offset = offset_of_run(self, piece, rows, i);
        char *own = piece->row_count ? own_sum_of(self, row_at(rows, i)) : NULL;
        zcoll_add_elements(own ? own + piece->start * self->element_size : self->sum + offset,
                           values, piece->count, self->spec.type);
        if (!own)
            touch(self, offset, bytes);
    }
}

void zcoll_shard_push(zcoll_shard_t *self, const zcoll_ps_piece_t *piece, const char *rows,
                      const char *values, bool gathered)
{
    if (gathered) {
        gather(self, piece, rows, values);
        return;
    }
    const bool steps = piece->kind == ZCOLL_PUSH_GRADIENT;
    self->steps += steps && piece->flags & ZCOLL_PIECE_BEGINS;
    const stepper_t stepper = steps ? stepper_of(self, piece->rate, 1) : (stepper_t){0};
    const size_t bytes = piece->count * self->element_size;
    for (size_t i = 0; i < MAX(piece->row_count, 1); i++, values += bytes) {
        if (i + ROWS_AHEAD < piece->row_count) {
            const size_t ahead = offset_of_run(self, piece, rows, i + ROWS_AHEAD);
            prefetch(self->values, ahead, bytes);
            prefetch(self->slots[0], ahead, bytes);
            prefetch(self->slots[1], ahead, bytes);
        }
        const size_t offset = offset_of_run(self, piece, rows, i);
        if (steps)
            step(self, &stepper, offset, values, piece->count);
        else if (piece->kind == ZCOLL_PUSH_ASSIGN)
            memcpy(self->values + offset, values, bytes);
        else
            zcoll_add_elements(self->values + offset, values, piece->count, self->spec.type);
    }
}

void zcoll_shard_end_round(zcoll_shard_t *self)
{
    self->steps++;
    const stepper_t stepper = stepper_of(self, self->round_rate, self->addends);
    const size_t row_bytes = self->row_size * self->element_size;
    for (const zcoll_row_sum_t *entry = self->row_sums; entry; entry = entry->hh.next) {
        const size_t offset = entry->row * row_bytes;
        if (self->touched[entry->row / WORD_BITS] >> entry->row % WORD_BITS & 1)
            zcoll_add_elements(self->sum + offset, entry->sum, self->row_size, self->spec.type);
        else
            step(self, &stepper, offset, entry->sum, self->row_size);
    }
    ZCOLL_HASH_FREE(self->row_sums, free);
    for (size_t word = 0; word <= self->row_count / WORD_BITS; word++) {
        for (uint64_t *bits = &self->touched[word]; *bits;) {
            const int first = __builtin_ctzll(*bits);
            const uint64_t gaps = ~(*bits >> first);
            const size_t run = gaps ? (size_t)__builtin_ctzll(gaps) : WORD_BITS;
            const size_t offset = (word * WORD_BITS + (size_t)first) * row_bytes;
            step(self, &stepper, offset, self->sum + offset, run * self->row_size);
            memset(self->sum + offset, 0, run * row_bytes);
            *bits &= ~(UINT64_MAX >> (WORD_BITS - run) << first);
        }
    }
    self->addends = 0;
    self->round_rate = 0;
}
