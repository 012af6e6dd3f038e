/* What every file of the extension shares. Unless it says otherwise, a function needs the GIL,
 * and has raised an exception when it returns false or NULL. */
#ifndef ZCOLL_PYTHON_MODULE_H
#define ZCOLL_PYTHON_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zcoll.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

extern PyType_Spec device_spec, set_spec, request_spec, broker_spec, memory_spec;
extern PyTypeObject *set_type, *request_type;

/* The class of zcoll.Error that stands for a failed status; borrowed. */
PyObject *error_class(zcoll_status_t status);

/* Raise what a library call has just returned, or what a signal handler raised during it. */
bool check(zcoll_status_t status);

/* Raise zcoll.InvalidError, with the formats of PyErr_Format(). */
#define refuse(...) (PyErr_Format(error_class(ZCOLL_EINVAL), __VA_ARGS__), false)

/* Run the handlers of pending signals. For a thread that has released the GIL. */
bool signal_handler_raised(void);

/* The module owns the type that is returned. */
PyTypeObject *add_type(PyObject *module, PyType_Spec *spec);

/* Call `use` with the config that the keywords of Device() and the environment make. */
bool with_config(PyObject *args, PyObject *keywords,
                 bool (*use)(void *context, zcoll_config_t *config), void *context);

void *allocate(size_t count, size_t size);
void free_object(void *object);

#endif
