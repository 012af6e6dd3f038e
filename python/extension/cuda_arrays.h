/* Objects that have __cuda_array_interface__, up to its version 3. */
#ifndef ZCOLL_PYTHON_CUDA_ARRAYS_H
#define ZCOLL_PYTHON_CUDA_ARRAYS_H

#include "views.h"

/* Raises TypeError for any other object. */
bool cuda_array_open(view_t *view, PyObject *object);

/* If the object is one, clear the error that is set. */
bool cuda_array_excuses_error(PyObject *object);

#endif
