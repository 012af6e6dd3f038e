#include "checkpoints/shards.h"

#include "checkpoints/arrays.h"
#include "checkpoints/folder.h"
#include "support/basics.h"

#include <stdatomic.h>
#include <xxhash.h>

#define VERIFY_BLOCK (256 * ZCOLL_KIB)

struct zcoll_stored_piece {
    zcoll_piece_t piece;
    const zcoll_file_t *file;
    size_t offset;
    json_t *checksum;
    atomic_bool verified;
};

/* ---- Writing ---- */

static zcoll_status_t describe(json_t *description, const zcoll_piece_t *piece)
{
    const zcoll_array_t *array = &piece->array;
    ZCOLL_TRY(zcoll_array_check(array, piece->row_count));
    const size_t rows = zcoll_array_rows(array);
    if (piece->first_row > rows || piece->row_count > rows - piece->first_row)
        return zcoll_fail(ZCOLL_EINVAL, "a piece of array \"%s\" goes beyond its %zu rows",
                          array->name, rows);
    if (strcmp(array->name, "__metadata__") == 0)
        return zcoll_fail(ZCOLL_EINVAL, "safetensors keeps the name \"__metadata__\" for itself");
    if (json_object_get(description, array->name))
        return zcoll_fail(ZCOLL_EINVAL, "two arrays are named \"%s\"", array->name);

    const uint64_t checksum =
        zcoll_hash(array->data, piece->row_count * zcoll_array_row_size(array), 0);
    json_t *entry = json_pack("{sI sI so ss*}", "first_row", (json_int_t)piece->first_row, "rows",
                              (json_int_t)rows, "checksum", zcoll_checksum_to_json(checksum),
                              "note", array->note);
    const bool has_note = json_object_get(entry, "note");
    if (json_object_set_new(description, array->name, entry) != 0 || (array->note && !has_note))
        return zcoll_fail(ZCOLL_EINVAL, "the name and note of an array must be UTF-8");
    return ZCOLL_OK;
}

zcoll_status_t zcoll_shard_write(const char *path, int shard, const zcoll_piece_t *pieces,
                                 size_t count)
{
    json_t *description = json_object();
    zcoll_piece_t *kept = calloc(count + 1, sizeof *kept), *next = kept;
    zcoll_status_t status = description && kept ? ZCOLL_OK : zcoll_out_of_memory();
    for (size_t i = 0; status == ZCOLL_OK && i < count; i++) {
        /* The format has no way to write a scalar without its value. */
        if (pieces[i].array.dims == 0 && pieces[i].row_count == 0)
            continue;
        status = describe(description, &pieces[i]);
        *next++ = pieces[i];
    }
    if (status == ZCOLL_OK)
        status = zcoll_file_write(path, zcoll_shard_entry(shard).text, description, kept,
                                  (size_t)(next - kept));
    free(kept);
    json_decref(description);
    return status;
}

/* ---- Opening ---- */

static zcoll_status_t read_piece(zcoll_stored_piece_t *stored, const zcoll_file_t *file,
                                 const char *name)
{
    zcoll_piece_t *piece = &stored->piece;
    zcoll_array_t *array = &piece->array;
    ZCOLL_TRY(zcoll_file_tensor(file, name, array, &stored->offset));
    stored->file = file;
    piece->row_count = zcoll_array_rows(array);
    json_int_t first_row = 0, rows = 0;
    const int malformed =
        json_unpack(json_object_get(file->description, name), "{sI sI so s?s}", "first_row",
                    &first_row, "rows", &rows, "checksum", &stored->checksum, "note", &array->note);
    piece->first_row = (size_t)first_row;
    if (array->dims)
        array->shape[0] = (size_t)rows;
    if (malformed || !zcoll_array_is_valid(array) || piece->row_count > zcoll_array_rows(array) ||
        piece->first_row > zcoll_array_rows(array) - piece->row_count)
        return zcoll_fail(ZCOLL_EPROTO, "%s describes array \"%s\" wrongly", file->name, name);
    return ZCOLL_OK;
}

static zcoll_status_t read_pieces(zcoll_shards_t *self, const zcoll_file_t *file)
{
    size_t size = 0;
    const char *name;
    const json_t *entry;
    json_object_foreach(file->tensors, name, entry)
    {
        zcoll_stored_piece_t *stored = &self->pieces[self->piece_count++];
        ZCOLL_TRY(read_piece(stored, file, name));
        size += stored->piece.row_count * zcoll_array_row_size(&stored->piece.array);
    }
    if (size != file->data_size)
        return zcoll_fail(ZCOLL_EPROTO, "%s has %zu bytes of data, and its header says %zu",
                          file->name, file->data_size, size);
    return ZCOLL_OK;
}

static int by_name_and_row(const void *left, const void *right)
{
    const zcoll_piece_t *a = left, *b = right;
    const int order = strcmp(a->array.name, b->array.name);
    return order ? order : (a->first_row > b->first_row) - (a->first_row < b->first_row);
}

