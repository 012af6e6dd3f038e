#include "actors/ps/gateway.h"

#include "actors/ps/client.h"

#include <inttypes.h>

enum { MAX_SENDERS = 16384, MAX_SENDER_NAME = 64 };

/* The answer to "finish" needs a moment to leave before the socket closes. */
static const double PARTING = 0.25;

/* A script that numbers its pushes. */
typedef struct {
    UT_hash_handle hh;
    uint64_t sequence;
    char name[MAX_SENDER_NAME + 1];
} sender_t;

struct zcoll_gateway {
    zcoll_router_t *router;
    zcoll_actor_t *actor;
    void (*end_job)(void *context);
    void *context;
    atomic_bool closing;
    double stop_at;

    const zcoll_config_t *config;
    char broker[ZCOLL_MAX_ADDRESS];
    zcoll_ps_t *ps; /* made when the first script comes */
    zcoll_epoch_t epoch;
    /* What scripts call the epoch. Numbers may begin again when a ps takes its broker with it. */
    uint64_t epoch_id;
    sender_t *senders;
};

static zcoll_status_t check(const zcoll_reader_t *record)
{
    return zcoll_reader_ok(record) ? ZCOLL_OK : zcoll_fail(ZCOLL_EINVAL, "%s", record->problem);
}

/* ---- The records. Each adds its own fields to the answer. ---- */

static zcoll_status_t create(zcoll_gateway_t *self, zcoll_reader_t *record, zcoll_record_t *answer)
{
    (void)answer;
    zcoll_ps_tensor_t spec;
    ZCOLL_TRY(zcoll_spec_read(record, &spec));
    const size_t due =
        zcoll_spec_rows(&spec) * zcoll_spec_row_size(&spec) * zcoll_type_size(spec.type);
    size_t size = due;
    const void *data =
        zcoll_reader_has(record, "data") ? zcoll_read_bytes(record, "data", &size) : NULL;
    ZCOLL_TRY(check(record));
    if (size != due)
        return zcoll_fail(ZCOLL_EINVAL, "tensor \"%s\" has %zu bytes, but \"data\" has %zu",
                          spec.name, due, size);
    return zcoll_ps_create(self->ps, &spec, data, NULL);
}

static zcoll_status_t list(zcoll_gateway_t *self, zcoll_reader_t *record, zcoll_record_t *answer)
{
    (void)record;
    zcoll_ps_tensor_t *tensors;
    size_t count;
    ZCOLL_TRY(zcoll_ps_list(self->ps, &tensors, &count, NULL));
    zcoll_record_add_list(answer, "tensors", count);
    for (size_t i = 0; i < count; i++) {
        zcoll_record_t item = zcoll_record_new(NULL);
        zcoll_spec_write(&item, &tensors[i]);
        zcoll_record_add_item(answer, &item);
    }
    free(tensors);
    return ZCOLL_OK;
}

/* All but the data. What it points to lives as long as the reader. */
static zcoll_status_t read_item(zcoll_gateway_t *self, zcoll_reader_t *record,
                                zcoll_ps_item_t *item, zcoll_ps_tensor_t *spec)
{
    *item = (zcoll_ps_item_t){.name = zcoll_read_text(record, "name", ZCOLL_MAX_NAME),
                              .by_rows = zcoll_reader_has(record, "rows") ||
                                         zcoll_reader_has(record, "first_row") ||
                                         zcoll_reader_has(record, "row_count")};
    if (zcoll_reader_has(record, "rows")) {
        item->row_count = zcoll_read_list(record, "rows", ZCOLL_MAX_RECORD);
        size_t *rows = msgpack_zone_malloc(record->zone, (item->row_count + 1) * sizeof *rows);
        if (!rows)
            return zcoll_out_of_memory();
        zcoll_read_sizes(record, "rows", rows, item->row_count);
        item->rows = (const int64_t *)rows;
    } else if (item->by_rows) {
        item->first_row = zcoll_read_number(record, "first_row", INT64_MAX);
        item->row_count = zcoll_read_number(record, "row_count", INT64_MAX);
    }
    ZCOLL_TRY(check(record));
    ZCOLL_TRY(zcoll_ps_describe(self->ps, item->name, spec));
    item->type = spec->type;
    const size_t rows = item->by_rows ? item->row_count : zcoll_spec_rows(spec);
    if (__builtin_mul_overflow(rows, zcoll_spec_row_size(spec), &item->count) ||
        item->count > ZCOLL_MAX_RECORD / zcoll_type_size(spec->type))
        return zcoll_fail(ZCOLL_EINVAL,
                          "a record may carry 16 MiB; take tensor \"%s\" in parts, with "
                          "\"first_row\" and \"row_count\"",
                          item->name);
    return ZCOLL_OK;
}

