/* What the directory knows, for the tasks and for whoever asks. */
#include "roles/directory/state.h"

void zcoll_directory_send(zcoll_directory_t *self, void *client, zcoll_record_t *record)
{
    self->host.send(self->host.context, &client, 1, record);
    zcoll_record_free(record);
}

static zcoll_presence_t presence_of(const zcoll_post_t *post)
{
    return !post            ? ZCOLL_UNSEEN
           : post->finished ? ZCOLL_FINISHED
           : post->client   ? ZCOLL_PRESENT
                            : ZCOLL_LOST;
}

static void write_trainers(zcoll_record_t *view, zcoll_listing_t *job)
{
    uint8_t trainers[ZCOLL_MAX_RANKS];
    int finished = 0;
    for (int rank = 0; rank < job->trainer_count; rank++) {
        trainers[rank] = (uint8_t)presence_of(zcoll_post_find(job, ZCOLL_TRAINS, rank));
        finished += trainers[rank] == ZCOLL_FINISHED;
    }
    job->ended |= finished > 0 && finished == job->trainer_count;
    zcoll_record_add_bytes(view, "trainers", trainers, (size_t)job->trainer_count);
    const zcoll_post_t *chief = zcoll_post_find(job, ZCOLL_TRAINS, 0);
    zcoll_record_add_number(view, "chief", chief ? chief->state.incarnation : 0);
}

static uint64_t past_epoch(const zcoll_listing_t *job)
{
    const zcoll_post_t *first = zcoll_post_find(job, ZCOLL_SERVES, 0);
    uint64_t past = job->replaced_epoch;
    for (const zcoll_post_t *post = job->posts; post; post = post->hh.next)
        if (!first || post->state.lineage != first->state.lineage)
            past = MAX(past, post->state.epoch.number);
    return past;
}

static zcoll_record_t view_of(zcoll_listing_t *job)
{
    zcoll_record_t view = zcoll_record_new("view");
    write_trainers(&view, job);
    zcoll_record_add_flag(&view, "ended", job->ended);
    zcoll_record_add_number(&view, "past_epoch", past_epoch(job));
    zcoll_record_add_list(&view, "ps", (size_t)job->ps_count);
    for (int index = 0; index < job->ps_count; index++) {
        const zcoll_post_t *post = zcoll_post_find(job, ZCOLL_SERVES, index);
        zcoll_record_t item = zcoll_record_new(NULL);
        zcoll_task_state_write(&item,
                               post && post->client ? &post->state : &(zcoll_task_state_t){0});
        zcoll_record_add_item(&view, &item);
    }
    zcoll_record_add_list(&view, "metrics", job->metrics.count);
    for (size_t i = 0; i < job->metrics.count; i++) {
        zcoll_record_t item = zcoll_record_new(NULL);
        zcoll_metric_write(&item, &job->metrics.items[i]);
        zcoll_record_add_item(&view, &item);
    }
    return view;
}

void zcoll_post_announce(zcoll_directory_t *self, const zcoll_post_t *changed)
{
    zcoll_listing_t *job = changed->job;
    if (job->present == 0)
        return;
    zcoll_record_t view = view_of(job);
    /* Otherwise the start of n workers would cost n * n views. */
    const bool concerns_ps_alone =
        !job->ended && changed->duty == ZCOLL_TRAINS && changed->index > 0;
    for (const zcoll_post_t *post = job->posts; post; post = post->hh.next)
        if (post->client && (!concerns_ps_alone || post == changed || post->duty == ZCOLL_SERVES))
            self->host.send(self->host.context, &post->client, 1, &view);
    zcoll_record_free(&view);
}

/* ---- Status ---- */

static bool is_shown(const zcoll_post_t *post)
{
    return post->state.incarnation && post->duty != ZCOLL_VISITS;
}

static zcoll_record_t item_of(const zcoll_listing_t *job, const char *role, int index)
{
    zcoll_record_t item = zcoll_record_new(NULL);
    zcoll_record_add_text(&item, "job", job->name);
    zcoll_record_add_text(&item, "role", role);
    zcoll_record_add_number(&item, "index", (uint64_t)index);
    return item;
}

static void write_task(zcoll_record_t *status, const zcoll_post_t *post)
{
    const zcoll_post_t *first = zcoll_post_find(post->job, ZCOLL_TRAINS, 0);
    const bool follows_chief = post->duty == ZCOLL_TRAINS && post != first && first &&
                               strcmp(first->state.member.role, "chief") == 0;
    zcoll_record_t item = item_of(post->job, post->state.member.role, post->index - follows_chief);
    zcoll_record_add_text(&item, "host", post->state.member.host);
    zcoll_record_add_number(&item, "pid", (uint64_t)post->state.member.pid);
    zcoll_record_add_flag(&item, "present", post->client);
    zcoll_record_add_flag(&item, "finished", post->finished);
    if (*post->how)
        zcoll_record_add_text(&item, "how", post->how);
    if (post->duty == ZCOLL_SERVES) {
        const zcoll_post_t *committer = zcoll_post_find(post->job, ZCOLL_SERVES, 0);
        zcoll_record_add_number(&item, "epoch", post->state.epoch.number);
        zcoll_record_add_number(&item, "checkpoint", committer ? committer->state.newest : 0);
    }
    zcoll_record_add_item(status, &item);
}

void zcoll_directory_add_status(const zcoll_directory_t *self, zcoll_record_t *status,
                                const char *name)
{
    size_t tasks = 0, metrics = 0;
    const zcoll_listing_t *job;
    for (job = self->jobs; job; job = job->hh.next) {
        if (!zcoll_job_matches(job->name, name))
            continue;
        metrics += job->metrics.count;
        for (const zcoll_post_t *post = job->posts; post; post = post->hh.next)
            tasks += is_shown(post);
    }
    zcoll_record_add_list(status, "tasks", tasks);
    for (job = self->jobs; job; job = job->hh.next)
        for (const zcoll_post_t *post = job->posts; post; post = post->hh.next)
            if (is_shown(post) && zcoll_job_matches(job->name, name))
                write_task(status, post);
    zcoll_record_add_list(status, "metrics", metrics);
    for (job = self->jobs; job; job = job->hh.next) {
        for (size_t i = 0; i < job->metrics.count && zcoll_job_matches(job->name, name); i++) {
            zcoll_record_t item = item_of(job, "evaluator", 0);
            zcoll_metric_write(&item, &job->metrics.items[i]);
            zcoll_record_add_item(status, &item);
        }
    }
}
