#include "messages/links/shm.h"

#include "support/basics.h"
#include "support/bell.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    SLOTS = 256,
    DATA_SIZE =
        2 * ZCOLL_MAX_PAYLOAD + 4096, /* so that any payload fits, wherever the ring stands */
    SHUTTLES = 4,
    INLINE_SIZE = 64,
    LINE = 64,
    GRAIN = 16,
    APART = 128, /* prefetchers fetch cache lines in pairs */
    URGENT_SIZE = 8192,
};

/* Message counts wrap. They start just short of that, so a fault there could not lie hidden. */
static const uint32_t FIRST_COUNT = UINT32_MAX - 2 * SLOTS + 1;

enum { WANTS_MESSAGE = 1, WANTS_ROOM = 2 };

typedef struct {
    uint32_t header_size : 6, size : 19;
    uint32_t shuttle : 4; /* or 0 */
    uint32_t skew : 2;    /* the payload begins so many grains into its room */
    uint32_t rewound : 1; /* the payloads begin at the start of `data` again */
} form_t;

/* A tiny message crosses cores as one cache line: turn, payload, then header. */
typedef struct {
    _Alignas(APART) _Atomic uint32_t turn; /* how many messages have been sent, with this one */
    form_t form;
    char bytes[INLINE_SIZE + ZCOLL_MAX_HEADER];
} slot_t;

/* Larger payloads follow each other in `data`; both sides work out where. */
typedef struct {
    _Alignas(APART) _Atomic uint32_t released;     /* counted from 0, as the memory begins */
    _Alignas(APART) _Atomic uint32_t reader_wants; /* set while the ring's reader sleeps */
    slot_t slots[SLOTS];
    _Alignas(4096) char data[DATA_SIZE];
} ring_t;

/* A shuttle is a buffer that belongs to whoever received it last. Its lines have just moved to that
 * core, so a reply written there need not win them back, as one in the ring must. Where data flows
 * both ways, that saves every second trip between the caches. They are numbered from 1. */
typedef struct {
    ring_t rings[2];
    char shuttles[SHUTTLES][ZCOLL_MAX_PAYLOAD + 4096];
} memory_t;

typedef struct {
    zcoll_link_t link;
    memory_t *memory;
    ring_t *out, *in;
    int peer_bell;
    uint32_t sent, released_seen, received;
    uint64_t written, read; /* bytes of data, with padding, since the start */
    uint8_t held[SHUTTLES]; /* the latest last */
    unsigned held_count;
    unsigned loading;     /* the shuttle for the next payload that needs one, or 0 */
    const char *incoming; /* as checked by peek */
    size_t incoming_size;
    unsigned incoming_shuttle; /* to keep, or 0 */
    bool incoming_in_ring;
    unsigned news; /* what the peer may be sleeping for */
    bool lacked_room;
    bool rewound;                   /* for the next slot */
    uint64_t written_before[SLOTS]; /* `written` when each slot was filled */
} shm_link_t;

static size_t room_size(size_t size)
{
    return roundup(size, LINE) + LINE;
}

/* Where a payload's room starts if the one before ended at `position`: never across the ring's end.
 */
static uint64_t start_of(uint64_t position, size_t size)
{
    const size_t left = DATA_SIZE - position % DATA_SIZE;
    return room_size(size) <= left ? position : position + left;
}

static uint64_t end_of(uint64_t position, size_t size)
{
    return start_of(position, size) + room_size(size);
}

static char *header_of(slot_t *slot, size_t payload_size)
{
    return slot->bytes + (payload_size <= INLINE_SIZE ? payload_size : 0);
}

static bool has_room(const shm_link_t *self, size_t size_in_ring)
{
    const uint32_t unreleased = self->sent - self->released_seen;
    return unreleased < SLOTS && (size_in_ring == 0 || unreleased == 0 ||
                                  end_of(self->written, size_in_ring) -
                                          self->written_before[self->released_seen % SLOTS] <=
                                      DATA_SIZE);
}

static void see_releases(shm_link_t *self)
{
    self->released_seen =
        FIRST_COUNT + atomic_load_explicit(&self->out->released, memory_order_acquire);
}

