/* A non-blocking TCP byte stream, under TLS 1.3 with a pre-shared key. */
#pragma once

#include "messages/secrets.h"

#include <sys/types.h>
#include <sys/uio.h>

typedef struct zcoll_tls zcoll_tls_t;
typedef struct zcoll_stream zcoll_stream_t;

/* What a device's streams share. They and the secrets must not outlive each other. */
zcoll_tls_t *zcoll_tls_new(const zcoll_secrets_t *secrets);
void zcoll_tls_destroy(zcoll_tls_t *tls);

/* On success it owns the socket. The first reads and writes drive the handshake. */
zcoll_stream_t *zcoll_stream_new(int socket, zcoll_tls_t *tls, bool dialed);
void zcoll_stream_destroy(zcoll_stream_t *stream);

/* True once both ends have proved the key. */
bool zcoll_stream_handshake(zcoll_stream_t *stream);

/* Go on, with or without TLS. Both ends choose alike, at the same point in the stream. */
void zcoll_stream_settle(zcoll_stream_t *stream, bool encrypted);

/* Takes all the bytes, keeping what the socket does not. */
void zcoll_stream_write(zcoll_stream_t *stream, const struct iovec *parts, int count);

/* Offer the kept bytes to the socket again, and return how many are left. */
size_t zcoll_stream_drain(zcoll_stream_t *stream);

/* Up to `size` bytes; 0 if there are none now. */
size_t zcoll_stream_read(zcoll_stream_t *stream, void *bytes, size_t size);

/* NULL until a read has met the stream's end; "" if the peer closed it; else the error. */
const char *zcoll_stream_end(const zcoll_stream_t *stream);
int zcoll_stream_socket(const zcoll_stream_t *stream);
