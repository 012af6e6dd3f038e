"""The part of zcoll._native under Cluster, zcoll.checkpoint and zcoll.ps. It exists for types alone."""

from typing import Any, Self, TypeAlias, final

from zcoll._native import Array, ProcessSet

_Shape: TypeAlias = tuple[int, ...]
_Info: TypeAlias = tuple[int, int, bool, str, str]
_Named: TypeAlias = tuple[tuple[str, Array], ...]
_Optimizer: TypeAlias = tuple[int, float, float, float, float, float, float]
_Tensor: TypeAlias = tuple[str, str, _Shape, _Optimizer, int]
_Item: TypeAlias = tuple[str, Array, Array | tuple[int, int] | None, int, float]

def read_cluster(
    jobs: tuple[tuple[str, tuple[int, ...], tuple[str, ...]], ...] | None,
    json: str | None,
    file: bytes | None,
    task_type: str | None,
    task_index: int | None,
    rpc_layer: str | None,
    /,
) -> tuple[
    list[tuple[str, int, str]],
    str | None,
    int | None,
    str | None,
    str | None,
    str | None,
    tuple[Any, ...] | str,
]: ...
def wait_for_workers(world: ProcessSet, timeout: float, /) -> None: ...
def save_checkpoint(
    among: ProcessSet | None,
    folder: bytes | None,
    arrays: _Named,
    step: int,
    final: bool,
    keep: int,
    /,
) -> _Info: ...
def resume_checkpoint(
    among: ProcessSet | None, folder: bytes | None, arrays: _Named, /
) -> _Info: ...
def open_checkpoint(
    folder: bytes, number: int, newest_after_it: bool, /
) -> CheckpointHandle | None: ...

# The arguments of a role: the keywords of a Device, ps_count, trainers and the folder.
def serve(*settings: Any) -> None: ...
@final
class CheckpointHandle:
    def describe(self) -> tuple[_Info, list[tuple[str, str, _Shape, str | None]]]: ...
    def read(self, arrays: _Named, /) -> None: ...
    def read_rows(self, name: str, first: int, count: int, out: Array, /) -> None: ...
    def close(self) -> None: ...

@final
class EvaluatorHandle:
    def __new__(cls, *settings: Any) -> Self: ...
    def next(self, timeout: float, /) -> CheckpointHandle | None: ...
    def report(self, name: str, step: int, value: float, /) -> None: ...
    def close(self) -> None: ...

@final
class RequestHandle:
    def wait(self) -> None: ...
    def done(self) -> bool: ...
    def cancel(self) -> None: ...

@final
class TrainerHandle:
    def __new__(cls, *settings: Any) -> Self: ...
    def place(self) -> tuple[int, int]: ...
    def resume(self, timeout: float, /) -> tuple[int, int, int]: ...
    def create(
        self,
        name: str,
        initial: Array | tuple[str, _Shape],
        optimizer: _Optimizer,
        mode: int,
        timeout: float,
        /,
    ) -> None: ...
    def wait_for(self, name: str, timeout: float, /) -> _Tensor: ...
    def tensors(self, timeout: float, /) -> list[_Tensor]: ...
    def push_pull(
        self, items: tuple[_Item, ...], pushes: int, timeout: float, async_op: bool, /
    ) -> RequestHandle | None: ...
    def barrier(self, timeout: float, /) -> None: ...
    def checkpoint(
        self, step: int, final: bool, keep: int, timeout: float, /
    ) -> int: ...
    def metric(self, name: str, /) -> tuple[int, float] | None: ...
    def close(self, failed: bool, /) -> None: ...
