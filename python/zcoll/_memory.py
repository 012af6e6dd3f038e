"""Arrays in memory that the ranks of a host share."""

import math
import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeAlias

from zcoll._errors import InvalidError
from zcoll._native import Memory

Shape: TypeAlias = SupportsIndex | Iterable[SupportsIndex]


def _lengths(shape: Any) -> tuple[int, ...]:
    try:
        return (operator.index(shape),)
    except TypeError:
        if not isinstance(shape, Iterable):
            raise
    return tuple(map(operator.index, shape))


def allocate(shape: Shape, item_size: int) -> tuple[Memory, tuple[int, ...]]:
    """Memory for an array, and its shape as a tuple."""
    lengths = _lengths(shape)
    if any(length < 0 for length in lengths):
        raise InvalidError(f"the shape {lengths} has a negative length")
    return Memory(math.prod(lengths) * item_size), lengths


def empty(shape: Shape, dtype: Any = float) -> Any:
    """Like numpy.empty(), but large calls on one host read it where it lies."""
    import numpy

    item = numpy.dtype(dtype)
    if item.hasobject:
        raise InvalidError("Python objects cannot be shared")
    memory, lengths = allocate(shape, item.itemsize)
    return numpy.ndarray(lengths, item, memory)
