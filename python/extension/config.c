/* The keywords of zcoll.Device(), laid over the environment's settings. */
#include "arguments.h"
#include "device.h"

#include <ctype.h>

typedef struct {
    PyObject *rank, *size, *broker, *embed_broker, *hosts_broker, *job, *token, *role;
    PyObject *link, *encrypt, *interface, *ports, *peer_timeout, *sets;
    PyObject *elastic, *restarts, *min_size, *max_size, *trace;
} keywords_t;

/* What the config points to, where the environment and not a keyword is the source. */
typedef struct {
    char *broker, *job;
    PyObject *trace;
    char token[ZCOLL_MAX_TOKEN + 1];
} texts_t;

/* As in the library, blanks around a value do not count, and an empty one is unset. */
static bool read_variable(const char *name, char **text)
{
    const char *value = getenv(name);
    while (value && isspace((unsigned char)*value))
        value++;
    size_t length = value ? strlen(value) : 0;
    while (length > 0 && isspace((unsigned char)value[length - 1]))
        length--;
    return length == 0 || (*text = strndup(value, length)) || PyErr_NoMemory();
}

/* A caller who gives both rank and size is its own launcher, so no other's variables count. So is
 * one who gives size 0, which makes a newcomer. */
static bool read_environment(const keywords_t *given, zcoll_config_t **config, texts_t *texts)
{
    int size = -1;
    if (!read_int(given->size, &size))
        return false;
    if (size != 0 && (given->rank == Py_None || given->size == Py_None))
        return check(zcoll_config_from_env(config));
    if (!read_variable("ZCOLL_BROKER", &texts->broker) ||
        !read_variable("ZCOLL_JOB", &texts->job) || !check(zcoll_config_links_from_env(config)))
        return false;
    (*config)->broker = texts->broker;
    (*config)->job = texts->job;
    return true;
}

static bool read_links(const keywords_t *given, zcoll_config_t *config)
{
    static const char *const links[] = {"auto", "shm", "tcp", "zmq", NULL};
    static const char *const modes[] = {"auto", "on", "off", NULL};
    int link = (int)config->link, encrypt = (int)config->encrypt;
    const bool read =
        read_word(given->link, "link", links, &link) &&
        read_word(given->encrypt, "encrypt", modes, &encrypt) &&
        read_text(given->interface, &config->interface) &&
        read_seconds(given->peer_timeout, &config->peer_timeout) &&
        (given->ports == Py_None || PyArg_Parse(given->ports, "(ii);ports must be (first, last)",
                                                &config->first_port, &config->last_port));
    config->link = (zcoll_link_kind_t)link;
    config->encrypt = (zcoll_encrypt_t)encrypt;
    return read;
}

static bool read_job(const keywords_t *given, zcoll_config_t *config, char *token)
{
    if (given->broker != Py_None)
        config->embed_broker = false;
    if (given->token != Py_None)
        config->token_origin = "the token argument";
    if (!read_int(given->rank, &config->rank) || !read_int(given->size, &config->size) ||
        !read_text(given->broker, &config->broker) ||
        !read_flag(given->embed_broker, &config->embed_broker) ||
        !read_flag(given->hosts_broker, &config->hosts_broker) ||
        !read_text(given->job, &config->job) || !read_text(given->token, &config->token) ||
        !read_text(given->role, &config->role))
        return false;
    if (config->token || !config->broker)
        return true;
    config->token = token;
    config->token_origin = "ZCOLL_TOKEN or the token file";
    return check(zcoll_token_from_env(token));
}

static bool read_elasticity(const keywords_t *given, zcoll_config_t *config)
{
    return read_flag(given->elastic, &config->elastic) &&
           read_int(given->restarts, &config->restarts) &&
           read_int(given->min_size, &config->min_size) &&
           read_int(given->max_size, &config->max_size);
}

static bool read_trace(PyObject *path, zcoll_config_t *config, PyObject **bytes)
{
    return path == Py_None ||
           (PyUnicode_FSConverter(path, bytes) && (config->trace = PyBytes_AsString(*bytes)));
}

static bool read_sets(PyObject *value, zcoll_config_t *config)
{
    if (value == Py_None)
        return true;
    PyObject *lists = PySequence_Tuple(value);
    if (!lists)
        return false;
    /* With the world that is one too many, which the library refuses. */
    const int count = (int)Py_MIN(PyTuple_Size(lists), ZCOLL_MAX_SETS);
    zcoll_set_spec_t *sets = allocate((size_t)count, sizeof *sets);
    bool read = (config->sets = sets);
    for (int i = 0; read && i < count; config->set_count = ++i) {
        int *ranks = NULL;
        read = read_ints(PyTuple_GetItem(lists, i), &ranks, &sets[i].size);
        sets[i].ranks = ranks;
    }
    Py_DECREF(lists);
    return read;
}

static void free_sets(const zcoll_config_t *config)
{
    for (int i = 0; i < config->set_count; i++)
        free((int *)config->sets[i].ranks);
    free((zcoll_set_spec_t *)config->sets);
}

static bool start(void *context, zcoll_config_t *config)
{
    device_t *device = context;
    config->interrupted = guarded_interrupted;
    config->context = device;
    device->initial_count = config->set_count + 1;
    PyThreadState *thread = PyEval_SaveThread();
    zcoll_device_t *handle = NULL;
    const zcoll_status_t status = zcoll_device_new(&handle, config);
    PyEval_RestoreThread(thread);
    device->guarded.handle = handle;
    return check(status);
}

bool device_configure(device_t *device, PyObject *args, PyObject *keywords)
{
    return with_config(args, keywords, start, device);
}

bool with_config(PyObject *args, PyObject *keywords,
                 bool (*use)(void *context, zcoll_config_t *config), void *context)
{
    static char *names[] = {"rank",     "size",         "broker", "embed_broker", "job",
                            "token",    "role",         "link",   "encrypt",      "interface",
                            "ports",    "peer_timeout", "sets",   "elastic",      "restarts",
                            "min_size", "max_size",     "trace",  "hosts_broker", NULL};
    keywords_t given = {Py_None, Py_None, Py_None, Py_None, Py_None, Py_None, Py_None,
                        Py_None, Py_None, Py_None, Py_None, Py_None, Py_None, Py_None,
                        Py_None, Py_None, Py_None, Py_None, Py_None};
    if (!PyArg_ParseTupleAndKeywords(
            args, keywords, "|$OOOOOOOOOOOOOOOOOOO:Device", names, &given.rank, &given.size,
            &given.broker, &given.embed_broker, &given.job, &given.token, &given.role, &given.link,
            &given.encrypt, &given.interface, &given.ports, &given.peer_timeout, &given.sets,
            &given.elastic, &given.restarts, &given.min_size, &given.max_size, &given.trace,
            &given.hosts_broker))
        return false;
    zcoll_config_t *config = NULL;
    texts_t texts = {0};
    const bool started = read_environment(&given, &config, &texts) && read_links(&given, config) &&
                         read_job(&given, config, texts.token) && read_sets(given.sets, config) &&
                         read_elasticity(&given, config) &&
                         read_trace(given.trace, config, &texts.trace) && use(context, config);
    if (config)
        free_sets(config);
    free(texts.broker);
    free(texts.job);
    Py_XDECREF(texts.trace);
    zcoll_config_destroy(&config);
    return started;
}
