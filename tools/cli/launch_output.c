#include "launch_output.h"

#include "arguments.h"
#include "clock.h"
#include "launch_lines.h"
#include "launch_tasks.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <pty.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_SIZE = 64 << 10, MAX_READS_AT_THE_END = 64 };

typedef struct {
    int ours, theirs;
    line_source_t lines;
} stream_t;

struct output {
    /* 1 if stdout and stderr are the same file: one stream for both then keeps them in order. */
    int streams_per_task;
    int stream_count;
    stream_t *streams;
    line_sink_t sinks[2];
    int finish; /* an eventfd */
    pthread_t thread;
};

static bool same_file(int first_fd, int second_fd)
{
    struct stat first, second;
    return fstat(first_fd, &first) == 0 && fstat(second_fd, &second) == 0 &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

/* Only on a terminal do C, Python and most others flush stdout at each line. */
static bool open_terminal(int ends[2])
{
    struct winsize window = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    if (openpty(&ends[0], &ends[1], NULL, NULL, &window) != 0)
        return false;

    struct termios settings;
    tcgetattr(ends[1], &settings);
    cfmakeraw(&settings);
    tcsetattr(ends[1], TCSANOW, &settings);
    fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    return true;
}

output_t *output_new(const launch_t *launch)
{
    output_t *output = allocate(1, sizeof *output);
    output->streams_per_task = same_file(STDOUT_FILENO, STDERR_FILENO) ? 1 : 2;
    output->stream_count = task_count(launch) * output->streams_per_task;
    output->streams = allocate((size_t)output->stream_count, sizeof *output->streams);
    line_sink_init(&output->sinks[0], STDOUT_FILENO);
    line_sink_init(&output->sinks[1], STDERR_FILENO);

    for (int i = 0; i < output->stream_count; i++) {
        const task_t task = task_numbered(launch, i / output->streams_per_task);
        line_sink_t *sink = &output->sinks[i % output->streams_per_task];
        int ends[2];
        if (!(sink->fd == STDOUT_FILENO && open_terminal(ends)) && pipe2(ends, O_CLOEXEC) != 0)
            fail("cannot open the output of %s: %s", task.name, strerror(errno));
        fcntl(ends[0], F_SETFL, O_NONBLOCK);
        output->streams[i] = (stream_t){.ours = ends[0], .theirs = ends[1]};
        line_source_init(&output->streams[i].lines, sink, task.label);
    }
    return output;
}

bool output_redirect(const output_t *output, int task)
{
    /* The task sees a terminal, but should not send colours to a log file. */
    if (!isatty(STDOUT_FILENO) && setenv("TERM", "dumb", 1) != 0)
        return false;
    const int first = task * output->streams_per_task;
    const int last = first + output->streams_per_task - 1;
    return dup2(output->streams[first].theirs, STDOUT_FILENO) >= 0 &&
           dup2(output->streams[last].theirs, STDERR_FILENO) >= 0;
}

void output_close_task_side(const output_t *output, int task)
{
    for (int i = 0; i < output->streams_per_task; i++)
        close(output->streams[task * output->streams_per_task + i].theirs);
}

static void end_stream(stream_t *stream)
{
    if (stream->ours < 0)
        return;
    line_source_end(&stream->lines);
    close(stream->ours);
    stream->ours = -1;
}

/* False if there was nothing to read. */
static bool relay_once(stream_t *stream)
{
    char data[READ_SIZE];
    const ssize_t length = read(stream->ours, data, sizeof data);
    if (length > 0)
        line_source_feed(&stream->lines, data, (size_t)length, now_seconds());
    else if (length == 0 || errno != EAGAIN) /* a terminal ends with EIO */
        end_stream(stream);
    return length > 0;
}

static void *relay(void *argument)
{
    output_t *output = argument;
    const int count = output->stream_count;
    struct pollfd *ready = allocate((size_t)count + 1, sizeof *ready);
    ready[count] = (struct pollfd){.fd = output->finish, .events = POLLIN};

    while (!ready[count].revents) {
        double deadline = INFINITY;
        for (int i = 0; i < count; i++) {
            ready[i] = (struct pollfd){.fd = output->streams[i].ours, .events = POLLIN};
            deadline = fmin(deadline, output->streams[i].lines.show_by);
        }
        poll(ready, (nfds_t)count + 1, milliseconds_until(deadline));
        const double now = now_seconds();
        for (int i = 0; i < count; i++) {
            if (ready[i].revents)
                relay_once(&output->streams[i]);
            else if (output->streams[i].lines.show_by <= now)
                line_source_show_partial(&output->streams[i].lines);
        }
    }

    /* Bounded, since a process outside the job may have been handed the other end. */
    for (int i = 0; i < count; i++) {
        stream_t *stream = &output->streams[i];
        for (int reads = 0; reads < MAX_READS_AT_THE_END; reads++)
            if (stream->ours < 0 || !relay_once(stream))
                break;
        end_stream(stream);
    }
    free(ready);
    return NULL;
}

void output_start(output_t *output)
{
    for (int i = 0; i < output->stream_count; i++)
        close(output->streams[i].theirs);
    output->finish = eventfd(0, EFD_CLOEXEC);
    const int error =
        output->finish < 0 ? errno : pthread_create(&output->thread, NULL, relay, output);
    if (error)
        fail("cannot relay the tasks' output: %s", strerror(error));
}

int output_finish(output_t **handle)
{
    output_t *output = *handle;
    if (!output)
        return 0;
    eventfd_write(output->finish, 1);
    pthread_join(output->thread, NULL);
    close(output->finish);

    const int error = output->sinks[0].error ? output->sinks[0].error : output->sinks[1].error;
    free(output->streams);
    free(output);
    *handle = NULL;
    return error;
}
