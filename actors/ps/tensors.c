/* A trainer's calls on tensors: making, finding, pushing and pulling them. */
#include "actors/ps/client.h"

static zcoll_known_t *find_known(const zcoll_ps_t *self, const char *name)
{
    zcoll_known_t *known;
    HASH_FIND_STR(self->tensors, name, known);
    return known;
}

static zcoll_status_t remember(zcoll_ps_t *self, const zcoll_ps_tensor_t *spec)
{
    zcoll_known_t *known = find_known(self, spec->name);
    if (!known) {
        const size_t length = strlen(spec->name);
        if (!(known = calloc(1, sizeof *known + length + 1)))
            return zcoll_out_of_memory();
        memcpy(known->name, spec->name, length);
        HASH_ADD_KEYPTR(hh, self->tensors, known->name, length, known);
        if (!ZCOLL_HASHED(known)) {
            free(known);
            return zcoll_out_of_memory();
        }
    }
    known->spec = *spec;
    known->spec.name = known->name;
    return ZCOLL_OK;
}

static zcoll_status_t read_description(void *self, zcoll_reader_t *answer)
{
    zcoll_ps_tensor_t spec;
    ZCOLL_TRY(zcoll_spec_read(answer, &spec));
    return remember(self, &spec);
}

/* Ask ps 0 about a tensor, unless it is known. That gives up the lock. */
static zcoll_status_t learn(zcoll_ps_t *self, const zcoll_patience_t *patience, const char *name,
                            bool wait)
{
    if (name && find_known(self, name))
        return ZCOLL_OK;
    ZCOLL_TRY(zcoll_spec_check_name(name));
    zcoll_record_t question = zcoll_record_new("describe");
    zcoll_record_add_text(&question, "name", name);
    zcoll_record_add_flag(&question, "wait", wait);
    return zcoll_client_ask(self, patience, 0, 1, &question, read_description, self);
}

static zcoll_status_t find(const zcoll_ps_t *self, const char *name, zcoll_known_t **known)
{
    return (*known = find_known(self, name))
               ? ZCOLL_OK
               : zcoll_fail(ZCOLL_EEPOCH, "another thread has resumed in a new epoch");
}

/* ---- Finding ---- */

typedef struct {
    const char *name;
    zcoll_ps_tensor_t *tensor;
    bool wait;
} lookup_t;

static zcoll_status_t look_up(zcoll_ps_t *self, zcoll_patience_t *patience, void *arguments)
{
    const lookup_t *lookup = arguments;
    zcoll_known_t *known;
    const zcoll_status_t status = learn(self, patience, lookup->name, lookup->wait);
    if (status == ZCOLL_ETIMEDOUT)
        return zcoll_fail(status, "nobody has made tensor \"%s\": %s", lookup->name,
                          zcoll_last_error());
    ZCOLL_TRY(status);
    ZCOLL_TRY(find(self, lookup->name, &known));
    if (lookup->tensor) {
        *lookup->tensor = known->spec;
        lookup->tensor->name = lookup->name;
    }
    return ZCOLL_OK;
}

zcoll_status_t zcoll_ps_await(zcoll_ps_t *ps, const char *name, zcoll_ps_tensor_t *tensor,
                              const zcoll_ps_options_t *options)
{
    return zcoll_client_call(ps, "await", options, look_up, &(lookup_t){name, tensor, true});
}

zcoll_status_t zcoll_ps_describe(zcoll_ps_t *ps, const char *name, zcoll_ps_tensor_t *tensor)
{
    return zcoll_client_call(ps, "describe", NULL, look_up, &(lookup_t){name, tensor, false});
}

typedef struct {
    zcoll_ps_t *ps;
    uint64_t next;
    zcoll_ps_tensor_t **tensors;
    size_t *count;
} listing_t;

static zcoll_status_t read_page(void *context, zcoll_reader_t *answer)
{
    listing_t *listing = context;
    listing->next = zcoll_read_number(answer, "next", ZCOLL_PS_MAX_TENSORS);
    const size_t count = zcoll_read_list(answer, "tensors", ZCOLL_PS_MAX_TENSORS);
    for (size_t i = 0; i < count; i++) {
        zcoll_reader_enter(answer, "tensors", i);
        ZCOLL_TRY(read_description(listing->ps, answer));
    }
    return ZCOLL_OK;
}

static int compare_names(const zcoll_known_t *left, const zcoll_known_t *right)
{
    return strcmp(left->name, right->name);
}

