"""Tensors in memory that the ranks of a host share."""

from typing import Any

import torch

from zcoll._errors import InvalidError
from zcoll._memory import Shape, allocate


def empty(*size: Shape, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Like torch.empty(), but large calls on one host read it where it lies."""
    dtype = torch.get_default_dtype() if dtype is None else dtype
    if not isinstance(dtype, torch.dtype):
        raise InvalidError(f"dtype must be a torch.dtype, not {dtype!r}")
    if not size:
        raise TypeError("empty() needs a size")
    shape: Any = size[0] if len(size) == 1 else size
    for length in size:
        if isinstance(length, torch.dtype | type | str):
            raise InvalidError(f"{length!r} is no length; a type goes in dtype=")
    memory, lengths = allocate(shape, dtype.itemsize)
    if 0 in lengths:
        return torch.empty(lengths, dtype=dtype, device="cpu")
    # Detached, so that it is no view of the flat tensor in autograd's eyes.
    return torch.frombuffer(memory, dtype=dtype).view(lengths).detach()
