#include "roles/ps/transfer.h"

#include "roles/ps/shard.h"

#include <inttypes.h>

/* ---- Lists of rows ---- */

/* Chain the places that hold one row, and mark all but one with SIZE_MAX in `kept`. For an
 * assignment that one is the last, and nothing is chained. */
static bool find_repeats(zcoll_transfer_t *self, const int64_t *rows, size_t *kept)
{
    const int bits = 65 - __builtin_clzll(self->row_count);
    size_t *latest = calloc((size_t)1 << bits, sizeof *latest); /* places, counted from 1 */
    if (!latest)
        return false;
    for (size_t place = 0; place < self->row_count; place++) {
        size_t slot = (uint64_t)rows[place] * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits);
        while (latest[slot] && rows[latest[slot] - 1] != rows[place])
            slot = (slot + 1) & (((size_t)1 << bits) - 1);
        if (latest[slot] && self->piece.kind == ZCOLL_PUSH_ASSIGN) {
            kept[latest[slot] - 1] = SIZE_MAX;
        } else if (latest[slot]) {
            self->repeats[latest[slot] - 1] = place;
            kept[place] = SIZE_MAX;
        }
        latest[slot] = place + 1;
    }
    free(latest);
    return true;
}

static zcoll_status_t sort_by_shard(zcoll_transfer_t *self, const int64_t *rows, int ps_count,
                                    bool pushes)
{
    const size_t count = self->row_count, bounds = (size_t)ps_count + 2;
    if (!(self->starts = calloc(bounds + 4 * count, sizeof(size_t))))
        return zcoll_out_of_memory();
    self->places = self->starts + bounds;
    self->repeats = self->places + count;
    self->rows = self->repeats + count;
    size_t *shards = self->rows + count;
    for (size_t place = 0; ps_count > 1 && place < count; place++)
        shards[place] = (size_t)rows[place] / self->rows_per_shard;
    if (pushes && !find_repeats(self, rows, shards))
        return zcoll_out_of_memory();

    size_t *next = self->starts + 1; /* each ends where the following shard starts */
    for (size_t place = 0; place < count; place++)
        if (shards[place] != SIZE_MAX)
            next[shards[place] + 1]++;
    for (int ps = 1; ps < ps_count; ps++)
        next[ps] += next[ps - 1];
    for (size_t place = 0; place < count; place++) {
        if (shards[place] == SIZE_MAX)
            continue;
        const size_t entry = next[shards[place]]++;
        self->places[entry] = place;
        self->rows[entry] = (size_t)rows[place] - shards[place] * self->rows_per_shard;
    }
    return ZCOLL_OK;
}

/* ---- Items ---- */

static zcoll_status_t check_rows(const zcoll_ps_item_t *item, size_t rows)
{
    if (!item->by_rows && (item->rows || item->first_row || item->row_count))
        return zcoll_fail(ZCOLL_EINVAL, "the item gives rows, but not by_rows");
    if (!item->rows && (item->first_row > rows || item->row_count > rows - item->first_row))
        return zcoll_fail(ZCOLL_EINVAL, "it has %zu rows, and so not %zu from row %zu", rows,
                          item->row_count, item->first_row);
    for (size_t i = 0; item->rows && i < item->row_count; i++)
        if ((uint64_t)item->rows[i] >= rows)
            return zcoll_fail(ZCOLL_EINVAL, "it has %zu rows, and so no row %" PRId64, rows,
                              item->rows[i]);
    return ZCOLL_OK;
}

