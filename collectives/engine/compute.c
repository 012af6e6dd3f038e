/* The arithmetic and copying of one step, once its operands are at hand. */
#include "collectives/engine/state.h"
#include "collectives/kernels/kernels.h"

#include <assert.h>

/* Fewer elements would not pay for the fence that follows them. */
enum { MIN_STREAMED_COUNT = 2048 };

static bool is_plain_copy(const zcoll_step_t *step)
{
    /* Even a reduction over one rank makes a BOOL 0 or 1. */
    return step->right.place == ZCOLL_NOWHERE && step->left.type == step->out.type &&
           !(step->finishes && step->out.type == ZCOLL_BOOL);
}

static bool is_grouped(const zcoll_call_t *call)
{
    return call->args.extras && call->args.extras->tensors;
}

static char *address_of(const zcoll_call_t *call, const zcoll_operand_t *operand, const void *chunk)
{
    switch (operand->place) {
    case ZCOLL_INPUT:
        return (char *)call->args.send + operand->at;
    case ZCOLL_OUTPUT:
        return call->args.recv + operand->at;
    case ZCOLL_SCRATCH:
        return call->scratch + operand->at;
    case ZCOLL_STAGED:
        return call->staged + operand->at;
    default:
        return (char *)chunk;
    }
}

void *zcoll_landing_of(const zcoll_call_t *call, const zcoll_step_t *step)
{
    return is_plain_copy(step) && step->count && !is_grouped(call)
               ? address_of(call, &step->out, NULL)
               : NULL;
}

/* The user's function gets aligned copies: chunks lie at any address, and inputs are read-only. */
__attribute__((noinline)) static void run_reducer(const zcoll_reducer_t *reducer,
                                                  const zcoll_pass_t *pass)
{
    _Alignas(64) char into[ZCOLL_MAX_ELEMENT_SIZE], next[ZCOLL_MAX_ELEMENT_SIZE];
    const size_t width = reducer->element_size, batch = sizeof into / width;
    for (size_t done = 0; done < pass->count; done += batch) {
        const size_t count = MIN(batch, pass->count - done), at = done * width;
        memcpy(into, (const char *)pass->left + at, count * width);
        memcpy(next, (const char *)pass->right + at, count * width);
        reducer->combine(into, next, count, reducer->context);
        memcpy((char *)pass->out + at, into, count * width);
    }
}

static void copy(char *out, const char *from, size_t size, bool streams)
{
    if (out != from && streams)
        zcoll_kernel_stream(out, from, size);
    else if (out != from)
        memcpy(out, from, size);
}

/* What a step does to any run of its elements. */
typedef struct {
    size_t copied_width; /* 0 unless it only copies */
    const zcoll_reducer_t *reducer;
    zcoll_pass_t pass;
} task_t;

static inline void prepare(task_t *task, const zcoll_call_t *call, const zcoll_step_t *step)
{
    const zcoll_args_t *args = &call->args;
    task->copied_width = is_plain_copy(step) ? zcoll_width(args, step->out.type) : 0;
    task->reducer = args->type == ZCOLL_STRUCT ? &args->extras->reducer : NULL;
    task->pass.left_type = step->left.type;
    task->pass.right_type = step->right.type;
    task->pass.out_type = step->out.type;
    task->pass.op = args->signature.op;
    task->pass.divisor =
        step->finishes && args->signature.op == ZCOLL_AVG ? call->group->members.size : 0;
}

static inline void run(task_t *task, const char *left, const char *right, char *out, size_t count,
                       bool streams)
{
    assert(left && out);
    if (task->copied_width) {
        copy(out, left, count * task->copied_width, streams);
        return;
    }
    zcoll_pass_t *pass = &task->pass;
    pass->left = left;
    pass->right = right;
    pass->out = out;
    pass->count = count;
    pass->streams = streams;
    if (!task->reducer)
        zcoll_kernel_run(pass);
    else if (right)
        run_reducer(task->reducer, pass);
}

/* ---- Large outputs: written past the caches, their old bytes need not be fetched first ---- */

bool zcoll_call_outgrows_caches(const zcoll_call_t *call)
{
    const zcoll_args_t *args = &call->args;
    const zcoll_layout_t *layout = call->group->layout;
    const size_t count = MAX(args->count, args->blocks.longest * (size_t)layout->size);
    return count * args->element_size >= layout->uncached_size;
}

static bool reads_from(const zcoll_call_t *call, const zcoll_step_t *step,
                       const zcoll_operand_t *operand, uintptr_t start, size_t size)
{
    if (!zcoll_is_callers(operand))
        return false;
    const uintptr_t read = (uintptr_t)address_of(call, operand, NULL);
    return read < start + size && start < read + step->count * call->args.element_size;
}

/* Not what this window also reads, which is in the cache or soon wanted there. */
__attribute__((noinline)) static bool should_stream(const zcoll_call_t *call,
                                                    const zcoll_step_t *step, const char *out)
{
    const zcoll_args_t *args = &call->args;
    const zcoll_schedule_t *schedule = &call->schedule;
    if (step->out.place != ZCOLL_OUTPUT || args->type == ZCOLL_STRUCT ||
        !zcoll_call_outgrows_caches(call))
        return false;
    const size_t size = step->count * args->element_size;
    for (size_t i = 0; i < schedule->step_count; i++) {
        const zcoll_step_t *other = &schedule->steps[i];
        if (reads_from(call, other, &other->left, (uintptr_t)out, size) ||
            reads_from(call, other, &other->right, (uintptr_t)out, size))
            return false;
    }
    return true;
}