static zcoll_status_t find_sender(zcoll_gateway_t *self, const char *name, sender_t **found)
{
    sender_t *sender;
    HASH_FIND_STR(self->senders, name, sender);
    if ((*found = sender))
        return ZCOLL_OK;
    if (HASH_COUNT(self->senders) == MAX_SENDERS)
        return zcoll_fail(ZCOLL_EINVAL, "an epoch may have %d clients that push", MAX_SENDERS);
    if (!(*found = sender = calloc(1, sizeof *sender)))
        return zcoll_out_of_memory();
    zcoll_append(sender->name, sizeof sender->name, "%s", name);
    HASH_ADD_STR(self->senders, name, sender);
    if (ZCOLL_HASHED(sender))
        return ZCOLL_OK;
    free(sender);
    return zcoll_out_of_memory();
}

static zcoll_status_t push(zcoll_gateway_t *self, zcoll_reader_t *record, zcoll_record_t *answer)
{
    static const char *const kinds[] = {"gradient", "add", "assign"};
    zcoll_ps_item_t item;
    zcoll_ps_tensor_t spec;
    int kind;
    size_t size;
    ZCOLL_TRY(read_item(self, record, &item, &spec));
    ZCOLL_TRY(zcoll_read_word(record, "kind", kinds, ZCOLL_COUNT(kinds), &kind));
    item.kind = (zcoll_push_kind_t)kind;
    item.rate = zcoll_read_real(record, "rate", 0);
    item.data = (void *)zcoll_read_bytes(record, "data", &size);
    const char *name = zcoll_read_text(record, "client", MAX_SENDER_NAME);
    const uint64_t sequence = zcoll_read_number(record, "sequence", UINT64_MAX);
    zcoll_read_number(record, "epoch", UINT64_MAX);
    ZCOLL_TRY(check(record));
    if (item.rate == 0 && zcoll_reader_has(record, "rate"))
        return zcoll_fail(ZCOLL_EINVAL,
                          "a push's \"rate\" must be above 0; without one it takes the tensor's");
    if (!*name || !sequence)
        return zcoll_fail(ZCOLL_EINVAL, "a push needs a \"client\", and a \"sequence\" from 1 up");
    if (size != item.count * zcoll_type_size(item.type))
        return zcoll_fail(ZCOLL_EINVAL, "tensor \"%s\": \"data\" has %zu bytes, not %zu of %s",
                          item.name, size, item.count * zcoll_type_size(item.type),
                          zcoll_type_name(item.type));
    sender_t *sender;
    ZCOLL_TRY(find_sender(self, name, &sender));
    if (sequence < sender->sequence)
        return zcoll_fail(ZCOLL_EINVAL, "client \"%s\" has gone on to push %" PRIu64, name,
                          sender->sequence);
    zcoll_record_add_flag(answer, "repeated", sequence == sender->sequence);
    if (sequence > sender->sequence)
        ZCOLL_TRY(zcoll_ps_push(self->ps, &item, 1, NULL));
    sender->sequence = sequence;
    return ZCOLL_OK;
}

static zcoll_status_t pull(zcoll_gateway_t *self, zcoll_reader_t *record, zcoll_record_t *answer)
{
    zcoll_ps_item_t item;
    zcoll_ps_tensor_t spec;
    ZCOLL_TRY(read_item(self, record, &item, &spec));
    const size_t size = item.count * zcoll_type_size(item.type);
    if (!(item.data = malloc(size + 1)))
        return zcoll_out_of_memory();
    const zcoll_status_t status = zcoll_ps_pull(self->ps, &item, 1, NULL);
    if (item.by_rows)
        spec.shape[0] = item.row_count;
    zcoll_record_add_text(answer, "dtype", zcoll_type_name(spec.type));
    zcoll_record_add_sizes(answer, "shape", spec.shape, (size_t)MAX(spec.dims, item.by_rows));
    if (status == ZCOLL_OK)
        zcoll_record_add_bytes(answer, "data", item.data, size);
    free(item.data);
    return status;
}

static zcoll_status_t checkpoint(zcoll_gateway_t *self, zcoll_reader_t *record,
                                 zcoll_record_t *answer)
{
    const zcoll_ps_save_t save = {
        .step = zcoll_reader_has(record, "step") ? zcoll_read_number(record, "step", INT64_MAX) : 0,
        .final = zcoll_read_flag(record, "final"),
        .keep = (int)fmax(fmin(zcoll_read_real(record, "keep", 0), INT32_MAX), -2)};
    ZCOLL_TRY(check(record));
    uint64_t number;
    ZCOLL_TRY(zcoll_ps_checkpoint(self->ps, &save, &number, NULL));
    zcoll_record_add_number(answer, "checkpoint", number);
    return ZCOLL_OK;
}

static zcoll_status_t greet(zcoll_gateway_t *self, zcoll_reader_t *record, zcoll_record_t *answer)
{
    (void)record;
    zcoll_record_add_number(answer, "checkpoint", self->epoch.checkpoint);
    zcoll_record_add_number(answer, "step", self->epoch.step);
    zcoll_record_add_number(answer, "number", self->epoch.number);
    return ZCOLL_OK;
}

/* ---- From a record to its answer ---- */

static bool is_closing(void *context)
{
    return ((zcoll_gateway_t *)context)->closing;
}

static void pass_warning(void *context, const char *line)
{
    const zcoll_config_t *config = ((zcoll_gateway_t *)context)->config;
    config->log(config->context, line);
}

