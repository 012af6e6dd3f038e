#include "bench_serve.h"

#include "arguments.h"
#include "bench_timing.h"
#include "clock.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

/* Checking distinct values takes many times as long as the call, which large cases cannot spare. */
enum { MAX_WORDS = 32, MAX_DISTINCT_BYTES = 1 << 20 };

typedef struct {
    int socket;
    backend_t backend;
    bench_options_t options;
    work_t work;
    bool prepared;
} server_t;

static int connect_to(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path)
        fail_usage("--serve: the path is longer than %zu bytes", sizeof address.sun_path - 1);
    memcpy(address.sun_path, path, strlen(path));
    const int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connection < 0 || connect(connection, (struct sockaddr *)&address, sizeof address) != 0)
        fail("--serve: cannot connect to %s: %s", path, strerror(errno));
    return connection;
}

static void drop_work(server_t *server)
{
    if (server->prepared)
        work_free(&server->work);
    server->prepared = false;
}

static void prepare(server_t *server, int count, char **words)
{
    bench_options_t *options = &server->options;
    optind = 0;
    bench_options_parse(options, count, words);
    bench_options_check_root(options, server->backend.size);
    const bench_call_t call =
        work_call_for(options, __builtin_ctz(options->collectives), __builtin_ctz(options->types),
                      __builtin_ctz(options->ops));
    const size_t size = options->sizes[0];

    drop_work(server);
    work_init(&server->work, &call, &server->backend, options->tensors,
              work_block_for(&call, server->backend.size, size));
    server->prepared = true;
    const char *refusal = backend_prepare(&server->work.call);
    if (refusal) {
        drop_work(server);
        dprintf(server->socket, "refused %s\n", refusal);
        return;
    }
    const variety_t variety = size <= MAX_DISTINCT_BYTES ? DISTINCT : PERIODIC;
    dprintf(server->socket, "wrong %zu\n", check_first_call(&server->work, options, variety));
}

static void time_repeats(const server_t *server, int calls, int repeats)
{
    double passed[MAX_ROUNDS], in_calls[MAX_ROUNDS];
    for (int i = 0; i < repeats; i++) {
        const double start = now_seconds();
        in_calls[i] = time_calls(&server->work, &server->options, calls);
        passed[i] = now_seconds() - start;
    }
    backend_barrier(); /* the answer wakes a process, which must not delay a rank that is timed */
    for (int i = 0; i < repeats; i++)
        dprintf(server->socket, "%.9f %.9f%c", passed[i], in_calls[i],
                i + 1 < repeats ? ' ' : '\n');
}

static void answer(server_t *server, char *line)
{
    char *words[MAX_WORDS + 1] = {""};
    int count = 0;
    for (char *rest, *word = strtok_r(line, " \r\n", &rest); word;
         word = strtok_r(NULL, " \r\n", &rest)) {
        if (count == MAX_WORDS)
            fail("--serve: a request has more than %d words", MAX_WORDS);
        words[count++] = word;
    }
    if (strcmp(words[0], "prepare") == 0) {
        prepare(server, count, words);
    } else if (server->prepared && count == 3 && strcmp(words[0], "time") == 0) {
        time_repeats(server, parse_int("calls", words[1], 1, INT_MAX),
                     parse_int("repeats", words[2], 1, MAX_ROUNDS));
    } else if (server->prepared && strcmp(words[0], "finish") == 0) {
        const size_t wrong = check_last_call(&server->work);
        drop_work(server);
        dprintf(server->socket, "wrong %zu\n", wrong);
    } else {
        fail("--serve: a request is unknown, or came before 'prepare'");
    }
}

int bench_serve(const bench_options_t *options)
{
    server_t server = {.socket = connect_to(options->serve)};
    FILE *requests = fdopen(server.socket, "r");
    if (!requests)
        fail("--serve: %s", strerror(errno));
    server.backend = backend_open(options);
    backend_barrier();
    dprintf(server.socket, "%s\n", server.backend.library);

    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, requests) > 0;)
        answer(&server, line);
    free(line);
    drop_work(&server);
    fclose(requests);
    backend_close();
    return EXIT_SUCCESS;
}