static zcoll_status_t check_item(const zcoll_transfer_t *self, const zcoll_ps_item_t *item,
                                 const zcoll_ps_tensor_t *tensor, bool pushes)
{
    if (item->type != tensor->type)
        return zcoll_fail(ZCOLL_EINVAL, "it holds %s, not %s", zcoll_type_name(tensor->type),
                          zcoll_type_name(item->type) ? zcoll_type_name(item->type) : "that type");
    size_t count;
    if (__builtin_mul_overflow(self->row_count, self->row_size, &count) || count != item->count)
        return zcoll_fail(ZCOLL_EINVAL, "the data has %zu elements, not %zu rows of %zu",
                          item->count, self->row_count, self->row_size);
    if (count && !item->data)
        return zcoll_fail(ZCOLL_EINVAL, "the data is NULL");
    ZCOLL_TRY(check_rows(item, zcoll_spec_rows(tensor)));
    if (!pushes)
        return ZCOLL_OK;
    if ((unsigned)item->kind > ZCOLL_PUSH_ASSIGN || !(item->rate >= 0 && item->rate < INFINITY))
        return zcoll_fail(ZCOLL_EINVAL, "a push needs a kind of its enum, and a rate from 0 up");
    if (item->kind == ZCOLL_PUSH_GRADIENT && tensor->optimizer.kind == ZCOLL_NO_OPTIMIZER)
        return zcoll_fail(ZCOLL_EINVAL, "it has no optimiser for a gradient; add or assign");
    return ZCOLL_OK;
}

zcoll_status_t zcoll_transfer_init(zcoll_transfer_t *self, const zcoll_ps_item_t *item,
                                   const zcoll_ps_tensor_t *tensor, int ps_count, bool pushes)
{
    *self =
        (zcoll_transfer_t){.piece = {.tensor = zcoll_tensor_id(tensor->name),
                                     .rate = item->rate,
                                     .kind = pushes ? (uint16_t)item->kind : 0},
                           .data = item->data,
                           .type = tensor->type,
                           .element_size = zcoll_type_size(tensor->type),
                           .row_size = zcoll_spec_row_size(tensor),
                           .rows_per_shard = zcoll_rows_per_shard(tensor, ps_count),
                           .first_row = item->rows ? 0 : item->first_row,
                           .row_count = item->by_rows ? item->row_count : zcoll_spec_rows(tensor)};
    if (check_item(self, item, tensor, pushes) != ZCOLL_OK)
        return zcoll_fail(ZCOLL_EINVAL, "tensor \"%s\": %s", tensor->name, zcoll_last_error());
    return item->rows && item->count ? sort_by_shard(self, item->rows, ps_count, pushes) : ZCOLL_OK;
}

void zcoll_transfer_free(zcoll_transfer_t *self)
{
    free(self->starts);
}

/* ---- Pieces. Every item has at least one for each ps, so that all count the same steps. ---- */

typedef struct {
    const zcoll_transfer_t *transfer;
    zcoll_ps_piece_t piece;
    size_t at; /* the first element in the data, or the first entry */
    zcoll_extent_t extent;
} part_t;

/* Each cuts a piece of at most `room` bytes beside its head, and says if that ends the item. */
static bool cut_range(part_t *part, size_t ps, zcoll_cursor_t *cursor, size_t room)
{
    const zcoll_transfer_t *transfer = part->transfer;
    const size_t shard_start = ps * transfer->rows_per_shard;
    const size_t first = MAX(transfer->first_row, shard_start);
    const size_t end =
        MIN(transfer->first_row + transfer->row_count, shard_start + transfer->rows_per_shard);
    if (end <= first)
        return true;
    const size_t left = (end - first) * transfer->row_size - cursor->at;
    part->piece.start = (first - shard_start) * transfer->row_size + cursor->at;
    part->piece.count = MIN(left, room / transfer->element_size);
    part->at = (first - transfer->first_row) * transfer->row_size + cursor->at;
    cursor->at += part->piece.count;
    return part->piece.count == left;
}

static bool cut_list(part_t *part, size_t ps, zcoll_cursor_t *cursor, size_t room)
{
    const zcoll_transfer_t *transfer = part->transfer;
    part->at = transfer->starts[ps] + cursor->at;
    const size_t left = transfer->starts[ps + 1] - part->at;
    if (left == 0)
        return true;
    const size_t whole_rows =
        cursor->column ? 0
                       : room / (sizeof(uint64_t) + transfer->row_size * transfer->element_size);
    part->piece.row_count = (uint32_t)MAX(MIN(whole_rows, left), 1);
    part->piece.start = cursor->column;
    part->piece.count = MIN(transfer->row_size - cursor->column,
                            (room - sizeof(uint64_t)) / transfer->element_size);
    cursor->column = (cursor->column + part->piece.count) % transfer->row_size;
    if (cursor->column == 0)
        cursor->at += part->piece.row_count;
    return cursor->column == 0 && part->piece.row_count == left;
}

