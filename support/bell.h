/* A descriptor that one thread or process makes readable to wake another. */
#pragma once

#include <sys/eventfd.h>

static inline int zcoll_bell_new(void)
{
    return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

static inline void zcoll_bell_ring(int bell)
{
    (void)eventfd_write(bell, 1);
}

static inline void zcoll_bell_silence(int bell)
{
    eventfd_t rings;
    (void)eventfd_read(bell, &rings);
}
