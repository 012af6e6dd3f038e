/* Cluster descriptions, and the workers' barrier. */
#include "arguments.h"
#include "device.h"
#include "roles.h"

static PyObject *optional_int(const int *number)
{
    return number ? PyLong_FromLong(*number) : Py_NewRef(Py_None);
}

static PyObject *answer(int number)
{
    return optional_int(number < 0 ? NULL : &number);
}

static PyObject *all_tasks(const zcoll_cluster_view_t *view)
{
    PyObject *tasks = PyList_New(0);
    for (const zcoll_cluster_job_t *job = view->jobs; job < view->jobs + view->job_count; job++) {
        for (int i = 0; tasks && i < job->count; i++) {
            PyObject *task = Py_BuildValue("sis", job->name, job->indices[i], job->addresses[i]);
            if (!task || PyList_Append(tasks, task) != 0)
                Py_CLEAR(tasks);
            Py_XDECREF(task);
        }
    }
    return tasks;
}

/* The answers, or the text of why there are none. */
static PyObject *own_task(const zcoll_cluster_t *cluster)
{
    zcoll_task_t task;
    if (zcoll_cluster_task(cluster, &task) != ZCOLL_OK)
        return PyUnicode_FromFormat("%s", zcoll_last_error());
    return Py_BuildValue("zNNNNzzNN", zcoll_role_name(task.role), answer(task.index),
                         PyBool_FromLong(task.is_chief), answer(task.id_in_cluster),
                         answer(task.worker_count), task.collective_leader,
                         task.coordination_leader, PyBool_FromLong(task.saves_checkpoints),
                         PyBool_FromLong(task.loads_checkpoints));
}

static PyObject *describe(const zcoll_cluster_spec_t *spec)
{
    zcoll_cluster_t *cluster;
    PyThreadState *thread = PyEval_SaveThread();
    const zcoll_status_t status = zcoll_cluster_new(&cluster, spec);
    PyEval_RestoreThread(thread);
    const zcoll_cluster_view_t *view = zcoll_cluster_view(cluster);
    PyObject *description =
        check(status) ? Py_BuildValue("NzNzzzN", all_tasks(view), view->task_type,
                                      optional_int(view->task_index), view->rpc_layer, view->master,
                                      view->coordination_leader, own_task(cluster))
                      : NULL;
    zcoll_cluster_destroy(&cluster);
    return description;
}

/* From (name, indices, addresses), whose texts it borrows. */
static bool read_job(PyObject *value, zcoll_cluster_job_t *job)
{
    PyObject *indices, *addresses;
    int *numbers = NULL;
    const bool listed =
        PyArg_ParseTuple(value, "sOO!", &job->name, &indices, &PyTuple_Type, &addresses) &&
        read_ints(indices, &numbers, &job->count);
    job->indices = numbers;
    const char **texts = listed ? allocate((size_t)job->count, sizeof *texts) : NULL;
    job->addresses = texts;
    for (int i = 0; texts && i < job->count; i++) {
        PyObject *address = PyTuple_GetItem(addresses, i);
        if (!address || !read_text(address, &texts[i]))
            return false;
    }
    return texts;
}

static PyObject *read_cluster(PyObject *Py_UNUSED(module), PyObject *args)
{
    zcoll_cluster_spec_t spec = {0};
    PyObject *listed, *given_index;
    int index;
    if (!PyArg_ParseTuple(args, "OzO&zOz", &listed, &spec.json, to_path, &spec.file,
                          &spec.task_type, &given_index, &spec.rpc_layer) ||
        !read_int(given_index, &index))
        return NULL;
    spec.task_index = given_index == Py_None ? NULL : &index;
    if (listed == Py_None)
        return describe(&spec);

    const Py_ssize_t count = PyTuple_Size(listed);
    zcoll_cluster_job_t *jobs = count < 0 ? NULL : allocate((size_t)count, sizeof *jobs);
    bool read = (spec.jobs = jobs);
    for (; read && spec.job_count < count; spec.job_count++)
        read = read_job(PyTuple_GetItem(listed, spec.job_count), &jobs[spec.job_count]);
    PyObject *description = read ? describe(&spec) : NULL;
    for (int i = 0; jobs && i < spec.job_count; i++) {
        free((void *)jobs[i].indices);
        free((void *)jobs[i].addresses);
    }
    free(jobs);
    return description;
}

static PyObject *wait_for_workers(PyObject *Py_UNUSED(module), PyObject *args)
{
    set_t *world;
    zcoll_options_t options = {0};
    if (!PyArg_ParseTuple(args, "O!d", set_type, &world, &options.timeout) ||
        !device_enter(world->device))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const zcoll_status_t status = zcoll_wait_for_workers(world->device->guarded.handle, &options);
    PyEval_RestoreThread(thread);
    const bool met = check(status);
    device_leave(world->device);
    return met ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef cluster_functions[] = {
    {"read_cluster", read_cluster, METH_VARARGS, NULL},
    {"wait_for_workers", wait_for_workers, METH_VARARGS, NULL},
    {0},
};
