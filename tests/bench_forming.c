/* How long a real broker takes to form a large job and to see it off, and in how much memory.
 * The clients are light: DEALERs of this one process, which join as ranks do and make no call.
 *
 *     bench_forming [CLIENTS]
 */
#include "messages/member.h"
#include "messages/sockets.h"
#include "support/basics.h"

#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { DEFAULT_CLIENTS = 1024, RANKS_A_HOST = 8, PATIENCE_MS = 60000 };

typedef struct {
    pid_t pid;
    clockid_t cpu_clock;
    zcoll_address_t address;
} broker_t;

static broker_t start_broker(const char *token)
{
    int output[2];
    broker_t broker = {.pid = pipe(output) == 0 ? fork() : -1};
    if (broker.pid < 0)
        err(EXIT_FAILURE, "cannot start the broker");
    if (broker.pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(output[1], STDOUT_FILENO);
        setenv("ZCOLL_TOKEN", token, 1);
        execl(ZCOLL_BIN_DIR "/zcoll", "zcoll", "broker", "--bind", "127.0.0.1:0", NULL);
        err(EXIT_FAILURE, "cannot run " ZCOLL_BIN_DIR "/zcoll");
    }
    close(output[1]);
    char line[ZCOLL_MAX_ADDRESS] = "";
    const char *port = read(output[0], line, sizeof line - 1) > 0 ? strchr(line, ':') : NULL;
    close(output[0]);
    if (!port ||
        !zcoll_address_resolve(&broker.address, 1, "127.0.0.1", (int)strtol(port + 1, NULL, 10)))
        errx(EXIT_FAILURE, "the broker gave no address");
    clock_getcpuclockid(broker.pid, &broker.cpu_clock);
    return broker;
}

