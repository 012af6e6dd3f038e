#include "tests/support/cast.h"

#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_PROCESSES = 32, PATIENCE_SECONDS = 200 };

static struct {
    cast_t cast;
    char address[64];
    pid_t conductor, broker, ps[CAST_PLACES], trainers[CAST_PLACES];
    sem_t broker_may_stop, events[CAST_PLACES + 1];
    _Atomic long counters[CAST_PLACES];
} * board;

enum { BROKER_READY = CAST_PLACES };

static pid_t running[MAX_PROCESSES];

zcoll_config_t cast_config(const char *role, int rank)
{
    const cast_t *cast = &board->cast;
    return (zcoll_config_t){.broker = board->address,
                            .token = "a token for tests",
                            .role = role,
                            .rank = rank,
                            .link = cast->link,
                            .peer_timeout =
                                cast->peer_timeout ? cast->peer_timeout : PATIENCE_SECONDS,
                            .ps_count = cast->ps_count,
                            .trainers = cast->trainers,
                            .checkpoints = cast->without_folder ? NULL : FOLDER};
}

/* ---- Processes ---- */

static pid_t *place_of(pid_t process)
{
    int i = 0;
    while (i < MAX_PROCESSES - 1 && running[i] != process)
        i++;
    return &running[i];
}

/* Fails the test if any process has ended badly. */
static void reap(int flags)
{
    int status;
    const pid_t ended = waitpid(-1, &status, flags);
    if (ended <= 0)
        return;
    *place_of(ended) = 0;
    if (status != 0)
        fail_msg("process %d ended with wait status %#x", ended, (unsigned)status);
}

void cast_wait(pid_t process)
{
    while (*place_of(process) == process)
        reap(0);
}

void cast_kill(pid_t process)
{
    kill(process, SIGKILL);
    waitpid(process, NULL, 0);
    *place_of(process) = 0;
}

void cast_freeze(pid_t process)
{
    kill(process, SIGSTOP);
    waitpid(process, NULL, WUNTRACED);
}

pid_t cast_start(void (*function)(void))
{
    const pid_t child = job_fork();
    if (child == 0) {
        function();
        exit(0);
    }
    return *place_of(0) = child;
}

static void run_broker(void)
{
    zcoll_broker_t *broker;
    expect_ok(zcoll_broker_new(&broker, *board->address ? board->address : NULL,
                               cast_config(NULL, 0).token));
    if (!*board->address)
        snprintf(board->address, sizeof board->address, "%s", zcoll_broker_address(broker));
    cast_signal(BROKER_READY);
    while (sem_wait(&board->broker_may_stop) != 0)
        continue;
    zcoll_broker_destroy(&broker);
}

void cast_start_broker(void)
{
    board->broker = cast_start(run_broker);
    cast_await(BROKER_READY);
}

static int next_rank;
static void (*next_trainer)(zcoll_ps_t *ps);

static void run_ps(void)
{
    const zcoll_config_t config = cast_config("ps", next_rank);
    expect_ok(zcoll_ps_serve(&config));
}

void cast_start_ps(int index)
{
    next_rank = index;
    board->ps[index] = cast_start(run_ps);
}

static void run_trainer(void)
{
    const zcoll_config_t config = cast_config(next_rank ? "worker" : "chief", next_rank);
    zcoll_ps_t *ps;
    expect_ok(zcoll_ps_new(&ps, &config));
    next_trainer(ps);
    zcoll_ps_destroy(&ps);
}

void cast_start_trainer(int rank, void (*trainer)(zcoll_ps_t *ps))
{
    next_rank = rank;
    next_trainer = trainer;
    board->trainers[rank] = cast_start(run_trainer);
}

pid_t cast_broker(void)
{
    return board->broker;
}

pid_t cast_ps(int index)
{
    return board->ps[index];
}

pid_t cast_trainer(int rank)
{
    return board->trainers[rank];
}

/* ---- Jobs ---- */

