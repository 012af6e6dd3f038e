#include "messages/links/zmq.h"

#include "support/basics.h"
#include "support/bell.h"

#include <pthread.h>

typedef struct arrival {
    struct arrival *prev, *next;
    zmq_msg_t header, payload;
} arrival_t;

typedef struct {
    zcoll_link_t link;
    int bell;

    /* The executor's alone. */
    zmq_msg_t outgoing;
    uint64_t sent, must_arrive; /* not credits: a script may have no need to read them */
    arrival_t *current;

    pthread_mutex_t lock; /* over the rest */
    void *dealer;
    arrival_t *arrivals;
    uint64_t received, received_and_told, acknowledged;
    bool sleeping;
} zmq_link_t;

static void *reserve(zcoll_link_t *link, size_t size)
{
    zmq_link_t *self = (zmq_link_t *)link;
    if (zmq_msg_size(&self->outgoing) != size) {
        zmq_msg_close(&self->outgoing);
        if (zmq_msg_init_size(&self->outgoing, size) != 0) {
            zmq_msg_init(&self->outgoing);
            link->closed = true;
            link->damage = "out of memory";
            return NULL;
        }
    }
    return zmq_msg_data(&self->outgoing);
}

static void commit(zcoll_link_t *link, const zcoll_packed_header_t *header, const void *payload,
                   size_t size)
{
    zmq_link_t *self = (zmq_link_t *)link;
    if (size && payload != zmq_msg_data(&self->outgoing))
        memcpy(zmq_msg_data(&self->outgoing), payload, size);
    pthread_mutex_lock(&self->lock);
    /* If the connection is gone this fails, and the message is never acknowledged. */
    int result;
    do
        result = zmq_send(self->dealer, header->bytes, header->size, ZMQ_SNDMORE | ZMQ_DONTWAIT);
    while (result < 0 && zmq_errno() == EINTR);
    while (result >= 0 && zmq_msg_send(&self->outgoing, self->dealer, ZMQ_DONTWAIT) < 0 &&
           zmq_errno() == EINTR)
        continue;
    pthread_mutex_unlock(&self->lock);
    self->sent++;
    if (zcoll_packed_kind(header) == ZCOLL_CHUNK || zcoll_packed_kind(header) == ZCOLL_FAILURE)
        self->must_arrive = self->sent;
}

static bool peek(zcoll_link_t *link, zcoll_frame_t *frame)
{
    zmq_link_t *self = (zmq_link_t *)link;
    if (!self->current) {
        pthread_mutex_lock(&self->lock);
        if ((self->current = self->arrivals))
            DL_DELETE(self->arrivals, self->current);
        pthread_mutex_unlock(&self->lock);
    }
    arrival_t *arrival = self->current;
    if (arrival)
        *frame = (zcoll_frame_t){zmq_msg_data(&arrival->header), zmq_msg_size(&arrival->header),
                                 zmq_msg_size(&arrival->payload)};
    return arrival;
}

static const void *payload(zcoll_link_t *link, void *landing)
{
    (void)landing;
    return zmq_msg_data(&((zmq_link_t *)link)->current->payload);
}

static void release(zcoll_link_t *link)
{
    zmq_link_t *self = (zmq_link_t *)link;
    zmq_msg_close(&self->current->header);
    zmq_msg_close(&self->current->payload);
    free(self->current);
    self->current = NULL;
}

static bool flush(zcoll_link_t *link)
{
    zmq_link_t *self = (zmq_link_t *)link;
    pthread_mutex_lock(&self->lock);
    const bool arrived = self->acknowledged >= self->must_arrive;
    pthread_mutex_unlock(&self->lock);
    return arrived;
}

static void arm(zcoll_link_t *link, zcoll_pollset_t *set)
{
    (void)set;
    zmq_link_t *self = (zmq_link_t *)link;
    pthread_mutex_lock(&self->lock);
    self->sleeping = true;
    pthread_mutex_unlock(&self->lock);
}

static void destroy(zcoll_link_t *link)
{
    zmq_link_t *self = (zmq_link_t *)link;
    for (zcoll_frame_t frame; peek(link, &frame);)
        release(link);
    zmq_msg_close(&self->outgoing);
    zcoll_socket_close(self->dealer, NULL);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

zcoll_link_t *zcoll_zmq_link_new(void *dealer, int bell)
{
    static const zcoll_link_ops_t ops = {reserve, commit, peek,    payload, release,
                                         flush,   arm,    destroy, NULL};
    zmq_link_t *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (zmq_link_t){
        .link.ops = &ops, .bell = bell, .lock = PTHREAD_MUTEX_INITIALIZER, .dealer = dealer};
    zmq_msg_init(&self->outgoing);
    return &self->link;
}

static void wake_and_unlock(zmq_link_t *self)
{
    const bool sleeping = self->sleeping;
    self->sleeping = false;
    pthread_mutex_unlock(&self->lock);
    if (sleeping)
        zcoll_bell_ring(self->bell);
}

bool zcoll_zmq_link_deliver(zcoll_link_t *link, zmq_msg_t frames[2])
{
    zmq_link_t *self = (zmq_link_t *)link;
    arrival_t *arrival =
        zmq_msg_size(&frames[1]) <= ZCOLL_MAX_PAYLOAD ? malloc(sizeof *arrival) : NULL;
    if (!arrival)
        return false;
    zmq_msg_init(&arrival->header);
    zmq_msg_init(&arrival->payload);
    zmq_msg_move(&arrival->header, &frames[0]);
    zmq_msg_move(&arrival->payload, &frames[1]);
    pthread_mutex_lock(&self->lock);
    DL_APPEND(self->arrivals, arrival);
    self->received++;
    wake_and_unlock(self);
    return true;
}

void zcoll_zmq_link_acknowledge(zcoll_link_t *link)
{
    zmq_link_t *self = (zmq_link_t *)link;
    pthread_mutex_lock(&self->lock);
    if (self->received_and_told != self->received) {
        zcoll_record_t record = zcoll_record_new("ack");
        zcoll_record_add_number(&record, "count", self->received);
        if (zcoll_socket_send_record(self->dealer, &record))
            self->received_and_told = self->received;
        zcoll_record_free(&record);
    }
    pthread_mutex_unlock(&self->lock);
}

void zcoll_zmq_link_acknowledged(zcoll_link_t *link, uint64_t count)
{
    zmq_link_t *self = (zmq_link_t *)link;
    pthread_mutex_lock(&self->lock);
    self->acknowledged = count;
    wake_and_unlock(self);
}