/* `used` counts the message's bytes, values included, whichever way they travel. */
static bool next_part(const zcoll_transfers_t *list, int ps, zcoll_cursor_t *cursor, size_t *used,
                      part_t *part)
{
    enum { WORTH_A_PIECE = 512 };
    const size_t chunk = list->on_sockets ? ZCOLL_PS_CHUNK : ZCOLL_PS_CHUNK / 2;
    if (cursor->item == list->count || *used + WORTH_A_PIECE > chunk)
        return false;
    const zcoll_transfer_t *transfer = &list->items[cursor->item];
    *part = (part_t){.transfer = transfer, .piece = transfer->piece};
    if (cursor->at == 0 && cursor->column == 0)
        part->piece.flags |= ZCOLL_PIECE_BEGINS;
    const size_t room = (chunk - *used - sizeof part->piece) / 64 * 64;
    if ((transfer->rows ? cut_list : cut_range)(part, (size_t)ps, cursor, room))
        *cursor = (zcoll_cursor_t){.item = cursor->item + 1};
    part->extent =
        (zcoll_extent_t){sizeof part->piece + part->piece.row_count * sizeof(uint64_t),
                         zcoll_piece_elements(&part->piece) * transfer->element_size, NULL};
    *used += part->extent.front + part->extent.values;
    return true;
}

static char *data_at(const part_t *part, size_t place)
{
    const zcoll_transfer_t *transfer = part->transfer;
    const size_t element =
        part->piece.row_count ? place * transfer->row_size + part->piece.start : part->at;
    return transfer->data + element * transfer->element_size;
}

zcoll_extent_t zcoll_transfers_measure(const zcoll_transfers_t *list, int ps,
                                       zcoll_cursor_t *cursor)
{
    zcoll_extent_t extent = {0};
    part_t part;
    for (size_t used = 0; next_part(list, ps, cursor, &used, &part);) {
        extent.run =
            extent.front || part.piece.row_count || !part.piece.count ? NULL : data_at(&part, 0);
        extent.front += part.extent.front;
        extent.values += part.extent.values;
    }
    return extent;
}

static void gather(const part_t *part, char *into)
{
    const zcoll_transfer_t *transfer = part->transfer;
    const size_t bytes = part->piece.count * transfer->element_size;
    if (part->piece.row_count == 0 && bytes)
        memcpy(into, data_at(part, 0), bytes);
    for (size_t i = 0; i < part->piece.row_count; i++, into += bytes) {
        size_t place = transfer->places[part->at + i];
        memcpy(into, data_at(part, place), bytes);
        while ((place = transfer->repeats[place]))
            zcoll_add_elements(into, data_at(part, place), part->piece.count, transfer->type);
    }
}

void zcoll_transfers_write(const zcoll_transfers_t *list, int ps, zcoll_cursor_t *cursor,
                           bool with_values, char *into)
{
    part_t part;
    for (size_t used = 0; next_part(list, ps, cursor, &used, &part);) {
        memcpy(into, &part.piece, sizeof part.piece);
        if (part.piece.row_count)
            memcpy(into + sizeof part.piece, part.transfer->rows + part.at,
                   part.extent.front - sizeof part.piece);
        into += part.extent.front;
        if (with_values) {
            gather(&part, into);
            into += part.extent.values;
        }
    }
}

void zcoll_transfers_take_values(const zcoll_transfers_t *list, int ps, zcoll_cursor_t *cursor,
                                 const char *values)
{
    part_t part;
    for (size_t used = 0; next_part(list, ps, cursor, &used, &part); values += part.extent.values) {
        const size_t bytes = part.piece.count * part.transfer->element_size;
        if (part.piece.row_count == 0 && bytes)
            memcpy(data_at(&part, 0), values, bytes);
        for (size_t i = 0; i < part.piece.row_count; i++)
            memcpy(data_at(&part, part.transfer->places[part.at + i]), values + i * bytes, bytes);
    }
}
