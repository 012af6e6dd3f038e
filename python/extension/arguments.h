/* Reading the arguments of a call, without building a tuple or a dict. */
#ifndef ZCOLL_PYTHON_ARGUMENTS_H
#define ZCOLL_PYTHON_ARGUMENTS_H

#include "module.h"

typedef enum {
    ARG_ARRAY,
    ARG_OUT,
    ARG_OP,
    ARG_ROOT,
    ARG_DESTINATION,
    ARG_SOURCE,
    ARG_TAG,
    ARG_COUNTS,
    ARG_OUT_COUNTS,
    ARG_TIMEOUT,
    ARG_ASYNC_OP,
    ARG_KEY,
    ARG_HINT,
    ARG_REPRODUCIBLE,
    ARG_BF16_WIRE,
    ARG_SUBDIV_OFFSETS,
    ARG_MAX_SUBDIVS,
    ARG_END,
} argument_t;

#define BIT(argument) (1u << (argument))

typedef struct {
    const char *name;
    int required, positional; /* how many of `order` */
    argument_t order[3];
    unsigned keyword_only;
} signature_t;

bool arguments_init(void);

/* Fill the zeroed `values` with borrowed references. None counts as absent. */
bool arguments_sort(const signature_t *signature, PyObject *const *args, Py_ssize_t count,
                    PyObject *keywords, PyObject *values[ARG_END]);

/* Each leaves its result alone where `value` is NULL or None. A text lives as long as `value`. */
bool read_flag(PyObject *value, bool *flag);
bool read_int(PyObject *value, int *number);
bool read_tag(PyObject *value, uint64_t *tag);
bool read_seconds(PyObject *value, double *seconds);
bool read_text(PyObject *value, const char **text);
bool read_op(PyObject *value, zcoll_op_t *op);

/* The index of `value` in the NULL-terminated `words`. */
bool read_word(PyObject *value, const char *name, const char *const *words, int *index);

/* The caller frees *numbers, also after a failure. */
bool read_ints(PyObject *value, int **numbers, int *count);

#endif
