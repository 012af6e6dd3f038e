#include "status_local.h"

#include "arguments.h"
#include "clock.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define NAME_PREFIX "zcoll-broker/%u/"

/* The kernel gives this id to every peer whose user is not mapped into our user namespace. */
enum { UNMAPPED_USER = 65534, MAX_BROKERS = 1024 };

broker_access_t access_to(const zcoll_broker_t *broker)
{
    broker_access_t access = {"", ""};
    snprintf(access.address, sizeof access.address, "%s", zcoll_broker_address(broker));
    snprintf(access.token, sizeof access.token, "%s", zcoll_broker_token(broker));
    return access;
}

static int open_socket(void)
{
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static socklen_t abstract_address(struct sockaddr_un *address, const char *name)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    const size_t length = strnlen(name, sizeof address->sun_path - 1);
    memcpy(address->sun_path + 1, name, length);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

static bool peer_is_this_user(int connection, pid_t *pid)
{
    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    const bool known = getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
    *pid = peer.pid;
    return known && peer.uid == geteuid() && peer.uid != UNMAPPED_USER;
}

int local_announce(void)
{
    uint64_t unguessable; /* so that nobody can take the name first */
    if (getrandom(&unguessable, sizeof unguessable, 0) != sizeof unguessable)
        return -1;
    char name[64];
    snprintf(name, sizeof name, NAME_PREFIX "%016" PRIx64, geteuid(), unguessable);
    struct sockaddr_un address;
    const socklen_t size = abstract_address(&address, name);
    const int listener = open_socket();
    if (listener >= 0 && (bind(listener, (struct sockaddr *)&address, size) != 0 ||
                          listen(listener, SOMAXCONN) != 0)) {
        close(listener);
        return -1;
    }
    return listener;
}

void local_answer(int listener, const zcoll_broker_t *broker)
{
    const int connection = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (connection < 0) {
        if (errno == EMFILE) /* the caller would spin, since the listener stays readable */
            poll(NULL, 0, 10);
        return;
    }
    pid_t pid;
    if (peer_is_this_user(connection, &pid)) {
        const broker_access_t access = access_to(broker);
        send(connection, &access, sizeof access, MSG_NOSIGNAL);
    }
    close(connection);
}

/* False unless a command of this user listens there. */
static bool ask(local_broker_t *broker, const char *name, double timeout)
{
    struct sockaddr_un address;
    const socklen_t size = abstract_address(&address, name);
    const int connection = open_socket();
    if (connection < 0)
        fail("cannot make a socket: %s", strerror(errno));
    *broker = (local_broker_t){0};
    bool ours = connect(connection, (struct sockaddr *)&address, size) == 0 &&
                peer_is_this_user(connection, &broker->pid);
    struct pollfd ready = {.fd = connection, .events = POLLIN};
    if (ours && poll(&ready, 1, milliseconds_until(now_seconds() + timeout)) > 0) {
        broker_access_t *access = &broker->access;
        ours = broker->answered = recv(connection, access, sizeof *access, 0) == sizeof *access;
        access->address[sizeof access->address - 1] = '\0';
        access->token[sizeof access->token - 1] = '\0';
    }
    close(connection);
    return ours;
}

static int compare_pids(const void *left, const void *right)
{
    return ((const local_broker_t *)left)->pid - ((const local_broker_t *)right)->pid;
}

int local_find(local_broker_t **found, double timeout)
{
    FILE *sockets = fopen("/proc/net/unix", "re");
    if (!sockets)
        fail("cannot look for jobs in /proc/net/unix: %s", strerror(errno));
    char wanted[64];
    snprintf(wanted, sizeof wanted, " @" NAME_PREFIX, geteuid());

    /* Connections are listed under their listener's name too, so a name may come twice. */
    char(*names)[64] = allocate(MAX_BROKERS, sizeof *names);
    int name_count = 0;
    for (char line[512]; name_count < MAX_BROKERS && fgets(line, sizeof line, sockets);) {
        const char *match = strstr(line, wanted);
        if (!match || sscanf(match, " @%63s", names[name_count]) != 1)
            continue;
        int first = 0;
        while (strcmp(names[first], names[name_count]) != 0)
            first++;
        name_count += first == name_count;
    }
    fclose(sockets);

    *found = allocate((size_t)name_count, sizeof **found);
    int count = 0;
    for (int i = 0; i < name_count; i++)
        count += ask(*found + count, names[i], timeout);
    free(names);
    qsort(*found, (size_t)count, sizeof **found, compare_pids);
    return count;
}
