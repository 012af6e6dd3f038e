/* Files in the safetensors format: the size of a JSON header, that header, and the tensors' bytes.
 * Ours have a description in their metadata, as JSON text under a checksum. */
#pragma once

#include "checkpoints/writer.h"

#include <jansson.h>

typedef struct {
    int fd;
    char name[32];
    json_t *tensors; /* the header without its metadata */
    json_t *description;
    uint64_t header_checksum;
    size_t data_start, data_size;
} zcoll_file_t;

/* Make a new file with each piece as a tensor, and sync it. The pieces have been checked. */
zcoll_status_t zcoll_file_write(const char *folder, const char *name, const json_t *description,
                                const zcoll_piece_t *pieces, size_t count);

/* Messages give the name alone. After a failure the file needs no closing. */
zcoll_status_t zcoll_file_open(zcoll_file_t *file, const char *folder, const char *name);
void zcoll_file_close(zcoll_file_t *file);

/* The type and shape of one of the file's tensors, and where in the file its bytes begin. */
zcoll_status_t zcoll_file_tensor(const zcoll_file_t *file, const char *name, zcoll_array_t *array,
                                 size_t *offset);
zcoll_status_t zcoll_file_read(const zcoll_file_t *file, size_t offset, void *into, size_t size);

/* Checksums are 16 hex digits, since many readers of JSON round large numbers. */
json_t *zcoll_checksum_to_json(uint64_t checksum);
bool zcoll_checksum_matches(const json_t *stored, uint64_t checksum);
