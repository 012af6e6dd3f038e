/* Requests that are records. Those about tensors are here; ps 0 alone says which exist. */
#include "roles/ps/server/state.h"

static zcoll_shard_t *named_shard(const zcoll_server_t *self, zcoll_reader_t *question)
{
    return zcoll_shard_find(self,
                            zcoll_tensor_id(zcoll_read_text(question, "name", ZCOLL_MAX_NAME)));
}

static bool is_being_made_by_another(const zcoll_server_t *self, const zcoll_shard_t *shard,
                                     const zcoll_session_t *session)
{
    const zcoll_session_t *creator = zcoll_session_find(self, shard->creator);
    return creator && creator != session && creator->connection &&
           creator->idle < self->host.patience;
}

/* The other ps tasks are told by the client whether ps 0 found the tensor to be `fresh`. */
static zcoll_status_t handle_create(zcoll_server_t *self, zcoll_session_t *session,
                                    zcoll_reader_t *question, zcoll_record_t *answer)
{
    zcoll_ps_tensor_t spec;
    ZCOLL_TRY(zcoll_spec_read(question, &spec));
    zcoll_shard_t *shard = named_shard(self, question);
    const bool decides = self->host.index == 0;
    const bool fresh = !shard || (decides ? !shard->published : zcoll_read_flag(question, "fresh"));
    if (decides && fresh && shard && is_being_made_by_another(self, shard, session))
        return ZCOLL_OK;
    if (fresh) {
        ZCOLL_TRY(zcoll_server_add_shard(self, &spec, &shard));
        shard->creator = session->id;
    } else {
        ZCOLL_TRY(zcoll_spec_check_fit(&shard->spec, &spec));
        ZCOLL_TRY(zcoll_shard_configure(shard, &spec));
    }
    *answer = zcoll_record_new("done");
    zcoll_record_add_flag(answer, "fresh", fresh);
    return ZCOLL_OK;
}

static zcoll_status_t handle_publish(zcoll_server_t *self, zcoll_session_t *session,
                                     zcoll_reader_t *question, zcoll_record_t *answer)
{
    zcoll_shard_t *shard = named_shard(self, question);
    if (!shard || (shard->creator != session->id &&
                   (!shard->published || zcoll_read_flag(question, "fresh"))))
        return zcoll_fail(ZCOLL_EPEER, "another trainer has taken over the making of the tensor");
    shard->published = shard->created = true;
    *answer = zcoll_record_new("done");
    return ZCOLL_OK;
}

static zcoll_status_t handle_describe(zcoll_server_t *self, zcoll_session_t *session,
                                      zcoll_reader_t *question, zcoll_record_t *answer)
{
    const char *name = zcoll_read_text(question, "name", ZCOLL_MAX_NAME);
    const zcoll_shard_t *shard = named_shard(self, question);
    if (shard && shard->published && strcmp(shard->name, name) == 0) {
        /* The chief may be about to give a tensor from a checkpoint another rate or mode. */
        if (zcoll_read_flag(question, "wait") && session->rank > 0 && !shard->created &&
            !self->chief_is_under_way && self->presence[0] <= ZCOLL_PRESENT)
            return ZCOLL_OK;
        *answer = zcoll_record_new("done");
        zcoll_spec_write(answer, &shard->spec);
    } else if (!zcoll_read_flag(question, "wait")) {
        return zcoll_fail(ZCOLL_EINVAL, "there is no tensor \"%s\"", name);
    } else if (session->rank > 0 && self->presence[0] == ZCOLL_FINISHED) {
        return zcoll_fail(ZCOLL_EPEER, "rank 0 has finished, and there is no tensor \"%s\"", name);
    }
    return ZCOLL_OK;
}

/* A page of the tensors, in the order of their making, from place `from` on. */
static zcoll_status_t handle_list(zcoll_server_t *self, zcoll_session_t *session,
                                  zcoll_reader_t *question, zcoll_record_t *answer)
{
    (void)session;
    enum { PAGE = 256 };
    const zcoll_shard_t *page[PAGE], *shard = self->shards;
    const size_t from = zcoll_read_number(question, "from", ZCOLL_PS_MAX_TENSORS);
    size_t count = 0, place = 0;
    for (; shard && count < PAGE; shard = shard->hh.next)
        if (place++ >= from && shard->published)
            page[count++] = shard;
    *answer = zcoll_record_new("done");
    zcoll_record_add_number(answer, "next", shard ? place : 0);
    zcoll_record_add_list(answer, "tensors", count);
    for (size_t i = 0; i < count; i++) {
        zcoll_record_t item = zcoll_record_new(NULL);
        zcoll_spec_write(&item, &page[i]->spec);
        zcoll_record_add_item(answer, &item);
    }
    return ZCOLL_OK;
}

static zcoll_record_t consider(zcoll_server_t *self, zcoll_session_t *session)
{
    static const struct {
        const char *type;
        zcoll_handler_t *handle;
    } handlers[] = {
        {"barrier", zcoll_handle_barrier},
        {"describe", handle_describe},
        {"create", handle_create},
        {"publish", handle_publish},
        {"list", handle_list},
        {"pause", zcoll_handle_pause},
        {"write", zcoll_handle_write},
        {"commit", zcoll_handle_commit},
    };
    zcoll_reader_t question;
    zcoll_reader_open(&question, session->question, session->question_size);
    size_t i = 0;
    while (i < ZCOLL_COUNT(handlers) && !zcoll_reader_is(&question, handlers[i].type))
        i++;
    zcoll_record_t answer = {0};
    zcoll_status_t status = i < ZCOLL_COUNT(handlers)
                                ? handlers[i].handle(self, session, &question, &answer)
                                : zcoll_fail(ZCOLL_EPROTO, "it knows no such question");
    zcoll_reader_close(&question);
    if (answer.failed)
        status = zcoll_out_of_memory();
    if (status == ZCOLL_OK)
        return answer;
    zcoll_record_free(&answer);
    return zcoll_refusal(status);
}

bool zcoll_session_answer(zcoll_server_t *self, zcoll_session_t *session)
{
    /* A question may be acted on only once, so room for any answer comes first. */
    zcoll_link_t *link = session->connection->link;
    if (link->closed || !link->ops->reserve(link, ZCOLL_MAX_PAYLOAD))
        return false;
    zcoll_record_t answer = consider(self, session);
    const bool answered = answer.size > 0;
    if (answered) {
        zcoll_ps_send(link, &(zcoll_ps_message_t){.verb = ZCOLL_PS_ANSWER,
                                                  .sequence = session->sequence,
                                                  .payload = answer.bytes,
                                                  .size = answer.size});
        zcoll_session_drop_question(self, session);
    }
    zcoll_record_free(&answer);
    return answered;
}

void zcoll_session_drop_question(zcoll_server_t *self, zcoll_session_t *session)
{
    self->questions -= session->question != NULL;
    free(session->question);
    session->question = NULL;
    session->in_barrier = false;
}
