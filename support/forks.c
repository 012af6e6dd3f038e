#include "support/forks.h"

#include "support/basics.h"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned depth;

/* By descriptor. The inode tells our socket from whatever has reused its number since. */
static ino_t *inodes;
static size_t inode_count;

static ino_t socket_inode(int descriptor)
{
    struct stat status;
    return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
    pthread_mutex_unlock(&lock);
}

static void in_child(void)
{
    depth++;
    for (size_t descriptor = 0; descriptor < inode_count; descriptor++)
        if (inodes[descriptor] && inodes[descriptor] == socket_inode((int)descriptor))
            close((int)descriptor);
    pthread_mutex_unlock(&lock);
}

static void register_handlers(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

void zcoll_watch_forks(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_handlers);
}

unsigned zcoll_fork_depth(void)
{
    return depth;
}

void zcoll_close_on_fork(int socket)
{
    if (socket < 0)
        return;
    pthread_mutex_lock(&lock);
    if ((size_t)socket >= inode_count) {
        const size_t count = 2 * (size_t)socket + 64;
        ino_t *grown = realloc(inodes, count * sizeof *grown);
        if (grown) {
            memset(grown + inode_count, 0, (count - inode_count) * sizeof *grown);
            inodes = grown;
            inode_count = count;
        }
    }
    if ((size_t)socket < inode_count)
        inodes[socket] = socket_inode(socket);
    pthread_mutex_unlock(&lock);
}
