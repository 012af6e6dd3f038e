/* From a client's record to its handler. */
#include "roles/directory/state.h"

zcoll_directory_t *zcoll_directory_new(const zcoll_directory_host_t *host)
{
    zcoll_directory_t *self = calloc(1, sizeof *self);
    if (self)
        self->host = *host;
    return self;
}

static zcoll_post_t *post_of(const zcoll_directory_t *self, void *client)
{
    zcoll_post_t *post;
    HASH_FIND(by_client, self->clients, &client, sizeof client, post);
    return post;
}

static zcoll_status_t handle_metric(zcoll_directory_t *self, void *client, zcoll_post_t *post,
                                    zcoll_reader_t *record)
{
    (void)client;
    zcoll_metric_t metric;
    zcoll_metric_read(record, &metric);
    if (!post || !zcoll_reader_ok(record))
        return ZCOLL_OK;
    ZCOLL_TRY(zcoll_metrics_set(&post->job->metrics, &metric));
    zcoll_post_announce(self, post);
    return ZCOLL_OK;
}

/* One ps tells the others how far a lost client's pushes had come. */
static zcoll_status_t handle_parted(zcoll_directory_t *self, void *client, zcoll_post_t *post,
                                    zcoll_reader_t *record)
{
    (void)client;
    if (!post)
        return ZCOLL_OK;
    zcoll_record_t news = zcoll_record_new("parted");
    zcoll_record_add_number(&news, "ps", (uint64_t)post->index);
    zcoll_record_add_number(&news, "client", zcoll_read_number(record, "client", UINT64_MAX));
    zcoll_record_add_number(&news, "applied", zcoll_read_number(record, "applied", UINT64_MAX));
    for (int index = 0; index < post->job->ps_count; index++) {
        const zcoll_post_t *other = zcoll_post_find(post->job, ZCOLL_SERVES, index);
        if (other && other != post && other->client)
            self->host.send(self->host.context, &other->client, 1, &news);
    }
    zcoll_record_free(&news);
    return ZCOLL_OK;
}

static zcoll_status_t handle_locate(zcoll_directory_t *self, void *client, zcoll_post_t *post,
                                    zcoll_reader_t *record)
{
    (void)post;
    const char *name = zcoll_read_text(record, "job", ZCOLL_MAX_JOB);
    const zcoll_post_t *found = NULL;
    for (const zcoll_listing_t *job = self->jobs; job; job = job->hh.next) {
        const zcoll_post_t *first = zcoll_post_find(job, ZCOLL_SERVES, 0);
        if (!first || !first->client || job->ended || !zcoll_job_matches(job->name, name))
            continue;
        if (found)
            return zcoll_fail(ZCOLL_EINVAL, "both \"%s\" and \"%s\" have ps tasks; name one job",
                              found->job->name, job->name);
        found = first;
    }
    if (!found || !zcoll_reader_ok(record))
        return zcoll_fail(ZCOLL_EPEER, "no ps 0 is there now%s%s", *name ? " for the job " : "",
                          name);
    zcoll_record_t answer = zcoll_record_new("located");
    zcoll_record_add_text(&answer, "job", found->job->name);
    zcoll_record_add_text(&answer, "address", found->state.scripts);
    zcoll_directory_send(self, client, &answer);
    return ZCOLL_OK;
}

bool zcoll_directory_receive(zcoll_directory_t *self, void *client, const void *bytes, size_t size)
{
    static const struct {
        const char *type;
        zcoll_status_t (*handle)(zcoll_directory_t *, void *, zcoll_post_t *, zcoll_reader_t *);
    } handlers[] = {{"enlist", zcoll_handle_enlist},
                    {"metric", handle_metric},
                    {"parted", handle_parted},
                    {"locate", handle_locate}};
    zcoll_post_t *post = post_of(self, client);
    zcoll_reader_t record;
    zcoll_reader_open(&record, bytes, size);
    size_t i = 0;
    while (i < ZCOLL_COUNT(handlers) && !zcoll_reader_is(&record, handlers[i].type))
        i++;
    const bool known = i < ZCOLL_COUNT(handlers);
    if (known) {
        zcoll_status_t status = handlers[i].handle(self, client, post, &record);
        if (!zcoll_reader_ok(&record))
            status = zcoll_fail(ZCOLL_EPROTO, "the broker got a bad record: %s", record.problem);
        if (status != ZCOLL_OK) {
            zcoll_record_t refusal = zcoll_refusal(status);
            zcoll_directory_send(self, client, &refusal);
        }
    } else if (post && zcoll_reader_is(&record, "leave")) {
        zcoll_post_vacate(self, post, "left");
    }
    zcoll_reader_close(&record);
    return known;
}

void zcoll_directory_lose(zcoll_directory_t *self, void *client)
{
    zcoll_post_t *post = post_of(self, client);
    if (post)
        zcoll_post_vacate(self, post, "was lost");
}

void zcoll_directory_report_exit(zcoll_directory_t *self, const char *job, int rank,
                                 const char *how)
{
    zcoll_post_t *post = zcoll_post_get(self, job, ZCOLL_TRAINS, rank);
    if (!post)
        return;
    post->job->supervised = post->finished = true;
    post->how[0] = '\0';
    zcoll_append(post->how, sizeof post->how, "%s", how);
    zcoll_post_announce(self, post);
}

void zcoll_directory_close(zcoll_directory_t *self)
{
    for (zcoll_listing_t *job = self->jobs; job; job = job->hh.next) {
        if (job->ps_count == 0 && job->posts) {
            job->ended = true;
            zcoll_post_announce(self, job->posts);
        }
    }
}

bool zcoll_directory_in_use(const zcoll_directory_t *self)
{
    for (const zcoll_post_t *post = self->clients; post; post = post->by_client.next)
        if (post->duty <= ZCOLL_SERVES && post->job->ended)
            return true;
    return false;
}
