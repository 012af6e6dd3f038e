#include "checkpoints/safetensors.h"

#include "checkpoints/arrays.h"
#include "checkpoints/folder.h"
#include "support/basics.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");

enum { MAX_HEADER = 100000000, WIDEST_TYPE = 8 };

static const char *const dtypes[ZCOLL_STRUCT] = {
    [ZCOLL_F16] = "F16",   [ZCOLL_BF16] = "BF16", [ZCOLL_F32] = "F32", [ZCOLL_F64] = "F64",
    [ZCOLL_I8] = "I8",     [ZCOLL_U8] = "U8",     [ZCOLL_I16] = "I16", [ZCOLL_U16] = "U16",
    [ZCOLL_I32] = "I32",   [ZCOLL_U32] = "U32",   [ZCOLL_I64] = "I64", [ZCOLL_U64] = "U64",
    [ZCOLL_BOOL] = "BOOL",
};

json_t *zcoll_checksum_to_json(uint64_t checksum)
{
    return json_sprintf("%016" PRIx64, checksum);
}

bool zcoll_checksum_matches(const json_t *stored, uint64_t checksum)
{
    char text[17];
    snprintf(text, sizeof text, "%016" PRIx64, checksum);
    return json_is_string(stored) && strcmp(json_string_value(stored), text) == 0;
}

/* ---- Writing ---- */

static size_t piece_size(const zcoll_piece_t *piece)
{
    return piece->row_count * zcoll_array_row_size(&piece->array);
}

/* Wider types come first, which aligns every tensor although the format allows no gaps. */
static const zcoll_piece_t **in_file_order(const zcoll_piece_t *pieces, size_t count)
{
    const zcoll_piece_t **ordered = calloc(count + 1, sizeof *ordered), **next = ordered;
    for (size_t width = WIDEST_TYPE; ordered && width > 0; width /= 2)
        for (size_t i = 0; i < count; i++)
            if (zcoll_type_size(pieces[i].array.type) == width)
                *next++ = &pieces[i];
    return ordered;
}

static json_t *tensor_entry(const zcoll_piece_t *piece, size_t offset)
{
    const zcoll_array_t *array = &piece->array;
    json_t *shape = json_array();
    for (int i = 0; i < array->dims; i++) {
        const size_t extent = i ? array->shape[i] : piece->row_count;
        if (json_array_append_new(shape, json_integer((json_int_t)extent)) != 0) {
            json_decref(shape);
            return NULL;
        }
    }
    return json_pack("{ss so s[II]}", "dtype", dtypes[array->type], "shape", shape, "data_offsets",
                     (json_int_t)offset, (json_int_t)offset + (json_int_t)piece_size(piece));
}

static char *header_text(const json_t *description, const zcoll_piece_t *const *pieces)
{
    char *text = json_dumps(description, JSON_COMPACT);
    if (!text)
        return NULL;
    json_t *header = json_pack("{s{ss so}}", "__metadata__", "zcoll", text, "zcoll_checksum",
                               zcoll_checksum_to_json(zcoll_hash(text, strlen(text), 0)));
    free(text);
    int failed = !header;
    for (size_t offset = 0; *pieces; offset += piece_size(*pieces++))
        failed |= json_object_set_new(header, (*pieces)->array.name, tensor_entry(*pieces, offset));
    text = failed ? NULL : json_dumps(header, JSON_COMPACT);
    json_decref(header);
    return text;
}

static zcoll_status_t write_parts(const char *path, const char *header,
                                  const zcoll_piece_t *const *pieces)
{
    const uint64_t size = roundup(strlen(header), WIDEST_TYPE);
    if (size > MAX_HEADER)
        return zcoll_fail(ZCOLL_EINVAL, "the names, shapes and notes take more than %d MB",
                          MAX_HEADER / 1000000);
    FILE *file = fopen(path, "wxe");
    if (!file)
        return zcoll_refused("create", path);
    fwrite(&size, sizeof size, 1, file);
    fprintf(file, "%-*s", (int)size, header);
    for (; *pieces && !ferror(file); pieces++)
        if (piece_size(*pieces))
            fwrite((*pieces)->array.data, 1, piece_size(*pieces), file);
    const bool written = !ferror(file) && fflush(file) == 0 && fsync(fileno(file)) == 0;
    const zcoll_status_t status = written ? ZCOLL_OK : zcoll_refused("write", path);
    return fclose(file) != 0 && written ? zcoll_refused("write", path) : status;
}

zcoll_status_t zcoll_file_write(const char *folder, const char *name, const json_t *description,
                                const zcoll_piece_t *pieces, size_t count)
{
    const zcoll_piece_t **ordered = in_file_order(pieces, count);
    char *header = ordered ? header_text(description, ordered) : NULL;
    const zcoll_status_t status = header
                                      ? write_parts(zcoll_path(folder, name).text, header, ordered)
                                      : zcoll_out_of_memory();
    free(header);
    free(ordered);
    return status;
}

/* ---- Reading ---- */

