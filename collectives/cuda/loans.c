/* Reading a peer's buffer where it lies: by its address within a process, else through IPC. */
#include "collectives/cuda/ipc.h"
#include "collectives/cuda/lane.h"

typedef struct {
    uint64_t shareable, lane, address, offset;
    zcoll_export_t exported; /* at least its process */
    uint64_t export_result;
} terms_t;

_Static_assert(sizeof(terms_t) <= sizeof(((zcoll_loan_t *)0)->words), "terms fit a loan");

typedef struct zcoll_debt {
    struct zcoll_debt *next;
    uint64_t lane;            /* of this process, */
    zcoll_mapping_t *mapping; /* or else */
} debt_t;

/* A rank whose call fails may free its buffer at once, and a kernel that then read it would ruin
 * the context. So such a lane recalls its loans, and borrowers queue work only under this lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static zcoll_cuda_lane_t *lanes;
static uint64_t last_serial;

static void enrol(zcoll_cuda_lane_t *lane)
{
    if (lane->serial)
        return;
    pthread_mutex_lock(&lock);
    lane->serial = ++last_serial;
    DL_APPEND(lanes, lane);
    pthread_mutex_unlock(&lock);
}

/* ---- Lending ---- */

bool zcoll_cuda_lend(zcoll_lane_t *base, const void *buffer, size_t size, zcoll_loan_t *loan)
{
    zcoll_cuda_lane_t *lane = (zcoll_cuda_lane_t *)base;
    ZCOLL_VISIT(visit, lane->gpu);
    zcoll_allocation_t allocation;
    if (visit.result || !zcoll_find_allocation(buffer, &allocation) ||
        !zcoll_gpu_holds(lane->gpu, &allocation) || !zcoll_lane_has_kernels(lane))
        return false;
    enrol(lane);
    terms_t terms = {.lane = lane->serial,
                     .address = zcoll_cu_address(buffer),
                     .offset = zcoll_cu_address(buffer) - allocation.base,
                     .exported.process = zcoll_ipc_process()};
    /* Neither peer access nor IPC covers pools, managed memory, or ranges mapped by hand. */
    terms.shareable = allocation.exportable && size <= allocation.size - terms.offset;
    if (terms.shareable)
        terms.export_result = zcoll_ipc_export(&allocation, &terms.exported);
    memcpy(loan->words, &terms, sizeof terms);
    return true;
}

/* ---- Borrowing ---- */

static const char *borrow_here(zcoll_cuda_lane_t *lane, const terms_t *terms, debt_t *debt)
{
    const zcoll_cuda_lane_t *owner;
    pthread_mutex_lock(&lock);
    DL_SEARCH_SCALAR(lanes, owner, serial, terms->lane);
    const bool readable =
        owner &&
        (owner->gpu == lane->gpu ||
         (terms->shareable && zcoll_lane_unhindered(lane, ZCOLL_NO_PEER_ACCESS,
                                                    zcoll_gpu_reach(lane->gpu, owner->gpu))));
    debt->lane = readable ? terms->lane : 0;
    pthread_mutex_unlock(&lock);
    return readable ? zcoll_cu_pointer(terms->address) : NULL;
}

static const char *borrow_afar(zcoll_cuda_lane_t *lane, void **lender, const terms_t *terms,
                               size_t size, debt_t *debt)
{
    const zcoll_export_t *exported = &terms->exported;
    if (!terms->shareable ||
        !zcoll_lane_unhindered(lane, ZCOLL_NO_EXPORT, (cu_result_t)terms->export_result) ||
        terms->offset > exported->size || size > exported->size - terms->offset ||
        (!*lender && !(*lender = zcoll_duplicate(&exported->process, sizeof exported->process))))
        return NULL;
    const cu_result_t result = zcoll_ipc_map(&debt->mapping, lane->gpu, exported);
    return zcoll_lane_unhindered(lane, ZCOLL_NO_IMPORT, result)
               ? zcoll_ipc_start(debt->mapping) + terms->offset
               : NULL;
}

const void *zcoll_cuda_borrow(zcoll_lane_t *base, void **lender, const zcoll_loan_t *loan,
                              size_t size)
{
    zcoll_cuda_lane_t *lane = (zcoll_cuda_lane_t *)base;
    ZCOLL_VISIT(visit, lane->gpu);
    debt_t *debt;
    if (visit.result || !zcoll_lane_has_kernels(lane) || !(debt = calloc(1, sizeof *debt)))
        return NULL;
    enrol(lane);
    pthread_mutex_lock(&lock);
    LL_PREPEND(lane->debts, debt);
    pthread_mutex_unlock(&lock);
    terms_t terms;
    memcpy(&terms, loan->words, sizeof terms);
    return terms.exported.process == zcoll_ipc_process()
               ? borrow_here(lane, &terms, debt)
               : borrow_afar(lane, lender, &terms, size, debt);
}

void zcoll_cuda_forget(void *lender)
{
    zcoll_ipc_forget(*(uint64_t *)lender);
    free(lender);
}

bool zcoll_loans_hold(const zcoll_cuda_lane_t *lane)
{
    if (lane->debts)
        pthread_mutex_lock(&lock);
    return !lane->recalled;
}

void zcoll_loans_let_go(const zcoll_cuda_lane_t *lane)
{
    if (lane->debts)
        pthread_mutex_unlock(&lock);
}

/* ---- The end ---- */

static void recall(const zcoll_cuda_lane_t *owner, zcoll_cuda_lane_t *borrower)
{
    const debt_t *debt;
    LL_SEARCH_SCALAR(borrower->debts, debt, lane, owner->serial);
    if (!debt)
        return;
    borrower->recalled = true;
    ZCOLL_VISIT(visit, borrower->gpu);
    if (borrower->stream && !visit.result)
        zcoll_cu.cuStreamSynchronize(borrower->stream);
}

void zcoll_loans_end(zcoll_cuda_lane_t *lane, bool failed)
{
    if (!lane->serial)
        return;
    pthread_mutex_lock(&lock);
    DL_DELETE(lanes, lane);
    for (zcoll_cuda_lane_t *other = lanes; failed && other; other = other->next)
        recall(lane, other);
    pthread_mutex_unlock(&lock);

    debt_t *debt, *next;
    LL_FOREACH_SAFE(lane->debts, debt, next) {
        if (debt->mapping)
            zcoll_ipc_release(debt->mapping);
        free(debt);
    }
}
