/* What the files of this folder share. */
#pragma once

#include "collectives/arguments.h"
#include "support/basics.h"

zcoll_status_t zcoll_args_need_extras(zcoll_args_t *args);

/* Add to what the signature's digest covers. */
void zcoll_args_digest(zcoll_args_t *args, const void *bytes, size_t size);

zcoll_status_t zcoll_args_open_lane(zcoll_args_t *args, const zcoll_order_t *order, void *stream);
zcoll_status_t zcoll_args_read_options(zcoll_args_t *args, const zcoll_options_t *options);
zcoll_status_t zcoll_args_read_buffers(zcoll_args_t *args, const zcoll_order_t *order,
                                       const zcoll_members_t *members);
