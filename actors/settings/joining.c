#include "actors/settings/joining.h"

#include "support/address.h"
#include "support/basics.h"
#include "support/error.h"

static const double DEFAULT_PEER_TIMEOUT = 10; /* seconds */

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

double zcoll_config_peer_timeout(const zcoll_config_t *config)
{
    return config->peer_timeout > 0 ? config->peer_timeout : DEFAULT_PEER_TIMEOUT;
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
