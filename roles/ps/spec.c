#include "roles/ps/spec.h"

#include "support/basics.h"

#include <jansson.h>
#include <strings.h>

static const char *const optimizers[] = {"none", "sgd", "adam"};
static const char *const modes[] = {"async", "sync", "sync_workers"};

static const struct {
    const char *name;
    size_t offset;
    double usual, below;
} settings[] = {
    {"rate", offsetof(zcoll_optimizer_t, rate), NAN, INFINITY},
    {"weight_decay", offsetof(zcoll_optimizer_t, weight_decay), 0, INFINITY},
    {"momentum", offsetof(zcoll_optimizer_t, momentum), 0, 1},
    {"beta1", offsetof(zcoll_optimizer_t, beta1), 0.9, 1},
    {"beta2", offsetof(zcoll_optimizer_t, beta2), 0.999, 1},
    {"epsilon", offsetof(zcoll_optimizer_t, epsilon), 1e-8, INFINITY},
};

static double *setting(const zcoll_optimizer_t *optimizer, size_t i)
{
    return (double *)((const char *)optimizer + settings[i].offset);
}

static zcoll_optimizer_t usual_optimizer(zcoll_optimizer_kind_t kind, double rate)
{
    zcoll_optimizer_t optimizer = {.kind = kind};
    for (size_t i = 0; i < ZCOLL_COUNT(settings); i++)
        *setting(&optimizer, i) = settings[i].usual;
    optimizer.rate = rate;
    return optimizer;
}

zcoll_optimizer_t zcoll_sgd(double rate, double momentum)
{
    zcoll_optimizer_t sgd = usual_optimizer(ZCOLL_SGD, rate);
    sgd.momentum = momentum;
    return sgd;
}

zcoll_optimizer_t zcoll_adam(double rate)
{
    return usual_optimizer(ZCOLL_ADAM, rate);
}

/* ---- Checks ---- */

zcoll_status_t zcoll_spec_check_name(const char *name)
{
    json_t *text = name && *name && strlen(name) <= ZCOLL_MAX_NAME ? json_string(name) : NULL;
    const bool is_text = text;
    json_decref(text);
    if (!is_text)
        return zcoll_fail(ZCOLL_EINVAL, "a name needs 1 to %d bytes of UTF-8", ZCOLL_MAX_NAME);
    return ZCOLL_OK;
}

static zcoll_status_t check_optimizer(const zcoll_ps_tensor_t *spec)
{
    const zcoll_optimizer_t *optimizer = &spec->optimizer;
    if ((size_t)optimizer->kind >= ZCOLL_COUNT(optimizers) ||
        (size_t)spec->mode >= ZCOLL_COUNT(modes))
        return zcoll_fail(ZCOLL_EINVAL, "its optimiser or mode is not in its enum");
    if (optimizer->kind == ZCOLL_NO_OPTIMIZER)
        return spec->mode == ZCOLL_ASYNC
                   ? ZCOLL_OK
                   : zcoll_fail(ZCOLL_EINVAL, "a synchronous mode needs an optimiser");
    if (spec->type != ZCOLL_F32 && spec->type != ZCOLL_F64)
        return zcoll_fail(ZCOLL_EINVAL, "an optimiser needs float32 or float64, not %s",
                          zcoll_type_name(spec->type));
    for (size_t i = 0; i < ZCOLL_COUNT(settings); i++) {
        const double value = *setting(optimizer, i);
        if (!(value >= 0 && value < settings[i].below))
            return zcoll_fail(ZCOLL_EINVAL, "its %s is %g; give a number from 0 to below %g",
                              settings[i].name, value, settings[i].below);
    }
    if (optimizer->kind == ZCOLL_ADAM && !((float)optimizer->epsilon > 0))
        return zcoll_fail(ZCOLL_EINVAL, "Adam needs an epsilon above 0");
    return ZCOLL_OK;
}

static zcoll_status_t check_shape(const zcoll_ps_tensor_t *spec)
{
    size_t bytes = zcoll_type_size(spec->type);
    if (bytes == 0 || spec->dims < 0 || spec->dims > (int)ZCOLL_COUNT(spec->shape))
        return zcoll_fail(ZCOLL_EINVAL, "it needs a type other than struct, and 0 to %zu dims",
                          ZCOLL_COUNT(spec->shape));
    for (int i = 0; i < spec->dims; i++)
        if (__builtin_mul_overflow(bytes, MAX(spec->shape[i], 1), &bytes) || bytes >> 48)
            return zcoll_fail(ZCOLL_EINVAL, "it must have less than 256 TiB");
    return ZCOLL_OK;
}

