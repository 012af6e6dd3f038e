/* What a tensor is: checking that, carrying it in a record, and cutting it into shards. */
#pragma once

#include "messages/record.h"

/* In a checkpoint, the optimiser's state for NAME is in arrays whose names go on like this. */
#define ZCOLL_STATE_INFIX "/zcoll:"

zcoll_status_t zcoll_spec_check(const zcoll_ps_tensor_t *spec);
zcoll_status_t zcoll_spec_check_name(const char *name);

/* ZCOLL_EMISMATCH unless `wanted` can take over the values and state of `existing`. */
zcoll_status_t zcoll_spec_check_fit(const zcoll_ps_tensor_t *existing,
                                    const zcoll_ps_tensor_t *wanted);

/* In the words that scripts use. Reading checks it; the name lives as long as the reader. */
void zcoll_spec_write(zcoll_record_t *record, const zcoll_ps_tensor_t *spec);
zcoll_status_t zcoll_spec_read(zcoll_reader_t *reader, zcoll_ps_tensor_t *spec);

/* The field's place among the words, in any case; 0 if it is absent. */
zcoll_status_t zcoll_read_word(zcoll_reader_t *reader, const char *field, const char *const *words,
                               int count, int *index);

/* The optimiser, the mode and a count of steps, as the JSON that a checkpoint keeps beside the
 * tensor; to free(), or NULL. Reading leaves all alone if the note is someone else's. */
char *zcoll_spec_note(const zcoll_ps_tensor_t *spec, uint64_t steps);
void zcoll_spec_read_note(const char *note, zcoll_ps_tensor_t *spec, uint64_t *steps);

uint64_t zcoll_tensor_id(const char *name);
size_t zcoll_spec_rows(const zcoll_ps_tensor_t *spec);
size_t zcoll_spec_row_size(const zcoll_ps_tensor_t *spec); /* in elements */

/* Each ps has this many rows, in order, until none are left. */
size_t zcoll_rows_per_shard(const zcoll_ps_tensor_t *spec, int ps_count);
size_t zcoll_shard_start(const zcoll_ps_tensor_t *spec, int ps_count, int index);
