/* The shm link: a ring each way in a memfd that both devices map. */
#pragma once

#include "messages/link.h"

/* The memory of one link, for the dialing side to make and pass on; -1 and errno on failure. */
int zcoll_shm_memory_new(void);

/* Borrows `memory`. */
zcoll_link_t *zcoll_shm_link_new(int memory, bool dialed);

/* Before its first use: give it, to own, the bell that wakes the other device. */
void zcoll_shm_link_set_bell(zcoll_link_t *link, int peer_bell);