/* Walking through all of many rings would push them out of the cache, and touch every page. */
static void rewind_if_empty(shm_link_t *self)
{
    see_releases(self);
    if (self->released_seen == self->sent) {
        self->written = roundup(self->written, DATA_SIZE);
        self->rewound = true;
    }
}

static char *room_for(const shm_link_t *self, size_t size)
{
    return size <= INLINE_SIZE ? self->out->slots[self->sent % SLOTS].bytes
           : self->loading     ? self->memory->shuttles[self->loading - 1]
                               : self->out->data + start_of(self->written, size) % DATA_SIZE;
}

static void *reserve(zcoll_link_t *link, size_t size)
{
    shm_link_t *self = (shm_link_t *)link;
    if (size > INLINE_SIZE && !self->loading && self->held_count)
        self->loading = self->held[--self->held_count];
    const size_t size_in_ring = size <= INLINE_SIZE || self->loading ? 0 : size;
    if (link->crowded && size_in_ring)
        rewind_if_empty(self);
    if (!has_room(self, size_in_ring)) {
        see_releases(self);
        if (!has_room(self, size_in_ring)) {
            self->lacked_room = true;
            return NULL;
        }
    }
    return room_for(self, size);
}

/* Win a line before the store that needs it. */
static inline void claim(const void *line)
{
#ifdef __x86_64__
    __asm__ volatile("prefetchw %0" : : "m"(*(const char *)line));
#else
    __builtin_prefetch(line, 1);
#endif
}

/* The fence pairs with the one in arm(): either the peer sees our news, or we see its wish. */
static bool flush(zcoll_link_t *link)
{
    shm_link_t *self = (shm_link_t *)link;
    if (self->news) {
        atomic_thread_fence(memory_order_seq_cst);
        if ((atomic_load_explicit(&self->out->reader_wants, memory_order_relaxed) & self->news) &&
            atomic_exchange(&self->out->reader_wants, 0))
            zcoll_bell_ring(self->peer_bell);
        if (self->news & WANTS_MESSAGE)
            claim(&self->out->slots[self->sent % SLOTS]);
        self->news = 0;
    }
    return true;
}

static void commit(zcoll_link_t *link, const zcoll_packed_header_t *header, const void *payload,
                   size_t size)
{
    shm_link_t *self = (shm_link_t *)link;
    slot_t *slot = &self->out->slots[self->sent % SLOTS];
    form_t form = {.header_size = header->size, .size = size, .rewound = self->rewound};
    char *room = room_for(self, size);
    self->rewound = false;
    self->written_before[self->sent % SLOTS] = self->written;
    if (size > INLINE_SIZE) {
        /* Copies run faster between addresses that lie alike in their cache lines. */
        form.skew = (uintptr_t)payload % LINE / GRAIN;
        form.shuttle = self->loading;
        if (!self->loading)
            self->written = end_of(self->written, size);
        self->loading = 0;
        room += form.skew * GRAIN;
    }
    if (size && payload != room)
        memcpy(room, payload, size);
    memcpy(header_of(slot, size), header->bytes, header->size);
    slot->form = form;
    atomic_store_explicit(&slot->turn, ++self->sent, memory_order_release);
    self->news |= WANTS_MESSAGE;
    if (size >= URGENT_SIZE)
        flush(link);
}

static bool peek(zcoll_link_t *link, zcoll_frame_t *frame)
{
    shm_link_t *self = (shm_link_t *)link;
    slot_t *slot = &self->in->slots[self->received % SLOTS];
    if (atomic_load_explicit(&slot->turn, memory_order_acquire) != self->received + 1)
        return false;
    const form_t form = slot->form;
    const size_t size = form.size;
    const unsigned shuttle = form.shuttle;
    if (size > ZCOLL_MAX_PAYLOAD || form.header_size > ZCOLL_MAX_HEADER ||
        (shuttle && (shuttle > SHUTTLES || self->held_count == SHUTTLES))) {
        link->closed = true;
        link->damage = "its shared memory is corrupt";
        return false;
    }
    if (form.rewound)
        self->read = roundup(self->read, DATA_SIZE);
    self->incoming = size <= INLINE_SIZE ? slot->bytes
                     : shuttle           ? self->memory->shuttles[shuttle - 1]
                                         : self->in->data + start_of(self->read, size) % DATA_SIZE;
    self->incoming += form.skew * GRAIN;
    self->incoming_size = size;
    self->incoming_shuttle = shuttle;
    self->incoming_in_ring = size > INLINE_SIZE && !shuttle;
    *frame = (zcoll_frame_t){header_of(slot, size), form.header_size, size};
    return true;
}