void cast_begin(cast_t cast)
{
    if (board)
        munmap(board, sizeof *board);
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(board != MAP_FAILED);
    board->cast = cast;
    board->conductor = getpid();
    sem_init(&board->broker_may_stop, 1, 0);
    for (size_t i = 0; i < ZCOLL_COUNT(board->events); i++)
        sem_init(&board->events[i], 1, 0);
    cast_start_broker();
    for (int index = 0; index < cast.ps_count; index++)
        cast_start_ps(index);
}

void cast_end(void)
{
    for (int i = 0; i < MAX_PROCESSES; i++)
        if (running[i] && running[i] != board->broker)
            cast_wait(running[i]);
    sem_post(&board->broker_may_stop);
    cast_wait(board->broker);
}

void cast_run(cast_t cast, void (*trainer)(zcoll_ps_t *ps))
{
    cast_begin(cast);
    for (int rank = 0; rank < cast.trainers; rank++)
        cast_start_trainer(rank, trainer);
    cast_end();
}

int cast_teardown(void **state)
{
    for (int i = 0; i < MAX_PROCESSES; i++)
        if (running[i])
            cast_kill(running[i]);
    return command_teardown(state);
}

void cast_signal(int event)
{
    sem_post(&board->events[event]);
}

void cast_await(int event)
{
    for (struct timespec soon;;) {
        clock_gettime(CLOCK_REALTIME, &soon);
        soon.tv_sec++;
        if (sem_timedwait(&board->events[event], &soon) == 0)
            return;
        if (getpid() == board->conductor)
            reap(WNOHANG);
    }
}

_Atomic long *cast_counter(int index)
{
    return &board->counters[index];
}

const char *cast_status(const char *list, const char *key, const char *value, const char *field)
{
    static char text[256];
    char *json;
    expect_ok(zcoll_broker_status(&json, board->address, cast_config(NULL, 0).token, NULL,
                                  PATIENCE_SECONDS));
    json_t *status = json_loads(json, 0, NULL);
    const json_t *items = json_object_get(status, list);
    size_t length = 0;
    for (size_t i = 0; length == 0 && i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        if (strcmp(json_string_value(json_object_get(item, key)), value) == 0)
            length =
                json_dumpb(json_object_get(item, field), text, sizeof text - 1, JSON_ENCODE_ANY);
    }
    text[length] = '\0';
    json_decref(status);
    free(json);
    return text;
}

/* ---- Vectors ---- */

void make_vector(zcoll_ps_t *ps, const char *name, size_t count, zcoll_ps_mode_t mode)
{
    const zcoll_ps_tensor_t tensor = {name, ZCOLL_F32, 1, {count}, zcoll_sgd(1, 0), mode};
    expect_ok(zcoll_ps_create(ps, &tensor, NULL, NULL));
}

zcoll_status_t raise_vector(zcoll_ps_t *ps, const char *name, size_t count, float *pulled)
{
    static float *gradient;
    static size_t capacity;
    if (count > capacity)
        expect((gradient = realloc(gradient, count * sizeof *gradient)));
    while (capacity < count)
        gradient[capacity++] = -1;
    return zcoll_ps_push_pull(ps, &(zcoll_ps_item_t){name, gradient, count, .type = ZCOLL_F32}, 1,
                              &(zcoll_ps_item_t){name, pulled, count, .type = ZCOLL_F32},
                              pulled != NULL, NULL);
}

float even_value(const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (values[i] != values[0])
            rank_fail(__FILE__, __LINE__, "element %zu is %g, but the first is %g", i, values[i],
                      values[0]);
    return values[0];
}

float pull_even_value(zcoll_ps_t *ps, const char *name, size_t count)
{
    float *values = malloc(count * sizeof *values);
    expect_ok(
        zcoll_ps_pull(ps, &(zcoll_ps_item_t){name, values, count, .type = ZCOLL_F32}, 1, NULL));
    const float value = even_value(values, count);
    free(values);
    return value;
}
