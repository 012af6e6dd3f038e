#include "support/address.h"

#include "support/basics.h"
#include "support/error.h"
#include "support/forks.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <strings.h>
#include <unistd.h>

static socklen_t size_of(const zcoll_address_t *address)
{
    return address->any.sa_family == AF_INET6 ? sizeof address->v6 : sizeof address->v4;
}

static zcoll_address_t from_sockaddr(const struct sockaddr *source)
{
    zcoll_address_t address = {.v6.sin6_family = source->sa_family};
    memcpy(&address, source, size_of(&address));
    return address;
}

static const char *without_scheme(const char *text)
{
    return strncasecmp(text, "tcp://", 6) == 0 ? text + 6 : text;
}

/* The colon before the port, or NULL. */
static const char *port_colon(const char *text)
{
    const char *colon = strrchr(without_scheme(text), ':');
    return colon && !strchr(colon, ']') ? colon : NULL;
}

static zcoll_status_t parse_host(zcoll_endpoint_t *endpoint, const char *text, const char *end)
{
    const char *host = without_scheme(text);
    size_t length = (size_t)(end - host);
    const bool bracketed = length >= 2 && host[0] == '[' && host[length - 1] == ']';
    if (bracketed) {
        host++;
        length -= 2;
    }
    if (strcspn(host, "/ \t[],\"'") < length || (!bracketed && memchr(host, ':', length)))
        return zcoll_fail(ZCOLL_EINVAL, "\"%s\" is not HOST:PORT, or [ADDRESS]:PORT for IPv6",
                          text);
    if (length >= sizeof endpoint->host)
        return zcoll_fail(ZCOLL_EINVAL, "the host in \"%.40s...\" is too long", text);
    memcpy(endpoint->host, host, length);
    endpoint->host[length] = '\0';
    return ZCOLL_OK;
}

zcoll_status_t zcoll_endpoint_parse(zcoll_endpoint_t *endpoint, const char *text)
{
    const char *colon = port_colon(text);
    if (!colon)
        return zcoll_fail(ZCOLL_EINVAL, "\"%s\" has no port; write HOST:PORT", text);
    char *end;
    const long port = strtol(colon + 1, &end, 10);
    if (end == colon + 1 || *end || port < 0 || port > UINT16_MAX)
        return zcoll_fail(ZCOLL_EINVAL, "\"%s\" does not end in a port from 0 to 65535", text);
    endpoint->port = (int)port;
    return parse_host(endpoint, text, colon);
}

zcoll_status_t zcoll_endpoint_parse_host(zcoll_endpoint_t *endpoint, const char *text)
{
    *endpoint = (zcoll_endpoint_t){0};
    if (inet_pton(AF_INET6, text, &(struct in6_addr){0}) == 1) {
        zcoll_append(endpoint->host, sizeof endpoint->host, "%s", text);
        return ZCOLL_OK;
    }
    return port_colon(text) ? zcoll_endpoint_parse(endpoint, text)
                            : parse_host(endpoint, text, text + strlen(text));
}

void zcoll_endpoint_format(char text[ZCOLL_MAX_ADDRESS], const char *host, int port)
{
    const bool v6 = strchr(host, ':') != NULL;
    text[0] = '\0';
    zcoll_append(text, ZCOLL_MAX_ADDRESS, "%s%s%s:%d", v6 ? "[" : "", host, v6 ? "]" : "", port);
}

bool zcoll_host_is_loopback(const char *host)
{
    const bool numeric = host[strspn(host, "0123456789.")] == '\0';
    return strcasecmp(host, "localhost") == 0 || strcmp(host, "::1") == 0 ||
           (numeric && strncmp(host, "127.", 4) == 0);
}

int zcoll_address_resolve(zcoll_address_t *addresses, int capacity, const char *host, int port)
{
    struct addrinfo *answers;
    const int error =
        getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &answers);
    if (error)
        return zcoll_fail(0, "cannot resolve \"%s\": %s", host, gai_strerror(error));
    int count = 0;
    for (const struct addrinfo *answer = answers; answer && count < capacity;
         answer = answer->ai_next) {
        addresses[count] = from_sockaddr(answer->ai_addr);
        zcoll_address_set_port(&addresses[count++], port);
    }
    freeaddrinfo(answers);
    return count;
}

zcoll_address_t zcoll_address_wildcard(void)
{
    const int probe = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (probe >= 0)
        close(probe);
    return (zcoll_address_t){.v6.sin6_family = probe >= 0 ? AF_INET6 : AF_INET};
}

/* Link-local addresses mean nothing on another host. */
static bool is_routable(const struct sockaddr *address)
{
    if (!address || address->sa_family != AF_INET6)
        return address && address->sa_family == AF_INET;
    const zcoll_address_t v6 = from_sockaddr(address);
    return !IN6_IS_ADDR_LINKLOCAL(&v6.v6.sin6_addr);
}