zcoll_status_t zcoll_spec_check(const zcoll_ps_tensor_t *spec)
{
    ZCOLL_TRY(zcoll_spec_check_name(spec->name));
    if (strstr(spec->name, ZCOLL_STATE_INFIX) || strcmp(spec->name, "__metadata__") == 0)
        return zcoll_fail(ZCOLL_EINVAL, "the name \"%s\" is kept for checkpoints", spec->name);
    if (check_shape(spec) != ZCOLL_OK || check_optimizer(spec) != ZCOLL_OK)
        return zcoll_fail(ZCOLL_EINVAL, "tensor \"%s\": %s", spec->name, zcoll_last_error());
    return ZCOLL_OK;
}

typedef struct {
    char text[256];
} description_t;

static description_t describe(const zcoll_ps_tensor_t *spec)
{
    description_t words = {""};
    zcoll_append(words.text, sizeof words.text, "%s [", zcoll_type_name(spec->type));
    for (int i = 0; i < spec->dims; i++)
        zcoll_append(words.text, sizeof words.text, "%s%zu", i ? ", " : "", spec->shape[i]);
    zcoll_append(words.text, sizeof words.text, "] with the optimiser %s",
                 optimizers[spec->optimizer.kind]);
    return words;
}

zcoll_status_t zcoll_spec_check_fit(const zcoll_ps_tensor_t *existing,
                                    const zcoll_ps_tensor_t *wanted)
{
    if (strcmp(existing->name, wanted->name) != 0)
        return zcoll_fail(ZCOLL_EMISMATCH, "the names \"%s\" and \"%s\" have the same hash",
                          existing->name, wanted->name);
    /* One without an optimiser, such as an all-reduce job saves, may be given any. */
    zcoll_ps_tensor_t equipped = *existing;
    if (equipped.optimizer.kind == ZCOLL_NO_OPTIMIZER)
        equipped.optimizer = wanted->optimizer;
    if (strcmp(describe(&equipped).text, describe(wanted).text) != 0)
        return zcoll_fail(ZCOLL_EMISMATCH, "tensor \"%s\" exists as %s, not as %s", wanted->name,
                          describe(existing).text, describe(wanted).text);
    return ZCOLL_OK;
}

/* ---- Records ---- */

void zcoll_spec_write(zcoll_record_t *record, const zcoll_ps_tensor_t *spec)
{
    zcoll_record_add_text(record, "name", spec->name);
    zcoll_record_add_text(record, "dtype", zcoll_type_name(spec->type));
    zcoll_record_add_sizes(record, "shape", spec->shape, (size_t)spec->dims);
    zcoll_record_add_text(record, "optimizer", optimizers[spec->optimizer.kind]);
    zcoll_record_add_text(record, "mode", modes[spec->mode]);
    for (size_t i = 0; spec->optimizer.kind && i < ZCOLL_COUNT(settings); i++)
        zcoll_record_add_real(record, settings[i].name, *setting(&spec->optimizer, i));
}

static int find_word(const char *word, const char *const *words, int count)
{
    while (count-- > 0)
        if (word && strcasecmp(word, words[count]) == 0)
            break;
    return count;
}

zcoll_status_t zcoll_read_word(zcoll_reader_t *reader, const char *field, const char *const *words,
                               int count, int *index)
{
    const char *word = zcoll_read_text(reader, field, ZCOLL_MAX_NAME);
    if ((*index = *word ? find_word(word, words, count) : 0) >= 0)
        return ZCOLL_OK;
    char choices[160] = "";
    for (int i = 0; i < count; i++)
        zcoll_append(choices, sizeof choices, "%s%s", i ? ", " : "", words[i]);
    return zcoll_fail(ZCOLL_EINVAL, "\"%s\" is \"%s\"; it must be one of %s", field, word, choices);
}

