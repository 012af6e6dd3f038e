#include "actors/settings/joining.h"

#include "support/basics.h"
#include "support/error.h"

static const double LEADER_LINGER = 5; /* seconds */

zcoll_status_t zcoll_config_check_links(const zcoll_config_t *config)
{
    if ((unsigned)config->link > ZCOLL_LINK_ZMQ || (unsigned)config->encrypt > ZCOLL_ENCRYPT_OFF)
        return zcoll_fail(ZCOLL_EINVAL, "the config's link (%d) or encrypt (%d) is not in its enum",
                          (int)config->link, (int)config->encrypt);
    if (config->first_port < 0 || config->last_port < config->first_port ||
        config->last_port > UINT16_MAX || (config->last_port && !config->first_port))
        return zcoll_fail(ZCOLL_EINVAL, "%d to %d is not a range of ports", config->first_port,
                          config->last_port);
    if (!(config->peer_timeout >= 0))
        return zcoll_fail(ZCOLL_EINVAL, "the peer timeout is %g; give seconds",
                          config->peer_timeout);
    zcoll_address_t address;
    if (config->interface)
        ZCOLL_TRY(zcoll_address_of_interface(&address, config->interface, AF_INET));
    return ZCOLL_OK;
}

zcoll_status_t zcoll_config_find_broker(const zcoll_config_t *config, zcoll_endpoint_t *endpoint,
                                        zcoll_secrets_t *secrets, zcoll_broker_t **embedded)
{
    ZCOLL_TRY(zcoll_endpoint_parse(endpoint, config->broker));
    if (!*endpoint->host || strcmp(endpoint->host, "*") == 0 || endpoint->port == 0)
        return zcoll_fail(ZCOLL_EINVAL, "the broker's address \"%s\" needs a host and a port",
                          config->broker);
    ZCOLL_TRY(zcoll_secrets_derive(secrets, config->token));
    if (!config->embed_broker)
        return ZCOLL_OK;

    /* What the others call this host may not be an address of its own, or may mean loopback here.
     */
    const bool local = zcoll_host_is_loopback(endpoint->host);
    char bind[ZCOLL_MAX_ADDRESS];
    zcoll_endpoint_format(bind, local ? endpoint->host : "*", endpoint->port);
    if (!local)
        *endpoint = (zcoll_endpoint_t){"127.0.0.1", endpoint->port};
    ZCOLL_TRY(zcoll_broker_new(embedded, bind, config->token));
    zcoll_broker_set_linger(*embedded, LEADER_LINGER);
    return ZCOLL_OK;
}

zcoll_status_t zcoll_with_config(const zcoll_config_t *config,
                                 zcoll_status_t (*use)(const zcoll_config_t *, void *), void *with)
{
    if (config)
        return use(config, with);
    zcoll_config_t *from_env;
    ZCOLL_TRY(zcoll_config_from_env(&from_env));
    const zcoll_status_t status = use(from_env, with);
    zcoll_config_destroy(&from_env);
    return status;
}
