/* Jobs and their posts: how tasks take them, and leave them. */
#include "roles/directory/state.h"

static zcoll_listing_t *find_listing(const zcoll_directory_t *self, const char *name)
{
    zcoll_listing_t *job;
    HASH_FIND_STR(self->jobs, *name ? name : "default", job);
    return job;
}

static uint32_t key_of(zcoll_duty_t duty, int index)
{
    return (uint32_t)duty << 30 | (uint32_t)index;
}

zcoll_post_t *zcoll_post_find(const zcoll_listing_t *job, zcoll_duty_t duty, int index)
{
    const uint32_t key = key_of(duty, index);
    zcoll_post_t *post = NULL;
    if (job)
        HASH_FIND_BYHASHVALUE(hh, job->posts, &key, sizeof key, key, post);
    return post;
}

static zcoll_listing_t *get_listing(zcoll_directory_t *self, const char *name)
{
    zcoll_listing_t *job = find_listing(self, name);
    if (job || !(job = calloc(1, sizeof *job)))
        return job;
    zcoll_append(job->name, sizeof job->name, "%s", *name ? name : "default");
    HASH_ADD_STR(self->jobs, name, job);
    if (ZCOLL_HASHED(job))
        return job;
    free(job);
    return NULL;
}

zcoll_post_t *zcoll_post_get(zcoll_directory_t *self, const char *name, zcoll_duty_t duty,
                             int index)
{
    zcoll_listing_t *job = get_listing(self, name);
    zcoll_post_t *post = zcoll_post_find(job, duty, index);
    if (post || !job || !(post = malloc(sizeof *post)))
        return post;
    *post = (zcoll_post_t){.key = key_of(duty, index), .duty = duty, .index = index, .job = job};
    HASH_ADD_BYHASHVALUE(hh, job->posts, key, sizeof post->key, post->key, post);
    if (ZCOLL_HASHED(post))
        return post;
    free(post);
    return NULL;
}

static void clear_listing(zcoll_listing_t *job)
{
    zcoll_post_t *post = job->posts;
    HASH_CLEAR(hh, job->posts);
    for (zcoll_post_t *next; post; post = next) {
        next = post->hh.next;
        job->replaced_epoch = MAX(job->replaced_epoch, post->state.epoch.number);
        free(post);
    }
    free(job->metrics.items);
    job->metrics = (zcoll_metrics_t){0};
    job->ps_count = job->trainer_count = 0;
}

static void free_listing(zcoll_directory_t *self, zcoll_listing_t *job)
{
    clear_listing(job);
    HASH_DEL(self->jobs, job);
    free(job);
}

void zcoll_directory_destroy(zcoll_directory_t *self)
{
    if (!self)
        return;
    HASH_CLEAR(by_client, self->clients);
    for (zcoll_listing_t *job = self->jobs, *next; job; job = next) {
        next = job->hh.next;
        free_listing(self, job);
    }
    free(self);
}

static void detach(zcoll_directory_t *self, zcoll_post_t *post)
{
    HASH_DELETE(by_client, self->clients, post);
    post->client = NULL;
    post->job->present--;
}

void zcoll_post_vacate(zcoll_directory_t *self, zcoll_post_t *post, const char *how)
{
    zcoll_listing_t *job = post->job;
    detach(self, post);
    post->finished |= job->ended;
    if (!*post->how)
        zcoll_append(post->how, sizeof post->how, "%s", post->finished ? "finished" : how);
    zcoll_post_announce(self, post);
    if (post->duty == ZCOLL_VISITS) {
        HASH_DEL(job->posts, post);
        free(post);
    }
    if (job->present > 0 || job->supervised)
        return;
    /* Of a job that broke off, the count of epochs stays for the ps tasks that take it up. */
    clear_listing(job);
    if (job->ended || job->replaced_epoch == 0)
        free_listing(self, job);
}

/* ---- Enlisting ---- */

typedef struct {
    const char *job;
    zcoll_duty_t duty;
    int index, ps_count, trainer_count;
    zcoll_task_state_t state;
} claim_t;

static zcoll_status_t check_counts(const zcoll_listing_t *job, const claim_t *claim)
{
    const int places[] = {[ZCOLL_TRAINS] = claim->trainer_count,
                          [ZCOLL_SERVES] = claim->ps_count,
                          [ZCOLL_EVALUATES] = 1,
                          [ZCOLL_VISITS] = 1};
    if (claim->index >= places[claim->duty] || !claim->state.incarnation)
        return zcoll_fail(ZCOLL_EPROTO, "the job has no place for this task");
    if (job && job->ps_count && claim->duty <= ZCOLL_SERVES &&
        (job->ps_count != claim->ps_count || job->trainer_count != claim->trainer_count))
        return zcoll_fail(ZCOLL_EMISMATCH,
                          "this task counts %d ps tasks and %d trainers, but others of the job "
                          "\"%s\" count %d and %d",
                          claim->ps_count, claim->trainer_count, job->name, job->ps_count,
                          job->trainer_count);
    return ZCOLL_OK;
}

