#include "actors/device/trace.h"

#include "messages/secrets.h"
#include "support/basics.h"
#include "support/bell.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* A rank's share of the file stops at about 150 MiB, which is what a viewer can still open. */
enum { MAX_SPANS = 1 << 20, BATCH = 2048, MAX_LANES = 64 };
static const double WRITE_EVERY = 0.25, LOCK_RETRY = 0.01, LAST_PATIENCE = 2;

static const char opening[] = "[{\"ph\":\"M\",\"name\":\"zcoll\",\"pid\":0}", closing[] = "\n]\n";

typedef struct span {
    struct span *prev, *next;
    const char *name;
    double started, ended;
    bool is_call;
    uint32_t channel;
    size_t bytes;
    zcoll_status_t status;
    char text[]; /* the cause of a failure, or else the call's key */
} span_t;

struct zcoll_trace {
    int file, bell;
    void (*warn)(void *context, const char *line);
    void *context;
    double to_wall_clock; /* so that hosts line up */
    int process; /* pids repeat between hosts and runs, and a process may hold many ranks */

    pthread_mutex_t lock;
    span_t *spans;
    size_t total, waiting;
    bool has_failure;

    /* The actor's. */
    char *text; /* of events, each after a comma */
    size_t text_size;
    FILE *stream;
    double write_at, lane_ends[MAX_LANES];
    uint64_t calls, beats_in_call;
    bool is_named, has_stopped;
};

/* ---- The file ---- */

static bool holds_at(int file, off_t offset, const char *text)
{
    char found[sizeof opening];
    const size_t length = strlen(text);
    return pread(file, found, length, offset) == (ssize_t)length && !memcmp(found, text, length);
}

static bool write_at(int file, off_t offset, const char *bytes, size_t size)
{
    for (ssize_t written; size > 0; bytes += written, offset += written, size -= (size_t)written)
        if ((written = pwrite(file, bytes, size, offset)) < 0)
            return false;
    return true;
}

/* Where the last whole event ends. A writer may have been killed in the middle of a line. */
static off_t end_of_events(int file, off_t size)
{
    char tail[8 * ZCOLL_MAX_TEXT];
    const off_t start = MAX(size - (off_t)sizeof tail, 0);
    const ssize_t length = pread(file, tail, sizeof tail, start);
    for (ssize_t i = length - 2; i >= 0; i--)
        if (tail[i] == '}' && tail[i + 1] == '\n')
            return start + i + 1;
    return size;
}

/* Under the file's lock. The text ends with the closing. */
static bool append(int file, const char *text, size_t size)
{
    struct stat status;
    if (fstat(file, &status) != 0)
        return false;
    if (status.st_size == 0 && !write_at(file, 0, opening, strlen(opening)))
        return false;
    const off_t end = status.st_size ? end_of_events(file, status.st_size) : (off_t)strlen(opening);
    const bool written = write_at(file, end, text, size);
    const int error = errno;
    if (!written)
        write_at(file, end, closing, strlen(closing));
    const bool cut = ftruncate(file, end + (off_t)(written ? size : strlen(closing))) == 0;
    errno = written ? errno : error;
    return written && cut;
}

static void stop(zcoll_trace_t *self, const char *why)
{
    zcoll_cause_t warning;
    zcoll_cause_set(&warning, ZCOLL_OK, "the timeline of ZCOLL_TRACE ends here: %s", why);
    if (!self->has_stopped)
        self->warn(self->context, warning.text);
    self->has_stopped = true;
}

