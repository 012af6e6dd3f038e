/* What zcoll.Cluster, zcoll.checkpoint and zcoll.ps are made of. Those modules check the form of
 * their arguments and name the results; _native_roles.pyi has the signatures. */
#ifndef ZCOLL_PYTHON_ROLES_H
#define ZCOLL_PYTHON_ROLES_H

#include "guarded.h"
#include "views.h"

extern PyType_Spec checkpoint_spec, trainer_spec, evaluator_spec, ps_request_spec;
extern PyTypeObject *checkpoint_type, *ps_request_type;
extern PyMethodDef cluster_functions[], checkpoint_functions[], server_functions[];

bool roles_init(PyObject *module);

/* ---- arrays.c ---- */

/* view_open(), for an array of one of the library's types in CPU memory. */
bool named_view_open(view_t *view, const char *name, PyObject *object, bool written);

/* The type and shape of an open view. */
bool named_view_form(const view_t *view, const char *name, zcoll_array_t *array);

PyObject *shape_tuple(const size_t *shape, int dims);

/* Converters for "O&". A path is bytes from os.fsencode(), or None. */
int to_path(PyObject *value, const char **path);
int to_step(PyObject *value, uint64_t *step);

/* ---- checkpoint.c ---- */

/* Takes the handle. None for NULL. */
PyObject *checkpoint_wrap(zcoll_checkpoint_t *handle);

/* ---- roles.c ---- */

/* Call `start` without the GIL, with the config that the arguments of a role describe. */
bool role_start(guarded_t *self, PyObject *args,
                zcoll_status_t (*start)(guarded_t *self, const zcoll_config_t *config));

#endif