static zcoll_status_t list(zcoll_ps_t *self, zcoll_patience_t *patience, void *arguments)
{
    listing_t *listing = arguments;
    do {
        zcoll_record_t question = zcoll_record_new("list");
        zcoll_record_add_number(&question, "from", listing->next);
        ZCOLL_TRY(zcoll_client_ask(self, patience, 0, 1, &question, read_page, listing));
    } while (listing->next);
    HASH_SORT(self->tensors, compare_names);
    const size_t count = HASH_COUNT(self->tensors);
    zcoll_ps_tensor_t *tensor = malloc(count * (sizeof *tensor + ZCOLL_MAX_NAME + 1) + 1);
    if (!(*listing->tensors = tensor))
        return zcoll_out_of_memory();
    char *name = (char *)(tensor + count);
    for (const zcoll_known_t *known = self->tensors; known; known = known->hh.next, tensor++) {
        *tensor = known->spec;
        tensor->name = name;
        name = stpcpy(name, known->name) + 1;
    }
    *listing->count = count;
    return ZCOLL_OK;
}

zcoll_status_t zcoll_ps_list(zcoll_ps_t *ps, zcoll_ps_tensor_t **tensors, size_t *count,
                             const zcoll_ps_options_t *options)
{
    if (!tensors || !count)
        return zcoll_fail(ZCOLL_EINVAL, "the place for the list or its length is NULL");
    *tensors = NULL;
    *count = 0;
    return zcoll_client_call(ps, "list", options, list, &(listing_t){ps, 0, tensors, count});
}

/* ---- Pushing and pulling ---- */

typedef struct {
    const zcoll_ps_item_t *pushes, *pulls;
    size_t push_count, pull_count;
    zcoll_ps_request_t **handle;
} step_t;

static const zcoll_ps_item_t *item_of(const step_t *step, size_t i)
{
    return i < step->push_count ? &step->pushes[i] : &step->pulls[i - step->push_count];
}

static zcoll_status_t check_gradient(zcoll_ps_t *self, zcoll_known_t *known)
{
    const int rank = zcoll_ps_rank(self);
    if (known->last_gradient == self->calls)
        return zcoll_fail(ZCOLL_EINVAL, "tensor \"%s\" gets two gradients in one call",
                          known->name);
    known->last_gradient = self->calls;
    if (known->spec.mode != ZCOLL_ASYNC && self->exchange.trainer_count &&
        rank < (known->spec.mode == ZCOLL_SYNC_WORKERS))
        return zcoll_fail(ZCOLL_EINVAL, "tensor \"%s\" is synchronous, and takes gradients from %s",
                          known->name, rank < 0 ? "the trainers alone" : "the ranks from 1 up");
    return ZCOLL_OK;
}

static zcoll_status_t add_transfers(zcoll_ps_request_t *request, const step_t *step)
{
    zcoll_ps_t *self = request->ps;
    zcoll_errand_t *errand = &request->errand;
    errand->pulls.items = request->transfers + step->push_count;
    self->calls++;
    for (size_t i = 0; i < step->push_count + step->pull_count; i++) {
        const zcoll_ps_item_t *item = item_of(step, i);
        const bool pushes = i < step->push_count;
        zcoll_known_t *known;
        ZCOLL_TRY(find(self, item->name, &known));
        (pushes ? &errand->pushes : &errand->pulls)->count++;
        ZCOLL_TRY(zcoll_transfer_init(&request->transfers[i], item, &known->spec,
                                      self->exchange.ps_count, pushes));
        if (pushes && item->kind == ZCOLL_PUSH_GRADIENT) {
            ZCOLL_TRY(check_gradient(self, known));
            errand->joins |= known->spec.mode != ZCOLL_ASYNC && !self->exchange.visits;
        }
    }
    return ZCOLL_OK;
}

static zcoll_status_t run_or_free(zcoll_ps_request_t *request, zcoll_status_t status,
                                  zcoll_ps_request_t **handle)
{
    if (status == ZCOLL_OK)
        return zcoll_client_run(request, handle);
    zcoll_ps_request_free(request);
    return status;
}

static zcoll_status_t push_pull(zcoll_ps_t *self, zcoll_patience_t *patience, void *arguments)
{
    const step_t *step = arguments;
    const size_t count = step->push_count + step->pull_count;
    for (size_t i = 0; i < count; i++)
        ZCOLL_TRY(learn(self, patience, item_of(step, i)->name, false));
    zcoll_ps_request_t *request = zcoll_ps_request_new(self, patience, count);
    return request ? run_or_free(request, add_transfers(request, step), step->handle)
                   : zcoll_out_of_memory();
}

