#include "actors/device/uplink.h"

#include "support/basics.h"
#include "support/forks.h"

#include <errno.h>
#include <strings.h>
#include <unistd.h>

/* All in seconds. */
static const double FIRST_RETRY = 0.005, LAST_RETRY = 0.25;
static const double PROBE_PATIENCE = 3, GREETING_PATIENCE = 30, LEAVE_PATIENCE = 2;

/* A broker that is closing breaks a handshake just as a wrong token does, but not this often. */
enum { REFUSED_HANDSHAKES = 3 };

/* A plain connection goes first. It gives the true reason when there is no broker, shows which
 * local address leads there, and tells ZeroMQ from whatever else may have the port. */
typedef enum { RESTING, PROBING, GREETING, JOINED, OVER } state_t;

struct zcoll_uplink {
    void *context;
    const zcoll_secrets_t *secrets;
    zcoll_uplink_host_t host;
    zcoll_endpoint_t endpoint;
    double peer_timeout;
    char name[ZCOLL_MAX_ADDRESS], token_origin[ZCOLL_MAX_TEXT / 2];

    state_t state;
    double due, retry_interval; /* `due` ends the rest, or the patience */
    zcoll_address_t addresses[8];
    int address_count, next_address;
    zcoll_route_t route;
    int probe;
    void *dealer, *monitor;
    bool authenticated;
    int refused_handshakes;

    double leave_by; /* 0 until leaving */
    bool said_leave;
};

zcoll_uplink_t *zcoll_uplink_new(void *context, const zcoll_secrets_t *secrets,
                                 const zcoll_endpoint_t *broker, const char *token_origin,
                                 double peer_timeout, const zcoll_uplink_host_t *host)
{
    zcoll_uplink_t *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (zcoll_uplink_t){.context = context,
                             .secrets = secrets,
                             .host = *host,
                             .peer_timeout = peer_timeout,
                             .endpoint = *broker,
                             .retry_interval = FIRST_RETRY,
                             .probe = -1};
    zcoll_endpoint_format(self->name, broker->host, broker->port);
    zcoll_append(self->token_origin, sizeof self->token_origin, "%s", token_origin);
    return self;
}

static void hang_up(zcoll_uplink_t *self, state_t state)
{
    if (self->probe >= 0)
        close(self->probe);
    zcoll_socket_close(self->dealer, self->monitor);
    self->probe = -1;
    self->dealer = self->monitor = NULL;
    self->authenticated = false;
    self->state = state;
}

void zcoll_uplink_close(zcoll_uplink_t *self)
{
    hang_up(self, OVER);
}

void zcoll_uplink_destroy(zcoll_uplink_t *self)
{
    if (!self)
        return;
    hang_up(self, OVER);
    free(self);
}

void zcoll_uplink_send(zcoll_uplink_t *self, const void *bytes, size_t size)
{
    if (self->state == JOINED)
        zmq_send(self->dealer, bytes, size, ZMQ_DONTWAIT);
}

static void give_up(zcoll_uplink_t *self, zcoll_status_t status)
{
    const zcoll_cause_t cause = zcoll_last_cause(status);
    hang_up(self, OVER);
    self->host.fail(self->host.context, &cause);
}

static void retry(zcoll_uplink_t *self, const char *why)
{
    zcoll_cause_t trouble;
    zcoll_cause_set(&trouble, ZCOLL_EPEER, "%s the broker at %s: %s",
                    self->state == JOINED ? "this rank has lost" : "this rank cannot reach",
                    self->name, why);
    const bool untried_address = self->next_address < self->address_count;
    hang_up(self, self->leave_by && !untried_address ? OVER : RESTING);
    self->due = untried_address ? 0 : zcoll_now() + self->retry_interval;
    self->retry_interval = fmin(self->retry_interval * 1.5, LAST_RETRY);
    self->host.trouble(self->host.context, trouble.text);
}

/* ---- Finding the broker ---- */

static void resolve(zcoll_uplink_t *self)
{
    char own_name[ZCOLL_MAX_HOST] = "";
    gethostname(own_name, sizeof own_name - 1);
    self->next_address = 0;
    self->address_count = zcoll_address_resolve(self->addresses, ZCOLL_COUNT(self->addresses),
                                                self->endpoint.host, self->endpoint.port);
    /* Containers often have a name that not even they can resolve. */
    if (self->address_count == 0 && strcasecmp(own_name, self->endpoint.host) == 0)
        self->address_count =
            zcoll_address_resolve(self->addresses, 1, "127.0.0.1", self->endpoint.port);
}

static void start_probe(zcoll_uplink_t *self)
{
    if (self->next_address == self->address_count)
        resolve(self);
    if (self->address_count == 0) {
        retry(self, zcoll_last_error());
        return;
    }
    self->route.broker = self->addresses[self->next_address++];
    self->probe = zcoll_connect(&self->route.broker);
    self->state = PROBING;
    self->due = zcoll_now() + PROBE_PATIENCE;
    if (self->probe < 0 && (errno == EMFILE || errno == ENFILE))
        give_up(self,
                zcoll_fail(ZCOLL_ESYSTEM, "cannot connect to the broker: %s", strerror(errno)));
    else if (self->probe < 0)
        retry(self, strerror(errno));
}

static void greet(zcoll_uplink_t *self)
{
    hang_up(self, GREETING);
    self->due = zcoll_now() + GREETING_PATIENCE;
    self->dealer =
        zcoll_dealer_new(self->context, self->secrets, &self->route.broker, &self->monitor);
    if (!self->dealer) {
        give_up(self, ZCOLL_ESYSTEM);
        return;
    }
    zcoll_record_t hello = zcoll_record_new("hello");
    zcoll_record_add_number(&hello, "version", ZCOLL_PROTOCOL_VERSION);
    zcoll_socket_send_record(self->dealer, &hello);
    zcoll_record_free(&hello);
}