zcoll_status_t zcoll_file_read(const zcoll_file_t *file, size_t offset, void *into, size_t size)
{
    for (size_t done = 0; done < size;) {
        const ssize_t got = TEMP_FAILURE_RETRY(
            pread(file->fd, (char *)into + done, size - done, (off_t)(offset + done)));
        if (got < 0)
            return zcoll_refused("read", file->name);
        if (got == 0)
            return zcoll_fail(ZCOLL_EPROTO, "%s is cut short", file->name);
        done += (size_t)got;
    }
    return ZCOLL_OK;
}

static zcoll_status_t bad_header(const zcoll_file_t *file)
{
    return zcoll_fail(ZCOLL_EPROTO, "%s has a bad header", file->name);
}

static zcoll_status_t parse(const zcoll_file_t *file, json_t **value, const char *text, size_t size)
{
    json_error_t error;
    *value = json_loadb(text, size, JSON_REJECT_DUPLICATES, &error);
    if (!*value && json_error_code(&error) == json_error_out_of_memory)
        return zcoll_out_of_memory();
    return json_is_object(*value) ? ZCOLL_OK : bad_header(file);
}

static zcoll_status_t parse_header(zcoll_file_t *file, char *header, size_t size)
{
    ZCOLL_TRY(zcoll_file_read(file, sizeof(uint64_t), header, size));
    file->header_checksum = zcoll_hash(header, size, 0);
    ZCOLL_TRY(parse(file, &file->tensors, header, size));
    const json_t *metadata = json_object_get(file->tensors, "__metadata__");
    const char *text = json_string_value(json_object_get(metadata, "zcoll"));
    if (!text || !zcoll_checksum_matches(json_object_get(metadata, "zcoll_checksum"),
                                         zcoll_hash(text, strlen(text), 0)))
        return bad_header(file);
    ZCOLL_TRY(parse(file, &file->description, text, strlen(text)));
    json_object_del(file->tensors, "__metadata__");
    return ZCOLL_OK;
}

static zcoll_status_t read_header(zcoll_file_t *file)
{
    struct stat status;
    if (fstat(file->fd, &status) != 0)
        return zcoll_refused("read", file->name);
    if (!S_ISREG(status.st_mode))
        return zcoll_fail(ZCOLL_EPROTO, "%s is not a file", file->name);
    uint64_t size;
    ZCOLL_TRY(zcoll_file_read(file, 0, &size, sizeof size));
    if (size == 0 || size > MAX_HEADER)
        return bad_header(file);
    file->data_start = sizeof size + size;
    if (file->data_start > (size_t)status.st_size)
        return zcoll_fail(ZCOLL_EPROTO, "%s is cut short", file->name);
    file->data_size = (size_t)status.st_size - file->data_start;

    char *header = malloc(size);
    const zcoll_status_t parsed = header ? parse_header(file, header, size) : zcoll_out_of_memory();
    free(header);
    return parsed;
}

zcoll_status_t zcoll_file_open(zcoll_file_t *file, const char *folder, const char *name)
{
    /* Without O_NONBLOCK, a pipe of this name would block for ever. */
    *file = (zcoll_file_t){
        .fd = open(zcoll_path(folder, name).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (file->fd < 0)
        return errno == ENOENT || errno == ENOTDIR ? zcoll_fail(ZCOLL_EPROTO, "%s is missing", name)
                                                   : zcoll_refused("open", name);
    zcoll_append(file->name, sizeof file->name, "%s", name);
    const zcoll_status_t status = read_header(file);
    if (status != ZCOLL_OK)
        zcoll_file_close(file);
    return status;
}

void zcoll_file_close(zcoll_file_t *file)
{
    if (file->fd >= 0)
        close(file->fd);
    json_decref(file->tensors);
    json_decref(file->description);
    *file = (zcoll_file_t){.fd = -1};
}

zcoll_status_t zcoll_file_tensor(const zcoll_file_t *file, const char *name, zcoll_array_t *array,
                                 size_t *offset)
{
    const char *dtype;
    json_t *shape;
    json_int_t begin, end;
    if (json_unpack(json_object_get(file->tensors, name), "{ss so s[II!]}", "dtype", &dtype,
                    "shape", &shape, "data_offsets", &begin, &end) != 0 ||
        !json_is_array(shape) || json_array_size(shape) > ZCOLL_MAX_DIMS)
        return bad_header(file);

    *array = (zcoll_array_t){.name = name, .dims = (int)json_array_size(shape)};
    while (array->type < ZCOLL_STRUCT && strcmp(dtype, dtypes[array->type]) != 0)
        array->type++;
    for (int i = 0; i < array->dims; i++)
        array->shape[i] = (size_t)json_integer_value(json_array_get(shape, (size_t)i));
    if (!zcoll_array_is_valid(array) || begin < 0 || end < begin ||
        (size_t)(end - begin) != zcoll_array_size(array))
        return bad_header(file);
    if ((size_t)end > file->data_size)
        return zcoll_fail(ZCOLL_EPROTO, "%s is cut short", file->name);
    *offset = file->data_start + (size_t)begin;
    return ZCOLL_OK;
}
