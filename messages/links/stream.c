#include "messages/links/stream.h"

#include "support/basics.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <unistd.h>

struct zcoll_tls {
    const zcoll_secrets_t *secrets;
    SSL_CTX *context;
    BIO_METHOD *method;
};

struct zcoll_stream {
    int socket;
    SSL *session; /* NULL once the stream has settled for plain text */
    char *kept;
    size_t kept_start, kept_end, kept_capacity;
    int write_error;
    const char *end;
};

static const unsigned char psk_identity[] = "zcoll";

/* ---- The socket ---- */

static void keep(zcoll_stream_t *self, const char *bytes, size_t size)
{
    if (self->write_error || size == 0)
        return;
    if (self->kept_end + size > self->kept_capacity && self->kept_start > 0) {
        self->kept_end -= self->kept_start;
        memmove(self->kept, self->kept + self->kept_start, self->kept_end);
        self->kept_start = 0;
    }
    if (self->kept_end + size > self->kept_capacity) {
        const size_t capacity = (self->kept_end + size) * 3 / 2;
        char *grown = realloc(self->kept, capacity);
        if (!grown) {
            self->write_error = ENOMEM;
            self->end = "out of memory";
            return;
        }
        self->kept = grown;
        self->kept_capacity = capacity;
    }
    memcpy(self->kept + self->kept_end, bytes, size);
    self->kept_end += size;
}

/* A failed write does not end the stream: what the peer sent before it went is still to be read. */
static size_t send_parts(zcoll_stream_t *self, const struct iovec *parts, int count)
{
    const struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};
    const ssize_t sent = count == 1
                             ? send(self->socket, parts->iov_base, parts->iov_len, MSG_NOSIGNAL)
                             : sendmsg(self->socket, &message, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR)
        self->write_error = errno;
    return sent < 0 ? 0 : (size_t)sent;
}

size_t zcoll_stream_drain(zcoll_stream_t *self)
{
    if (self->kept_start < self->kept_end)
        self->kept_start += send_parts(
            self, &(struct iovec){self->kept + self->kept_start, self->kept_end - self->kept_start},
            1);
    if (self->kept_start == self->kept_end || self->write_error)
        self->kept_start = self->kept_end = 0;
    return self->kept_end - self->kept_start;
}

static size_t receive(zcoll_stream_t *self, void *bytes, size_t size)
{
    const ssize_t received = recv(self->socket, bytes, size, 0);
    if (received > 0)
        return (size_t)received;
    const int error = received < 0 ? errno : self->write_error;
    if (received == 0 || (error != EAGAIN && error != EINTR))
        self->end = error && error != ECONNRESET && error != EPIPE ? strerror(error) : "";
    return 0;
}

/* ---- TLS. OpenSSL's own socket BIO would raise SIGPIPE, and make a system call a record. ---- */

static int bio_write(BIO *bio, const char *bytes, size_t size, size_t *written)
{
    keep(BIO_get_data(bio), bytes, size);
    *written = size;
    return 1;
}

