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
    DATA_SIZE = 2 * ZCOLL_MAX_PAYLOAD, /* so that any payload fits, wherever the ring stands */
    INLINE_SIZE = 64,
    LINE = 64,
    APART = 128, /* prefetchers fetch cache lines in pairs */
    URGENT_SIZE = 8192,
};

/* Message counts wrap. They start just short of that, so a fault there could not lie hidden. */
static const uint32_t FIRST_COUNT = UINT32_MAX - 2 * SLOTS + 1;

/* In a slot's sizes: the payloads begin at the start of `data` again. */
static const uint32_t REWOUND = 1U << 31;

enum { WANTS_MESSAGE = 1, WANTS_ROOM = 2 };

/* A tiny message crosses cores as one cache line: turn, payload, then header. */
typedef struct {
    _Alignas(APART) _Atomic uint32_t turn; /* how many messages have been sent, with this one */
    uint32_t sizes;                        /* of the payload << 8 | of the header */
    char bytes[INLINE_SIZE + ZCOLL_MAX_HEADER];
} slot_t;

/* Larger payloads follow each other in `data`; both sides work out where. */
typedef struct {
    _Alignas(APART) _Atomic uint32_t released;     /* counted from 0, as the memory begins */
    _Alignas(APART) _Atomic uint32_t reader_wants; /* set while the ring's reader sleeps */
    slot_t slots[SLOTS];
    _Alignas(4096) char data[DATA_SIZE];
} ring_t;

typedef struct {
    zcoll_link_t link;
    ring_t *rings, *out, *in;
    int peer_bell;
    uint32_t sent, released_seen, received;
    uint64_t written, read;         /* bytes of data, with padding, since the start */
    uint64_t written_before[SLOTS]; /* `written` when each slot was filled */
    size_t incoming_size;           /* as checked by peek */
    unsigned news;                  /* what the peer may be sleeping for */
    bool lacked_room;
    uint32_t rewound; /* for the next slot */
} shm_link_t;

/* Where a payload starts if the one before ended at `position`: never across the ring's end. */
static uint64_t start_of(uint64_t position, size_t size)
{
    const size_t left = DATA_SIZE - position % DATA_SIZE;
    return size <= left ? position : position + left;
}

static uint64_t end_of(uint64_t position, size_t size)
{
    return size <= INLINE_SIZE ? position
                               : start_of(position, size) + (size + LINE - 1) / LINE * LINE;
}

static char *payload_of(ring_t *ring, uint32_t index, uint64_t position, size_t size)
{
    return size <= INLINE_SIZE ? ring->slots[index % SLOTS].bytes
                               : ring->data + start_of(position, size) % DATA_SIZE;
}

static char *header_of(slot_t *slot, size_t payload_size)
{
    return slot->bytes + (payload_size <= INLINE_SIZE ? payload_size : 0);
}

static bool has_room(const shm_link_t *self, size_t size)
{
    const uint32_t unreleased = self->sent - self->released_seen;
    return unreleased == 0 ||
           (unreleased < SLOTS &&
            end_of(self->written, size) - self->written_before[self->released_seen % SLOTS] <=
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
        self->rewound = REWOUND;
    }
}

static void *reserve(zcoll_link_t *link, size_t size)
{
    shm_link_t *self = (shm_link_t *)link;
    if (link->crowded && size > INLINE_SIZE)
        rewind_if_empty(self);
    if (!has_room(self, size)) {
        see_releases(self);
        if (!has_room(self, size)) {
            self->lacked_room = true;
            return NULL;
        }
    }
    return payload_of(self->out, self->sent, self->written, size);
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
        self->news = 0;
    }
    return true;
}

static void commit(zcoll_link_t *link, const zcoll_packed_header_t *header, const void *payload,
                   size_t size)
{
    shm_link_t *self = (shm_link_t *)link;
    slot_t *slot = &self->out->slots[self->sent % SLOTS];
    char *room = payload_of(self->out, self->sent, self->written, size);
    if (size && payload != room)
        memcpy(room, payload, size);
    memcpy(header_of(slot, size), header->bytes, header->size);
    slot->sizes = (uint32_t)(size << 8 | header->size) | self->rewound;
    self->rewound = 0;
    self->written_before[self->sent % SLOTS] = self->written;
    self->written = end_of(self->written, size);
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
    const uint32_t sizes = slot->sizes & ~REWOUND;
    if (slot->sizes & REWOUND)
        self->read = roundup(self->read, DATA_SIZE);
    self->incoming_size = sizes >> 8;
    if (self->incoming_size > ZCOLL_MAX_PAYLOAD || (sizes & 0xff) > ZCOLL_MAX_HEADER) {
        link->closed = true;
        link->damage = "its shared memory is corrupt";
        return false;
    }
    *frame = (zcoll_frame_t){header_of(slot, self->incoming_size), sizes & 0xff, sizes >> 8};
    return true;
}

static const void *payload(zcoll_link_t *link, void *landing)
{
    (void)landing;
    shm_link_t *self = (shm_link_t *)link;
    return payload_of(self->in, self->received, self->read, self->incoming_size);
}

static void release(zcoll_link_t *link)
{
    shm_link_t *self = (shm_link_t *)link;
    self->read = end_of(self->read, self->incoming_size);
    atomic_store_explicit(&self->in->released, ++self->received - FIRST_COUNT,
                          memory_order_release);
    /* A writer that lacks slots has filled them all, so it need not hear of each. */
    if (self->incoming_size > INLINE_SIZE || self->received % (SLOTS / 8) == 0)
        self->news |= WANTS_ROOM;
    if (self->incoming_size >= URGENT_SIZE)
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
    munmap(self->rings, 2 * sizeof(ring_t));
    if (self->peer_bell >= 0)
        close(self->peer_bell);
    free(self);
}

int zcoll_shm_memory_new(void)
{
    const int memory = memfd_create("zcoll-link", MFD_CLOEXEC);
    if (memory < 0 || ftruncate(memory, 2 * sizeof(ring_t)) == 0)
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
    static const zcoll_link_ops_t ops = {reserve, commit, peek, payload,
                                         release, flush,  arm,  destroy};
    struct stat status;
    if (fstat(memory, &status) != 0 || (size_t)status.st_size != 2 * sizeof(ring_t))
        return NULL;
    shm_link_t *self = calloc(1, sizeof *self);
    ring_t *rings =
        self ? mmap(NULL, 2 * sizeof(ring_t), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0)
             : MAP_FAILED;
    if (rings == MAP_FAILED) {
        free(self);
        return NULL;
    }
    madvise(rings, 2 * sizeof(ring_t), MADV_DONTFORK);
    self->link.ops = &ops;
    self->sent = self->released_seen = self->received = FIRST_COUNT;
    self->rings = rings;
    self->out = &rings[dialed];
    self->in = &rings[!dialed];
    self->peer_bell = -1;
    return &self->link;
}
