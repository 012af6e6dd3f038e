/* What devices and the other roles alike do with a config before they join a job. */
#pragma once

#include "zcoll.h"

/* Call `use` with the config, or with the environment's if that is NULL. */
zcoll_status_t zcoll_with_config(const zcoll_config_t *config,
                                 zcoll_status_t (*use)(const zcoll_config_t *, void *), void *with);

zcoll_status_t zcoll_config_check_links(const zcoll_config_t *config);
double zcoll_config_peer_timeout(const zcoll_config_t *config);
