/* What devices and the other roles alike do with a config before they join a job. */
#pragma once

#include "messages/secrets.h"
#include "support/address.h"

/* Call `use` with the config, or with the environment's if that is NULL. */
zcoll_status_t zcoll_with_config(const zcoll_config_t *config,
                                 zcoll_status_t (*use)(const zcoll_config_t *, void *), void *with);

zcoll_status_t zcoll_config_check_links(const zcoll_config_t *config);

/* Where to reach the config's broker, and with which keys. If it is embedded, this starts it. */
zcoll_status_t zcoll_config_find_broker(const zcoll_config_t *config, zcoll_endpoint_t *endpoint,
                                        zcoll_secrets_t *secrets, zcoll_broker_t **embedded);
