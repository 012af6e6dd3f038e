/* Whether a call's buffers are on a device. */
#include "collectives/arguments/parts.h"

static zcoll_status_t join_lane(zcoll_args_t *args, const void *buffer, void *stream)
{
    const zcoll_memory_t *memory = zcoll_device_memory;
    if (!args->lane)
        return memory->open(&args->lane, buffer, stream);
    return memory->admit ? memory->admit(args->lane, buffer) : ZCOLL_OK;
}

zcoll_status_t zcoll_args_open_lane(zcoll_args_t *args, const zcoll_order_t *order, void *stream)
{
    const zcoll_memory_t *memory = zcoll_device_memory;
    args->send_on_device = memory->owns(order->send);
    args->recv_on_device =
        order->recv == order->send ? args->send_on_device : memory->owns(order->recv);
    if (args->send_on_device)
        ZCOLL_TRY(join_lane(args, order->send, stream));
    if (args->recv_on_device && order->recv != order->send)
        ZCOLL_TRY(join_lane(args, order->recv, stream));
    for (size_t i = 0; i < order->tensor_count; i++) {
        const zcoll_tensor_t *tensor = &args->extras->tensors[i];
        if (memory->owns(tensor->recv))
            ZCOLL_TRY(join_lane(args, tensor->recv, stream));
        if (tensor->send != tensor->recv && memory->owns(tensor->send))
            ZCOLL_TRY(join_lane(args, tensor->send, stream));
    }
    return ZCOLL_OK;
}
