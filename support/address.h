/* HOST:PORT texts and socket addresses, IPv4 and IPv6 alike. */
#pragma once

#include "zcoll.h"

#include <netinet/in.h>

enum { ZCOLL_MAX_HOST = 256, ZCOLL_MAX_ADDRESS = ZCOLL_MAX_HOST + 8 };

typedef struct {
    char host[ZCOLL_MAX_HOST]; /* without brackets */
    int port;
} zcoll_endpoint_t;

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} zcoll_address_t;

/* Accepts HOST:PORT and [V6]:PORT, also after tcp://. The host may be empty, and the port 0. */
zcoll_status_t zcoll_endpoint_parse(zcoll_endpoint_t *endpoint, const char *text);

/* The same where the port may be left out, which gives 0; an IPv6 address then needs no brackets.
 */
zcoll_status_t zcoll_endpoint_parse_host(zcoll_endpoint_t *endpoint, const char *text);

void zcoll_endpoint_format(char text[ZCOLL_MAX_ADDRESS], const char *host, int port);

/* Whether the host is loopback by its spelling, and so on every machine. */
bool zcoll_host_is_loopback(const char *host);

/* Up to `capacity` addresses, or 0 and a last error. A name may block on DNS. */
int zcoll_address_resolve(zcoll_address_t *addresses, int capacity, const char *host, int port);

/* Every interface, of both families where the host has IPv6. */
zcoll_address_t zcoll_address_wildcard(void);

/* The address of a local interface, given by name or address; of `family` if it has a choice. */
zcoll_status_t zcoll_address_of_interface(zcoll_address_t *address, const char *interface,
                                          int family);

void zcoll_address_host(char host[ZCOLL_MAX_HOST], const zcoll_address_t *address);
void zcoll_address_format(char text[ZCOLL_MAX_ADDRESS], const zcoll_address_t *address);
int zcoll_address_port(const zcoll_address_t *address);
void zcoll_address_set_port(zcoll_address_t *address, int port);
bool zcoll_address_is_loopback(const zcoll_address_t *address);
bool zcoll_address_is_wildcard(const zcoll_address_t *address);
bool zcoll_address_same_host(const zcoll_address_t *left, const zcoll_address_t *right);

/* Non-blocking TCP sockets; -1 and errno on failure. A listener takes the first free port from
 * that of `address` to `last_port`, and leaves it in `address`. */
int zcoll_listen(zcoll_address_t *address, int last_port);
int zcoll_connect(const zcoll_address_t *address);

/* Have an idle connection probed, several times in `patience` seconds. */
void zcoll_keep_alive(int socket, double patience);

/* Have the kernel close a connection to another host that has answered nothing for a few times
 * `timeout`. A frozen process's host still answers. */
void zcoll_close_if_host_vanishes(int socket, double timeout);

/* Whether a connected socket's other end is on this host. */
bool zcoll_stays_on_host(int socket);
