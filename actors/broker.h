/* The broker actor: the registry behind a ROUTER socket. */
#pragma once

#include "zcoll.h"

/* As zcoll_broker_new(). When stopped, it serves on for up to `linger` seconds while members of a
 * formed job remain. */
zcoll_status_t zcoll_broker_start(zcoll_broker_t **broker, const char *bind, const char *token,
                                  double linger);
