#include "arguments.h"

static const char *const spellings[ARG_END] = {
    [ARG_ARRAY] = "array",
    [ARG_OUT] = "out",
    [ARG_OP] = "op",
    [ARG_ROOT] = "root",
    [ARG_DESTINATION] = "destination",
    [ARG_SOURCE] = "source",
    [ARG_TAG] = "tag",
    [ARG_COUNTS] = "counts",
    [ARG_OUT_COUNTS] = "out_counts",
    [ARG_TIMEOUT] = "timeout",
    [ARG_ASYNC_OP] = "async_op",
    [ARG_KEY] = "key",
    [ARG_HINT] = "hint",
    [ARG_REPRODUCIBLE] = "reproducible",
    [ARG_BF16_WIRE] = "bf16_wire",
    [ARG_SUBDIV_OFFSETS] = "subdiv_offsets",
    [ARG_MAX_SUBDIVS] = "max_subdivs_per_device",
};

/* Interned, as literals in Python source are, so that comparing pointers usually finds them. */
static PyObject *keyword_names[ARG_END], *op_names[ZCOLL_CUSTOM];

bool arguments_init(void)
{
    for (int i = 0; i < ARG_END; i++)
        if (!(keyword_names[i] = PyUnicode_InternFromString(spellings[i])))
            return false;
    for (int i = 0; i < ZCOLL_CUSTOM; i++)
        if (!(op_names[i] = PyUnicode_InternFromString(zcoll_op_name((zcoll_op_t)i))))
            return false;
    return true;
}

/* `count` if it is not there. */
static int find_name(PyObject *name, PyObject *const *names, int count)
{
    for (int i = 0; i < count; i++)
        if (name == names[i])
            return i;
    for (int i = 0; i < count && PyUnicode_Check(name); i++)
        if (PyUnicode_Compare(name, names[i]) == 0)
            return i;
    return count;
}

#define wrong_call(...) (PyErr_Format(PyExc_TypeError, __VA_ARGS__), false)

bool arguments_sort(const signature_t *signature, PyObject *const *args, Py_ssize_t count,
                    PyObject *keywords, PyObject *values[ARG_END])
{
    if (count > signature->positional)
        return wrong_call("%s() takes at most %d positional arguments (%zd given)", signature->name,
                          signature->positional, count);
    unsigned open = signature->keyword_only;
    for (int i = 0; i < signature->positional; i++) {
        if (i >= count)
            open |= BIT(signature->order[i]);
        else if (args[i] != Py_None)
            values[signature->order[i]] = args[i];
    }
    for (Py_ssize_t i = 0, end = keywords ? PyTuple_Size(keywords) : 0; i < end; i++) {
        PyObject *keyword = PyTuple_GetItem(keywords, i);
        const int argument = find_name(keyword, keyword_names, ARG_END);
        if (!(open & BIT(argument)))
            return wrong_call("%s() got an unexpected or repeated argument %R", signature->name,
                              keyword);
        if (args[count + i] != Py_None)
            values[argument] = args[count + i];
    }
    for (int i = 0; i < signature->required; i++)
        if (!values[signature->order[i]])
            return wrong_call("%s() needs the argument '%s'", signature->name,
                              spellings[signature->order[i]]);
    return true;
}

static bool is_absent(const PyObject *value)
{
    return !value || value == Py_None;
}

bool read_flag(PyObject *value, bool *flag)
{
    if (is_absent(value))
        return true;
    const int truth = PyObject_IsTrue(value);
    *flag = truth > 0;
    return truth >= 0;
}

bool read_int(PyObject *value, int *number)
{
    if (is_absent(value))
        return true;
    int overflow;
    const long wide = PyLong_AsLongAndOverflow(value, &overflow);
    if (wide == -1 && PyErr_Occurred())
        return false;
    if (overflow || wide < INT_MIN || wide > INT_MAX)
        return refuse("%R is out of range", value);
    *number = (int)wide;
    return true;
}

bool read_tag(PyObject *value, uint64_t *tag)
{
    if (is_absent(value))
        return true;
    PyObject *number = PyNumber_Index(value);
    if (!number)
        return false;
    *tag = PyLong_AsUnsignedLongLong(number);
    Py_DECREF(number);
    return !PyErr_Occurred() || refuse("the tag is %R; it must be 0 to 2**64 - 1", value);
}

bool read_seconds(PyObject *value, double *seconds)
{
    if (is_absent(value))
        return true;
    *seconds = PyFloat_AsDouble(value);
    return *seconds != -1 || !PyErr_Occurred();
}

bool read_text(PyObject *value, const char **text)
{
    if (is_absent(value))
        return true;
    if (!PyUnicode_Check(value))
        return wrong_call("expected a str, not %R", value);
    Py_ssize_t length;
    if (!(*text = PyUnicode_AsUTF8AndSize(value, &length)))
        return false;
    return strlen(*text) == (size_t)length || refuse("a text cannot hold a NUL character");
}

bool read_op(PyObject *value, zcoll_op_t *op)
{
    if (is_absent(value))
        return true;
    *op = (zcoll_op_t)find_name(value, op_names, ZCOLL_CUSTOM);
    return *op != ZCOLL_CUSTOM ||
           refuse("the op is %R; it must be sum, prod, min, max, avg, and, or or xor", value);
}

bool read_word(PyObject *value, const char *name, const char *const *words, int *index)
{
    const char *text = NULL;
    if (!read_text(value, &text))
        return false;
    if (!text)
        return true;
    char choices[64] = "";
    for (int i = 0; words[i]; i++) {
        if (strcmp(text, words[i]) == 0) {
            *index = i;
            return true;
        }
        const size_t used = strlen(choices);
        snprintf(choices + used, sizeof choices - used, "%s%s", i ? ", " : "", words[i]);
    }
    return refuse("%s is %R; it must be one of %s", name, value, choices);
}

bool read_ints(PyObject *value, int **numbers, int *count)
{
    if (is_absent(value))
        return true;
    PyObject *items = PySequence_Tuple(value);
    if (!items)
        return false;
    *count = (int)Py_MIN(PyTuple_Size(items), INT_MAX);
    bool read = (*numbers = allocate((size_t)*count, sizeof **numbers));
    for (int i = 0; read && i < *count; i++) {
        PyObject *item = PyTuple_GetItem(items, i);
        read = item == Py_None ? wrong_call("expected an integer, not None")
                               : read_int(item, &(*numbers)[i]);
    }
    Py_DECREF(items);
    return read;
}