static void refuse_second(zcoll_directory_t *self, void *client, const zcoll_member_t *holder)
{
    zcoll_cause_t cause;
    zcoll_cause_set(&cause, ZCOLL_EMISMATCH,
                    "another process has this task's place in the job: the %s on %s, pid %d",
                    holder->role, holder->host, holder->pid);
    zcoll_record_t refusal = zcoll_record_of_cause("refused", &cause);
    zcoll_directory_send(self, client, &refusal);
}

/* A second ps or chief would roll the job back, so it gets the place only from a holder that has
 * gone, or that has stayed silent for as long as the newcomer's patience lasted. */
static bool wins_place(zcoll_directory_t *self, void *client, zcoll_post_t *post,
                       const claim_t *claim, bool insists)
{
    if (post->state.incarnation == claim->state.incarnation)
        return true;
    if (post->challenger != claim->state.incarnation) {
        post->challenger = claim->state.incarnation;
        post->has_answered = insists = false;
        zcoll_record_t call = zcoll_record_new("roll_call");
        zcoll_directory_send(self, post->client, &call);
    }
    if (post->has_answered) {
        refuse_second(self, client, &post->state.member);
        return false;
    }
    if (insists) {
        refuse_second(self, post->client, &claim->state.member);
        return true;
    }
    zcoll_record_t taken = zcoll_record_new("taken");
    zcoll_directory_send(self, client, &taken);
    return false;
}

static zcoll_status_t seat(zcoll_directory_t *self, void *client, zcoll_post_t *post)
{
    zcoll_listing_t *job = post->job;
    if (post->client)
        detach(self, post);
    post->client = client;
    HASH_ADD(by_client, self->clients, client, sizeof client, post);
    if (!post->by_client.tbl) {
        post->client = NULL;
        return zcoll_out_of_memory();
    }
    job->present++;
    post->finished = false;
    post->how[0] = '\0';
    post->challenger = 0;
    return ZCOLL_OK;
}

/* Those that finished before this broker started cannot tell it themselves. */
static void believe_ps(zcoll_directory_t *self, zcoll_listing_t *job, zcoll_reader_t *record)
{
    size_t count;
    const uint8_t *trainers = zcoll_read_bytes(record, "known", &count);
    for (int rank = 0; rank < MIN((int)count, job->trainer_count); rank++) {
        zcoll_post_t *post = trainers[rank] == ZCOLL_FINISHED
                                 ? zcoll_post_get(self, job->name, ZCOLL_TRAINS, rank)
                                 : NULL;
        if (post && !post->state.incarnation)
            post->finished = true;
    }
    job->ended |= zcoll_read_flag(record, "finished");
}

zcoll_status_t zcoll_handle_enlist(zcoll_directory_t *self, void *client, zcoll_post_t *post,
                                   zcoll_reader_t *record)
{
    claim_t claim = {.job = zcoll_read_text(record, "job", ZCOLL_MAX_JOB),
                     .duty = (zcoll_duty_t)zcoll_read_int(record, "duty", ZCOLL_VISITS),
                     .index = zcoll_read_int(record, "index", ZCOLL_MAX_RANKS),
                     .ps_count = zcoll_read_int(record, "ps_count", ZCOLL_PS_MAX_TASKS),
                     .trainer_count = zcoll_read_int(record, "trainers", ZCOLL_MAX_RANKS)};
    zcoll_task_state_read(record, &claim.state);
    if (!zcoll_reader_ok(record))
        return ZCOLL_EPROTO;

    zcoll_listing_t *job = post ? post->job : find_listing(self, claim.job);
    if (post) {
        post->has_answered = true;
    } else {
        ZCOLL_TRY(check_counts(job, &claim));
        if (claim.duty == ZCOLL_VISITS && job)
            claim.index = ++job->visitors;
        if (!(post = zcoll_post_get(self, claim.job, claim.duty, claim.index)))
            return zcoll_out_of_memory();
        if (post->client &&
            !wins_place(self, client, post, &claim, zcoll_read_flag(record, "insists")))
            return ZCOLL_OK;
        ZCOLL_TRY(seat(self, client, post));
        job = post->job;
        if (claim.duty <= ZCOLL_SERVES)
            job->ps_count = claim.ps_count;
        if (claim.duty <= ZCOLL_SERVES || (!job->ps_count && claim.duty == ZCOLL_EVALUATES))
            job->trainer_count = claim.trainer_count;
    }
    if (post->duty == ZCOLL_SERVES && post->state.incarnation != claim.state.incarnation)
        job->replaced_epoch = MAX(job->replaced_epoch, post->state.epoch.number);
    post->state = claim.state;
    post->finished |= zcoll_read_flag(record, "finished");
    if (post->duty == ZCOLL_SERVES)
        believe_ps(self, job, record);
    zcoll_post_announce(self, post);
    return ZCOLL_OK;
}