/* False while another rank has the lock: it may be frozen, and this one must go on beating. */
static bool write_text(zcoll_trace_t *self)
{
    if (!self->stream)
        return true;
    if (flock(self->file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return false;
    const bool whole = fputs(closing, self->stream) >= 0 && !ferror(self->stream);
    if (fclose(self->stream) != 0 || !whole || !append(self->file, self->text, self->text_size))
        stop(self, strerror(errno));
    flock(self->file, LOCK_UN);
    free(self->text);
    self->stream = NULL;
    return true;
}

/* ---- Events ---- */

/* Keys and causes are users' text, which need not be UTF-8. */
static json_t *plain_text(const char *text)
{
    json_t *value = json_string(text);
    char ascii[ZCOLL_MAX_TEXT] = "";
    for (size_t i = 0; !value && text[i] && i + 1 < sizeof ascii; i++)
        ascii[i] = (char)((unsigned char)text[i] < 0x80 ? text[i] : '?');
    return value ? value : json_string(ascii);
}

/* Consumes the event. */
static void add_event(zcoll_trace_t *self, json_t *event)
{
    if (!self->stream && !self->has_stopped)
        self->stream = open_memstream(&self->text, &self->text_size);
    char *line = self->stream && !self->has_stopped ? json_dumps(event, JSON_COMPACT) : NULL;
    if (line)
        (void)fprintf(self->stream, "\n,%s", line);
    free(line);
    json_decref(event);
}

/* A viewer wants the spans of one lane not to overlap, and asynchronous calls do. */
static int lane_for(zcoll_trace_t *self, const span_t *span)
{
    int lane = 0;
    while (lane < MAX_LANES - 1 && self->lane_ends[lane] > span->started)
        lane++;
    self->lane_ends[lane] = span->ended;
    return lane;
}

static void add_span(zcoll_trace_t *self, const span_t *span)
{
    json_t *details = span->is_call ? json_pack("{sIsI}", "channel", (json_int_t)span->channel,
                                                "bytes", (json_int_t)span->bytes)
                                    : json_object();
    if (*span->text)
        json_object_set_new(details, span->status ? "error" : "key", plain_text(span->text));
    /* Whole microseconds, rounded alike at both ends: a double cannot hold finer wall-clock time.
     */
    const json_int_t start = (json_int_t)((span->started + self->to_wall_clock) * 1e6);
    const json_int_t end = (json_int_t)((span->ended + self->to_wall_clock) * 1e6);
    add_event(self, json_pack("{sssssisisIsIso}", "ph", "X", "name", span->name, "pid",
                              self->process, "tid", self->process + lane_for(self, span), "ts",
                              start, "dur", end - start, "args", details));
}

static void add_mark(zcoll_trace_t *self, const char *name, json_t *details)
{
    const json_int_t now = (json_int_t)((zcoll_now() + self->to_wall_clock) * 1e6);
    add_event(self, json_pack("{sssssssisisIso}", "ph", "i", "s", "p", "name", name, "pid",
                              self->process, "tid", self->process, "ts", now, "args", details));
}

void zcoll_trace_name(zcoll_trace_t *self, const zcoll_member_t *member, int rank, int generation)
{
    if (!self)
        return;
    const zcoll_rank_name_t name = zcoll_rank_name(rank, member);
    if (!self->is_named)
        add_event(self, json_pack("{sssssis{so}}", "ph", "M", "name", "process_name", "pid",
                                  self->process, "args", "name", plain_text(name.text)));
    self->is_named = true;
    add_mark(self, "generation", json_pack("{sisi}", "generation", generation, "rank", rank));
}

void zcoll_trace_activity(zcoll_trace_t *self, const zcoll_activity_t *activity)
{
    if (!self)
        return;
    self->beats_in_call =
        activity->in_call && activity->calls == self->calls ? self->beats_in_call + 1 : 0;
    self->calls = activity->calls;
    if (self->beats_in_call == 1)
        add_mark(self, "stalled",
                 json_pack("{sssI}", "call", zcoll_traits[activity->call].name, "channel",
                           (json_int_t)activity->channel));
}

double zcoll_trace_serve(zcoll_trace_t *self, bool at_once)
{
    if (!self)
        return ZCOLL_NEVER;
    const double now = zcoll_now();
    span_t *spans = NULL;
    pthread_mutex_lock(&self->lock);
    const bool due =
        at_once || now >= self->write_at || self->waiting >= BATCH || self->has_failure;
    self->has_failure = false;
    /* A batch at a time, so that heartbeats go on. */
    for (size_t i = 0; due && self->spans && (at_once || i < BATCH); i++, self->waiting--) {
        span_t *span = self->spans;
        DL_DELETE(self->spans, span);
        DL_APPEND(spans, span);
    }
    const bool has_more = self->spans, is_full = self->total == MAX_SPANS;
    pthread_mutex_unlock(&self->lock);
    if (!due)
        return self->write_at;
    span_t *span, *later;
    DL_FOREACH_SAFE(spans, span, later) {
        add_span(self, span);
        free(span);
    }
    bool written;
    while (!(written = write_text(self)) && at_once && zcoll_now() < now + LAST_PATIENCE)
        usleep((useconds_t)(LOCK_RETRY * 1e6));
    if (is_full && !has_more)
        stop(self, "this rank has made 1,048,576 calls, which is its limit");
    return self->write_at = has_more ? now : now + (written ? WRITE_EVERY : LOCK_RETRY);
}

/* ---- Notes ---- */

static void note(zcoll_trace_t *self, const span_t *model, const zcoll_cause_t *cause,
                 const char *key)
{
    const char *text = cause ? cause->text : key;
    const size_t size = strlen(text) + 1;
    pthread_mutex_lock(&self->lock);
    span_t *span = self->total < MAX_SPANS ? malloc(sizeof *span + size) : NULL;
    if (span) {
        *span = *model;
        span->ended = zcoll_now();
        span->status = cause ? cause->status : ZCOLL_OK;
        memcpy(span->text, text, size);
        DL_APPEND(self->spans, span);
        self->total++;
    }
    /* A failure is written at once, since the process may be about to be killed. */
    self->has_failure |= cause != NULL;
    const bool rings = span && (++self->waiting == BATCH || cause);
    pthread_mutex_unlock(&self->lock);
    if (rings)
        zcoll_bell_ring(self->bell);
}

void zcoll_trace_call(zcoll_trace_t *self, uint32_t channel, const zcoll_args_t *args,
                      const zcoll_cause_t *cause)
{
    const span_t span = {.name = zcoll_traits[args->signature.collective].name,
                         .started = args->started,
                         .is_call = true,
                         .channel = channel,
                         .bytes = args->count * args->element_size};
    note(self, &span, cause, args->extras ? args->extras->key_name : "");
}

void zcoll_trace_span(zcoll_trace_t *self, const char *name, double started,
                      const zcoll_cause_t *cause)
{
    if (self)
        note(self, &(span_t){.name = name, .started = started}, cause, "");
}

/* ---- Life cycle ---- */

static zcoll_status_t open_file(zcoll_trace_t *self, const char *path)
{
    struct stat status;
    self->file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
    if (self->file < 0 || fstat(self->file, &status) != 0)
        return zcoll_fail(ZCOLL_EINVAL, "ZCOLL_TRACE: cannot open %s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode) || (status.st_size > 0 && !holds_at(self->file, 0, opening)))
        return zcoll_fail(ZCOLL_EINVAL,
                          "ZCOLL_TRACE: %s is not a timeline that zcoll wrote; name another file",
                          path);
    uint32_t random;
    ZCOLL_TRY(zcoll_random_bytes(&random, sizeof random));
    self->process = (int)(random % (INT32_MAX / MAX_LANES - 1) + 1) * MAX_LANES;
    return ZCOLL_OK;
}

zcoll_status_t zcoll_trace_new(zcoll_trace_t **trace, const char *path, int bell,
                               void (*warn)(void *context, const char *line), void *context)
{
    zcoll_trace_t *self = *trace = malloc(sizeof *self);
    if (!self)
        return zcoll_out_of_memory();
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    *self = (zcoll_trace_t){.bell = bell,
                            .warn = warn,
                            .context = context,
                            .to_wall_clock =
                                (double)wall.tv_sec + (double)wall.tv_nsec * 1e-9 - zcoll_now(),
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    return open_file(self, path);
}

void zcoll_trace_destroy(zcoll_trace_t *self)
{
    if (!self)
        return;
    span_t *span, *later;
    DL_FOREACH_SAFE(self->spans, span, later)
        free(span);
    if (self->stream) {
        (void)fclose(self->stream);
        free(self->text);
    }
    if (self->file >= 0)
        close(self->file);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
