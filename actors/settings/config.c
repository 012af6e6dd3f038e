/* A config from the environment. */
#include "actors/settings/launchers.h"
#include "actors/settings/token.h"
#include "actors/settings/variables.h"
#include "roles/registry.h"
#include "support/basics.h"

#include <inttypes.h>

/* Below the ports that Linux gives to outgoing connections. */
enum { FIRST_LEADER_PORT = 20000, LEADER_PORTS = 9000 };

typedef struct {
    zcoll_config_t config; /* first, so that freeing it frees its texts */
    char broker[ZCOLL_MAX_ADDRESS], job[ZCOLL_MAX_JOB + 1], interface[ZCOLL_MAX_HOST];
    char token[ZCOLL_MAX_TOKEN + 1], token_origin[ZCOLL_MAX_ORIGIN];
    char trace[PATH_MAX], checkpoints[PATH_MAX], coordinator[ZCOLL_MAX_ADDRESS];
} settings_t;

static zcoll_status_t read_ports(zcoll_config_t *config)
{
    char text[64] = "", *end;
    ZCOLL_TRY(zcoll_variable_text("ZCOLL_PORTS", text, sizeof text));
    if (!*text)
        return ZCOLL_OK;
    const long first = strtol(text, &end, 10);
    end += strspn(end, " ");
    const long last = *end == '-' || *end == ':' ? strtol(end + 1, &end, 10) : first;
    if (*end || first < 1 || last < first || last > UINT16_MAX)
        return zcoll_fail(ZCOLL_EINVAL,
                          "ZCOLL_PORTS is \"%s\"; it must be a range such as 20000-20099", text);
    config->first_port = (int)first;
    config->last_port = (int)last;
    return ZCOLL_OK;
}

/* Those at odd places mean on. */
static const char *const switches[] = {"off", "on", "0", "1", "false", "true", "no", "yes", NULL};

static zcoll_status_t read_trace(settings_t *settings)
{
    ZCOLL_TRY(zcoll_variable_text("ZCOLL_TRACE", settings->trace, sizeof settings->trace));
    int choice = 0;
    if (zcoll_variable_word("ZCOLL_TRACE", switches, &choice) != ZCOLL_OK)
        settings->config.trace = settings->trace;
    return choice % 2 ? zcoll_fail(ZCOLL_EINVAL,
                                   "ZCOLL_TRACE is \"%s\"; it must name a file, such as trace.json",
                                   settings->trace)
                      : ZCOLL_OK;
}

static zcoll_status_t read_links(settings_t *settings)
{
    static const char *const links[] = {"auto", "shm", "tcp", "zmq", NULL};
    static const char *const modes[] = {"auto", "on", "off", NULL};
    zcoll_config_t *config = &settings->config;
    int link = 0, encrypt = 0;
    ZCOLL_TRY(zcoll_variable_word("ZCOLL_LINK", links, &link));
    ZCOLL_TRY(zcoll_variable_word("ZCOLL_ENCRYPT", modes, &encrypt));
    config->link = (zcoll_link_kind_t)link;
    config->encrypt = (zcoll_encrypt_t)encrypt;
    ZCOLL_TRY(zcoll_variable_seconds("ZCOLL_PEER_TIMEOUT", &config->peer_timeout));
    ZCOLL_TRY(
        zcoll_variable_text("ZCOLL_INTERFACE", settings->interface, sizeof settings->interface));
    config->interface = *settings->interface ? settings->interface : NULL;
    ZCOLL_TRY(read_trace(settings));
    return read_ports(config);
}

static zcoll_status_t read_elasticity(zcoll_config_t *config)
{
    int choice = 0;
    ZCOLL_TRY(zcoll_variable_word("ZCOLL_ELASTIC", switches, &choice));
    config->elastic = choice % 2;
    ZCOLL_TRY(zcoll_variable_int("ZCOLL_RESTARTS", 0, INT32_MAX, &config->restarts));
    ZCOLL_TRY(zcoll_variable_int("ZCOLL_MIN_SIZE", 1, ZCOLL_MAX_RANKS, &config->min_size));
    return zcoll_variable_int("ZCOLL_MAX_SIZE", 1, ZCOLL_MAX_RANKS, &config->max_size);
}

