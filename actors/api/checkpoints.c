/* Saving and resuming a job whose ranks all hold the same arrays. */
#include "actors/device/device.h"
#include "actors/settings/variables.h"
#include "checkpoints/arrays.h"
#include "checkpoints/folder.h"
#include "checkpoints/writer.h"

#include <inttypes.h>

/* What the set's first rank tells the others. */
typedef struct {
    zcoll_cause_t cause;
    zcoll_checkpoint_info_t info;
} report_t;

static zcoll_status_t choose_folder(zcoll_path_t *chosen, const char *folder)
{
    if (folder) {
        ZCOLL_TRY(zcoll_folder_check(folder));
        zcoll_append(chosen->text, sizeof chosen->text, "%s", folder);
        return ZCOLL_OK;
    }
    ZCOLL_TRY(zcoll_variable_text("ZCOLL_CHECKPOINTS", chosen->text, sizeof chosen->text));
    return *chosen->text ? ZCOLL_OK
                         : zcoll_fail(ZCOLL_EINVAL, "there is no folder for checkpoints: give one, "
                                                    "or set ZCOLL_CHECKPOINTS");
}

static zcoll_status_t write_draft(const char *folder, uint64_t draft, const zcoll_array_t *arrays,
                                  size_t count)
{
    zcoll_piece_t *pieces = calloc(count + 1, sizeof *pieces);
    if (!pieces)
        return zcoll_out_of_memory();
    for (size_t i = 0; i < count; i++)
        pieces[i] = zcoll_whole_piece(&arrays[i]);
    const zcoll_status_t status = zcoll_draft_write(folder, draft, 0, pieces, count);
    free(pieces);
    return status;
}

static zcoll_status_t save(const char *folder, const zcoll_array_t *arrays, size_t count,
                           const zcoll_save_options_t *options, zcoll_checkpoint_info_t *info)
{
    zcoll_path_t chosen = {""};
    ZCOLL_TRY(choose_folder(&chosen, folder));
    uint64_t draft;
    ZCOLL_TRY(zcoll_draft_begin(chosen.text, &draft));
    zcoll_status_t status = write_draft(chosen.text, draft, arrays, count);
    if (status == ZCOLL_OK)
        status = zcoll_draft_commit(chosen.text, draft, 1, options, info);
    if (status != ZCOLL_OK)
        zcoll_draft_discard(chosen.text, draft);
    return status;
}

static void warn_of_damage(const zcoll_set_t *set, const zcoll_checkpoint_info_t *info)
{
    zcoll_cause_t line;
    zcoll_cause_set(&line, ZCOLL_OK, "resuming from %s (step %" PRIu64 "), since %s", info->name,
                    info->step, info->skipped);
    zcoll_warn(set ? set->device->log : NULL, set ? set->device->log_context : NULL, line.text);
}

static zcoll_status_t load(const zcoll_set_t *set, const char *folder, const zcoll_array_t *arrays,
                           size_t count, zcoll_checkpoint_info_t *info)
{
    zcoll_path_t chosen = {""};
    ZCOLL_TRY(choose_folder(&chosen, folder));
    zcoll_checkpoint_t *checkpoint;
    ZCOLL_TRY(zcoll_checkpoint_open_newest(&checkpoint, chosen.text, 0));
    if (!checkpoint)
        return ZCOLL_OK;
    *info = *zcoll_checkpoint_info(checkpoint);
    const zcoll_status_t status = zcoll_checkpoint_read(checkpoint, arrays, count);
    zcoll_checkpoint_destroy(&checkpoint);
    if (status == ZCOLL_OK && *info->skipped)
        warn_of_damage(set, info);
    return status;
}

static bool is_first(const zcoll_set_t *set)
{
    return !set || zcoll_rank(set) == 0;
}

static int first_rank(const zcoll_set_t *set)
{
    return zcoll_set_spec(set).ranks[0];
}

/* Ranks that list other arrays would be given the wrong ones. A newcomer, or a member of a failed
 * set, also learns here that it must leave the folder alone. */
static zcoll_status_t agree_on_arrays(zcoll_set_t *set, const zcoll_array_t *arrays, size_t count)
{
    ZCOLL_TRY(zcoll_arrays_check(arrays, count));
    if (!set)
        return ZCOLL_OK;
    uint64_t digest = 0;
    for (size_t i = 0; i < count; i++) {
        const zcoll_array_form_t form = zcoll_array_form(&arrays[i]);
        digest = zcoll_hash(arrays[i].name, strlen(arrays[i].name), digest);
        digest = zcoll_hash(form.text, strlen(form.text), digest);
    }
    uint64_t extremes[] = {digest, ~digest};
    ZCOLL_TRY(zcoll_allreduce(set, extremes, extremes, 2, ZCOLL_U64, ZCOLL_MAX, NULL));
    if (extremes[0] != ~extremes[1])
        return zcoll_fail(ZCOLL_EMISMATCH, "the ranks differ in the names, order, types or shapes "
                                           "of the arrays of a checkpoint");
    return ZCOLL_OK;
}

/* Give every member the first rank's result. */
static zcoll_status_t share(zcoll_set_t *set, zcoll_status_t status, report_t *report)
{
    if (status != ZCOLL_OK)
        report->cause = zcoll_last_cause(status);
    if (set)
        ZCOLL_TRY(zcoll_broadcast(set, report, sizeof *report, ZCOLL_U8, first_rank(set), NULL));
    return zcoll_result_of(&report->cause);
}

zcoll_status_t zcoll_checkpoint_save(zcoll_set_t *set, const char *folder,
                                     const zcoll_array_t *arrays, size_t count,
                                     const zcoll_save_options_t *options,
                                     zcoll_checkpoint_info_t *info)
{
    static const zcoll_save_options_t defaults = {0};
    ZCOLL_TRY(agree_on_arrays(set, arrays, count));
    report_t report = {0};
    const zcoll_status_t status =
        is_first(set) ? save(folder, arrays, count, options ? options : &defaults, &report.info)
                      : ZCOLL_OK;
    ZCOLL_TRY(share(set, status, &report));
    if (info)
        *info = report.info;
    return ZCOLL_OK;
}

zcoll_status_t zcoll_checkpoint_resume(zcoll_set_t *set, const char *folder,
                                       const zcoll_array_t *arrays, size_t count,
                                       zcoll_checkpoint_info_t *info)
{
    ZCOLL_TRY(agree_on_arrays(set, arrays, count));
    report_t report = {0};
    const zcoll_status_t status =
        is_first(set) ? load(set, folder, arrays, count, &report.info) : ZCOLL_OK;
    ZCOLL_TRY(share(set, status, &report));
    for (size_t i = 0; set && report.info.number && i < count; i++)
        ZCOLL_TRY(zcoll_broadcast(set, arrays[i].data, zcoll_array_size(&arrays[i]), ZCOLL_U8,
                                  first_rank(set), NULL));
    if (info)
        *info = report.info;
    return ZCOLL_OK;
}
