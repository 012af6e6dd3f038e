/* The broker actor: the registry behind a ROUTER socket. */
#include "actors/actor.h"
#include "actors/mailbox.h"
#include "messages/router.h"
#include "roles/directory.h"
#include "roles/registry.h"
#include "support/basics.h"
#include "support/bell.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

enum { RECORDS_A_TURN = 1024 };

/* The last member's "bye" needs a moment to leave before the socket closes. */
static const double PARTING = 0.1;

typedef struct {
    char job[ZCOLL_MAX_JOB + 1], how[ZCOLL_MAX_NAME + 1];
} exit_letter_t;

struct zcoll_broker {
    zcoll_secrets_t secrets;
    char token[ZCOLL_MAX_TOKEN + 1], address[ZCOLL_MAX_ADDRESS];
    void *context;
    zcoll_router_t *router;
    zcoll_registry_t *registry;
    zcoll_directory_t *directory;
    zcoll_mailbox_t exits;
    zcoll_actor_t *actor;
    _Atomic double linger;
    double stop_at;
};

static void send_to_clients(void *context, void *const *clients, int count,
                            const zcoll_record_t *record)
{
    zcoll_broker_t *self = context;
    zcoll_router_send(self->router, (zcoll_client_t *const *)clients, count, record);
}

static void add_status(void *context, zcoll_record_t *status, const char *job)
{
    zcoll_directory_add_status(((zcoll_broker_t *)context)->directory, status, job);
}

static bool has_spare_descriptor(const zcoll_broker_t *self)
{
    const int spare = fcntl(self->exits.bell, F_DUPFD_CLOEXEC, 0);
    if (spare >= 0)
        close(spare);
    return spare >= 0;
}

/* Ranks that cannot be accepted hear nothing, so those that took the last descriptors are told. */
static bool refuse_join_if_full(zcoll_broker_t *self, const zcoll_delivery_t *delivery)
{
    if (*delivery->state || has_spare_descriptor(self))
        return false;
    zcoll_reader_t record;
    zcoll_reader_open(&record, zmq_msg_data(delivery->frames), zmq_msg_size(delivery->frames));
    const bool joins = zcoll_reader_is(&record, "join");
    zcoll_reader_close(&record);
    if (!joins)
        return false;
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    zcoll_cause_t cause;
    zcoll_cause_set(&cause, ZCOLL_ESYSTEM,
                    "the broker has used up its %ju descriptors, and needs one for each rank "
                    "(see ulimit -n where it runs)",
                    (uintmax_t)limit.rlim_cur);
    zcoll_record_t refusal = zcoll_record_of_cause("refused", &cause);
    zcoll_router_send(self->router, &delivery->client, 1, &refusal);
    zcoll_record_free(&refusal);
    return true;
}

static void deliver(zcoll_broker_t *self, const zcoll_delivery_t *delivery)
{
    if (delivery->frame_count == 0) {
        zcoll_registry_lose(delivery->state);
        zcoll_directory_lose(self->directory, delivery->client);
        return;
    }
    const void *bytes = zmq_msg_data(delivery->frames);
    const size_t size = zmq_msg_size(delivery->frames);
    const bool is_member = *delivery->state;
    if ((is_member || !zcoll_directory_receive(self->directory, delivery->client, bytes, size)) &&
        !refuse_join_if_full(self, delivery))
        zcoll_registry_receive(self->registry, delivery->client, delivery->state, bytes, size);
    if (!is_member)
        zcoll_close_if_host_vanishes(zcoll_client_descriptor(delivery->client),
                                     zcoll_registry_timeout_of(delivery->state));
}

static bool turn(void *context, zcoll_pollset_t *set, bool stopping)
{
    zcoll_broker_t *self = context;
    zcoll_registry_tick(self->registry, zcoll_now());
    zcoll_bell_silence(self->exits.bell);
    for (zcoll_letter_t *letter; (letter = zcoll_mailbox_take(&self->exits)); free(letter)) {
        const exit_letter_t *report = (const exit_letter_t *)letter->bytes;
        zcoll_registry_report_exit(self->registry, report->job, (int)letter->number, report->how);
        zcoll_directory_report_exit(self->directory, report->job, (int)letter->number, report->how);
    }
    zcoll_delivery_t delivery;
    for (int i = 0; i < RECORDS_A_TURN && zcoll_router_next(self->router, &delivery); i++)
        deliver(self, &delivery);
    zcoll_pollset_wake_by(set, zcoll_registry_tick(self->registry, zcoll_now()));
    zcoll_router_arm(self->router, set);
    zcoll_pollset_add_fd(set, self->exits.bell, ZMQ_POLLIN);
    if (!stopping)
        return true;

    const double now = zcoll_now();
    if (self->stop_at == 0 && self->linger > 0)
        zcoll_directory_close(self->directory);
    if (self->stop_at == 0)
        self->stop_at = now + self->linger;
    if (!zcoll_registry_in_use(self->registry) && !zcoll_directory_in_use(self->directory))
        self->stop_at = fmin(self->stop_at, now + PARTING);
    zcoll_pollset_wake_by(set, self->stop_at);
    return now < self->stop_at && zcoll_router_has_clients(self->router);
}