/* ---- Grouped calls: the input and output are the tensors, one after another ---- */

size_t zcoll_tensor_at(const zcoll_args_t *args, size_t element)
{
    size_t low = 0, high = args->extras->tensor_count;
    while (high - low > 1) {
        const size_t middle = low + (high - low) / 2;
        *(args->blocks.starts[middle] <= element ? &low : &high) = middle;
    }
    return low;
}

/* An operand that lies in the tensors, in one piece elsewhere, or nowhere. */
typedef struct {
    zcoll_place_t place;
    char *whole;
    size_t width;
} source_t;

static source_t source_of(const zcoll_call_t *call, const zcoll_operand_t *operand,
                          const void *chunk)
{
    return (source_t){operand->place,
                      zcoll_is_callers(operand) ? NULL : address_of(call, operand, chunk),
                      zcoll_width(&call->args, operand->type)};
}

/* `done` elements into the step, which is `within` elements into the tensor. */
static inline char *address_in(source_t source, const zcoll_tensor_t *tensor, size_t within,
                               size_t done)
{
    if (source.whole)
        return source.whole + done * source.width;
    if (source.place == ZCOLL_NOWHERE)
        return NULL;
    return (char *)(source.place == ZCOLL_INPUT ? tensor->send : tensor->recv) +
           within * source.width;
}

/* The step's elements from `done` to `end`; `first` is where the step begins among the tensors. */
static void run_by_tensor(const zcoll_call_t *call, const zcoll_step_t *step,
                          const zcoll_step_data_t *data, size_t first, size_t done, size_t end,
                          char *sent)
{
    const source_t left = source_of(call, &step->left, data->left);
    const source_t right = source_of(call, &step->right, data->right);
    const source_t out = source_of(call, &step->out, NULL);
    const size_t index = zcoll_tensor_at(&call->args, first + done);
    const zcoll_tensor_t *tensor = &call->args.extras->tensors[index];
    task_t task;
    prepare(&task, call, step);
    for (size_t within = first + done - call->args.blocks.starts[index]; done < end;
         tensor++, within = 0) {
        const size_t count = MIN(tensor->count - within, end - done);
        if (count == 0)
            continue;
        char *kept = address_in(out, tensor, within, done);
        run(&task, address_in(left, tensor, within, done), address_in(right, tensor, within, done),
            kept ? kept : sent, count, false);
        if (kept && sent)
            memcpy(sent, kept, count * out.width);
        sent = sent ? sent + count * out.width : NULL;
        done += count;
    }
}

/* Small tensors are gathered here first, since a link's memory takes one long copy much faster
 * than many short ones. */
__attribute__((noinline)) static void run_grouped(const zcoll_call_t *call,
                                                  const zcoll_step_t *step,
                                                  const zcoll_step_data_t *data, size_t first)
{
    _Alignas(64) char gathered[ZCOLL_MAX_ELEMENT_SIZE];
    const zcoll_args_t *args = &call->args;
    const size_t width = zcoll_width(args, step->out.type), batch = sizeof gathered / width;
    if (!data->sent || args->count >= args->extras->tensor_count * (batch / 2)) {
        run_by_tensor(call, step, data, first, 0, step->count, data->sent);
        return;
    }
    for (size_t done = 0; done < step->count; done += batch) {
        const size_t end = MIN(done + batch, step->count);
        run_by_tensor(call, step, data, first, done, end, gathered);
        memcpy((char *)data->sent + done * width, gathered, (end - done) * width);
    }
}

const void *zcoll_compute(const zcoll_call_t *call, const zcoll_step_t *step,
                          const zcoll_step_data_t *data)
{
    if (step->count == 0)
        return data->sent;
    if (is_grouped(call)) {
        /* A step's input and output cover the same elements. */
        const zcoll_operand_t *user = zcoll_is_callers(&step->left)    ? &step->left
                                      : zcoll_is_callers(&step->right) ? &step->right
                                                                       : &step->out;
        if (zcoll_is_callers(user)) {
            run_grouped(call, step, data, user->at / call->args.element_size);
            return data->sent;
        }
    }
    const char *left = address_of(call, &step->left, data->left);
    char *out = address_of(call, &step->out, NULL);
    if (!out && is_plain_copy(step))
        return left;
    const char *right = address_of(call, &step->right, data->right);
    const bool streams = step->count >= MIN_STREAMED_COUNT && should_stream(call, step, out);
    task_t task;
    prepare(&task, call, step);
    if (!out || (data->sent && (data->sent == left || data->sent == right))) {
        run(&task, left, right, data->sent, step->count, false);
        if (out)
            copy(out, data->sent, zcoll_operand_size(call, step, &step->out), streams);
        return data->sent;
    }
    /* Otherwise what is both kept and sent is sent from where it is kept. A kernel's stores would
     * first have to win the link's lines from the peer's cache, which memcpy's need not. */
    run(&task, left, right, out, step->count, streams && (!data->sent || is_plain_copy(step)));
    return streams && is_plain_copy(step) ? left : out;
}
