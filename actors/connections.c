#include "actors/connections.h"

#include "actors/actor.h"
#include "actors/settings/joining.h"
#include "support/basics.h"

static const double LEADER_LINGER = 5; /* seconds */

static zcoll_status_t start_private_broker(zcoll_connections_t *self)
{
    ZCOLL_TRY(zcoll_broker_new(&self->broker, NULL, NULL));
    ZCOLL_TRY(zcoll_endpoint_parse(&self->endpoint, zcoll_broker_address(self->broker)));
    return zcoll_secrets_derive(&self->secrets, zcoll_broker_token(self->broker));
}

/* Where to reach the config's broker, and with which keys. If it is embedded, this starts it. */
static zcoll_status_t find_broker(zcoll_connections_t *self, const zcoll_config_t *config)
{
    if (!config->token)
        return zcoll_fail(ZCOLL_EINVAL, "the config names a broker but no token");
    zcoll_endpoint_t *endpoint = &self->endpoint;
    ZCOLL_TRY(zcoll_endpoint_parse(endpoint, config->broker));
    if (!*endpoint->host || strcmp(endpoint->host, "*") == 0 || endpoint->port == 0)
        return zcoll_fail(ZCOLL_EINVAL, "the broker's address \"%s\" needs a host and a port",
                          config->broker);
    ZCOLL_TRY(zcoll_secrets_derive(&self->secrets, config->token));
    if (!config->embed_broker)
        return ZCOLL_OK;

    /* The others' name for this host may not be an address of its own, or may be loopback here. */
    const bool local = zcoll_host_is_loopback(endpoint->host);
    char bind[ZCOLL_MAX_ADDRESS];
    zcoll_endpoint_format(bind, local ? endpoint->host : "*", endpoint->port);
    if (!local)
        *endpoint = (zcoll_endpoint_t){"127.0.0.1", endpoint->port};
    ZCOLL_TRY(zcoll_broker_new(&self->broker, bind, config->token));
    zcoll_broker_set_linger(self->broker, LEADER_LINGER);
    return ZCOLL_OK;
}

static zcoll_status_t make_switchboard(zcoll_connections_t *self, const zcoll_config_t *config,
                                       const zcoll_switchboard_host_t *host)
{
    zcoll_switchboard_settings_t settings = {.context = self->context,
                                             .secrets = &self->secrets,
                                             .host = *host,
                                             .alone = !config->broker,
                                             .link = config->link,
                                             .encrypt = config->encrypt,
                                             .first_port = config->first_port,
                                             .last_port = config->last_port,
                                             .peer_timeout = zcoll_config_peer_timeout(config)};
    zcoll_append(settings.interface, sizeof settings.interface, "%s",
                 config->interface ? config->interface : "");
    return zcoll_switchboard_new(&self->switchboard, &settings);
}

zcoll_status_t zcoll_connections_init(zcoll_connections_t *self, const zcoll_config_t *config,
                                      const zcoll_uplink_host_t *uplink,
                                      const zcoll_switchboard_host_t *links)
{
    ZCOLL_TRY(config->broker ? find_broker(self, config) : start_private_broker(self));
    if (!(self->context = zcoll_actor_context_new()))
        return ZCOLL_ESYSTEM;
    if (links)
        ZCOLL_TRY(make_switchboard(self, config, links));
    self->uplink = zcoll_uplink_new(self->context, &self->secrets, &self->endpoint,
                                    config->token_origin ? config->token_origin : "its config",
                                    zcoll_config_peer_timeout(config), uplink);
    return self->uplink ? ZCOLL_OK : zcoll_out_of_memory();
}

void zcoll_connections_free(zcoll_connections_t *self)
{
    zcoll_uplink_destroy(self->uplink);
    zcoll_switchboard_destroy(self->switchboard);
    zcoll_context_destroy(self->context);
    zcoll_broker_destroy(&self->broker);
}
