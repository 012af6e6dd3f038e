"""Descriptions of the servers' tensors and of parts of them, and their form in the extension."""

import array
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from zcoll._errors import InvalidError

if TYPE_CHECKING:
    from zcoll._native import Array
    from zcoll._native_roles import _Item, _Optimizer, _Tensor

Kind: TypeAlias = Literal["gradient", "add", "assign"]
Mode: TypeAlias = Literal["async", "sync", "sync_workers"]
Rows: TypeAlias = "Array | Sequence[int]"
Items: TypeAlias = Mapping[str, "Array | Item"]

# In the order of the library's enums.
KINDS: tuple[Kind, ...] = ("gradient", "add", "assign")
MODES: tuple[Mode, ...] = ("async", "sync", "sync_workers")


@dataclass(frozen=True)
class SGD:
    """As torch.optim.SGD."""

    rate: float
    _: KW_ONLY
    momentum: float = 0
    weight_decay: float = 0


@dataclass(frozen=True)
class Adam:
    """As torch.optim.Adam."""

    rate: float = 1e-3
    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    weight_decay: float = 0


Optimizer: TypeAlias = SGD | Adam | None


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    optimizer: Optimizer
    mode: Mode


class Item(NamedTuple):
    """An array that is some rows of a tensor, or has a kind or rate other than its call's."""

    array: "Array"
    rows: "Rows | None" = None
    kind: Kind | None = None
    rate: float | None = None


def index_of(word: str, words: tuple[str, ...]) -> int:
    if word not in words:
        raise InvalidError(f"{word!r} is not one of {', '.join(words)}")
    return words.index(word)


def encode_optimizer(optimizer: Optimizer) -> "_Optimizer":
    match optimizer:
        case None:
            return 0, 0, 0, 0, 0, 0, 0
        case SGD(rate, momentum=momentum, weight_decay=decay):
            return 1, rate, decay, momentum, 0, 0, 0
        case Adam(rate, betas=betas, epsilon=epsilon, weight_decay=decay):
            return 2, rate, decay, 0, *betas, epsilon
    raise TypeError(f"expected zcoll.ps.SGD, zcoll.ps.Adam or None, not {optimizer!r}")


def decode_tensor(fields: "_Tensor") -> Tensor:
    name, dtype, shape, settings, mode = fields
    kind, rate, decay, momentum, beta1, beta2, epsilon = settings
    optimizers = (
        None,
        SGD(rate, momentum=momentum, weight_decay=decay),
        Adam(rate, betas=(beta1, beta2), epsilon=epsilon, weight_decay=decay),
    )
    return Tensor(name, dtype, shape, optimizers[kind], MODES[mode])


def dtype_name(dtype: Any) -> str:
    """Of a name, or of a type of NumPy or torch."""
    if isinstance(dtype, str) or type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    import numpy

    return str(numpy.dtype(dtype).name)


def _encode_rows(rows: "Rows | None") -> "Array | tuple[int, int] | None":
    if isinstance(rows, range) and rows.step == 1 and rows.start >= 0:
        return rows.start, len(rows)
    if isinstance(rows, Sequence) and rows and isinstance(rows[0], bool):
        raise TypeError("rows are indices, not a mask of booleans")
    return array.array("q", rows) if isinstance(rows, Sequence) else rows


def encode_items(items: Items, kind: Kind, rate: float | None) -> list["_Item"]:
    encoded: list[_Item] = []
    for name, value in items.items():
        item = value if isinstance(value, Item) else Item(value)
        own_kind = index_of(item.kind or kind, KINDS)
        own_rate = rate if item.rate is None and own_kind == 0 else item.rate
        # The library would take it for the tensor's own rate.
        if own_rate == 0:
            raise InvalidError(f"the rate of {name!r} must be above 0")
        rows = _encode_rows(item.rows)
        encoded.append((name, item.array, rows, own_kind, own_rate or 0))
    return encoded
