/* What devices and the other roles alike do with a config before they join a job. */
#pragma once

#include "messages/secrets.h"
#include "support/address.h"

zcoll_status_t zcoll_config_check_links(const zcoll_config_t *config);

/* Where to reach the config's broker, and with which keys. If it is embedded, this starts it. */
zcoll_status_t zcoll_config_find_broker(const zcoll_config_t *config, zcoll_endpoint_t *endpoint,
                                        zcoll_secrets_t *secrets, zcoll_broker_t **embedded);
