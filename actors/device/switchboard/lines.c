/* Setting up shm and tcp links. The dialer greets with its rank and a proof; the other end answers
 * alike, or says that it is busy dialing: when both dial at once, the lower rank's call stands. */
#include "actors/device/switchboard/state.h"
#include "messages/links/shm.h"
#include "messages/links/tcp.h"
#include "support/forks.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

/* Beyond one for each rank, the oldest unfinished caller makes way. */
enum { SPARE_ANSWERS = 16 };

socklen_t zcoll_abstract_address(struct sockaddr_un *address, const char *name)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    const int length =
        snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "zcoll-%s", name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

/* ---- Lines ---- */

static void close_if_open(int *descriptor)
{
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

static void end_setup(zcoll_switchboard_t *self, zcoll_line_t *line, int state)
{
    if (line->state == ZCOLL_DIALING)
        self->contacts[line->rank].dial = NULL;
    self->answering -= line->state == ZCOLL_ANSWERING;
    close_if_open(&line->memory);
    close_if_open(&line->peer_bell);
    if (line->mapped)
        line->mapped->ops->destroy(line->mapped);
    line->mapped = NULL;
    line->state = state;
}

/* Its memory stays until the turn's end, since an event may still name it. */
void zcoll_line_drop(zcoll_switchboard_t *self, zcoll_line_t *line)
{
    const int error = errno;
    end_setup(self, line, ZCOLL_DROPPED);
    if (line->socket >= 0)
        epoll_ctl(self->epoll, EPOLL_CTL_DEL, line->socket, NULL);
    if (line->stream)
        zcoll_stream_destroy(line->stream);
    else
        close_if_open(&line->socket);
    DL_DELETE(self->lines, line);
    DL_APPEND(self->dropped, line);
    errno = error;
}

zcoll_line_t *zcoll_line_new(zcoll_switchboard_t *self, int socket, zcoll_link_kind_t kind,
                             int state)
{
    zcoll_line_t *line = malloc(sizeof *line);
    if (!line) {
        close(socket);
        return NULL;
    }
    *line = (zcoll_line_t){.state = ZCOLL_LISTENING,
                           .kind = kind,
                           .socket = socket,
                           .memory = -1,
                           .peer_bell = -1,
                           .give_up_at = zcoll_setup_deadline(self)};
    DL_APPEND(self->lines, line);
    const bool secured = kind == ZCOLL_LINK_TCP && state != ZCOLL_LISTENING;
    if (secured && (self->tls || (self->tls = zcoll_tls_new(self->settings.secrets))))
        line->stream = zcoll_stream_new(socket, self->tls, state == ZCOLL_DIALING);
    struct epoll_event event = {EPOLLIN | EPOLLET | (secured ? EPOLLOUT : 0), {.ptr = line}};
    if ((secured && !line->stream) || epoll_ctl(self->epoll, EPOLL_CTL_ADD, socket, &event) != 0) {
        zcoll_line_drop(self, line);
        return NULL;
    }
    line->state = state;
    self->answering += state == ZCOLL_ANSWERING;
    return line;
}

static void fail(zcoll_switchboard_t *self, zcoll_line_t *line, const char *why)
{
    const bool dialing = line->state == ZCOLL_DIALING;
    zcoll_line_drop(self, line);
    if (dialing)
        zcoll_contact_try_next(self, line->rank, line->kind,
                               *why ? why : "it closed the connection");
}

/* ---- Greetings: a length byte and a record, padded. On shm, descriptors travel with them. ---- */

typedef union {
    struct cmsghdr header;
    char room[CMSG_SPACE(2 * sizeof(int))];
} passed_t;

static bool may_be_plain(const zcoll_switchboard_t *self, const zcoll_line_t *line)
{
    const zcoll_encrypt_t mode = self->settings.encrypt;
    return mode == ZCOLL_ENCRYPT_OFF ||
           (mode == ZCOLL_ENCRYPT_AUTO && zcoll_stays_on_host(line->socket));
}

static bool send_greeting(zcoll_switchboard_t *self, zcoll_line_t *line, const char *type)
{
    const zcoll_switchboard_settings_t *settings = &self->settings;
    uint8_t proof[ZCOLL_KEY_SIZE] = {0}, bytes[ZCOLL_GREETING_SIZE] = {0};
    zcoll_link_proof(proof, settings->secrets, self->roster->formation, self->rank,
                     MIN(line->rank, self->roster->size - 1));
    zcoll_record_t record = zcoll_record_new(type);
    zcoll_record_add_number(&record, "rank", (uint64_t)self->rank);
    zcoll_record_add_bytes(&record, "proof", proof, sizeof proof);
    zcoll_record_add_flag(&record, "plain", line->stream && may_be_plain(self, line));
    if (!record.failed)
        memcpy(bytes + 1, record.bytes, bytes[0] = (uint8_t)record.size);
    zcoll_record_free(&record);

    struct iovec whole = {bytes, sizeof bytes};
    line->greeted = true;
    if (line->stream) {
        zcoll_stream_write(line->stream, &whole, 1);
        return true;
    }
    const int descriptors[] = {settings->host.bell, line->memory};
    const size_t size = (line->state == ZCOLL_DIALING ? 2 : 1) * sizeof(int);
    passed_t passed = {.room = {0}};
    passed.header = (struct cmsghdr){CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(&passed.header), descriptors, size);
    const struct msghdr message = {.msg_iov = &whole,
                                   .msg_iovlen = 1,
                                   .msg_control = &passed,
                                   .msg_controllen = CMSG_SPACE(size)};
    return sendmsg(line->socket, &message, MSG_NOSIGNAL) > 0;
}

/* Each returns NULL, or why the line has ended. */
static const char *hear_on_tcp(zcoll_switchboard_t *self, zcoll_line_t *line)
{
    if (!zcoll_stream_handshake(line->stream))
        return zcoll_stream_end(line->stream);
    if (line->state == ZCOLL_DIALING && !line->greeted)
        send_greeting(self, line, "hello");
    for (size_t size = 1; size > 0 && line->heard < ZCOLL_GREETING_SIZE; line->heard += size)
        size = zcoll_stream_read(line->stream, line->greeting + line->heard,
                                 ZCOLL_GREETING_SIZE - line->heard);
    return zcoll_stream_end(line->stream);
}

static const char *hear_on_shm(zcoll_line_t *line)
{
    passed_t passed = {.room = {0}};
    struct msghdr message = {.msg_iov = &(struct iovec){line->greeting, ZCOLL_GREETING_SIZE},
                             .msg_iovlen = 1,
                             .msg_control = &passed,
                             .msg_controllen = sizeof passed};
    const ssize_t size = recvmsg(line->socket, &message, MSG_CMSG_CLOEXEC);
    if (size < 0)
        return errno == EAGAIN ? NULL : strerror(errno);
    int descriptors[2] = {-1, -1};
    if (message.msg_controllen && passed.header.cmsg_type == SCM_RIGHTS)
        memcpy(descriptors, CMSG_DATA(&passed.header), passed.header.cmsg_len - CMSG_LEN(0));
    line->peer_bell = descriptors[0];
    if (line->state == ZCOLL_ANSWERING)
        line->memory = descriptors[1];
    else
        close_if_open(&descriptors[1]);
    line->heard = (size_t)size;
    if (message.msg_flags & MSG_CTRUNC)
        return strerror(EMFILE);
    return size == ZCOLL_GREETING_SIZE ? NULL : "";
}

typedef struct {
    bool genuine, busy, plain;
    int rank;
} greeting_t;

static greeting_t read_greeting(const zcoll_switchboard_t *self, const zcoll_line_t *line)
{
    const zcoll_switchboard_settings_t *settings = &self->settings;
    zcoll_reader_t record;
    zcoll_reader_open(&record, line->greeting + 1, MIN(line->greeting[0], ZCOLL_GREETING_SIZE - 1));
    greeting_t greeting = {.busy = zcoll_reader_is(&record, "busy"),
                           .plain = zcoll_read_flag(&record, "plain"),
                           .rank = zcoll_read_int(&record, "rank", self->roster->size - 1)};
    uint8_t due[ZCOLL_KEY_SIZE];
    size_t size;
    const void *proof = zcoll_read_bytes(&record, "proof", &size);
    greeting.genuine = zcoll_reader_ok(&record) && size == sizeof due &&
                       greeting.rank != self->rank &&
                       zcoll_link_proof(due, settings->secrets, self->roster->formation,
                                        greeting.rank, self->rank) &&
                       CRYPTO_memcmp(proof, due, size) == 0;
    zcoll_reader_close(&record);
    return greeting;
}

/* ---- From greetings to a link ---- */

static void complete(zcoll_switchboard_t *self, zcoll_line_t *line, const greeting_t *greeting)
{
    const bool dialed = line->state == ZCOLL_DIALING;
    if (!line->stream && !dialed)
        line->mapped = zcoll_shm_link_new(line->memory, false);
    zcoll_link_t *link = line->stream
                             ? zcoll_tcp_link_new(line->stream, self->settings.peer_timeout)
                         : line->peer_bell >= 0 ? line->mapped
                                                : NULL;
    /* On shm the welcome fails if the dialer gave up while this process was stopped. */
    if (!link || (!dialed && !send_greeting(self, line, "welcome"))) {
        fail(self, line, "cannot map or allocate the link's memory");
        return;
    }
    if (!dialed && self->contacts[line->rank].dial)
        zcoll_line_drop(self, self->contacts[line->rank].dial);
    if (line->stream) {
        zcoll_stream_settle(line->stream, !(greeting->plain && may_be_plain(self, line)));
        epoll_ctl(self->epoll, EPOLL_CTL_DEL, line->socket, NULL);
        line->stream = NULL;
        line->socket = -1;
        zcoll_line_drop(self, line);
    } else {
        zcoll_shm_link_set_bell(link, line->peer_bell);
        line->mapped = NULL;
        line->peer_bell = -1;
        end_setup(self, line, ZCOLL_LIFELINE);
        /* Level-triggered, since the peer may have closed it already. */
        epoll_ctl(self->epoll, EPOLL_CTL_MOD, line->socket,
                  &(struct epoll_event){EPOLLIN, {.ptr = line}});
    }
    zcoll_contact_linked(self, line->rank, link, line->kind);
}

static void converse(zcoll_switchboard_t *self, zcoll_line_t *line)
{
    const char *end = line->stream ? hear_on_tcp(self, line) : hear_on_shm(line);
    if (end) {
        fail(self, line, end);
        return;
    }
    if (line->heard < ZCOLL_GREETING_SIZE)
        return;
    const greeting_t greeting = read_greeting(self, line);
    const bool dialed = line->state == ZCOLL_DIALING;
    if (!greeting.genuine || (dialed && greeting.rank != line->rank)) {
        fail(self, line, "what answered there belongs to another job");
        return;
    }
    if ((line->rank = zcoll_contact_of_caller(self, greeting.rank)) < 0) {
        zcoll_line_drop(self, line);
        return;
    }
    const zcoll_contact_t *contact = &self->contacts[line->rank];
    if (dialed ? greeting.busy : contact->link || (contact->dial && self->rank < line->rank)) {
        if (!dialed)
            send_greeting(self, line, "busy");
        zcoll_line_drop(self, line);
    } else {
        complete(self, line, &greeting);
    }
}

static void answer_all(zcoll_switchboard_t *self, const zcoll_line_t *listener)
{
    for (;;) {
        const int socket = accept4(listener->socket, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (socket < 0 && errno == ECONNABORTED)
            continue;
        if (socket < 0 && errno == EAGAIN)
            return;
        zcoll_line_t *oldest;
        DL_SEARCH_SCALAR(self->lines, oldest, state, ZCOLL_ANSWERING);
        if (socket < 0 && !oldest) {
            zcoll_cause_t cause;
            zcoll_cause_set(&cause, ZCOLL_ESYSTEM, "rank %d cannot accept a link: %s", self->rank,
                            strerror(errno));
            self->settings.host.fail(self->settings.host.context, &cause);
            return;
        }
        if (oldest && (socket < 0 || self->answering >= self->size + SPARE_ANSWERS))
            zcoll_line_drop(self, oldest);
        zcoll_close_on_fork(socket);
        if (socket >= 0)
            zcoll_line_new(self, socket, listener->kind, ZCOLL_ANSWERING);
    }
}

void zcoll_line_serve(zcoll_switchboard_t *self, zcoll_line_t *line)
{
    if (line->state == ZCOLL_LISTENING) {
        answer_all(self, line);
    } else if (line->state == ZCOLL_LIFELINE) {
        /* Nothing more is ever sent on it, so this is its end. */
        zcoll_contact_ended(self, line->rank, NULL);
        zcoll_line_drop(self, line);
    } else if (line->state != ZCOLL_DROPPED) {
        converse(self, line);
    }
}

static int connect_for_shm(const char *name)
{
    struct sockaddr_un address;
    const socklen_t size = zcoll_abstract_address(&address, name);
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    zcoll_close_on_fork(connection);
    if (connection >= 0 && connect(connection, (struct sockaddr *)&address, size) != 0) {
        const int error = errno;
        close_if_open(&connection);
        errno = error;
    }
    return connection;
}

bool zcoll_line_dial(zcoll_switchboard_t *self, int rank, zcoll_link_kind_t kind)
{
    const zcoll_member_t *peer = &self->roster->members[rank];
    zcoll_address_t address;
    if (kind == ZCOLL_LINK_TCP && !zcoll_peer_address(self, peer->tcp, &address))
        return false;
    const int socket =
        kind == ZCOLL_LINK_TCP ? zcoll_connect(&address) : connect_for_shm(peer->shm);
    zcoll_line_t *line = socket >= 0 ? zcoll_line_new(self, socket, kind, ZCOLL_DIALING) : NULL;
    if (line) {
        line->rank = rank;
        self->contacts[rank].dial = line;
        if (line->stream || ((line->memory = zcoll_shm_memory_new()) >= 0 &&
                             (line->mapped = zcoll_shm_link_new(line->memory, true)) &&
                             send_greeting(self, line, "hello")))
            return true;
        zcoll_line_drop(self, line);
    }
    return zcoll_fail(false, "%s", strerror(errno));
}