static void check_probe(zcoll_uplink_t *self)
{
    enum { ZMTP_SIGNATURE = 0xff };
    uint8_t first;
    const ssize_t size = recv(self->probe, &first, 1, 0);
    const int error = errno;
    zcoll_route_t *route = &self->route;
    getsockname(self->probe, &route->local.any, &(socklen_t){sizeof route->local});
    /* Retrying a local port can connect a socket to itself, and would keep the broker out. */
    const bool to_itself = zcoll_address_port(&route->local) == self->endpoint.port &&
                           zcoll_address_same_host(&route->local, &route->broker);
    if (size == 1 && first == ZMTP_SIGNATURE)
        greet(self);
    else if (size >= 0)
        retry(self, "what listens there is not a zcoll broker");
    else if (error != EAGAIN || to_itself)
        retry(self, strerror(to_itself ? ECONNREFUSED : error));
    else if (zcoll_now() >= self->due)
        retry(self, "no answer");
}

/* ---- Talking to it ---- */

static void join(zcoll_uplink_t *self, zcoll_reader_t *welcome)
{
    self->route.public = zcoll_read_flag(welcome, "public");
    zcoll_record_t record = {0};
    const zcoll_status_t status = self->host.introduce(self->host.context, &self->route, &record);
    if (status == ZCOLL_OK) {
        self->state = JOINED;
        self->refused_handshakes = 0;
        zcoll_socket_send_record(self->dealer, &record);
        self->retry_interval = FIRST_RETRY;
        self->host.trouble(self->host.context, NULL);
    } else {
        give_up(self, status);
    }
    zcoll_record_free(&record);
}

static void handle(zcoll_uplink_t *self, zcoll_reader_t *record, zmq_msg_t *frame)
{
    if (!zcoll_reader_ok(record)) {
        give_up(self, zcoll_fail(ZCOLL_EPROTO, "the broker at %s sent a bad record: %s", self->name,
                                 record->problem));
    } else if (zcoll_reader_is(record, "welcome") && self->state == GREETING) {
        join(self, record);
    } else if (zcoll_reader_is(record, "bye")) {
        hang_up(self, OVER);
    } else if (zcoll_reader_is(record, "refused") && !zcoll_reader_has(record, "ticket")) {
        zcoll_cause_t cause;
        zcoll_read_cause(record, &cause);
        /* While a member stays, the broker has the cause for ranks that come later. */
        if (self->state != JOINED)
            hang_up(self, OVER);
        self->host.fail(self->host.context, &cause);
    } else if (!zcoll_reader_is(record, "ping")) {
        self->host.hear(self->host.context, record, zmq_msg_data(frame), zmq_msg_size(frame));
    }
}

static bool read_monitor(zcoll_uplink_t *self)
{
    bool broken = false;
    for (int event, value; zcoll_monitor_next(self->monitor, &event, &value);) {
        if (event == ZMQ_EVENT_CONNECTED) {
            zcoll_close_on_fork(value);
            zcoll_close_if_host_vanishes(value, self->peer_timeout);
        }
        self->authenticated |= event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
        broken |= event == ZMQ_EVENT_DISCONNECTED || event == ZMQ_EVENT_CONNECT_RETRIED;
    }
    return broken;
}

static void converse(zcoll_uplink_t *self)
{
    const bool broken = read_monitor(self);
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    while (self->dealer && zcoll_socket_receive(self->dealer, &frame, 1)) {
        zcoll_reader_t record;
        zcoll_reader_open(&record, zmq_msg_data(&frame), zmq_msg_size(&frame));
        handle(self, &record, &frame);
        zcoll_reader_close(&record);
    }
    zmq_msg_close(&frame);

    if (self->state == OVER)
        return;
    if (broken && !self->authenticated && ++self->refused_handshakes == REFUSED_HANDSHAKES)
        give_up(self, zcoll_fail(ZCOLL_EAUTH,
                                 "the broker at %s does not accept this rank's token, "
                                 "which came from %s",
                                 self->name, self->token_origin));
    else if (broken)
        retry(self, "it closed the connection");
    else if (self->state == GREETING && zcoll_now() >= self->due)
        retry(self, "it does not answer");
}

void zcoll_uplink_serve(zcoll_uplink_t *self)
{
    if (self->state == RESTING && zcoll_now() >= self->due)
        start_probe(self);
    if (self->state == PROBING)
        check_probe(self);
    if (self->state == GREETING || self->state == JOINED)
        converse(self);
}

void zcoll_uplink_arm(zcoll_uplink_t *self, zcoll_pollset_t *set)
{
    if (self->probe >= 0)
        zcoll_pollset_add_fd(set, self->probe, ZMQ_POLLIN);
    if (self->dealer) {
        zcoll_pollset_add_socket(set, self->dealer);
        zcoll_pollset_add_socket(set, self->monitor);
    }
    if (self->state < JOINED)
        zcoll_pollset_wake_by(set, self->due);
    if (self->leave_by)
        zcoll_pollset_wake_by(set, self->leave_by);
}

/* An attempt that is under way may finish, so that the others hear of this rank and its going. */
bool zcoll_uplink_leave(zcoll_uplink_t *self)
{
    const double now = zcoll_now();
    if (!self->leave_by)
        self->leave_by = now + LEAVE_PATIENCE;
    if (self->state == JOINED && !self->said_leave) {
        zcoll_record_t record = zcoll_record_new("leave");
        self->said_leave = zcoll_socket_send_record(self->dealer, &record);
        zcoll_record_free(&record);
    }
    if (now >= self->leave_by || (self->state == RESTING && now < self->due))
        hang_up(self, OVER);
    return self->state == OVER;
}
