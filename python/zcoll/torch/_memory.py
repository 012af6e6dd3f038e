"""Tensors in memory that the ranks of a host share."""

import torch

from zcoll._memory import Shape, allocate


def empty(shape: Shape, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Like torch.empty(), but large calls on one host read it where it lies."""
    dtype = dtype or torch.get_default_dtype()
    memory, lengths = allocate(shape, dtype.itemsize)
    if 0 in lengths:
        return torch.empty(lengths, dtype=dtype, device="cpu")
    # Detached, so that it is no view of the flat tensor in autograd's eyes.
    return torch.frombuffer(memory, dtype=dtype).view(lengths).detach()
