#include "actors/actor.h"

#include "messages/sockets.h"
#include "support/basics.h"
#include "support/bell.h"
#include "support/forks.h"

#include <czmq.h>
#include <semaphore.h>

enum {
    HEADROOM = 12,    /* descriptors for a context and a pipe, with some to spare */
    MAX_ACTORS = 400, /* CZMQ aborts at 1024 sockets, and each actor has two */
};

struct zcoll_actor {
    zcoll_actor_t *prev, *next;
    zcoll_behaviour_t behaviour;
    zactor_t *thread; /* NULL once it has stopped */
    unsigned fork_depth;
    sem_t ended;
};

/* Also serialises CZMQ's set-up and the count of descriptors. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static zcoll_actor_t *actors;
static int actor_count;
static pthread_key_t end_of_thread;

static sigset_t block_signals(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

static zcoll_status_t check_headroom(void)
{
    int probes[HEADROOM], count = 0;
    while (count < HEADROOM && (probes[count] = zcoll_bell_new()) >= 0)
        count++;
    const zcoll_status_t status =
        count == HEADROOM
            ? ZCOLL_OK
            : zcoll_fail(ZCOLL_ESYSTEM, "cannot start: %s (see ulimit -n)", strerror(errno));
    while (count > 0)
        close(probes[--count]);
    return status;
}

void *zcoll_actor_context_new(void)
{
    zcoll_watch_forks();
    pthread_mutex_lock(&lock);
    void *context = check_headroom() == ZCOLL_OK ? zcoll_context_new() : NULL;
    /* The first socket is what makes a context take its descriptors. */
    if (context)
        zcoll_socket_close(zcoll_socket_new(context, ZMQ_PAIR), NULL);
    pthread_mutex_unlock(&lock);
    return context;
}

static void run(zsock_t *pipe, void *argument)
{
    zcoll_actor_t *actor = argument;
    pthread_setspecific(end_of_thread, actor);
    pthread_setname_np(pthread_self(), "zcoll");
    zsock_signal(pipe, 0);

    zcoll_pollset_t set = {0};
    for (bool stopping = false;;) {
        zcoll_pollset_reset(&set);
        if (!stopping)
            zcoll_pollset_add_socket(&set, zsock_resolve(pipe));
        if (!actor->behaviour.turn(actor->behaviour.self, &set, stopping) && stopping)
            break;
        zcoll_pollset_sleep(&set);
        /* The only thing ever sent down the pipe is zactor_destroy()'s "$TERM". */
        stopping = stopping || (set.count && set.items[0].revents);
    }
    zcoll_pollset_free(&set);
}

/* CZMQ detaches the thread, which still closes its pipe after zactor_destroy() has returned. */
static void note_end_of_thread(void *actor)
{
    sem_post(&((zcoll_actor_t *)actor)->ended);
}

static void end_thread(zcoll_actor_t *actor, zactor_t *thread)
{
    const sigset_t signals = block_signals(); /* CZMQ stops waiting when one arrives */
    zactor_destroy(&thread);
    while (sem_wait(&actor->ended) != 0)
        continue;
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
}

/* Runs before CZMQ's own hook, which would close sockets under the running threads. */
static void stop_all(void)
{
    pthread_mutex_lock(&lock);
    for (int servers = 0; servers < 2; servers++) {
        zcoll_actor_t *actor;
        DL_FOREACH(actors, actor) {
            if (actor->thread && actor->behaviour.serves_others == servers &&
                actor->fork_depth == zcoll_fork_depth()) {
                end_thread(actor, actor->thread);
                actor->thread = NULL;
            }
        }
    }
    pthread_mutex_unlock(&lock);
}

static void lock_for_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_after_fork(void)
{
    pthread_mutex_unlock(&lock);
}

/* zsys_init() takes over two signals and reseeds random(), the first time in each process. */
static void init_czmq(void)
{
    static char spare_random_state[128];
    static bool hooked;
    static unsigned initialised_at = UINT_MAX;
    if (initialised_at == zcoll_fork_depth())
        return;
    initialised_at = zcoll_fork_depth();

    struct sigaction interrupt, terminate;
    sigaction(SIGINT, NULL, &interrupt);
    sigaction(SIGTERM, NULL, &terminate);
    char *host_random_state = initstate(1, spare_random_state, sizeof spare_random_state);
    zsys_init();
    setstate(host_random_state);
    sigaction(SIGINT, &interrupt, NULL);
    sigaction(SIGTERM, &terminate, NULL);

    (void)atexit(stop_all);
    if (!hooked) {
        pthread_key_create(&end_of_thread, note_end_of_thread);
        pthread_atfork(lock_for_fork, unlock_after_fork, unlock_after_fork);
    }
    hooked = true;
}

zcoll_status_t zcoll_actor_start(zcoll_actor_t **handle, const zcoll_behaviour_t *behaviour)
{
    zcoll_actor_t *actor = malloc(sizeof *actor);
    if (!actor)
        return zcoll_out_of_memory();
    *actor = (zcoll_actor_t){.behaviour = *behaviour, .fork_depth = zcoll_fork_depth()};
    sem_init(&actor->ended, 0, 0);

    pthread_mutex_lock(&lock);
    const sigset_t signals = block_signals(); /* the new threads inherit this */
    const zcoll_status_t status =
        actor_count < MAX_ACTORS
            ? check_headroom()
            : zcoll_fail(ZCOLL_ESYSTEM, "a process may have %d devices and brokers", MAX_ACTORS);
    if (status == ZCOLL_OK) {
        init_czmq();
        actor->thread = zactor_new(run, actor);
        DL_PREPEND(actors, actor);
        actor_count++;
        *handle = actor;
    } else {
        free(actor);
    }
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
    pthread_mutex_unlock(&lock);
    return status;
}

bool zcoll_actor_stop(zcoll_actor_t *actor)
{
    if (actor->fork_depth != zcoll_fork_depth())
        return false;
    pthread_mutex_lock(&lock);
    zactor_t *thread = actor->thread;
    if (thread) {
        DL_DELETE(actors, actor);
        actor_count--;
    }
    pthread_mutex_unlock(&lock);
    if (!thread)
        return false;
    end_thread(actor, thread);
    sem_destroy(&actor->ended);
    free(actor);
    return true;
}