static double cpu_seconds(const broker_t *broker)
{
    struct timespec used;
    clock_gettime(broker->cpu_clock, &used);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

static double peak_mib(const broker_t *broker)
{
    static const char label[] = "VmHWM:";
    char line[256];
    (void)snprintf(line, sizeof line, "/proc/%d/status", broker->pid);
    FILE *status = fopen(line, "r");
    if (!status)
        err(EXIT_FAILURE, "%s", line);
    double kib = NAN;
    while (fgets(line, sizeof line, status))
        if (strncmp(line, label, strlen(label)) == 0)
            kib = strtod(line + strlen(label), NULL);
    (void)fclose(status);
    return kib / 1024;
}

static zcoll_record_t join_record(int rank, int size)
{
    const int host = rank / RANKS_A_HOST;
    zcoll_member_t member = {.role = "worker",
                             .pid = 100000 + rank,
                             .process = zcoll_hash(&rank, sizeof rank, 1),
                             .node = zcoll_hash(&host, sizeof host, 2),
                             .pid_space = zcoll_hash(&host, sizeof host, 3),
                             .timeout_ms = 10000,
                             .cache_kib = 1024,
                             .shared_cache_kib = 32768,
                             .shared_cache_cores = 8};
    zcoll_append(member.host, sizeof member.host, "node%04d.cluster.example", host);
    zcoll_append(member.tcp, sizeof member.tcp, "198.51.100.%d:%d", host % 256, 30000 + rank);
    zcoll_append(member.zmq, sizeof member.zmq, "198.51.100.%d:%d", host % 256, 47000 + rank);
    zcoll_random_text(member.shm, 16);
    const uint8_t cores[128] = {0xff};

    zcoll_record_t join = zcoll_record_new("join");
    zcoll_record_add_number(&join, "version", ZCOLL_PROTOCOL_VERSION);
    zcoll_record_add_text(&join, "job", "default");
    zcoll_record_add_number(&join, "rank", (uint64_t)rank);
    zcoll_record_add_number(&join, "size", (uint64_t)size);
    zcoll_record_add_number(&join, "machine", member.node);
    zcoll_record_add_bytes(&join, "cores", cores, sizeof cores);
    zcoll_member_write(&join, &member);
    return join;
}

static void send_record(void *client, zcoll_record_t record)
{
    if (!zcoll_socket_send_record(client, &record))
        errx(EXIT_FAILURE, "cannot send to the broker");
    zcoll_record_free(&record);
}

/* Skips other records, and returns the size of this one. */
static size_t await_record(void *client, const char *type)
{
    size_t size = 0;
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    zmq_setsockopt(client, ZMQ_RCVTIMEO, &(int){PATIENCE_MS}, sizeof(int));
    while (size == 0) {
        if (zmq_msg_recv(&frame, client, 0) < 0)
            errx(EXIT_FAILURE, "no %s came from the broker", type);
        zcoll_reader_t record;
        zcoll_reader_open(&record, zmq_msg_data(&frame), zmq_msg_size(&frame));
        if (zcoll_reader_is(&record, "refused"))
            errx(EXIT_FAILURE, "refused: %s", zcoll_read_text(&record, "text", ZCOLL_MAX_TEXT));
        if (zcoll_reader_is(&record, type))
            size = zmq_msg_size(&frame);
        zcoll_reader_close(&record);
    }
    zmq_msg_close(&frame);
    return size;
}

static void form(void **clients, int size, void *context, const zcoll_secrets_t *secrets,
                 const broker_t *broker)
{
    const double start = zcoll_now(), cpu_before = cpu_seconds(broker);
    for (int rank = 0; rank < size; rank++) {
        if (!(clients[rank] = zcoll_dealer_new(context, secrets, &broker->address, NULL)))
            errx(EXIT_FAILURE, "%s", zcoll_last_error());
        send_record(clients[rank], join_record(rank, size));
    }
    size_t roster_size = 0;
    for (int rank = 0; rank < size; rank++)
        roster_size = await_record(clients[rank], "roster");
    printf("forming: %.2f s, broker CPU %.2f s, broker peak RSS %.1f MiB, roster %zu KiB\n",
           zcoll_now() - start, cpu_seconds(broker) - cpu_before, peak_mib(broker),
           roster_size / ZCOLL_KIB);
}

static void leave(void **clients, int size, const broker_t *broker)
{
    const double start = zcoll_now(), cpu_before = cpu_seconds(broker);
    for (int rank = 0; rank < size; rank++)
        send_record(clients[rank], zcoll_record_new("leave"));
    for (int rank = 0; rank < size; rank++) {
        await_record(clients[rank], "bye");
        zcoll_socket_close(clients[rank], NULL);
    }
    printf("leaving: %.2f s, broker CPU %.2f s, broker peak RSS %.1f MiB\n", zcoll_now() - start,
           cpu_seconds(broker) - cpu_before, peak_mib(broker));
}

int main(int argc, char **argv)
{
    static void *clients[ZCOLL_MAX_RANKS];
    const long size = argc > 1 ? strtol(argv[1], NULL, 10) : DEFAULT_CLIENTS;
    if (argc > 2 || size < 1 || size > ZCOLL_MAX_RANKS)
        errx(2, "the only argument is a number of clients, from 1 to %d", ZCOLL_MAX_RANKS);

    char token[ZCOLL_FRESH_TOKEN_LENGTH + 1];
    zcoll_secrets_t secrets;
    if (zcoll_random_text(token, ZCOLL_FRESH_TOKEN_LENGTH) != ZCOLL_OK ||
        zcoll_secrets_derive(&secrets, token) != ZCOLL_OK)
        errx(EXIT_FAILURE, "%s", zcoll_last_error());
    const broker_t broker = start_broker(token);

    /* Only now, so that the broker starts with the limit that a user's would have. */
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});

    void *context = zcoll_context_new();
    if (!context)
        errx(EXIT_FAILURE, "%s", zcoll_last_error());
    printf("%ld clients\n", size);
    form(clients, (int)size, context, &secrets, &broker);
    leave(clients, (int)size, &broker);
    zcoll_context_destroy(context);
    kill(broker.pid, SIGTERM);
    waitpid(broker.pid, NULL, 0);
    return EXIT_SUCCESS;
}
