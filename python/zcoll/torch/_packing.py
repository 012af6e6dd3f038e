"""Lists of tensors and sparse tensors, to and from the flat blocks that zcoll moves."""

import operator
from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def lengths(tensors: Sequence[Tensor]) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def uneven_lengths(tensors: Sequence[Tensor], size: int) -> list[int] | None:
    """None where the call's even form will do."""
    counts = lengths(tensors)
    return None if counts == counts[:1] * size else counts


def row_counts(tensor: Tensor, rows: Sequence[int], size: int) -> list[int]:
    """Elements for each rank, where torch counts rows, or gives no list for equal shares."""
    row_length = tensor.shape[1:].numel()
    return [count * row_length for count in rows or [len(tensor) // size] * size]


def joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def room_for(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0].new_empty(sum(lengths(tensors)))


def gpus_of(tensors: Sequence[Tensor]) -> set[torch.device]:
    return {tensor.device for tensor in tensors if tensor.is_cuda}


def _complete_copies(tensors: Sequence[Tensor]) -> None:
    """The thread that waits for a call may be on another stream than the one that finishes it."""
    for gpu in gpus_of(tensors):
        torch.cuda.current_stream(gpu).synchronize()


def spread(blocks: Tensor, tensors: Sequence[Tensor]) -> None:
    # This mode may write to any tensor, whichever mode it was made in.
    with torch.inference_mode():
        for block, tensor in zip(
            blocks.split_with_sizes(lengths(tensors)), tensors, strict=True
        ):
            tensor.copy_(block.view(tensor.shape))
    _complete_copies(tensors)


def _is_strided_on_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda and not tensor.is_contiguous()


def dense(tensor: Tensor) -> Tensor:
    """The tensor, or a row-major copy where zcoll cannot pack it. Ranks may differ in layout."""
    return tensor.detach().contiguous() if _is_strided_on_gpu(tensor) else tensor


def copy_back(
    rooms: Sequence[Tensor], tensors: Sequence[Tensor]
) -> Callable[[], None] | None:
    """What is left to do after a call has written to the dense() of each tensor."""
    if all(map(operator.is_, rooms, tensors)):
        return None

    def finish() -> None:
        for room, tensor in zip(rooms, tensors, strict=True):
            if room is not tensor:
                spread(room.view(-1), [tensor])

    return finish


def sum_sparse(
    tensor: Tensor, indices: Sequence[bytearray], values: Sequence[bytearray]
) -> None:
    """Make the tensor the sum of every rank's entries, which are given as bytes."""
    if not any(values):
        return
    sparse_dim = tensor.sparse_dim()
    all_values = torch.frombuffer(bytearray().join(values), dtype=tensor.dtype)
    all_indices = torch.frombuffer(bytearray().join(indices), dtype=torch.int64)
    total = torch.sparse_coo_tensor(
        all_indices.view(-1, sparse_dim).t(),
        all_values.view(-1, *tensor.shape[sparse_dim:]),
        tensor.shape,
        check_invariants=True,
    )
    with torch.no_grad():
        tensor.copy_(total.coalesce().to(tensor.device))
    _complete_copies([tensor])
