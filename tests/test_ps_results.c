/* What pushes do to tensors, against a plain model in one process. */
#include "tests/support/cast.h"

enum { MAX_LISTED = 40 };

typedef struct {
    zcoll_ps_tensor_t spec;
    size_t rows, columns, steps;
    double *values, *first, *second;
    double *sum; /* of what each row is about to get */
    bool *touched;
} model_t;

static double random_value(unsigned *seed)
{
    return (double)(rand_r(seed) % 1025 - 512) / 256;
}

static double get(const void *data, zcoll_type_t type, size_t i)
{
    return type == ZCOLL_F32 ? ((const float *)data)[i] : ((const double *)data)[i];
}

static void *random_data(zcoll_type_t type, size_t count, unsigned *seed)
{
    void *data = malloc(count * sizeof(double) + 1);
    for (size_t i = 0; i < count; i++) {
        if (type == ZCOLL_F32)
            ((float *)data)[i] = (float)random_value(seed);
        else
            ((double *)data)[i] = random_value(seed);
    }
    return data;
}

static model_t model_new(zcoll_ps_t *ps, zcoll_ps_tensor_t spec)
{
    const size_t count = spec.shape[0] * spec.shape[1];
    double *all = calloc(4 * count, sizeof *all);
    void *initial = random_data(spec.type, count, &(unsigned){1});
    for (size_t i = 0; i < count; i++)
        all[i] = get(initial, spec.type, i);
    expect_ok(zcoll_ps_create(ps, &spec, initial, NULL));
    free(initial);
    return (model_t){spec,
                     spec.shape[0],
                     spec.shape[1],
                     0,
                     all,
                     all + count,
                     all + 2 * count,
                     all + 3 * count,
                     calloc(spec.shape[0], sizeof(bool))};
}

static void model_free(model_t *model)
{
    free(model->values);
    free(model->touched);
}

/* The whole tensor, a range or a list with repeats. `rows` has room for MAX_LISTED. */
static zcoll_ps_item_t random_item(const model_t *model, int64_t *rows, unsigned *seed)
{
    zcoll_ps_item_t item = {model->spec.name, .type = model->spec.type};
    const int form = rand_r(seed) % 3;
    item.by_rows = form > 0;
    if (form == 1) {
        item.first_row = (size_t)rand_r(seed) % model->rows;
        item.row_count = (size_t)rand_r(seed) % (model->rows - item.first_row + 1);
    } else if (form == 2) {
        item.rows = rows;
        item.row_count = (size_t)rand_r(seed) % MIN(MAX_LISTED, 2 * model->rows);
        for (size_t i = 0; i < item.row_count; i++)
            rows[i] = i && rand_r(seed) % 4 == 0 ? rows[(size_t)rand_r(seed) % i]
                                                 : rand_r(seed) % (int)model->rows;
    }
    item.count = (item.by_rows ? item.row_count : model->rows) * model->columns;
    item.data = random_data(item.type, item.count, seed);
    return item;
}

static size_t element_of(const model_t *model, const zcoll_ps_item_t *item, size_t i)
{
    const size_t place = i / model->columns;
    const size_t row = item->rows ? (size_t)item->rows[place] : item->first_row + place;
    return row * model->columns + i % model->columns;
}

static void model_take(model_t *model, const zcoll_ps_item_t *item)
{
    for (size_t i = 0; i < item->count; i++) {
        const size_t at = element_of(model, item, i);
        const double value = get(item->data, item->type, i);
        if (item->kind == ZCOLL_PUSH_GRADIENT) {
            model->sum[at] += value;
            model->touched[at / model->columns] = true;
        } else {
            model->values[at] = value + (item->kind == ZCOLL_PUSH_ADD ? model->values[at] : 0);
        }
    }
}