static zcoll_status_t enter_epoch(zcoll_gateway_t *self, zcoll_reader_t *record)
{
    if (!self->ps) {
        zcoll_config_t visitor = *self->config;
        visitor.role = NULL;
        visitor.size = visitor.trainers = 0;
        visitor.coordinator = self->broker;
        visitor.embed_coordinator = false;
        visitor.log = visitor.log ? pass_warning : NULL;
        visitor.interrupted = is_closing;
        visitor.context = self;
        ZCOLL_TRY(zcoll_ps_new(&self->ps, &visitor));
    }
    ZCOLL_TRY(zcoll_ps_resume(self->ps, &self->epoch, NULL));
    const uint64_t id = self->ps->exchange.lineage >> 11; /* so that a double can hold it */
    if (id != self->epoch_id)
        ZCOLL_HASH_FREE(self->senders, free);
    self->epoch_id = id;
    if (zcoll_reader_has(record, "epoch") && zcoll_read_number(record, "epoch", UINT64_MAX) != id &&
        zcoll_reader_ok(record))
        return zcoll_fail(ZCOLL_EEPOCH, "that epoch is over: %s, and later pushes are lost",
                          zcoll_epoch_origin(&self->epoch).text);
    return check(record);
}

static zcoll_status_t handle(zcoll_gateway_t *self, zcoll_reader_t *record, zcoll_record_t *answer)
{
    static const struct {
        const char *type;
        zcoll_status_t (*handle)(zcoll_gateway_t *, zcoll_reader_t *, zcoll_record_t *);
    } handlers[] = {{"hello", greet}, {"create", create}, {"list", list},
                    {"push", push},   {"pull", pull},     {"checkpoint", checkpoint}};
    ZCOLL_TRY(check(record));
    if (zcoll_reader_is(record, "finish")) {
        self->stop_at = zcoll_now() + PARTING;
        self->end_job(self->context);
        return ZCOLL_OK;
    }
    for (size_t i = 0; i < ZCOLL_COUNT(handlers); i++) {
        if (zcoll_reader_is(record, handlers[i].type)) {
            ZCOLL_TRY(enter_epoch(self, record));
            ZCOLL_TRY(handlers[i].handle(self, record, answer));
            return answer->failed ? zcoll_out_of_memory() : ZCOLL_OK;
        }
    }
    return zcoll_fail(ZCOLL_EPROTO, "a ps knows no record of type \"%s\"", record->type);
}

static void answer_script(zcoll_gateway_t *self, const zcoll_delivery_t *delivery)
{
    zcoll_reader_t record;
    zcoll_reader_open(&record, zmq_msg_data(delivery->frames), zmq_msg_size(delivery->frames));
    zcoll_record_t answer = zcoll_record_new("done");
    const zcoll_status_t status =
        delivery->frame_count == 1
            ? handle(self, &record, &answer)
            : zcoll_fail(ZCOLL_EPROTO, "a record is one frame, sent from a DEALER");
    if (status != ZCOLL_OK) {
        zcoll_record_free(&answer);
        answer = zcoll_refusal(status);
    }
    if (status == ZCOLL_OK)
        zcoll_record_add_number(&answer, "epoch", self->epoch_id);
    if (zcoll_reader_has(&record, "ticket"))
        zcoll_record_add_number(&answer, "ticket",
                                zcoll_read_number(&record, "ticket", UINT64_MAX));
    zcoll_reader_close(&record);
    zcoll_router_send(self->router, &delivery->client, 1, &answer);
    zcoll_record_free(&answer);
}

static bool turn(void *context, zcoll_pollset_t *set, bool stopping)
{
    zcoll_gateway_t *self = context;
    for (zcoll_delivery_t delivery; zcoll_router_next(self->router, &delivery);)
        if (delivery.frame_count && !stopping && !self->closing)
            answer_script(self, &delivery);
    zcoll_router_arm(self->router, set);
    if (stopping)
        zcoll_pollset_wake_by(set, self->stop_at);
    return zcoll_now() < self->stop_at && zcoll_router_has_clients(self->router);
}

zcoll_status_t zcoll_gateway_new(zcoll_gateway_t **gateway, zcoll_router_t *router,
                                 const zcoll_config_t *config, const zcoll_endpoint_t *broker,
                                 void (*end_job)(void *context), void *context)
{
    zcoll_gateway_t *self = *gateway = malloc(sizeof *self);
    if (!self)
        return zcoll_out_of_memory();
    *self = (zcoll_gateway_t){
        .router = router, .end_job = end_job, .context = context, .config = config};
    zcoll_endpoint_format(self->broker, broker->host, broker->port);
    return zcoll_actor_start(&self->actor, &(zcoll_behaviour_t){turn, self, false});
}

bool zcoll_gateway_destroy(zcoll_gateway_t *self)
{
    if (!self)
        return true;
    self->closing = true;
    if (self->actor && !zcoll_actor_stop(self->actor))
        return false;
    zcoll_ps_destroy(&self->ps);
    ZCOLL_HASH_FREE(self->senders, free);
    free(self);
    return true;
}
