#include "launch_lines.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_HELD = 4 << 20 };

void line_sink_init(line_sink_t *sink, int fd)
{
    /* A person wants to see a prompt at once; a log is better served by whole lines. */
    *sink = (line_sink_t){.fd = fd, .patience = isatty(fd) ? 0.1 : 1.0};
}

static void flush(line_sink_t *sink)
{
    for (size_t done = 0; done < sink->batched && !sink->error;) {
        const ssize_t written = write(sink->fd, sink->batch + done, sink->batched - done);
        if (written >= 0) {
            done += (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = sink->fd, .events = POLLOUT}, 1, -1);
        } else {
            sink->error = errno;
            if (sink->error == EPIPE) /* the write signalled only this thread */
                kill(getpid(), SIGPIPE);
        }
    }
    sink->batched = 0;
}

static void put(line_sink_t *sink, const char *data, size_t length)
{
    while (length > 0) {
        const size_t room = sizeof sink->batch - sink->batched;
        const size_t part = length < room ? length : room;
        memcpy(sink->batch + sink->batched, data, part);
        sink->batched += part;
        data += part;
        length -= part;
        if (part == room)
            flush(sink);
    }
}

/* Shows what is held and then `data`, which has a newline at most as its last byte. */
static void show(line_source_t *source, const char *data, size_t length)
{
    line_sink_t *sink = source->sink;
    if (sink->open_line != source) {
        if (sink->open_line)
            put(sink, "\n", 1);
        put(sink, source->prefix, strlen(source->prefix));
    }
    put(sink, source->held, source->held_length);
    put(sink, data, length);
    source->held_length = 0;
    source->show_by = INFINITY;
    sink->open_line = length > 0 && data[length - 1] == '\n' ? NULL : source;
}

static bool hold(line_source_t *source, const char *data, size_t length, double now)
{
    const size_t needed = source->held_length + length;
    if (needed > MAX_HELD)
        return false;
    if (needed > source->held_capacity) {
        char *larger = realloc(source->held, 2 * needed);
        if (!larger)
            return false;
        source->held = larger;
        source->held_capacity = 2 * needed;
    }
    memcpy(source->held + source->held_length, data, length);
    source->held_length = needed;
    source->show_by = fmin(source->show_by, now + source->sink->patience);
    return true;
}

void line_source_init(line_source_t *source, line_sink_t *sink, const char *label)
{
    *source = (line_source_t){.sink = sink, .show_by = INFINITY};
    snprintf(source->prefix, sizeof source->prefix, "[%s] ", label);
}

void line_source_feed(line_source_t *source, const char *data, size_t length, double now)
{
    while (length > 0) {
        const char *newline = memchr(data, '\n', length);
        const size_t part = newline ? (size_t)(newline - data) + 1 : length;
        if (newline || source->sink->open_line == source || !hold(source, data, part, now))
            show(source, data, part);
        data += part;
        length -= part;
    }
    flush(source->sink);
}

void line_source_show_partial(line_source_t *source)
{
    show(source, "", 0);
    flush(source->sink);
}

void line_source_end(line_source_t *source)
{
    if (source->held_length > 0 || source->sink->open_line == source)
        show(source, "\n", 1);
    flush(source->sink);
    free(source->held);
    source->held = NULL;
}
