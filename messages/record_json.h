/* Any msgpack object as JSON, for people and tools. zcoll_broker_status() states the mapping. */
#pragma once

#include <msgpack.h>

/* ASCII, for the caller to free(); NULL without memory. */
char *zcoll_json_of(const msgpack_object *object);
