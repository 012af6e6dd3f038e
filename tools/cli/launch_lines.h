/* Merging byte streams into one file as whole, prefixed lines.
 *
 * A line without its newline is held back, but only so long and up to a size. Then it is shown
 * and left open, for its source to go on with. If another source prints first, the open line is
 * ended, and its rest gets a prefix of its own. */
#pragma once

#include <stddef.h>

typedef struct line_source line_source_t;

typedef struct {
    int fd;
    int error; /* the errno of a failed write, after which output is dropped */
    double patience;
    const line_source_t *open_line;
    size_t batched;
    char batch[64 << 10];
} line_sink_t;

struct line_source {
    line_sink_t *sink;
    char prefix[32];
    char *held;
    size_t held_length, held_capacity;
    double show_by; /* when to call line_source_show_partial(); INFINITY if nothing is held */
};

void line_sink_init(line_sink_t *sink, int fd);

void line_source_init(line_source_t *source, line_sink_t *sink, const char *label);
void line_source_feed(line_source_t *source, const char *data, size_t length, double now);
void line_source_show_partial(line_source_t *source);

/* Ends the last line, and frees what the source holds. */
void line_source_end(line_source_t *source);
