/* Finding the token. */
#pragma once

#include "support/error.h"

#include <limits.h>

enum { ZCOLL_MAX_ORIGIN = PATH_MAX + 32 };

/* As zcoll_token_from_env(), and says where it came from. */
zcoll_status_t zcoll_token_find(char token[ZCOLL_MAX_TOKEN + 1], char origin[ZCOLL_MAX_ORIGIN]);
