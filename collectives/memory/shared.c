/* Lending and reading the memory of zcoll_alloc(). A borrower maps the lender's whole file, once
 * and read-only, so a lender that has failed or died cannot make it fault. */
#include "collectives/memory/shared.h"

#include "collectives/kernels/kernels.h"
#include "support/basics.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The newest comes first. Those of the file when it was smaller stay, as calls may be reading. */
typedef struct view {
    struct view *next;
    const char *start;
    zcoll_whereabouts_t file;
} view_t;

static bool lend(zcoll_lane_t *lane, const void *buffer, size_t size, zcoll_loan_t *loan)
{
    zcoll_whereabouts_t whereabouts;
    if (!zcoll_arena_lend(buffer, size, &((zcoll_shared_lane_t *)lane)->counter, &whereabouts))
        return false;
    loan->region = whereabouts.file_size;
    memcpy(loan->words, &whereabouts, sizeof whereabouts);
    return true;
}

/* The two fences pair: a reader that saw what the owner wrote after failing sees the counter too.
 */
static void close_lane(zcoll_lane_t *lane, bool failed)
{
    zcoll_shared_lane_t *self = (zcoll_shared_lane_t *)lane;
    if (!self->counter)
        return;
    if (failed) {
        ++*self->counter;
        atomic_thread_fence(memory_order_seq_cst);
    }
    zcoll_arena_return_counter(self->counter);
    self->counter = NULL;
}

bool zcoll_ticket_is_valid(const zcoll_ticket_t *ticket)
{
    atomic_thread_fence(memory_order_acquire);
    return !ticket->counter ||
           atomic_load_explicit(ticket->counter, memory_order_relaxed) == ticket->value;
}

static bool is_the_file(const struct stat *status, const zcoll_whereabouts_t *file)
{
    return S_ISREG(status->st_mode) && status->st_dev == file->device &&
           status->st_ino == file->inode && (uint64_t)status->st_size >= file->file_size;
}

/* In another pid namespace the path names something else, which must not even be opened. */
static void *map_file(const zcoll_whereabouts_t *file)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%" PRIu64 "/fd/%" PRIu64, file->pid, file->descriptor);
    struct stat status;
    const int descriptor = stat(path, &status) == 0 && is_the_file(&status, file)
                               ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)
                               : -1;
    if (descriptor < 0)
        return MAP_FAILED;
    /* Only a memfd can be sealed, and one that cannot shrink cannot make a reader fault. */
    const int seals = fcntl(descriptor, F_GET_SEALS);
    void *start = seals > 0 && seals & F_SEAL_SHRINK && fstat(descriptor, &status) == 0 &&
                          is_the_file(&status, file)
                      ? mmap(NULL, file->file_size, PROT_READ, MAP_SHARED, descriptor, 0)
                      : MAP_FAILED;
    close(descriptor);
    if (start != MAP_FAILED) {
        madvise(start, file->file_size, MADV_DONTFORK);
        madvise(start, file->file_size, MADV_DONTDUMP);
    }
    return start;
}

static const char *view_of(void **lender, const zcoll_whereabouts_t *file)
{
    view_t *view = *lender;
    if (view && view->file.inode == file->inode && view->file.file_size >= file->file_size)
        return view->start;
    view = malloc(sizeof *view);
    const char *start = view ? map_file(file) : MAP_FAILED;
    if (start == MAP_FAILED) {
        free(view);
        return NULL;
    }
    *view = (view_t){*lender, start, *file};
    *lender = view;
    return start;
}

static const void *borrow(zcoll_lane_t *lane, void **lender, const zcoll_loan_t *loan, size_t size)
{
    zcoll_whereabouts_t where;
    memcpy(&where, loan->words, sizeof where);
    const bool within = where.offset <= where.file_size && size <= where.file_size - where.offset &&
                        where.counter_index < where.file_size / sizeof(uint64_t);
    const char *file = within ? view_of(lender, &where) : NULL;
    if (!file)
        return NULL;
    ((zcoll_shared_lane_t *)lane)->borrowed =
        (zcoll_ticket_t){(const _Atomic uint64_t *)file + where.counter_index, where.counter_value};
    return file + where.offset;
}

static void forget(void *lender)
{
    view_t *view, *older;
    LL_FOREACH_SAFE((view_t *)lender, view, older) {
        munmap((void *)view->start, view->file.file_size);
        free(view);
    }
}

static void copy(zcoll_lane_t *lane, void *to, const void *from, size_t size)
{
    (void)lane;
    memcpy(to, from, size);
}

/* Partial results stay in the first-level cache, so each input is read from memory once. */
static void fold(zcoll_lane_t *lane, const zcoll_fold_t *job)
{
    (void)lane;
    _Alignas(64) char partial[16 * 1024];
    const zcoll_type_t wide = zcoll_accumulator_of(job->type);
    const size_t width = zcoll_type_size(job->type);
    const size_t batch = job->input_count > 2 ? sizeof partial / zcoll_type_size(wide) : job->count;
    for (size_t done = 0; done < job->count; done += batch) {
        zcoll_pass_t pass = {.left = (const char *)job->inputs[0] + done * width,
                             .count = MIN(batch, job->count - done),
                             .left_type = job->type,
                             .right_type = job->type,
                             .op = job->op};
        for (int input = 1; input < job->input_count; input++) {
            const bool last = input == job->input_count - 1;
            pass.right = (const char *)job->inputs[input] + done * width;
            pass.out = last ? (char *)job->out + done * width : partial;
            pass.out_type = last ? job->type : wide;
            pass.divisor = last ? job->divisor : 0;
            zcoll_kernel_run(&pass);
            pass.left = partial;
            pass.left_type = wide;
        }
    }
}

const zcoll_memory_t zcoll_shared_memory = {.close = close_lane,
                                            .copy = copy,
                                            .fold = fold,
                                            .lend = lend,
                                            .borrow = borrow,
                                            .forget = forget};
