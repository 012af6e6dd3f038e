"""Named arrays in safetensors files, committed atomically.

start = zcoll.checkpoint.resume(world, "saved", arrays)
zcoll.checkpoint.save(world, "saved", arrays, step=100)
"""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from zcoll import _native
from zcoll._arrays import Path, encode_keep, encode_path, new_array, new_tensor
from zcoll._errors import InvalidError
from zcoll._native import ProcessSet

if TYPE_CHECKING:
    from zcoll._native import Array

__all__ = ["Checkpoint", "Form", "Info", "newest", "numbered", "resume", "save"]


class Info(NamedTuple):
    """Which checkpoint. It is false, with step 0, where there is none."""

    number: int
    step: int
    final: bool
    name: str
    skipped: str
    """What is wrong with newer ones that were passed over, or ""."""

    def __bool__(self) -> bool:
        return self.number != 0


class Form(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    note: str | None


def save(
    among: ProcessSet | None,
    folder: Path | None,
    arrays: Mapping[str, "Array"],
    *,
    step: int,
    final: bool = False,
    keep: int | None = 3,
) -> Info:
    """Commit the arrays of the set's first rank. Every member calls it; None is this process alone.

    A folder of None is ZCOLL_CHECKPOINTS. `keep` of None keeps all checkpoints.
    """
    named, path = _by_name(arrays), encode_path(folder)
    return Info(
        *_native.save_checkpoint(among, path, named, step, final, encode_keep(keep))
    )


def resume(
    among: ProcessSet | None, folder: Path | None, arrays: Mapping[str, "Array"]
) -> Info:
    """Fill every member's arrays from the newest whole checkpoint, if there is any."""
    return Info(
        *_native.resume_checkpoint(among, encode_path(folder), _by_name(arrays))
    )


def _by_name(arrays: Mapping[str, "Array"]) -> tuple[tuple[str, "Array"], ...]:
    """Sorted, since ranks may have filled their dicts in different orders."""
    return tuple((name, arrays[name]) for name in sorted(arrays))


class Checkpoint(Mapping[str, Any]):
    """An open checkpoint, which is not pruned. Looking a name up reads a new NumPy array."""

    def __init__(self, handle: _native.CheckpointHandle) -> None:
        self._handle = handle
        info, forms = handle.describe()
        self.number, self.step, self.final, self.name, self.skipped = info
        self.forms = {form[0]: Form(*form[1:]) for form in forms}

    def read(self, name: str, rows: slice | None = None) -> Any:
        """The array, or some consecutive rows of it, for NumPy."""
        return self._read(name, rows, new_array)

    def read_tensor(self, name: str, rows: slice | None = None) -> Any:
        """The same for torch."""
        return self._read(name, rows, new_tensor)

    def read_into(self, arrays: Mapping[str, "Array"]) -> None:
        """Fill arrays that have the stored types and shapes."""
        self._handle.read(tuple(arrays.items()))

    def _read(
        self, name: str, rows: slice | None, new: Callable[[tuple[int, ...], str], Any]
    ) -> Any:
        dtype, shape, _ = self.forms[name]
        wanted = range(shape[0] if shape else 1)
        if rows is not None:
            wanted = wanted[rows]
            if wanted.step != 1 or not shape:
                raise InvalidError(f"{rows} is not consecutive rows of {name!r}")
            shape = (len(wanted), *shape[1:])
        out = new(shape, dtype)
        self._handle.read_rows(name, wanted.start, len(wanted), out)
        return out

    def __getitem__(self, name: str) -> Any:
        return self.read(name)

    def __contains__(self, name: object) -> bool:
        return name in self.forms

    def __iter__(self) -> Iterator[str]:
        return iter(self.forms)

    def __len__(self) -> int:
        return len(self.forms)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<{self.name}: step {self.step}, {len(self)} arrays>"

    def close(self) -> None:
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def newest(folder: Path, *, after: int = 0) -> Checkpoint | None:
    """The newest whole checkpoint with a number above `after`. If all are damaged, it raises."""
    handle = _native.open_checkpoint(os.fsencode(folder), after, True)
    return Checkpoint(handle) if handle else None


def numbered(folder: Path, number: int) -> Checkpoint:
    handle = _native.open_checkpoint(os.fsencode(folder), number, False)
    assert handle
    return Checkpoint(handle)