static void model_step(model_t *model, int addends, double rate)
{
    const zcoll_optimizer_t *o = &model->spec.optimizer;
    const double t = (double)++model->steps;
    const double first_bias = 1 - pow(o->beta1, t), second_bias = 1 - pow(o->beta2, t);
    for (size_t i = 0; i < model->rows * model->columns; i++) {
        if (!model->touched[i / model->columns])
            continue;
        const double g = model->sum[i] / addends + o->weight_decay * model->values[i];
        double change;
        if (o->kind == ZCOLL_SGD) {
            change = model->first[i] = o->momentum * model->first[i] + g;
        } else {
            model->first[i] = o->beta1 * model->first[i] + (1 - o->beta1) * g;
            model->second[i] = o->beta2 * model->second[i] + (1 - o->beta2) * g * g;
            change =
                model->first[i] / first_bias / (sqrt(model->second[i] / second_bias) + o->epsilon);
        }
        model->values[i] -= (rate ? rate : o->rate) * change;
        model->sum[i] = 0;
    }
    memset(model->touched, 0, model->rows);
}

static void expect_as_in_model(const model_t *model, const zcoll_ps_item_t *pulled)
{
    const double tolerance = pulled->type == ZCOLL_F32 ? 1e-4 : 1e-11;
    for (size_t i = 0; i < pulled->count; i++) {
        const double actual = get(pulled->data, pulled->type, i);
        const double due = model->values[element_of(model, pulled, i)];
        if (!(fabs(actual - due) <= tolerance))
            rank_fail(__FILE__, __LINE__, "%s[%zu] is %.9g, not %.9g, after %zu steps",
                      model->spec.name, i, actual, due, model->steps);
    }
}

enum { MODELS = 5 };

/* With rows wider than a message, fewer rows than ps tasks, and pushes of many messages. */
static void make_models(zcoll_ps_t *ps, model_t *models, zcoll_ps_mode_t mode)
{
    zcoll_optimizer_t decaying = zcoll_adam(0.01);
    decaying.weight_decay = 0.1;
    const zcoll_ps_tensor_t specs[MODELS] = {
        {"plain", ZCOLL_F32, 2, {2, 7}, zcoll_sgd(0.1, 0), mode},
        {"momentum", ZCOLL_F32, 2, {1000, 130}, zcoll_sgd(0.1, 0.9), mode},
        {"wide", ZCOLL_F64, 2, {4, 17001}, zcoll_sgd(0.1, 0.5), mode},
        {"adam", ZCOLL_F32, 2, {200, 1}, zcoll_adam(0.01), mode},
        {"decaying", ZCOLL_F64, 2, {67, 19}, decaying, mode},
    };
    for (int i = 0; i < MODELS; i++)
        models[i] = model_new(ps, specs[i]);
}

static void push_pull_and_check(zcoll_ps_t *ps, model_t *models, zcoll_ps_item_t *pushes,
                                unsigned *seed)
{
    int64_t rows[MODELS][MAX_LISTED];
    zcoll_ps_item_t pulls[MODELS];
    for (int i = 0; i < MODELS; i++)
        pulls[i] = random_item(&models[i], rows[i], seed);
    expect_ok(zcoll_ps_push_pull(ps, pushes, MODELS, pulls, MODELS, NULL));
    for (int i = 0; i < MODELS; i++) {
        expect_as_in_model(&models[i], &pulls[i]);
        free(pushes[i].data);
        free(pulls[i].data);
    }
}

static void push_at_random(zcoll_ps_t *ps)
{
    model_t models[MODELS];
    make_models(ps, models, ZCOLL_ASYNC);
    unsigned seed = 7 + cast_config(NULL, 0).link;
    for (int step = 0; step < 20; step++) {
        int64_t rows[MODELS][MAX_LISTED];
        zcoll_ps_item_t pushes[MODELS];
        for (int i = 0; i < MODELS; i++) {
            pushes[i] = random_item(&models[i], rows[i], &seed);
            const int draw = rand_r(&seed) % 5;
            pushes[i].kind =
                draw <= ZCOLL_PUSH_ASSIGN ? (zcoll_push_kind_t)draw : ZCOLL_PUSH_GRADIENT;
            pushes[i].rate = rand_r(&seed) % 2 * 0.03;
            model_take(&models[i], &pushes[i]);
            if (pushes[i].kind == ZCOLL_PUSH_GRADIENT)
                model_step(&models[i], 1, pushes[i].rate);
        }
        push_pull_and_check(ps, models, pushes, &seed);
    }
    for (int i = 0; i < MODELS; i++)
        model_free(&models[i]);
}

