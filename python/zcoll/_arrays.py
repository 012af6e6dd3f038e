"""What checkpoints and parameter servers share: new arrays, paths and options."""

import os
from typing import Any, TypeAlias

from zcoll._errors import InvalidError

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def encode_path(path: Path | None) -> bytes | None:
    return None if path is None else os.fsencode(path)


def encode_keep(keep: int | None) -> int:
    if keep is not None and keep < 1:
        raise InvalidError(f"keep is {keep}; it must be at least 1, or None for all")
    return -1 if keep is None else keep


def new_array(shape: tuple[int, ...], dtype: str) -> Any:
    import numpy

    if dtype == "bfloat16":
        import ml_dtypes

        return numpy.empty(shape, ml_dtypes.bfloat16)
    return numpy.empty(shape, dtype)


def new_tensor(shape: tuple[int, ...], dtype: str) -> Any:
    import torch

    return torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