/* Add the array whose pieces begin at *next, and move past them. */
static zcoll_status_t join_pieces(zcoll_shards_t *self, size_t *next)
{
    zcoll_array_t *array = &self->arrays[self->array_count++];
    *array = self->pieces[*next].piece.array;
    size_t rows = 0;
    for (; *next < self->piece_count; ++*next) {
        const zcoll_piece_t *piece = &self->pieces[*next].piece;
        if (strcmp(piece->array.name, array->name) != 0)
            break;
        if (!zcoll_arrays_match(&piece->array, array))
            return zcoll_fail(ZCOLL_EPROTO, "array \"%s\" is %s in one shard and %s in another",
                              array->name, zcoll_array_form(array).text,
                              zcoll_array_form(&piece->array).text);
        if (piece->row_count && piece->first_row < rows)
            return zcoll_fail(ZCOLL_EPROTO, "two shards hold row %zu of array \"%s\"",
                              piece->first_row, array->name);
        if (piece->first_row == rows)
            rows += piece->row_count;
    }
    if (rows != zcoll_array_rows(array))
        return zcoll_fail(ZCOLL_EPROTO, "no shard holds row %zu of array \"%s\"", rows,
                          array->name);
    self->first_pieces[self->array_count] = *next;
    return ZCOLL_OK;
}

zcoll_status_t zcoll_shards_open(zcoll_shards_t *self, const char *path, int count,
                                 const json_t *checksums)
{
    *self = (zcoll_shards_t){.files = calloc((size_t)count, sizeof *self->files)};
    if (!self->files)
        return zcoll_out_of_memory();
    size_t pieces = 0;
    for (int i = 0; i < count; i++) {
        zcoll_file_t *file = &self->files[i];
        ZCOLL_TRY(zcoll_file_open(file, path, zcoll_shard_entry(i).text));
        self->file_count++;
        if (checksums &&
            !zcoll_checksum_matches(json_array_get(checksums, (size_t)i), file->header_checksum))
            return zcoll_fail(ZCOLL_EPROTO, "%s was changed, or is from another checkpoint",
                              file->name);
        pieces += json_object_size(file->tensors);
    }

    self->pieces = calloc(pieces + 1, sizeof *self->pieces);
    self->arrays = calloc(pieces + 1, sizeof *self->arrays);
    self->first_pieces = calloc(pieces + 1, sizeof *self->first_pieces);
    if (!self->pieces || !self->arrays || !self->first_pieces)
        return zcoll_out_of_memory();
    for (int i = 0; i < count; i++)
        ZCOLL_TRY(read_pieces(self, &self->files[i]));
    qsort(self->pieces, self->piece_count, sizeof *self->pieces, by_name_and_row);
    for (size_t next = 0; next < self->piece_count;)
        ZCOLL_TRY(join_pieces(self, &next));
    return ZCOLL_OK;
}

void zcoll_shards_close(zcoll_shards_t *self)
{
    for (int i = 0; i < self->file_count; i++)
        zcoll_file_close(&self->files[i]);
    free(self->files);
    free(self->pieces);
    free(self->arrays);
    free(self->first_pieces);
    *self = (zcoll_shards_t){0};
}

/* ---- Reading ---- */

static zcoll_status_t verify(zcoll_stored_piece_t *stored)
{
    if (stored->verified)
        return ZCOLL_OK;
    const size_t size = stored->piece.row_count * zcoll_array_row_size(&stored->piece.array);
    void *block = malloc(MIN(size, VERIFY_BLOCK) + 1);
    zcoll_status_t status = block ? ZCOLL_OK : zcoll_out_of_memory();
    XXH3_state_t hash;
    XXH3_64bits_reset(&hash);
    for (size_t done = 0; status == ZCOLL_OK && done < size; done += VERIFY_BLOCK) {
        const size_t part = MIN(size - done, VERIFY_BLOCK);
        status = zcoll_file_read(stored->file, stored->offset + done, block, part);
        if (status == ZCOLL_OK)
            XXH3_64bits_update(&hash, block, part);
    }
    free(block);
    ZCOLL_TRY(status);
    if (!zcoll_checksum_matches(stored->checksum, XXH3_64bits_digest(&hash)))
        return zcoll_fail(ZCOLL_EPROTO, "array \"%s\" in %s does not match its checksum",
                          stored->piece.array.name, stored->file->name);
    stored->verified = true;
    return ZCOLL_OK;
}

zcoll_status_t zcoll_shards_verify(zcoll_shards_t *self)
{
    for (size_t i = 0; i < self->piece_count; i++)
        ZCOLL_TRY(verify(&self->pieces[i]));
    return ZCOLL_OK;
}

zcoll_status_t zcoll_shards_read(zcoll_shards_t *self, const zcoll_array_t *array, size_t first_row,
                                 size_t row_count, void *into)
{
    const size_t *range = &self->first_pieces[array - self->arrays];
    const size_t row_size = zcoll_array_row_size(array);
    for (size_t i = range[0]; i < range[1]; i++) {
        zcoll_stored_piece_t *stored = &self->pieces[i];
        const zcoll_piece_t *piece = &stored->piece;
        const size_t begin = MAX(first_row, piece->first_row);
        const size_t end = MIN(first_row + row_count, piece->first_row + piece->row_count);
        if (begin >= end || row_size == 0)
            continue;
        ZCOLL_TRY(verify(stored));
        ZCOLL_TRY(zcoll_file_read(
            stored->file, stored->offset + (begin - piece->first_row) * row_size,
            (char *)into + (begin - first_row) * row_size, (end - begin) * row_size));
    }
    return ZCOLL_OK;
}