/* Every rank derives the same port from the job's name. Within a range it is in the upper half,
 * because ranks, also those of other jobs, take their ports from the bottom. */
static int leader_port(const settings_t *settings)
{
    const zcoll_config_t *config = &settings->config;
    const uint64_t hash = zcoll_hash(settings->job, strlen(settings->job), 0);
    if (!config->first_port)
        return FIRST_LEADER_PORT + (int)(hash % LEADER_PORTS);
    const int choices = (config->last_port - config->first_port) / 2 + 1;
    return config->last_port - (int)(hash % (uint64_t)choices);
}

/* ZCOLL_LEADER gives the host, the port or both, and the launcher the rest. */
static zcoll_status_t find_leader(zcoll_endpoint_t *leader, const zcoll_launch_t *launch)
{
    char text[ZCOLL_MAX_ADDRESS] = "";
    ZCOLL_TRY(zcoll_variable_text("ZCOLL_LEADER", text, sizeof text));
    if (zcoll_endpoint_parse_host(leader, text) != ZCOLL_OK)
        return zcoll_fail(ZCOLL_EINVAL, "ZCOLL_LEADER: %s", zcoll_last_error());
    if (*leader->host && leader->port)
        return ZCOLL_OK;
    zcoll_endpoint_t launched;
    if (zcoll_endpoint_parse_host(&launched, launch->on_one_host ? "127.0.0.1" : launch->leader) !=
        ZCOLL_OK)
        return zcoll_fail(ZCOLL_EINVAL, "rank 0's address from %s: %s", launch->name,
                          zcoll_last_error());
    if (!*leader->host)
        memcpy(leader->host, launched.host, sizeof leader->host);
    if (!leader->port)
        leader->port = launched.port;
    return ZCOLL_OK;
}

/* With no broker named, rank 0 runs one where the others can work out that it is. */
static zcoll_status_t choose_leader(settings_t *settings, const zcoll_launch_t *launch)
{
    zcoll_endpoint_t leader;
    ZCOLL_TRY(find_leader(&leader, launch));
    if (!*leader.host)
        return zcoll_fail(ZCOLL_EINVAL,
                          "%s makes this rank %d of %d, but nothing says where the others are; "
                          "set ZCOLL_LEADER to rank 0's host, or ZCOLL_BROKER to a running broker",
                          launch->name, launch->rank, launch->size);
    zcoll_endpoint_format(settings->broker, leader.host,
                          leader.port ? leader.port : leader_port(settings));
    return ZCOLL_OK;
}

/* Roles meet at the named broker, else at one that ps 0 runs, else at that of rank 0. A device has
 * no use for the address of ps 0, so a bad one is left for the roles to refuse. */
static void choose_coordinator(settings_t *settings, const zcoll_launch_t *launch,
                               bool broker_is_named)
{
    zcoll_config_t *config = &settings->config;
    if (broker_is_named || !*launch->first_ps) {
        config->coordinator = launch->alone && *settings->broker ? settings->broker : NULL;
        return;
    }
    const char *scheme_end = strstr(launch->first_ps, "://");
    const char *address = scheme_end ? scheme_end + 3 : launch->first_ps;
    zcoll_endpoint_t first_ps;
    /* Beside rank 0's port, in case the two share a host. */
    if (zcoll_endpoint_parse_host(&first_ps, address) == ZCOLL_OK)
        zcoll_endpoint_format(settings->coordinator, first_ps.host,
                              first_ps.port ? first_ps.port : leader_port(settings) - 1);
    else
        zcoll_append(settings->coordinator, sizeof settings->coordinator, "%s", address);
    config->coordinator = settings->coordinator;
    config->embed_coordinator = strcmp(launch->role, "ps") == 0 && launch->rank == 0;
}

