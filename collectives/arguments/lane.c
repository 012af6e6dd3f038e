/* Whether a call's buffers are on a device. */
#include "collectives/arguments/parts.h"

zcoll_status_t zcoll_args_open_lane(zcoll_args_t *args, const zcoll_order_t *order, void *stream)
{
    const zcoll_memory_t *memory = zcoll_device_memory;
    args->send_on_device = memory->owns(order->send);
    args->recv_on_device =
        order->recv == order->send ? args->send_on_device : memory->owns(order->recv);
    const void *found = args->send_on_device   ? order->send
                        : args->recv_on_device ? order->recv
                                               : NULL;
    for (size_t i = 0; i < order->tensor_count && !found; i++) {
        const zcoll_tensor_t *tensor = &args->extras->tensors[i];
        if (memory->owns(tensor->recv))
            found = tensor->recv;
        else if (tensor->send != tensor->recv && memory->owns(tensor->send))
            found = tensor->send;
    }
    return found ? memory->open(&args->lane, found, stream) : ZCOLL_OK;
}
