#include "arguments.h"
#include "commands.h"
#include "descriptors.h"
#include "status_local.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <zcoll.h>

#define DEFAULT_BIND "127.0.0.1:7733"

static const char help[] =
    "Usage: zcoll broker [--bind HOST:PORT]\n"
    "Run a broker until SIGINT or SIGTERM. One broker serves any number of jobs.\n"
    "\n"
    "  -b, --bind HOST:PORT  where to listen (default " DEFAULT_BIND "); the host * is\n"
    "                        every interface, and the port 0 is any free one\n"
    "\n"
    "Ranks need the broker's token: ZCOLL_TOKEN, else the file named by ZCOLL_TOKEN_FILE,\n"
    "else the user's token file, which is made on first use.\n"
    "\n"
    "Example:\n"
    "  zcoll broker --bind '*:7733'\n"
    "  ZCOLL_BROKER=head:7733 ZCOLL_RANK=0 ZCOLL_SIZE=2 ./train    # and rank 1 elsewhere\n";

int broker_command(int argc, char **argv)
{
    static const struct option options[] = {
        {"bind", required_argument, NULL, 'b'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    const char *bind = DEFAULT_BIND;
    while (next_option(argc, argv, "b:h", options, help) != -1)
        bind = optarg;
    refuse_operands(argc, argv);

    /* Blocked before the broker's threads exist, so that only the descriptor takes them. */
    sigset_t stop_signals;
    sigemptyset(&stop_signals);
    sigaddset(&stop_signals, SIGINT);
    sigaddset(&stop_signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop_signals, NULL);
    const int signals = signalfd(-1, &stop_signals, SFD_CLOEXEC);
    if (signals < 0)
        fail("cannot watch for signals: %s", strerror(errno));

    raise_descriptor_limit();
    char token[ZCOLL_MAX_TOKEN + 1];
    zcoll_broker_t *broker;
    if (zcoll_token_from_env(token) != ZCOLL_OK ||
        zcoll_broker_new(&broker, bind, token) != ZCOLL_OK)
        fail("%s", zcoll_last_error());
    struct pollfd ready[] = {{.fd = signals, .events = POLLIN},
                             {.fd = local_announce(), .events = POLLIN}};
    printf("ZCOLL_BROKER=%s\n", zcoll_broker_address(broker));
    fflush(stdout);

    while (!ready[0].revents)
        if (poll(ready, COUNT_OF(ready), -1) > 0 && ready[1].revents)
            local_answer(ready[1].fd, broker);
    zcoll_broker_destroy(&broker);
    return EXIT_SUCCESS;
}