zcoll_status_t zcoll_spec_read(zcoll_reader_t *reader, zcoll_ps_tensor_t *spec)
{
    const char *types[ZCOLL_STRUCT];
    for (int i = 0; i < ZCOLL_STRUCT; i++)
        types[i] = zcoll_type_name((zcoll_type_t)i);
    int type = ZCOLL_F32, kind, mode;
    if (*zcoll_read_text(reader, "dtype", ZCOLL_MAX_NAME))
        ZCOLL_TRY(zcoll_read_word(reader, "dtype", types, ZCOLL_STRUCT, &type));
    ZCOLL_TRY(zcoll_read_word(reader, "optimizer", optimizers, ZCOLL_COUNT(optimizers), &kind));
    ZCOLL_TRY(zcoll_read_word(reader, "mode", modes, ZCOLL_COUNT(modes), &mode));
    *spec = (zcoll_ps_tensor_t){.name = zcoll_read_text(reader, "name", ZCOLL_MAX_NAME),
                                .type = (zcoll_type_t)type,
                                .optimizer.kind = (zcoll_optimizer_kind_t)kind,
                                .mode = (zcoll_ps_mode_t)mode};
    spec->dims = (int)zcoll_read_sizes(reader, "shape", spec->shape, ZCOLL_COUNT(spec->shape));
    if (zcoll_reader_ok(reader) && !kind == zcoll_reader_has(reader, "rate"))
        return zcoll_fail(ZCOLL_EINVAL,
                          "tensor \"%s\": give both \"optimizer\" and \"rate\", or neither",
                          spec->name);
    for (size_t i = 0; kind && i < ZCOLL_COUNT(settings); i++)
        *setting(&spec->optimizer, i) =
            zcoll_read_real(reader, settings[i].name, settings[i].usual);
    return zcoll_reader_ok(reader) ? zcoll_spec_check(spec)
                                   : zcoll_fail(ZCOLL_EINVAL, "%s", reader->problem);
}

/* ---- Notes ---- */

char *zcoll_spec_note(const zcoll_ps_tensor_t *spec, uint64_t steps)
{
    json_t *note = json_pack("{ss ss sI}", "optimizer", optimizers[spec->optimizer.kind], "mode",
                             modes[spec->mode], "steps", (json_int_t)steps);
    bool whole = note;
    for (size_t i = 0; whole && spec->optimizer.kind && i < ZCOLL_COUNT(settings); i++)
        whole = json_object_set_new(note, settings[i].name,
                                    json_real(*setting(&spec->optimizer, i))) == 0;
    char *text = whole ? json_dumps(note, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
    json_decref(note);
    return text;
}

void zcoll_spec_read_note(const char *text, zcoll_ps_tensor_t *spec, uint64_t *steps)
{
    json_t *note = text ? json_loads(text, 0, NULL) : NULL;
    const int kind = find_word(json_string_value(json_object_get(note, "optimizer")), optimizers,
                               ZCOLL_COUNT(optimizers));
    const int mode =
        find_word(json_string_value(json_object_get(note, "mode")), modes, ZCOLL_COUNT(modes));
    if (kind >= 0 && mode >= 0) {
        spec->optimizer.kind = (zcoll_optimizer_kind_t)kind;
        spec->mode = (zcoll_ps_mode_t)mode;
        for (size_t i = 0; i < ZCOLL_COUNT(settings); i++)
            *setting(&spec->optimizer, i) =
                json_number_value(json_object_get(note, settings[i].name));
        *steps = (uint64_t)json_integer_value(json_object_get(note, "steps"));
    }
    json_decref(note);
}

/* ---- Shards ---- */

uint64_t zcoll_tensor_id(const char *name)
{
    return zcoll_hash(name, strlen(name), 0);
}

size_t zcoll_spec_rows(const zcoll_ps_tensor_t *spec)
{
    return spec->dims ? spec->shape[0] : 1;
}

size_t zcoll_spec_row_size(const zcoll_ps_tensor_t *spec)
{
    size_t elements = 1;
    for (int i = 1; i < spec->dims; i++)
        elements *= spec->shape[i];
    return elements;
}

size_t zcoll_rows_per_shard(const zcoll_ps_tensor_t *spec, int ps_count)
{
    return zcoll_divide_up(zcoll_spec_rows(spec), (size_t)ps_count);
}

size_t zcoll_shard_start(const zcoll_ps_tensor_t *spec, int ps_count, int index)
{
    return MIN(zcoll_rows_per_shard(spec, ps_count) * (size_t)index, zcoll_spec_rows(spec));
}
