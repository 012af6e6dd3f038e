/* The collective methods of zcoll.ProcessSet. */
#ifndef ZCOLL_PYTHON_COLLECTIVES_H
#define ZCOLL_PYTHON_COLLECTIVES_H

#include "call.h"

extern const collective_t allreduce_call, reduce_call, broadcast_call, barrier_call, allgather_call,
    allgather_discover_call, reduce_scatter_call, gather_call, scatter_call, alltoall_call,
    send_call, recv_call;

#endif
