/* Reading a config from an environment that holds nothing but what the test lists. */
#pragma once

#include "tests/support/command.h"
#include "zcoll.h"

/* NAME=VALUE texts. ZCOLL_TOKEN is set too, unless one of them is about the token or HOME. */
#define VARIABLES(...) ((const char *const[]){__VA_ARGS__, NULL})

void set_environment(const char *const *variables);

/* Good until the next call. */
const zcoll_config_t *config_from(const char *const *variables);

/* ZCOLL_EINVAL, with a message that holds `message`. */
void assert_refused(const char *message, const char *const *variables);
