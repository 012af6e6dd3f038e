#include "actors/device/questions.h"

#include "support/basics.h"

static const double WARN_EVERY = 60; /* seconds */

struct zcoll_question {
    zcoll_question_t *prev, *next;
    uint64_t ticket;
    bool answered;
    zcoll_cause_t refusal;
    zcoll_answer_t answer;
};

void zcoll_questions_init(zcoll_questions_t *self)
{
    *self = (zcoll_questions_t){.lock = PTHREAD_MUTEX_INITIALIZER};
    zcoll_condition_init(&self->changed);
}

void zcoll_questions_free(zcoll_questions_t *self)
{
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
}

static const char *obstacle_of(const zcoll_questions_t *self)
{
    return *self->obstacle.text ? self->obstacle.text : "the broker has not answered";
}

static void warn(zcoll_questions_t *self, const zcoll_engine_host_t *host)
{
    zcoll_cause_t warning;
    zcoll_cause_set(&warning, ZCOLL_OK, "a regroup or a new set has waited for another minute; %s",
                    obstacle_of(self));
    pthread_mutex_unlock(&self->lock);
    host->warn(host->context, warning.text);
    pthread_mutex_lock(&self->lock);
}

static zcoll_status_t await(zcoll_questions_t *self, const zcoll_engine_host_t *host,
                            const zcoll_driver_t *driver, const zcoll_question_t *question,
                            double deadline)
{
    double warn_at = zcoll_now() + WARN_EVERY;
    for (bool interrupted = false; !question->answered;) {
        if (interrupted)
            return zcoll_fail(ZCOLL_EABORTED, "interrupted while waiting for the broker");
        if (zcoll_now() >= deadline)
            return zcoll_fail(ZCOLL_ETIMEDOUT, "%s", obstacle_of(self));
        zcoll_condition_wait(&self->changed, &self->lock,
                             fmin(deadline, zcoll_now() + ZCOLL_INTERRUPT_INTERVAL));
        if (zcoll_now() >= warn_at && !question->answered) {
            warn_at = zcoll_now() + WARN_EVERY;
            warn(self, host);
        }
        if (driver->interrupted && !question->answered) {
            pthread_mutex_unlock(&self->lock);
            interrupted = driver->interrupted(driver->context);
            pthread_mutex_lock(&self->lock);
        }
    }
    return zcoll_result_of(&question->refusal);
}

zcoll_status_t zcoll_questions_ask(zcoll_questions_t *self, const zcoll_engine_host_t *host,
                                   const zcoll_driver_t *driver, zcoll_record_t *record,
                                   double deadline, zcoll_answer_t *answer)
{
    pthread_mutex_lock(&self->lock);
    zcoll_question_t question = {.ticket = ++self->last_ticket};
    DL_APPEND(self->open, &question);
    zcoll_record_add_number(record, "ticket", question.ticket);
    host->tell_broker(host->context, record);
    const zcoll_status_t status = await(self, host, driver, &question, deadline);
    DL_DELETE(self->open, &question);
    pthread_mutex_unlock(&self->lock);
    *answer = question.answer;
    return status;
}

void zcoll_questions_answer(zcoll_questions_t *self, zcoll_reader_t *record)
{
    const uint64_t ticket = zcoll_read_number(record, "ticket", UINT64_MAX);
    pthread_mutex_lock(&self->lock);
    zcoll_question_t *question;
    DL_SEARCH_SCALAR(self->open, question, ticket, ticket);
    if (question) {
        question->answered = true;
        if (zcoll_reader_is(record, "refused"))
            zcoll_read_cause(record, &question->refusal);
        else if (zcoll_reader_has(record, "channel"))
            question->answer =
                (zcoll_answer_t){(uint32_t)zcoll_read_number(record, "channel", UINT32_MAX),
                                 zcoll_read_int(record, "id", INT32_MAX)};
        pthread_cond_broadcast(&self->changed);
    }
    pthread_mutex_unlock(&self->lock);
}

void zcoll_questions_set_obstacle(zcoll_questions_t *self, const char *text)
{
    pthread_mutex_lock(&self->lock);
    zcoll_cause_set(&self->obstacle, ZCOLL_OK, "%s", text);
    pthread_mutex_unlock(&self->lock);
}
