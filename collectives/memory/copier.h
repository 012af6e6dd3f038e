/* Private copies of ranges of a sparse file. Its holes cost neither time nor memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    int file;
    size_t data, hole; /* the extent that was found last; zero at first */
} zcoll_copier_t;

/* Whether all its data would take at most half of the memory that is available. */
bool zcoll_copier_has_room(const zcoll_copier_t *copier);

/* A new mapping, or NULL. Ranges must come in rising order. */
void *zcoll_copier_copy(zcoll_copier_t *copier, size_t offset, size_t size);
