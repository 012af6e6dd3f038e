/* The tcp link: messages on a stream that the executor reads and writes itself. Each is four
 * little-endian bytes (payload size << 8 | header size), the header and the payload. */
#pragma once

#include "messages/link.h"
#include "messages/links/stream.h"

/* On success it owns the stream, which has settled. The link closes once the peer's host has
 * answered nothing for `patience` seconds; a slow or stopped process does not count. */
zcoll_link_t *zcoll_tcp_link_new(zcoll_stream_t *stream, double patience);
