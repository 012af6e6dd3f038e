/* Asking a broker what it knows. */
#include "actors/actor.h"
#include "messages/record_json.h"
#include "messages/sockets.h"
#include "roles/registry.h"
#include "support/basics.h"

static const double DEFAULT_TIMEOUT = 5;

typedef struct {
    const char *address;
    zcoll_secrets_t secrets;
    zcoll_record_t request;
    double timeout, deadline;
    bool connected, authenticated;
} question_t;

/* Leaves *json NULL after a record of another type, such as a ping. */
static zcoll_status_t read_answer(char **json, const question_t *question, zmq_msg_t *frame)
{
    zcoll_reader_t record;
    zcoll_reader_open(&record, zmq_msg_data(frame), zmq_msg_size(frame));
    zcoll_status_t status = ZCOLL_OK;
    if (!zcoll_reader_ok(&record)) {
        status = zcoll_fail(ZCOLL_EPROTO, "the broker at %s sent a bad record: %s",
                            question->address, record.problem);
    } else if (zcoll_reader_is(&record, "refused")) {
        zcoll_cause_t cause;
        zcoll_read_cause(&record, &cause);
        status =
            zcoll_fail(ZCOLL_EPROTO, "the broker at %s refused: %s", question->address, cause.text);
    } else if (zcoll_reader_is(&record, "status") && !(*json = zcoll_json_of(&record.root))) {
        status = zcoll_out_of_memory();
    }
    zcoll_reader_close(&record);
    return status;
}

static zcoll_status_t read_answers(char **json, const question_t *question, void *socket)
{
    zcoll_status_t status = ZCOLL_OK;
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    while (status == ZCOLL_OK && !*json && zcoll_socket_receive(socket, &frame, 1) > 0)
        status = read_answer(json, question, &frame);
    zmq_msg_close(&frame);
    return status;
}

static zcoll_status_t follow_connection(question_t *question, void *monitor)
{
    for (int event, value; zcoll_monitor_next(monitor, &event, &value);) {
        question->connected |= event == ZMQ_EVENT_CONNECTED;
        question->authenticated |= event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
        if (event != ZMQ_EVENT_DISCONNECTED && event != ZMQ_EVENT_CONNECT_RETRIED)
            continue;
        if (question->authenticated)
            return zcoll_fail(ZCOLL_EPEER, "the broker at %s has gone", question->address);
        if (question->connected)
            return zcoll_fail(ZCOLL_EAUTH, "the broker at %s has another token, or is not a broker",
                              question->address);
        return zcoll_fail(ZCOLL_EPEER, "no broker can be reached at %s", question->address);
    }
    return ZCOLL_OK;
}

static zcoll_status_t await_answer(char **json, question_t *question, void *socket, void *monitor)
{
    if (!zcoll_socket_send_record(socket, &question->request))
        return zcoll_out_of_memory();
    for (;;) {
        zmq_pollitem_t ready[] = {{.socket = socket, .events = ZMQ_POLLIN},
                                  {.socket = monitor, .events = ZMQ_POLLIN}};
        zmq_poll(ready, ZCOLL_COUNT(ready), zcoll_milliseconds_until(question->deadline));
        ZCOLL_TRY(read_answers(json, question, socket));
        if (*json)
            return ZCOLL_OK;
        ZCOLL_TRY(follow_connection(question, monitor));
        if (zcoll_now() >= question->deadline)
            return zcoll_fail(ZCOLL_ETIMEDOUT, "the broker at %s did not answer within %g s",
                              question->address, question->timeout);
    }
}

static zcoll_status_t ask_each_address(char **json, question_t *question, void *context)
{
    zcoll_endpoint_t endpoint;
    ZCOLL_TRY(zcoll_endpoint_parse(&endpoint, question->address));
    zcoll_address_t addresses[8];
    const int count =
        zcoll_address_resolve(addresses, ZCOLL_COUNT(addresses),
                              *endpoint.host ? endpoint.host : "localhost", endpoint.port);
    zcoll_status_t status = ZCOLL_EPEER;
    for (int i = 0; i < count && status == ZCOLL_EPEER && !question->connected; i++) {
        void *monitor;
        void *socket = zcoll_dealer_new(context, &question->secrets, &addresses[i], &monitor);
        if (!socket)
            return ZCOLL_ESYSTEM;
        status = await_answer(json, question, socket, monitor);
        zcoll_socket_close(socket, monitor);
    }
    return status;
}

zcoll_status_t zcoll_broker_status(char **json, const char *address, const char *token,
                                   const char *job, double timeout)
{
    if (json)
        *json = NULL;
    if (!json || !address || !token || !(timeout >= 0))
        return zcoll_fail(ZCOLL_EINVAL, "a status needs a place, an address, a token and a "
                                        "timeout that is not negative");
    if (job && strlen(job) > ZCOLL_MAX_JOB)
        return zcoll_fail(ZCOLL_EINVAL, "a job's name has at most %d bytes", ZCOLL_MAX_NAME);
    question_t question = {.address = address, .timeout = timeout > 0 ? timeout : DEFAULT_TIMEOUT};
    question.deadline = zcoll_now() + question.timeout;
    ZCOLL_TRY(zcoll_secrets_derive(&question.secrets, token));
    void *context = zcoll_actor_context_new();
    if (!context)
        return ZCOLL_ESYSTEM;

    question.request = zcoll_record_new("status");
    if (job)
        zcoll_record_add_text(&question.request, "job", job);
    const zcoll_status_t status = ask_each_address(json, &question, context);
    zcoll_record_free(&question.request);
    zcoll_context_destroy(context);
    return status;
}