static int bio_read(BIO *bio, char *bytes, size_t size, size_t *received)
{
    zcoll_stream_t *self = BIO_get_data(bio);
    *received = receive(self, bytes, size);
    BIO_clear_retry_flags(bio);
    if (*received == 0 && !self->end)
        BIO_set_retry_read(bio);
    return *received > 0;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static SSL_SESSION *psk_session(SSL *session)
{
    static const unsigned char aes_128_gcm_sha256[] = {0x13, 0x01};
    const zcoll_tls_t *tls = SSL_CTX_get_app_data(SSL_get_SSL_CTX(session));
    SSL_SESSION *psk = SSL_SESSION_new();
    if (psk && SSL_SESSION_set1_master_key(psk, tls->secrets->link, sizeof tls->secrets->link) &&
        SSL_SESSION_set_cipher(psk, SSL_CIPHER_find(session, aes_128_gcm_sha256)) &&
        SSL_SESSION_set_protocol_version(psk, TLS1_3_VERSION))
        return psk;
    SSL_SESSION_free(psk);
    return NULL;
}

static int offer_psk(SSL *session, const EVP_MD *digest, const unsigned char **identity,
                     size_t *identity_size, SSL_SESSION **psk)
{
    (void)digest;
    *identity = psk_identity;
    *identity_size = sizeof psk_identity - 1;
    *psk = psk_session(session);
    return *psk != NULL;
}

static int find_psk(SSL *session, const unsigned char *identity, size_t identity_size,
                    SSL_SESSION **psk)
{
    (void)identity, (void)identity_size;
    *psk = psk_session(session);
    return *psk != NULL;
}

zcoll_tls_t *zcoll_tls_new(const zcoll_secrets_t *secrets)
{
    zcoll_tls_t *tls = calloc(1, sizeof *tls);
    if (!tls)
        return NULL;
    tls->secrets = secrets;
    tls->context = SSL_CTX_new(TLS_method());
    tls->method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "zcoll");
    if (!tls->context || !tls->method ||
        !SSL_CTX_set_min_proto_version(tls->context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(tls->context, "TLS_AES_128_GCM_SHA256")) {
        zcoll_tls_destroy(tls);
        return NULL;
    }
    SSL_CTX_set_app_data(tls->context, tls);
    SSL_CTX_set_num_tickets(tls->context, 0);
    SSL_CTX_set_psk_use_session_callback(tls->context, offer_psk);
    SSL_CTX_set_psk_find_session_callback(tls->context, find_psk);
    SSL_CTX_set_default_read_buffer_len(tls->context, 128 * ZCOLL_KIB);
    BIO_meth_set_write_ex(tls->method, bio_write);
    BIO_meth_set_read_ex(tls->method, bio_read);
    BIO_meth_set_ctrl(tls->method, bio_control);
    return tls;
}

void zcoll_tls_destroy(zcoll_tls_t *tls)
{
    if (!tls)
        return;
    SSL_CTX_free(tls->context);
    BIO_meth_free(tls->method);
    free(tls);
}

/* SSL_get_error would be misled by errors that the host has left in this thread's queue. */
static void note_tls_failure(zcoll_stream_t *self)
{
    if (SSL_want_read(self->session) && !self->end)
        return;
    if (!self->end) {
        const char *reason = ERR_reason_error_string(ERR_peek_last_error());
        self->end = reason ? reason : "TLS failed";
    }
    ERR_clear_error();
}

/* ---- The stream ---- */

zcoll_stream_t *zcoll_stream_new(int socket, zcoll_tls_t *tls, bool dialed)
{
    zcoll_stream_t *self = calloc(1, sizeof *self);
    SSL *session = SSL_new(tls->context);
    BIO *bio = BIO_new(tls->method);
    if (!self || !session || !bio) {
        BIO_free(bio);
        SSL_free(session);
        free(self);
        return NULL;
    }
    *self = (zcoll_stream_t){.socket = socket, .session = session};
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    BIO_set_data(bio, self);
    BIO_set_init(bio, 1);
    SSL_set_bio(session, bio, bio);
    if (dialed) {
        /* No certificate is trusted, so a server cannot get round the key by showing one. */
        SSL_set_verify(session, SSL_VERIFY_PEER, NULL);
        SSL_set_connect_state(session);
    } else {
        SSL_set_accept_state(session);
    }
    return self;
}

void zcoll_stream_destroy(zcoll_stream_t *self)
{
    if (!self)
        return;
    SSL_free(self->session);
    close(self->socket);
    free(self->kept);
    free(self);
}

bool zcoll_stream_handshake(zcoll_stream_t *self)
{
    const bool done = !self->end && SSL_do_handshake(self->session) == 1;
    if (!done)
        note_tls_failure(self);
    zcoll_stream_drain(self);
    return done;
}

void zcoll_stream_settle(zcoll_stream_t *self, bool encrypted)
{
    if (encrypted) {
        /* Not before now: reading ahead could have swallowed plain text. */
        SSL_set_read_ahead(self->session, 1);
    } else {
        SSL_free(self->session);
        self->session = NULL;
    }
}

void zcoll_stream_write(zcoll_stream_t *self, const struct iovec *parts, int count)
{
    const bool direct = !self->session && self->kept_start == self->kept_end;
    size_t sent = direct ? send_parts(self, parts, count) : 0;
    for (int i = 0; i < count; i++) {
        const size_t skipped = MIN(sent, parts[i].iov_len), size = parts[i].iov_len - skipped;
        size_t written;
        sent -= skipped;
        if (size == 0)
            continue;
        if (!self->session)
            keep(self, (const char *)parts[i].iov_base + skipped, size);
        else if (!self->end && !SSL_write_ex(self->session, parts[i].iov_base, size, &written))
            note_tls_failure(self);
    }
    if (!direct)
        zcoll_stream_drain(self);
}

size_t zcoll_stream_read(zcoll_stream_t *self, void *bytes, size_t size)
{
    if (self->end)
        return 0;
    if (!self->session)
        return receive(self, bytes, size);
    size_t received;
    if (SSL_read_ex(self->session, bytes, size, &received))
        return received;
    note_tls_failure(self);
    return 0;
}

const char *zcoll_stream_end(const zcoll_stream_t *self)
{
    return self->end;
}

int zcoll_stream_socket(const zcoll_stream_t *self)
{
    return self->socket;
}