zcoll_status_t zcoll_ps_push_pull(zcoll_ps_t *ps, const zcoll_ps_item_t *pushes, size_t push_count,
                                  const zcoll_ps_item_t *pulls, size_t pull_count,
                                  const zcoll_ps_options_t *options)
{
    enum { MAX_ITEMS = 1 << 20 };
    step_t step = {pushes, pulls, push_count, pull_count, options ? options->request : NULL};
    if (step.handle)
        *step.handle = NULL;
    if ((push_count && !pushes) || (pull_count && !pulls) ||
        MAX(push_count, pull_count) > MAX_ITEMS)
        return zcoll_fail(ZCOLL_EINVAL, "a list of items is NULL, or has more than %d", MAX_ITEMS);
    for (size_t i = 0; i < push_count + pull_count; i++)
        if (zcoll_on_gpu(i < push_count ? pushes[i].data : pulls[i - push_count].data))
            return zcoll_fail(ZCOLL_EINVAL, "the data of an item is on a GPU");
    const char *call = !pull_count ? "push" : !push_count ? "pull" : "push-pull";
    return zcoll_client_call(ps, call, &(zcoll_ps_options_t){options ? options->timeout : 0, NULL},
                             push_pull, &step);
}

zcoll_status_t zcoll_ps_push(zcoll_ps_t *ps, const zcoll_ps_item_t *items, size_t count,
                             const zcoll_ps_options_t *options)
{
    return zcoll_ps_push_pull(ps, items, count, NULL, 0, options);
}

zcoll_status_t zcoll_ps_pull(zcoll_ps_t *ps, const zcoll_ps_item_t *items, size_t count,
                             const zcoll_ps_options_t *options)
{
    return zcoll_ps_push_pull(ps, NULL, 0, items, count, options);
}

/* ---- Making. Others see a tensor only once ps 0 has published it. ---- */

typedef struct {
    const zcoll_ps_tensor_t *spec;
    const void *initial;
    bool fresh;
} making_t;

static zcoll_status_t read_freshness(void *making, zcoll_reader_t *answer)
{
    ((making_t *)making)->fresh = zcoll_read_flag(answer, "fresh");
    return ZCOLL_OK;
}

static zcoll_record_t order_of(const making_t *making, const char *type)
{
    zcoll_record_t order = zcoll_record_new(type);
    zcoll_spec_write(&order, making->spec);
    zcoll_record_add_flag(&order, "fresh", making->fresh);
    return order;
}

static zcoll_status_t initialise(zcoll_ps_t *self, const zcoll_patience_t *patience,
                                 const making_t *making)
{
    const zcoll_ps_tensor_t *spec = making->spec;
    const zcoll_ps_item_t item = {.data = (void *)making->initial,
                                  .count = zcoll_spec_rows(spec) * zcoll_spec_row_size(spec),
                                  .type = spec->type,
                                  .kind = ZCOLL_PUSH_ASSIGN};
    zcoll_ps_request_t *request = zcoll_ps_request_new(self, patience, 1);
    if (!request)
        return zcoll_out_of_memory();
    request->errand.pushes.count = 1;
    const zcoll_status_t status =
        zcoll_transfer_init(request->transfers, &item, spec, self->exchange.ps_count, true);
    request->transfers->piece.flags = ZCOLL_PIECE_INITIAL;
    return run_or_free(request, status, NULL);
}

static zcoll_status_t create(zcoll_ps_t *self, zcoll_patience_t *patience, void *arguments)
{
    making_t *making = arguments;
    zcoll_record_t order = order_of(making, "create");
    ZCOLL_TRY(zcoll_client_ask(self, patience, 0, 1, &order, read_freshness, making));
    order = order_of(making, "create");
    ZCOLL_TRY(zcoll_client_ask(self, patience, 1, self->exchange.ps_count, &order, NULL, NULL));
    if (making->fresh && making->initial)
        ZCOLL_TRY(initialise(self, patience, making));
    order = order_of(making, "publish");
    ZCOLL_TRY(zcoll_client_ask(self, patience, 0, 1, &order, NULL, NULL));
    return remember(self, making->spec);
}

zcoll_status_t zcoll_ps_create(zcoll_ps_t *ps, const zcoll_ps_tensor_t *tensor, const void *initial,
                               const zcoll_ps_options_t *options)
{
    if (!tensor)
        return zcoll_fail(ZCOLL_EINVAL, "the tensor is NULL");
    if (zcoll_on_gpu(initial))
        return zcoll_fail(ZCOLL_EINVAL, "the initial values are on a GPU");
    ZCOLL_TRY(zcoll_spec_check(tensor));
    return zcoll_client_call(ps, "create", options, create, &(making_t){tensor, initial, false});
}