static const void *payload(zcoll_link_t *link, void *landing)
{
    (void)landing;
    return ((shm_link_t *)link)->incoming;
}

static bool turn_around(zcoll_link_t *link, const void *chunk)
{
    shm_link_t *self = (shm_link_t *)link;
    const unsigned shuttle = self->incoming_shuttle;
    if (!shuttle || chunk != self->incoming)
        return false;
    self->incoming_shuttle = self->loading;
    self->loading = shuttle;
    return true;
}

static void release(zcoll_link_t *link)
{
    shm_link_t *self = (shm_link_t *)link;
    const bool was_in_ring = self->incoming_in_ring;
    if (was_in_ring)
        self->read = end_of(self->read, self->incoming_size);
    if (self->incoming_shuttle)
        self->held[self->held_count++] = (uint8_t)self->incoming_shuttle;
    atomic_store_explicit(&self->in->released, ++self->received - FIRST_COUNT,
                          memory_order_release);
    /* A writer that lacks slots has filled them all, so it need not hear of each. */
    if (was_in_ring || self->received % (SLOTS / 8) == 0)
        self->news |= WANTS_ROOM;
    if (was_in_ring && self->incoming_size >= URGENT_SIZE)
        flush(link);
}

static void arm(zcoll_link_t *link, zcoll_pollset_t *set)
{
    (void)set;
    shm_link_t *self = (shm_link_t *)link;
    atomic_store(&self->in->reader_wants, WANTS_MESSAGE | (self->lacked_room ? WANTS_ROOM : 0));
    atomic_thread_fence(memory_order_seq_cst);
    self->lacked_room = false;
}

static void destroy(zcoll_link_t *link)
{
    shm_link_t *self = (shm_link_t *)link;
    munmap(self->memory, sizeof(memory_t));
    if (self->peer_bell >= 0)
        close(self->peer_bell);
    free(self);
}

int zcoll_shm_memory_new(void)
{
    const int memory = memfd_create("zcoll-link", MFD_CLOEXEC);
    if (memory < 0 || ftruncate(memory, sizeof(memory_t)) == 0)
        return memory;
    const int error = errno;
    close(memory);
    errno = error;
    return -1;
}

void zcoll_shm_link_set_bell(zcoll_link_t *link, int peer_bell)
{
    ((shm_link_t *)link)->peer_bell = peer_bell;
}

zcoll_link_t *zcoll_shm_link_new(int memory, bool dialed)
{
    static const zcoll_link_ops_t ops = {reserve, commit, peek,    payload,    release,
                                         flush,   arm,    destroy, turn_around};
    struct stat status;
    if (fstat(memory, &status) != 0 || (size_t)status.st_size != sizeof(memory_t))
        return NULL;
    shm_link_t *self = calloc(1, sizeof *self);
    memory_t *shared =
        self ? mmap(NULL, sizeof(memory_t), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0)
             : MAP_FAILED;
    if (shared == MAP_FAILED) {
        free(self);
        return NULL;
    }
    madvise(shared, sizeof(memory_t), MADV_DONTFORK);
    self->link.ops = &ops;
    self->sent = self->released_seen = self->received = FIRST_COUNT;
    self->memory = shared;
    self->out = &shared->rings[dialed];
    self->in = &shared->rings[!dialed];
    for (int shuttle = 1 + dialed; shuttle <= SHUTTLES; shuttle += 2)
        self->held[self->held_count++] = (uint8_t)shuttle;
    self->peer_bell = -1;
    return &self->link;
}
