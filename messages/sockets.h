/* ZeroMQ sockets as zcoll uses them: under CURVE, in a private context, never blocking. */
#pragma once

#include "messages/record.h"
#include "messages/secrets.h"
#include "support/address.h"

#include <zmq.h>

enum { ZCOLL_MAX_RECORD = 16 * 1024 * 1024 };

/* Each returns NULL, with a last error, on failure. */
void *zcoll_context_new(void);
void *zcoll_socket_new(void *context, int type);

/* A DEALER that, in effect, connects once: a silent reconnection could hide lost messages. With
 * `monitor`, it also gives a socket to read its events from. */
void *zcoll_dealer_new(void *context, const zcoll_secrets_t *secrets,
                       const zcoll_address_t *address, void **monitor);

void *zcoll_monitor_new(void *context, void *socket, int events);
bool zcoll_monitor_next(void *monitor, int *event, int *value);

/* Either may be NULL. */
void zcoll_socket_close(void *socket, void *monitor);
void zcoll_context_destroy(void *context);

bool zcoll_socket_send_record(void *socket, const zcoll_record_t *record);

/* Receive one message into `frames`, which are initialised, dropping any frames beyond them.
 * Returns how many it had, or 0 if none is waiting. */
int zcoll_socket_receive(void *socket, zmq_msg_t *frames, int capacity);
