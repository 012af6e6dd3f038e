#include "messages/task.h"

#include "support/basics.h"

#include <inttypes.h>

static const struct {
    const char *name;
    size_t offset;
} numbers[] = {
    {"incarnation", offsetof(zcoll_task_state_t, incarnation)},
    {"epoch", offsetof(zcoll_task_state_t, epoch.number)},
    {"origin", offsetof(zcoll_task_state_t, epoch.checkpoint)},
    {"step", offsetof(zcoll_task_state_t, epoch.step)},
    {"lineage", offsetof(zcoll_task_state_t, lineage)},
    {"chief", offsetof(zcoll_task_state_t, chief)},
    {"peers", offsetof(zcoll_task_state_t, peers)},
    {"checkpoint", offsetof(zcoll_task_state_t, newest)},
};

void zcoll_task_state_write(zcoll_record_t *record, const zcoll_task_state_t *state)
{
    zcoll_member_write(record, &state->member);
    for (size_t i = 0; i < ZCOLL_COUNT(numbers); i++)
        zcoll_record_add_number(record, numbers[i].name,
                                *(const uint64_t *)((const char *)state + numbers[i].offset));
    zcoll_record_add_text(record, "scripts", state->scripts);
}

void zcoll_task_state_read(zcoll_reader_t *reader, zcoll_task_state_t *state)
{
    *state = (zcoll_task_state_t){0};
    zcoll_member_read(reader, &state->member);
    for (size_t i = 0; i < ZCOLL_COUNT(numbers); i++)
        *(uint64_t *)((char *)state + numbers[i].offset) =
            zcoll_read_number(reader, numbers[i].name, UINT64_MAX);
    zcoll_append(state->scripts, sizeof state->scripts, "%s",
                 zcoll_read_text(reader, "scripts", sizeof state->scripts - 1));
}

/* ---- Metrics ---- */

void zcoll_metric_write(zcoll_record_t *record, const zcoll_metric_t *metric)
{
    zcoll_record_add_text(record, "name", metric->name);
    zcoll_record_add_number(record, "step", metric->step);
    zcoll_record_add_real(record, "value", metric->value);
}

void zcoll_metric_read(zcoll_reader_t *reader, zcoll_metric_t *metric)
{
    *metric = (zcoll_metric_t){.step = zcoll_read_number(reader, "step", UINT64_MAX),
                               .value = zcoll_read_real(reader, "value", NAN)};
    zcoll_append(metric->name, sizeof metric->name, "%s",
                 zcoll_read_text(reader, "name", ZCOLL_MAX_NAME));
}

zcoll_metric_t *zcoll_metrics_find(const zcoll_metrics_t *metrics, const char *name)
{
    for (size_t i = 0; i < metrics->count; i++)
        if (strcmp(metrics->items[i].name, name) == 0)
            return &metrics->items[i];
    return NULL;
}

zcoll_status_t zcoll_metrics_set(zcoll_metrics_t *metrics, const zcoll_metric_t *metric)
{
    zcoll_metric_t *place = zcoll_metrics_find(metrics, metric->name);
    if (!place) {
        if (metrics->count == ZCOLL_MAX_METRICS)
            return zcoll_fail(ZCOLL_EINVAL, "a job may have %d metrics", ZCOLL_MAX_METRICS);
        zcoll_metric_t *grown = realloc(metrics->items, (metrics->count + 1) * sizeof *grown);
        if (!grown)
            return zcoll_out_of_memory();
        metrics->items = grown;
        place = &grown[metrics->count++];
    }
    *place = *metric;
    return ZCOLL_OK;
}

/* ---- Views ---- */

static bool read_lists(zcoll_reader_t *reader, zcoll_view_t *view)
{
    const size_t metric_count = zcoll_read_list(reader, "metrics", ZCOLL_MAX_METRICS);
    for (int i = 0; i < view->ps_count; i++) {
        zcoll_reader_enter(reader, "ps", (size_t)i);
        zcoll_task_state_read(reader, &view->ps[i]);
    }
    for (size_t i = 0; i < metric_count; i++) {
        zcoll_metric_t metric;
        zcoll_reader_enter(reader, "metrics", i);
        zcoll_metric_read(reader, &metric);
        if (zcoll_metrics_set(&view->metrics, &metric) != ZCOLL_OK)
            return false;
    }
    zcoll_reader_leave(reader);
    return zcoll_reader_ok(reader);
}

bool zcoll_view_read(zcoll_reader_t *reader, zcoll_view_t *view)
{
    size_t trainer_count;
    const void *trainers = zcoll_read_bytes(reader, "trainers", &trainer_count);
    const size_t ps_count = zcoll_read_list(reader, "ps", ZCOLL_PS_MAX_TASKS);
    zcoll_view_t fresh = {.ps_count = (int)ps_count,
                          .trainer_count = (int)trainer_count,
                          .ps = calloc(ps_count + 1, sizeof *fresh.ps),
                          .trainers = zcoll_duplicate(trainers, trainer_count),
                          .chief = zcoll_read_number(reader, "chief", UINT64_MAX),
                          .past_epoch = zcoll_read_number(reader, "past_epoch", UINT64_MAX),
                          .ended = zcoll_read_flag(reader, "ended")};
    const bool good = fresh.ps && (fresh.trainers || !trainer_count) && read_lists(reader, &fresh);
    zcoll_view_free(good ? view : &fresh);
    if (good)
        *view = fresh;
    return good;
}

void zcoll_view_free(zcoll_view_t *view)
{
    free(view->ps);
    free(view->trainers);
    free(view->metrics.items);
}

uint64_t zcoll_view_peers(const zcoll_view_t *view)
{
    uint64_t hash = 0;
    for (int i = 0; i < view->ps_count; i++) {
        if (!view->ps[i].incarnation)
            return 0;
        hash = zcoll_hash(&view->ps[i].incarnation, sizeof(uint64_t), hash) | 1;
    }
    return hash;
}

int zcoll_view_first_unready(const zcoll_view_t *view)
{
    for (int i = 0; i < view->ps_count; i++)
        if (!view->ps[i].incarnation)
            return i;
    const zcoll_task_state_t *first = view->ps;
    if (view->ps_count == 0 || first->peers != zcoll_view_peers(view) ||
        (view->chief && first->chief != view->chief) || first->epoch.number <= view->past_epoch)
        return 0;
    int ready = 1;
    while (ready < view->ps_count && view->ps[ready].lineage == first->lineage)
        ready++;
    return ready;
}

zcoll_rank_name_t zcoll_ps_name(int index, const zcoll_member_t *member)
{
    zcoll_rank_name_t name = {""};
    zcoll_append(name.text, sizeof name.text, "ps %d", index);
    if (member->pid)
        zcoll_append(name.text, sizeof name.text, " (on %s, pid %d)", member->host, member->pid);
    return name;
}

zcoll_rank_name_t zcoll_epoch_origin(const zcoll_epoch_t *epoch)
{
    zcoll_rank_name_t origin = {""};
    zcoll_append(origin.text, sizeof origin.text, "epoch %" PRIu64 " began %s", epoch->number,
                 epoch->checkpoint ? "from" : "empty");
    if (epoch->checkpoint)
        zcoll_append(origin.text, sizeof origin.text, " checkpoint %" PRIu64 " (step %" PRIu64 ")",
                     epoch->checkpoint, epoch->step);
    return origin;
}