static void every_kind_of_push_is_right_on_each_link(void **state)
{
    (void)state;
    for (zcoll_link_kind_t link = ZCOLL_LINK_SHM; link <= ZCOLL_LINK_ZMQ; link++)
        cast_run((cast_t){.ps_count = 4 - (int)link, .trainers = 1, .link = link}, push_at_random);
}

/* Rank r takes 6 + 3r steps. Each trainer works out what all of them push. */
static void train_in_step(zcoll_ps_t *ps)
{
    model_t models[MODELS];
    make_models(ps, models, ZCOLL_SYNC);
    const int own = zcoll_ps_rank(ps);
    for (int step = 0; step < 6 + 3 * own; step++) {
        int64_t rows[MODELS][MAX_LISTED], other_rows[MAX_LISTED];
        zcoll_ps_item_t pushes[MODELS];
        for (int i = 0; i < MODELS; i++) {
            int addends = 0;
            for (int rank = MAX(step / 3 - 1, 0); rank < zcoll_ps_size(ps); rank++, addends++) {
                unsigned seed = (unsigned)(step * 100 + rank * 10 + i);
                const zcoll_ps_item_t item =
                    random_item(&models[i], rank == own ? rows[i] : other_rows, &seed);
                model_take(&models[i], &item);
                if (rank == own)
                    pushes[i] = item;
                else
                    free(item.data);
            }
            model_step(&models[i], addends, 0);
        }
        push_pull_and_check(ps, models, pushes, &(unsigned){(unsigned)step});
    }
    for (int i = 0; i < MODELS; i++)
        model_free(&models[i]);
}

static void synchronous_trainers_with_unequal_work_match_one_process(void **state)
{
    (void)state;
    cast_run((cast_t){.ps_count = 2, .trainers = 3}, train_in_step);
}

/* The model goes through the steps of earlier runs alone, and through this run's with the job. */
static void train_on_from_checkpoint(zcoll_ps_t *ps)
{
    zcoll_epoch_t epoch;
    expect_ok(zcoll_ps_resume(ps, &epoch, NULL));
    expect(epoch.number == 1 && epoch.step == 3 * epoch.checkpoint);
    expect((int)epoch.checkpoint == *cast_counter(0));
    model_t models[MODELS];
    make_models(ps, models, ZCOLL_ASYNC);
    for (unsigned step = 0; step < epoch.step + 3; step++) {
        int64_t rows[MODELS][MAX_LISTED];
        zcoll_ps_item_t pushes[MODELS];
        unsigned seed = step;
        for (int i = 0; i < MODELS; i++) {
            pushes[i] = random_item(&models[i], rows[i], &seed);
            model_take(&models[i], &pushes[i]);
            model_step(&models[i], 1, 0);
            if (step < epoch.step)
                free(pushes[i].data);
        }
        if (step >= epoch.step)
            push_pull_and_check(ps, models, pushes, &seed);
    }
    uint64_t number;
    expect_ok(zcoll_ps_checkpoint(ps, &(zcoll_ps_save_t){.step = epoch.step + 3}, &number, NULL));
    expect(number == epoch.checkpoint + 1);
    for (int i = 0; i < MODELS; i++)
        model_free(&models[i]);
}

static void a_job_resumes_with_its_optimisers_state_on_any_number_of_ps(void **state)
{
    (void)state;
    const int counts[] = {2, 3, 1};
    for (int run = 0; run < 3; run++) {
        cast_begin((cast_t){.ps_count = counts[run], .trainers = 1});
        *cast_counter(0) = run;
        cast_start_trainer(0, train_on_from_checkpoint);
        cast_end();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cast_test(every_kind_of_push_is_right_on_each_link),
        cast_test(synchronous_trainers_with_unequal_work_match_one_process),
        cast_test(a_job_resumes_with_its_optimisers_state_on_any_number_of_ps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
