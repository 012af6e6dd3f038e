/* What this process can find out about itself and its machine. */
#pragma once

#include "messages/member.h"

/* Fill in the host, pid, process, node, caches and quota. */
void zcoll_identify(zcoll_member_t *member);

/* Add the machine and the cores that this thread may use, from which the broker tells crowding. */
void zcoll_identify_cores(zcoll_record_t *join);
