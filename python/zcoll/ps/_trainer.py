"""The chief's and the workers' side of a parameter server."""

from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Self, Unpack

from zcoll import _native
from zcoll._arrays import encode_keep, new_array
from zcoll.ps._settings import Settings, encode_settings
from zcoll.ps._tensors import (
    MODES,
    Item,
    Items,
    Kind,
    Mode,
    Optimizer,
    Rows,
    Tensor,
    decode_tensor,
    dtype_name,
    encode_items,
    encode_optimizer,
    index_of,
)

if TYPE_CHECKING:
    from zcoll._native import Array


class Epoch(NamedTuple):
    number: int
    checkpoint: int
    """The number of the one that it began from; 0 if it began empty."""
    step: int


class Metric(NamedTuple):
    step: int
    value: float


class Request:
    """A call that may go on in the background, and holds its arrays until it is done."""

    def __init__(
        self, trainer: "Trainer", handle: _native.RequestHandle | None
    ) -> None:
        self._trainer = trainer  # whose end would cancel the call
        self._handle = handle

    def wait(self) -> None:
        """Raise as the blocking call would. May be repeated."""
        if self._handle:
            self._handle.wait()

    def done(self) -> bool:
        return not self._handle or self._handle.done()

    def cancel(self) -> None:
        """End the call, and no other. Its pushes may have been applied."""
        if self._handle:
            self._handle.cancel()

    def __await__(self) -> Generator[Any, None, None]:
        import asyncio

        try:
            if not self.done():
                yield from asyncio.to_thread(self.wait).__await__()
        except asyncio.CancelledError:
            self.cancel()  # or the loop could never join that thread
            raise
        self.wait()


class Trainer:
    """The chief (rank 0) or a worker. Settings that are not given come from the environment.

    Calls run in the order they were started. After EpochError, all raise it until resume().
    """

    def __init__(self, *, visitor: bool = False, **settings: Unpack[Settings]) -> None:
        """A visitor, such as a notebook, has rank -1. The job never waits for it."""
        role = "visitor" if visitor else "worker"
        self._handle = _native.TrainerHandle(*encode_settings(role, settings))
        self.rank, self.size = self._handle.place()
        self._must_flush = False

    def resume(self, *, timeout: float | None = None) -> Epoch:
        """Wait until every ps is ready, and go on in their epoch. Call it first."""
        return Epoch(*self._handle.resume(timeout or 0))

    def create(
        self,
        name: str,
        initial: "Array | None" = None,
        *,
        shape: Iterable[int] | None = None,
        dtype: Any = None,
        optimizer: Optimizer = None,
        mode: Mode = "async",
        timeout: float | None = None,
    ) -> None:
        """Make a tensor from an array, or of zeros. One that exists keeps its values and state."""
        form: Array | tuple[str, tuple[int, ...]]
        if initial is None and shape is not None:
            form = dtype_name("float32" if dtype is None else dtype), tuple(shape)
        elif shape is dtype is None and not isinstance(initial, tuple | None):
            form = initial
        else:
            raise TypeError("create() takes either an array, or a shape and a dtype")
        settings = encode_optimizer(optimizer), index_of(mode, MODES)
        self._handle.create(name, form, *settings, timeout or 0)

    def wait_for(self, name: str, *, timeout: float | None = None) -> Tensor:
        """Wait until a tensor of this name exists."""
        return decode_tensor(self._handle.wait_for(name, timeout or 0))

    def tensors(self, *, timeout: float | None = None) -> dict[str, Tensor]:
        listed = map(decode_tensor, self._handle.tensors(timeout or 0))
        return {tensor.name: tensor for tensor in listed}

    def push_pull(
        self,
        pushes: Items,
        pulls: Items,
        kind: Kind = "gradient",
        *,
        rate: float | None = None,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Request:
        """Apply the pushes exactly once, then fill the pulls' arrays, in one round trip."""
        items = encode_items(pushes, kind, rate)
        push_count = len(items)
        items += encode_items(pulls, "gradient", None)
        self._must_flush |= bool(async_op and push_count)
        call = self._handle.push_pull(tuple(items), push_count, timeout or 0, async_op)
        return Request(self, call)

    def push(
        self,
        items: Items,
        kind: Kind = "gradient",
        *,
        rate: float | None = None,
        timeout: float | None = None,
        async_op: bool = False,
    ) -> Request:
        return self.push_pull(
            items, {}, kind, rate=rate, timeout=timeout, async_op=async_op
        )

    def pull(
        self, items: Items, *, timeout: float | None = None, async_op: bool = False
    ) -> Request:
        return self.push_pull({}, items, timeout=timeout, async_op=async_op)

    def get(
        self, name: str, rows: "Rows | None" = None, *, timeout: float | None = None
    ) -> Any:
        """Wait until the tensor exists, and pull it or some rows into a new NumPy array."""
        _, dtype, shape, *_ = self.wait_for(name, timeout=timeout)
        if rows is not None:
            import numpy

            shape = (*numpy.shape(rows), *shape[1:])
        out = new_array(shape, dtype)
        self.pull({name: Item(out, rows)}, timeout=timeout)
        return out

    def flush(self, *, timeout: float | None = None) -> None:
        """Wait for every push in the background; raise if one failed that nobody waited for."""
        self._handle.flush(timeout or 0)

    def barrier(self, *, timeout: float | None = None) -> None:
        """Wait until every other trainer is here too, or has finished, died or frozen."""
        self._handle.barrier(timeout or 0)

    def checkpoint(
        self,
        step: int,
        *,
        final: bool = False,
        keep: int | None = 3,
        timeout: float | None = None,
    ) -> int:
        """Commit all tensors and optimiser state, and return the checkpoint's number."""
        return self._handle.checkpoint(step, final, encode_keep(keep), timeout or 0)

    def metric(self, name: str) -> Metric | None:
        """The evaluator's latest report of this name, if any has come."""
        report = self._handle.metric(name)
        return Metric(*report) if report else None

    def close(self, *, failed: bool = False) -> None:
        """Flush, and tell the job that this trainer has finished; or act as if it had died."""
        flushes, self._must_flush = self._must_flush and not failed, False
        try:
            if flushes:
                self.flush()
        except BaseException:
            failed = True
            raise
        finally:
            self._handle.close(bool(failed))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        exits_well = isinstance(error, SystemExit) and not error.code
        self.close(failed=error is not None and not exits_well)
