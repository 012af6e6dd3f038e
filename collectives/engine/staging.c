/* Staging. A window's steps are pointed at pinned copies of the ranges that they use, and then run
 * as on any rank. Meanwhile the device fetches the next window's input and takes the last one's
 * output. Two stages are enough, because a lane works in order. */
#include "collectives/engine/access.h"

/* A range of the call's input or output. At first each operand has one; then they are merged. */
typedef struct {
    zcoll_place_t place;
    size_t start, end;
    zcoll_operand_t *operand;
    size_t staged_at;
} extent_t;

typedef struct {
    extent_t *extents;
    size_t extent_count, extent_capacity;
    char *pinned; /* the lane's */
    size_t pinned_size;
    uint64_t mark; /* of its input */
} stage_t;

struct zcoll_staging {
    zcoll_schedule_t ahead;
    stage_t stages[2];
    uint64_t call_serial; /* whose pinned memory they have */
    stage_t *in_use;      /* until its output is on its way */
};

void zcoll_staging_free(zcoll_staging_t *staging)
{
    if (!staging)
        return;
    free(staging->ahead.steps);
    free(staging->stages[0].extents);
    free(staging->stages[1].extents);
    free(staging);
}

/* ---- Extents ---- */

static int compare_extents(const void *left, const void *right)
{
    const extent_t *a = left, *b = right;
    if (a->place != b->place)
        return a->place < b->place ? -1 : 1;
    return (a->start > b->start) - (a->start < b->start);
}

static bool list_extents(stage_t *stage, const zcoll_schedule_t *schedule)
{
    const size_t most = 3 * schedule->step_count + 1;
    if (most > stage->extent_capacity) {
        free(stage->extents);
        stage->extents = malloc(most * sizeof(extent_t));
        stage->extent_capacity = stage->extents ? most : 0;
    }
    stage->extent_count = 0;
    if (!stage->extents)
        return false;
    for (size_t i = 0; i < schedule->step_count; i++) {
        zcoll_step_t *step = &schedule->steps[i];
        zcoll_operand_t *operands[] = {&step->left, &step->right, &step->out};
        for (size_t j = 0; j < ZCOLL_COUNT(operands) && step->count; j++)
            if (zcoll_is_callers(operands[j]))
                stage->extents[stage->extent_count++] = (extent_t){
                    operands[j]->place, operands[j]->at,
                    operands[j]->at + step->count * schedule->args->element_size, operands[j], 0};
    }
    qsort(stage->extents, stage->extent_count, sizeof(extent_t), compare_extents);
    return true;
}

/* Join those that touch, and point their operands at the stage. Returns the bytes that it needs. */
static size_t merge_extents(stage_t *stage)
{
    extent_t *merged = NULL;
    size_t size = 0, count = 0;
    for (size_t i = 0; i < stage->extent_count; i++) {
        const extent_t extent = stage->extents[i];
        if (!merged || merged->place != extent.place || merged->end < extent.start) {
            merged = &stage->extents[count++];
            *merged = extent;
            merged->staged_at = (size + 63) / 64 * 64;
        }
        merged->end = MAX(merged->end, extent.end);
        size = merged->staged_at + merged->end - merged->start;
        extent.operand->place = ZCOLL_STAGED;
        extent.operand->at = merged->staged_at + extent.start - merged->start;
    }
    stage->extent_count = count;
    return size;
}

/* ---- Copies ---- */

static void copy_extent(const zcoll_args_t *args, const extent_t *extent, char *pinned)
{
    zcoll_lane_t *lane = args->lane;
    const zcoll_tensor_t whole = {args->send, args->recv, 0};
    const bool grouped = args->extras && args->extras->tensors;
    size_t index = grouped ? zcoll_tensor_at(args, extent->start / args->element_size) : 0;
    for (size_t at = extent->start, end; at < extent->end; at = end, index++) {
        const zcoll_tensor_t *tensor = grouped ? &args->extras->tensors[index] : &whole;
        const size_t first = grouped ? args->blocks.starts[index] * args->element_size : 0;
        end = grouped ? MIN(extent->end, first + tensor->count * args->element_size) : extent->end;
        char *staged = pinned + extent->staged_at + (at - extent->start);
        if (end > at && extent->place == ZCOLL_INPUT)
            lane->memory->copy(lane, staged, (const char *)tensor->send + (at - first), end - at);
        else if (end > at)
            lane->memory->copy(lane, (char *)tensor->recv + (at - first), staged, end - at);
    }
}

static void copy_extents(const zcoll_args_t *args, const stage_t *stage, zcoll_place_t place)
{
    for (size_t i = 0; i < stage->extent_count; i++)
        if (stage->extents[i].place == place)
            copy_extent(args, &stage->extents[i], stage->pinned);
}

static bool prepare(zcoll_call_t *call, zcoll_schedule_t *schedule, size_t window)
{
    zcoll_lane_t *lane = call->args.lane;
    stage_t *stage = &call->staging->stages[window % 2];
    zcoll_call_write_steps(call, schedule, window);
    if (schedule->failed || !list_extents(stage, schedule))
        return false;
    const size_t size = merge_extents(stage);
    if (size > stage->pinned_size) {
        if (!(stage->pinned = lane->memory->pin(lane, size)))
            return false;
        stage->pinned_size = size;
    }
    copy_extents(&call->args, stage, ZCOLL_INPUT);
    stage->mark = lane->memory->mark(lane);
    return true;
}

void zcoll_staging_store(zcoll_call_t *call)
{
    zcoll_staging_t *staging = call->staging;
    if (!staging->in_use)
        return;
    copy_extents(&call->args, staging->in_use, ZCOLL_OUTPUT);
    call->has_unmarked_work = true;
    staging->in_use = NULL;
}

bool zcoll_staging_turn(zcoll_call_t *call, size_t window)
{
    if (!call->staging && !(call->staging = calloc(1, sizeof *call->staging)))
        return false;
    zcoll_staging_t *staging = call->staging;
    if (staging->call_serial != call->serial)
        staging->stages[0].pinned_size = staging->stages[1].pinned_size = 0;
    staging->call_serial = call->serial;
    if (window > 0) {
        zcoll_staging_store(call);
        const zcoll_schedule_t finished = call->schedule;
        call->schedule = staging->ahead;
        staging->ahead = finished;
    } else if (!prepare(call, &call->schedule, 0)) {
        return false;
    }
    staging->in_use = &staging->stages[window % 2];
    call->staged = staging->in_use->pinned;
    call->mark = staging->in_use->mark;
    return !call->schedule.more || prepare(call, &staging->ahead, window + 1);
}