static zcoll_status_t read_roles(settings_t *settings, const zcoll_launch_t *launch)
{
    zcoll_config_t *config = &settings->config;
    config->role = launch->role;
    config->ps_count = launch->ps_count;
    config->trainers = launch->trainers;
    config->supervised = launch->supervised;
    ZCOLL_TRY(zcoll_variable_text("ZCOLL_CHECKPOINTS", settings->checkpoints,
                                  sizeof settings->checkpoints));
    config->checkpoints = *settings->checkpoints ? settings->checkpoints : NULL;
    return ZCOLL_OK;
}

static zcoll_status_t read_job(settings_t *settings)
{
    zcoll_config_t *config = &settings->config;
    zcoll_launch_t launch;
    ZCOLL_TRY(zcoll_launch_detect(&launch));
    ZCOLL_TRY(read_elasticity(config));
    config->rank = launch.rank;
    config->size = launch.size;
    ZCOLL_TRY(read_roles(settings, &launch));
    config->job = strcpy(settings->job, "default");
    ZCOLL_TRY(zcoll_variable_text("ZCOLL_JOB", settings->job, ZCOLL_MAX_NAME + 1));
    if (launch.run)
        zcoll_append(settings->job, sizeof settings->job, "/%016" PRIx64, launch.run);

    zcoll_endpoint_t endpoint;
    ZCOLL_TRY(zcoll_variable_text("ZCOLL_BROKER", settings->broker, sizeof settings->broker));
    if (*settings->broker && zcoll_endpoint_parse(&endpoint, settings->broker) != ZCOLL_OK)
        return zcoll_fail(ZCOLL_EINVAL, "ZCOLL_BROKER: %s", zcoll_last_error());
    if (!launch.name && *settings->broker && config->elastic)
        config->size = 0; /* a newcomer */
    else if (!launch.name && (*settings->broker || zcoll_variable_is_set("ZCOLL_LEADER")))
        return zcoll_fail(ZCOLL_EINVAL,
                          "%s is set, but nothing gives this process a rank; set "
                          "ZCOLL_RANK and ZCOLL_SIZE",
                          *settings->broker ? "ZCOLL_BROKER" : "ZCOLL_LEADER");
    const bool named = *settings->broker;
    const bool has_leader =
        launch.alone ? !launch.ps_count && launch.trainers > 1 : launch.size > 1;
    if (!named && has_leader)
        ZCOLL_TRY(choose_leader(settings, &launch));
    choose_coordinator(settings, &launch, named);
    config->broker = *settings->broker && !launch.alone ? settings->broker : NULL;
    config->embed_broker = config->broker && !named && launch.rank == 0;
    if (!config->broker && !config->coordinator)
        return ZCOLL_OK;
    config->token = settings->token;
    config->token_origin = settings->token_origin;
    return zcoll_token_find(settings->token, settings->token_origin);
}

static zcoll_status_t read_settings(zcoll_config_t **config, bool with_job)
{
    if (!config)
        return zcoll_fail(ZCOLL_EINVAL, "the place for the config is NULL");
    settings_t *settings = calloc(1, sizeof *settings);
    if (!(*config = (zcoll_config_t *)settings))
        return zcoll_out_of_memory();
    zcoll_status_t status = read_links(settings);
    if (status == ZCOLL_OK && with_job)
        status = read_job(settings);
    if (status != ZCOLL_OK)
        zcoll_config_destroy(config);
    return status;
}

zcoll_status_t zcoll_config_from_env(zcoll_config_t **config)
{
    return read_settings(config, true);
}

zcoll_status_t zcoll_config_links_from_env(zcoll_config_t **config)
{
    return read_settings(config, false);
}

void zcoll_config_destroy(zcoll_config_t **config)
{
    if (config) {
        free(*config);
        *config = NULL;
    }
}
