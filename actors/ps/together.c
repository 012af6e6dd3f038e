/* A trainer's calls that concern the whole job: the barrier, and checkpoints. */
#include "actors/ps/client.h"

static zcoll_status_t barrier(zcoll_ps_t *self, zcoll_patience_t *patience, void *unused)
{
    (void)unused;
    zcoll_record_t question = zcoll_record_new("barrier");
    return zcoll_client_ask(self, patience, 0, self->exchange.ps_count, &question, NULL, NULL);
}

zcoll_status_t zcoll_ps_barrier(zcoll_ps_t *ps, const zcoll_ps_options_t *options)
{
    return zcoll_client_call(ps, "barrier", options, barrier, NULL);
}

/* ---- Checkpoints. roles/ps/server/cuts.c explains the cut. ---- */

typedef struct {
    zcoll_mark_t *items; /* by id */
    size_t count;
} marks_t;

typedef struct {
    const zcoll_ps_save_t *save;
    uint64_t draft, number;
    int heard; /* ps tasks that have paused */
    marks_t clients, tensors;
} cut_t;

static int compare_ids(const void *left, const void *right)
{
    const uint64_t a = ((const zcoll_mark_t *)left)->id, b = ((const zcoll_mark_t *)right)->id;
    return (a > b) - (a < b);
}

/* Unless it `adds`, marks with an id that is not there yet are passed over. */
static zcoll_status_t raise_marks(marks_t *marks, zcoll_reader_t *answer, const char *name,
                                  bool adds)
{
    size_t size;
    const char *bytes = zcoll_read_bytes(answer, name, &size);
    zcoll_mark_t mark, *items = realloc(marks->items, marks->count * sizeof mark + size + 1);
    if (!items)
        return zcoll_out_of_memory();
    marks->items = items;
    const size_t sorted = marks->count;
    for (size_t at = 0; at + sizeof mark <= size; at += sizeof mark) {
        memcpy(&mark, bytes + at, sizeof mark);
        zcoll_mark_t *highest = bsearch(&mark, items, sorted, sizeof mark, compare_ids);
        if (highest)
            highest->count = MAX(highest->count, mark.count);
        else if (adds)
            items[marks->count++] = mark;
    }
    qsort(items, marks->count, sizeof mark, compare_ids);
    return ZCOLL_OK;
}

static zcoll_status_t read_marks(void *context, zcoll_reader_t *answer)
{
    cut_t *cut = context;
    const bool first = cut->heard++ == 0;
    if (first)
        cut->draft = zcoll_read_number(answer, "draft", UINT64_MAX);
    /* A client may have come since ps 0 paused. Which tensors exist is for ps 0 to say. */
    ZCOLL_TRY(raise_marks(&cut->clients, answer, "clients", true));
    return raise_marks(&cut->tensors, answer, "tensors", first);
}

static zcoll_status_t read_number(void *cut, zcoll_reader_t *answer)
{
    ((cut_t *)cut)->number = zcoll_read_number(answer, "number", UINT64_MAX);
    return ZCOLL_OK;
}

static zcoll_status_t cut_and_commit(zcoll_ps_t *self, const zcoll_patience_t *patience, cut_t *cut)
{
    const int ps_count = self->exchange.ps_count;
    zcoll_record_t order = zcoll_record_new("pause");
    ZCOLL_TRY(zcoll_client_ask(self, patience, 0, 1, &order, read_marks, cut));
    order = zcoll_record_new("pause");
    ZCOLL_TRY(zcoll_client_ask(self, patience, 1, ps_count, &order, read_marks, cut));

    order = zcoll_record_new("write");
    zcoll_record_add_number(&order, "draft", cut->draft);
    zcoll_record_add_bytes(&order, "clients", cut->clients.items,
                           cut->clients.count * sizeof(zcoll_mark_t));
    zcoll_record_add_bytes(&order, "tensors", cut->tensors.items,
                           cut->tensors.count * sizeof(zcoll_mark_t));
    ZCOLL_TRY(zcoll_client_ask(self, patience, 0, ps_count, &order, NULL, NULL));

    order = zcoll_record_new("commit");
    zcoll_record_add_number(&order, "step", cut->save->step);
    zcoll_record_add_flag(&order, "final", cut->save->final);
    zcoll_record_add_real(&order, "keep", cut->save->keep);
    return zcoll_client_ask(self, patience, 0, 1, &order, read_number, cut);
}

static zcoll_status_t checkpoint(zcoll_ps_t *self, zcoll_patience_t *patience, void *cut)
{
    self->exchange.cutting = true;
    const zcoll_status_t status = cut_and_commit(self, patience, cut);
    self->exchange.cutting = false;
    pthread_cond_broadcast(&self->attendance.changed);
    if (status != ZCOLL_OK)
        zcoll_client_give_up(self);
    return status;
}

zcoll_status_t zcoll_ps_checkpoint(zcoll_ps_t *ps, const zcoll_ps_save_t *save, uint64_t *number,
                                   const zcoll_ps_options_t *options)
{
    cut_t cut = {.save = save ? save : &(zcoll_ps_save_t){0}};
    if (cut.save->step > INT64_MAX || cut.save->keep < -1)
        return zcoll_fail(ZCOLL_EINVAL, "a step must be below 2^63, and keep from -1 up");
    const zcoll_status_t status = zcoll_client_call(ps, "checkpoint", options, checkpoint, &cut);
    free(cut.clients.items);
    free(cut.tensors.items);
    if (number)
        *number = cut.number;
    return status;
}