zcoll_status_t zcoll_address_of_interface(zcoll_address_t *address, const char *interface,
                                          int family)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return zcoll_fail(ZCOLL_ESYSTEM, "cannot list the interfaces: %s", strerror(errno));
    char known[ZCOLL_MAX_TEXT / 2] = "";
    bool found = false;
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        if (!is_routable(entry->ifa_addr))
            continue;
        const zcoll_address_t candidate = from_sockaddr(entry->ifa_addr);
        char host[ZCOLL_MAX_HOST];
        zcoll_address_host(host, &candidate);
        zcoll_append(known, sizeof known, "%s%s (%s)", *known ? ", " : "", entry->ifa_name, host);
        const bool named = !strcmp(interface, entry->ifa_name) || !strcasecmp(interface, host);
        if (named && (!found || address->any.sa_family != family)) {
            *address = candidate;
            found = true;
        }
    }
    freeifaddrs(all);
    if (!found)
        return zcoll_fail(ZCOLL_EINVAL, "there is no interface \"%s\"; this host has %s", interface,
                          known);
    return ZCOLL_OK;
}

void zcoll_address_host(char host[ZCOLL_MAX_HOST], const zcoll_address_t *address)
{
    if (getnameinfo(&address->any, size_of(address), host, ZCOLL_MAX_HOST, NULL, 0, NI_NUMERICHOST))
        host[0] = '\0';
}

void zcoll_address_format(char text[ZCOLL_MAX_ADDRESS], const zcoll_address_t *address)
{
    char host[ZCOLL_MAX_HOST];
    zcoll_address_host(host, address);
    zcoll_endpoint_format(text, host, zcoll_address_port(address));
}

/* Both families keep the port in the same place. */
int zcoll_address_port(const zcoll_address_t *address)
{
    return ntohs(address->v4.sin_port);
}

void zcoll_address_set_port(zcoll_address_t *address, int port)
{
    address->v4.sin_port = htons((uint16_t)port);
}

bool zcoll_address_is_loopback(const zcoll_address_t *address)
{
    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    const struct in6_addr *v6 = &address->v6.sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(v6) ||
           (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
}

bool zcoll_address_is_wildcard(const zcoll_address_t *address)
{
    if (address->any.sa_family == AF_INET)
        return address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
    return IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

bool zcoll_address_same_host(const zcoll_address_t *left, const zcoll_address_t *right)
{
    if (left->any.sa_family != right->any.sa_family)
        return false;
    if (left->any.sa_family == AF_INET)
        return left->v4.sin_addr.s_addr == right->v4.sin_addr.s_addr;
    return IN6_ARE_ADDR_EQUAL(&left->v6.sin6_addr, &right->v6.sin6_addr);
}

static int open_socket(const zcoll_address_t *address)
{
    const int opened =
        socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    zcoll_close_on_fork(opened);
    return opened;
}

static int discard(int descriptor)
{
    const int error = errno;
    close(descriptor);
    errno = error;
    return -1;
}

static int listen_once(zcoll_address_t *address)
{
    const int listener = open_socket(address);
    if (listener < 0)
        return -1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (address->any.sa_family == AF_INET6)
        setsockopt(listener, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    socklen_t size = size_of(address);
    if (bind(listener, &address->any, size) != 0 || listen(listener, ZCOLL_MAX_RANKS) != 0 ||
        getsockname(listener, &address->any, &size) != 0)
        return discard(listener);
    return listener;
}

int zcoll_listen(zcoll_address_t *address, int last_port)
{
    for (;;) {
        const int listener = listen_once(address), port = zcoll_address_port(address);
        if (listener >= 0 || errno != EADDRINUSE || port >= last_port)
            return listener;
        zcoll_address_set_port(address, port + 1);
    }
}

int zcoll_connect(const zcoll_address_t *address)
{
    const int connection = open_socket(address);
    if (connection >= 0 && connect(connection, &address->any, size_of(address)) != 0 &&
        errno != EINPROGRESS)
        return discard(connection);
    return connection;
}

bool zcoll_stays_on_host(int socket)
{
    zcoll_address_t local = {0}, remote = {0};
    if (getsockname(socket, &local.any, &(socklen_t){sizeof local}) != 0 ||
        getpeername(socket, &remote.any, &(socklen_t){sizeof remote}) != 0)
        return false;
    return zcoll_address_is_loopback(&remote) || zcoll_address_same_host(&local, &remote);
}

void zcoll_keep_alive(int socket, double patience)
{
    enum { PROBES_IN_PATIENCE = 5, MAX_PROBES = 127, MAX_INTERVAL = 32767 };
    const int interval = (int)fmin(ceil(patience / PROBES_IN_PATIENCE), MAX_INTERVAL);
    setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &interval, sizeof interval);
    setsockopt(socket, IPPROTO_TCP, TCP_KEEPINTVL, &interval, sizeof interval);
    setsockopt(socket, IPPROTO_TCP, TCP_KEEPCNT, &(int){MAX_PROBES}, sizeof(int));
    setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
}

void zcoll_close_if_host_vanishes(int socket, double timeout)
{
    /* Long enough that an eviction, which names the rank better, comes first. */
    const double patience = 2 * timeout + 2;
    if (timeout <= 0 || zcoll_stays_on_host(socket))
        return;
    zcoll_keep_alive(socket, patience);
    setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){(int)fmin(patience * 1e3, INT32_MAX)},
               sizeof(int));
}
