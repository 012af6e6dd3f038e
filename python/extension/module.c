/* zcoll._native: the module itself, and its errors. */
#include "module.h"

#include "arguments.h"
#include "roles.h"
#include "views.h"

#include <unistd.h>

PyTypeObject *set_type, *request_type;
static PyObject *error_classes;

PyObject *error_class(zcoll_status_t status)
{
    return PyTuple_GetItem(error_classes, status - ZCOLL_EINVAL);
}

bool check(zcoll_status_t status)
{
    if (PyErr_Occurred())
        return false;
    if (status != ZCOLL_OK)
        PyErr_Format(error_class(status), "%s", zcoll_last_error());
    return status == ZCOLL_OK;
}

bool signal_handler_raised(void)
{
    /* Only the main thread runs handlers, and others must not take the GIL while Python exits. */
    if (gettid() != getpid())
        return false;
    const PyGILState_STATE gil = PyGILState_Ensure();
    const bool raised = PyErr_Occurred() || PyErr_CheckSignals() != 0;
    PyGILState_Release(gil);
    return raised;
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    return memory ? memory : PyErr_NoMemory();
}

void free_object(void *object)
{
    PyTypeObject *type = Py_TYPE((PyObject *)object);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF(type);
}

static PyObject *token_from_env(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    char token[ZCOLL_MAX_TOKEN + 1];
    return check(zcoll_token_from_env(token)) ? PyUnicode_FromString(token) : NULL;
}

static bool load_error_classes(void)
{
    PyObject *errors = PyImport_ImportModule("zcoll._errors");
    error_classes = errors ? PyObject_GetAttrString(errors, "IN_STATUS_ORDER") : NULL;
    Py_XDECREF(errors);
    return error_classes;
}

PyTypeObject *add_type(PyObject *module, PyType_Spec *spec)
{
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    const bool added = type && PyModule_AddType(module, type) == 0;
    Py_XDECREF((PyObject *)type);
    return added ? type : NULL;
}

static PyMethodDef functions[] = {
    {"token_from_env", token_from_env, METH_NOARGS,
     "ZCOLL_TOKEN, else the file named by ZCOLL_TOKEN_FILE, else the user's token file."},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "zcoll._native", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && load_error_classes() && arguments_init() && views_init() &&
        add_type(module, &device_spec) && add_type(module, &broker_spec) &&
        add_type(module, &memory_spec) && (set_type = add_type(module, &set_spec)) &&
        (request_type = add_type(module, &request_spec)) && roles_init(module) &&
        PyModule_AddStringConstant(module, "VERSION", ZCOLL_VERSION) == 0)
        return module;
    Py_XDECREF(module);
    return NULL;
}
