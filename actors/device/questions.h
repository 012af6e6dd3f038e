/* Requests to the broker whose answers a caller waits for. */
#pragma once

#include "actors/device/driver.h"

typedef struct zcoll_question zcoll_question_t;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    zcoll_question_t *open;
    uint64_t last_ticket;
    zcoll_cause_t obstacle; /* why the broker does not answer, if that is known */
} zcoll_questions_t;

typedef struct {
    uint32_t channel;
    int id;
} zcoll_answer_t;

void zcoll_questions_init(zcoll_questions_t *questions);
void zcoll_questions_free(zcoll_questions_t *questions);

/* Give the record a ticket, have `host` send it, and wait until it is answered, the deadline
 * has passed or the driver's owner is interrupted. Consumes the record. */
zcoll_status_t zcoll_questions_ask(zcoll_questions_t *questions, const zcoll_engine_host_t *host,
                                   const zcoll_driver_t *driver, zcoll_record_t *record,
                                   double deadline, zcoll_answer_t *answer);

/* For the actor. The record is a "done" or a "refused". */
void zcoll_questions_answer(zcoll_questions_t *questions, zcoll_reader_t *record);
void zcoll_questions_set_obstacle(zcoll_questions_t *questions, const char *text);