static zcoll_status_t find_address(zcoll_address_t *address, const zcoll_endpoint_t *endpoint)
{
    if (!*endpoint->host || strcmp(endpoint->host, "*") == 0) {
        *address = zcoll_address_wildcard();
        zcoll_address_set_port(address, endpoint->port);
        return ZCOLL_OK;
    }
    /* Clients that resolve the same name try each of its addresses, but scripts only IPv4. */
    zcoll_address_t found[8];
    const int count =
        zcoll_address_resolve(found, ZCOLL_COUNT(found), endpoint->host, endpoint->port);
    for (int i = count - 1; i >= 0; i--)
        if (i == count - 1 || found[i].any.sa_family == AF_INET)
            *address = found[i];
    return count ? ZCOLL_OK : ZCOLL_EINVAL;
}

static zcoll_status_t set_up(zcoll_broker_t *self, const char *bind, const char *token)
{
    if (!token)
        ZCOLL_TRY(zcoll_random_text(self->token, ZCOLL_FRESH_TOKEN_LENGTH));
    ZCOLL_TRY(zcoll_secrets_derive(&self->secrets, token ? token : self->token));
    if (token)
        zcoll_append(self->token, sizeof self->token, "%s", token);

    zcoll_endpoint_t endpoint;
    zcoll_address_t address;
    ZCOLL_TRY(zcoll_endpoint_parse(&endpoint, bind ? bind : "127.0.0.1:0"));
    ZCOLL_TRY(find_address(&address, &endpoint));
    if (!(self->context = zcoll_actor_context_new()))
        return ZCOLL_ESYSTEM;
    ZCOLL_TRY(zcoll_router_new(&self->router, self->context, &self->secrets, &address, 0));
    if (zcoll_address_is_wildcard(&address))
        gethostname(endpoint.host, sizeof endpoint.host);
    zcoll_endpoint_format(self->address, endpoint.host, zcoll_address_port(&address));

    self->registry = zcoll_registry_new(&(zcoll_registry_host_t){
        self, send_to_clients, !zcoll_address_is_loopback(&address), zcoll_find_fate, add_status});
    self->directory = zcoll_directory_new(&(zcoll_directory_host_t){self, send_to_clients});
    if (!self->registry || !self->directory)
        return zcoll_out_of_memory();
    return zcoll_actor_start(&self->actor, &(zcoll_behaviour_t){turn, self, true});
}

zcoll_status_t zcoll_broker_new(zcoll_broker_t **broker, const char *bind, const char *token)
{
    if (!broker)
        return zcoll_fail(ZCOLL_EINVAL, "the place for the broker is NULL");
    zcoll_broker_t *self = *broker = calloc(1, sizeof *self);
    if (!self)
        return zcoll_out_of_memory();
    const zcoll_status_t status = zcoll_mailbox_init(&self->exits)
                                      ? set_up(self, bind, token)
                                      : zcoll_fail(ZCOLL_ESYSTEM, "%s", strerror(errno));
    if (status == ZCOLL_OK)
        return ZCOLL_OK;
    zcoll_broker_destroy(broker);
    return zcoll_fail(status, "the broker cannot start: %s", zcoll_last_error());
}

void zcoll_broker_set_linger(zcoll_broker_t *broker, double seconds)
{
    if (broker)
        broker->linger = fmax(seconds, 0);
}

void zcoll_broker_destroy(zcoll_broker_t **broker)
{
    zcoll_broker_t *self = broker ? *broker : NULL;
    if (!self)
        return;
    *broker = NULL;
    if (self->actor && !zcoll_actor_stop(self->actor))
        return;
    zcoll_registry_destroy(self->registry);
    zcoll_directory_destroy(self->directory);
    zcoll_router_destroy(self->router);
    zcoll_context_destroy(self->context);
    zcoll_mailbox_free(&self->exits);
    free(self);
}

const char *zcoll_broker_address(const zcoll_broker_t *broker)
{
    return broker ? broker->address : NULL;
}

const char *zcoll_broker_token(const zcoll_broker_t *broker)
{
    return broker ? broker->token : NULL;
}

zcoll_status_t zcoll_broker_report_exit(zcoll_broker_t *broker, const char *job, int rank,
                                        const char *how)
{
    exit_letter_t report = {"", ""};
    job = job ? job : "default";
    if (!broker || !how || rank < 0 || rank >= ZCOLL_MAX_RANKS || strlen(job) >= sizeof report.job)
        return zcoll_fail(ZCOLL_EINVAL, "an exit needs a broker, a valid job and rank, and a text");
    zcoll_append(report.job, sizeof report.job, "%s", job);
    zcoll_append(report.how, sizeof report.how, "%s", how);
    zcoll_mailbox_post(&broker->exits, 0, (uint32_t)rank, NULL, &report, sizeof report);
    return ZCOLL_OK;
}
