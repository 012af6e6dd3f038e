#include "actors/ps/storage.h"

#include "checkpoints/arrays.h"
#include "checkpoints/writer.h"
#include "roles/ps/optimizers.h"

#include <stdio.h>

typedef struct {
    char text[ZCOLL_MAX_NAME + 32];
} slot_name_t;

static slot_name_t slot_name(const zcoll_shard_t *shard, int slot)
{
    slot_name_t name;
    (void)snprintf(name.text, sizeof name.text, "%s" ZCOLL_STATE_INFIX "%s", shard->name,
                   shard->spec.optimizer.kind == ZCOLL_SGD ? "momentum"
                   : slot                                  ? "exp_avg_sq"
                                                           : "exp_avg");
    return name;
}

typedef struct {
    char *note;
    slot_name_t slots[2];
} texts_t;

static zcoll_piece_t piece_of(const zcoll_shard_t *shard, const char *name, void *data,
                              const char *note)
{
    zcoll_piece_t piece = {{name, shard->spec.type, shard->spec.dims, {0}, data, note},
                           shard->first_row,
                           shard->row_count};
    memcpy(piece.array.shape, shard->spec.shape, sizeof piece.array.shape);
    return piece;
}

zcoll_status_t zcoll_shards_write(const zcoll_shard_t *shards, const char *folder, uint64_t draft,
                                  int index)
{
    const size_t capacity = HASH_COUNT(shards) + 1;
    zcoll_piece_t *pieces = calloc(3 * capacity, sizeof *pieces);
    texts_t *texts = calloc(capacity, sizeof *texts);
    size_t count = 0, noted = 0;
    bool whole = pieces && texts;
    for (const zcoll_shard_t *shard = shards; whole && shard; shard = shard->hh.next) {
        if (!shard->in_cut)
            continue;
        texts_t *own = &texts[noted++];
        whole = (own->note = zcoll_spec_note(&shard->spec, shard->cut_steps)) != NULL;
        pieces[count++] = piece_of(shard, shard->name, shard->values, own->note);
        for (int slot = 0; slot < zcoll_optimizer_slots(&shard->spec.optimizer); slot++) {
            own->slots[slot] = slot_name(shard, slot);
            pieces[count++] = piece_of(shard, own->slots[slot].text, shard->slots[slot], NULL);
        }
    }
    const zcoll_status_t status =
        whole ? zcoll_draft_write(folder, draft, index, pieces, count) : zcoll_out_of_memory();
    while (noted > 0)
        free(texts[--noted].note);
    free(texts);
    free(pieces);
    return status;
}

static zcoll_status_t load_slot(zcoll_shard_t *shard, int slot, zcoll_checkpoint_t *checkpoint,
                                const zcoll_array_t *values)
{
    const slot_name_t name = slot_name(shard, slot);
    const zcoll_array_t *state = zcoll_checkpoint_find(checkpoint, name.text);
    if (!state || !zcoll_arrays_match(state, values))
        return zcoll_fail(ZCOLL_EMISMATCH, "it has no array \"%s\" of its tensor's type and shape",
                          name.text);
    return zcoll_checkpoint_read_rows(checkpoint, name.text, shard->first_row, shard->row_count,
                                      shard->slots[slot]);
}

static zcoll_status_t load_tensor(zcoll_server_t *server, zcoll_checkpoint_t *checkpoint,
                                  const zcoll_array_t *array)
{
    zcoll_ps_tensor_t spec = {.name = array->name, .type = array->type, .dims = array->dims};
    memcpy(spec.shape, array->shape, sizeof spec.shape);
    uint64_t steps = 0;
    zcoll_spec_read_note(array->note, &spec, &steps);
    ZCOLL_TRY(zcoll_spec_check(&spec));
    zcoll_shard_t *shard;
    ZCOLL_TRY(zcoll_server_add_shard(server, &spec, &shard));
    shard->steps = steps;
    shard->published = true;
    for (int slot = 0; slot < zcoll_optimizer_slots(&spec.optimizer); slot++)
        ZCOLL_TRY(load_slot(shard, slot, checkpoint, array));
    return zcoll_checkpoint_read_rows(checkpoint, array->name, shard->first_row, shard->row_count,
                                      shard->values);
}

zcoll_status_t zcoll_shards_load(zcoll_server_t *server, zcoll_checkpoint_t *checkpoint)
{
    size_t count;
    const zcoll_array_t *arrays = zcoll_checkpoint_arrays(checkpoint, &count);
    for (size_t i = 0; i < count; i++)
        if (!strstr(arrays[i].name, ZCOLL_STATE_INFIX))
            ZCOLL_TRY(load_tensor(server, checkpoint, &arrays[i]));
    return ZCOLL_OK;
}
