from collections.abc import Generator, Iterable, Sequence
from os import PathLike
from typing import (
    Any,
    Generic,
    Literal,
    Protocol,
    Self,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    final,
    overload,
)

from typing_extensions import Buffer

from zcoll._errors import Error
from zcoll._native_roles import *  # noqa: F403

VERSION: str

class _DLPack(Protocol):
    def __dlpack__(self) -> Any: ...

class _CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...

Array: TypeAlias = Buffer | _DLPack | _CudaArray
Op: TypeAlias = Literal["sum", "prod", "min", "max", "avg", "and", "or", "xor"]
_Arrays: TypeAlias = Array | Sequence[Array]
_Counts: TypeAlias = Iterable[int] | None
_Result = TypeVar("_Result", covariant=True)

class _Message(TypedDict, total=False):
    timeout: float | None

class _Collective(_Message, total=False):
    key: str | None
    hint: Literal["auto", "ring", "nccl"]

class _Blocks(_Collective, total=False):
    counts: _Counts

class _Alltoall(_Blocks, total=False):
    out_counts: _Counts

class _ReduceScatter(_Blocks, total=False):
    reproducible: bool

class _Reduce(_Collective, total=False):
    out: Array | None
    reproducible: bool

class _Allreduce(_Collective, total=False):
    out: _Arrays | None
    reproducible: bool
    bf16_wire: bool
    subdiv_offsets: Iterable[int] | None
    max_subdivs_per_device: int

def token_from_env() -> str: ...
@final
class Request(Generic[_Result]):
    def wait(self) -> _Result: ...
    def done(self) -> bool: ...
    def cancel(self) -> None: ...
    def fileno(self) -> int: ...
    def __await__(self) -> Generator[Any, None, _Result]: ...

@final
class Memory:
    def __new__(cls, size: int) -> Self: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Broker:
    def __new__(
        cls, bind: str | None = None, token: str | None = None, *, linger: float = 0
    ) -> Self: ...
    @property
    def address(self) -> str: ...
    @property
    def token(self) -> str: ...
    def report_exit(self, rank: int, how: str, job: str | None = None) -> None: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

@final
class Device:
    def __new__(
        cls,
        *,
        rank: int | None = None,
        size: int | None = None,
        broker: str | None = None,
        embed_broker: bool | None = None,
        hosts_broker: bool | None = None,
        job: str | None = None,
        token: str | None = None,
        role: str | None = None,
        link: Literal["auto", "shm", "tcp", "zmq"] | None = None,
        encrypt: Literal["auto", "on", "off"] | None = None,
        interface: str | None = None,
        ports: tuple[int, int] | None = None,
        peer_timeout: float | None = None,
        sets: Iterable[Iterable[int]] | None = None,
        elastic: bool | None = None,
        restarts: int | None = None,
        min_size: int | None = None,
        max_size: int | None = None,
        trace: str | PathLike[str] | None = None,
    ) -> Self: ...
    @property
    def world(self) -> ProcessSet: ...
    @property
    def sets(self) -> tuple[ProcessSet, ...]: ...
    @property
    def closed(self) -> bool: ...
    @property
    def generation(self) -> int: ...
    def regroup(self, *, timeout: float | None = None) -> ProcessSet: ...
    def commit(self, arrays: _Arrays, step: int) -> None: ...
    def restore(self, arrays: _Arrays, /) -> int: ...
    def snapshot(self) -> tuple[int, list[bytearray]] | None: ...
    def new_set(self, ranks: Iterable[int], name: str = "") -> ProcessSet: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

@final
class ProcessSet:
    # None where the set is not registered; Any spares users of the world a check for it.
    @property
    def rank(self) -> int | Any: ...
    @property
    def size(self) -> int | Any: ...
    @property
    def id(self) -> int | None: ...
    @property
    def included(self) -> bool: ...
    @property
    def ranks(self) -> tuple[int, ...]: ...
    @property
    def name(self) -> str: ...
    def add(self, *, timeout: float | None = None) -> Self: ...
    def remove(self) -> bool: ...
    def abort(self, reason: str | None = None, error: type[Error] = ...) -> None: ...
    @overload
    def allreduce(
        self,
        array: _Arrays,
        op: Op = "sum",
        *,
        async_op: Literal[False] = False,
        **options: Unpack[_Allreduce],
    ) -> None: ...
    @overload
    def allreduce(
        self,
        array: _Arrays,
        op: Op = "sum",
        *,
        async_op: Literal[True],
        **options: Unpack[_Allreduce],
    ) -> Request[None]: ...
    @overload
    def allreduce(
        self,
        array: _Arrays,
        op: Op = "sum",
        *,
        async_op: bool,
        **options: Unpack[_Allreduce],
    ) -> Request[None] | None: ...
    @overload
    def reduce(
        self,
        array: Array,
        op: Op = "sum",
        root: int = 0,
        *,
        async_op: Literal[False] = False,
        **options: Unpack[_Reduce],
    ) -> None: ...
    @overload
    def reduce(
        self,
        array: Array,
        op: Op = "sum",
        root: int = 0,
        *,
        async_op: Literal[True],
        **options: Unpack[_Reduce],
    ) -> Request[None]: ...
    @overload
    def reduce(
        self,
        array: Array,
        op: Op = "sum",
        root: int = 0,
        *,
        async_op: bool,
        **options: Unpack[_Reduce],
    ) -> Request[None] | None: ...
    @overload
    def broadcast(
        self,
        array: _Arrays,
        root: int = 0,
        *,
        async_op: Literal[False] = False,
        **options: Unpack[_Collective],
    ) -> None: ...
    @overload
    def broadcast(
        self,
        array: _Arrays,
        root: int = 0,
        *,
        async_op: Literal[True],
        **options: Unpack[_Collective],
    ) -> Request[None]: ...
    @overload
    def broadcast(
        self,
        array: _Arrays,
        root: int = 0,
        *,
        async_op: bool,
        **options: Unpack[_Collective],
    ) -> Request[None] | None: ...
    @overload
    def barrier(
        self, *, async_op: Literal[False] = False, **options: Unpack[_Collective]
    ) -> None: ...
    @overload
    def barrier(
        self, *, async_op: Literal[True], **options: Unpack[_Collective]
    ) -> Request[None]: ...
    @overload
    def barrier(
        self, *, async_op: bool, **options: Unpack[_Collective]
    ) -> Request[None] | None: ...
    @overload
    def allgather(
        self,
        array: Array,
        out: Array,
        *,
        async_op: Literal[False] = False,
        **options: Unpack[_Blocks],
    ) -> None: ...
    @overload
    def allgather(
        self,
        array: Array,
        out: Array,
        *,
        async_op: Literal[True],
        **options: Unpack[_Blocks],
    ) -> Request[None]: ...
    @overload
    def allgather(
        self, array: Array, out: Array, *, async_op: bool, **options: Unpack[_Blocks]
    ) -> Request[None] | None: ...
    @overload
    def allgather_discover(
        self,
        array: Array,
        *,
        async_op: Literal[False] = False,
        **options: Unpack[_Collective],
    ) -> list[bytearray]: ...
    @overload
    def allgather_discover(
        self, array: Array, *, async_op: Literal[True], **options: Unpack[_Collective]
    ) -> Request[list[bytearray]]: ...
    @overload
    def allgather_discover(
        self, array: Array, *, async_op: bool, **options: Unpack[_Collective]
    ) -> Request[list[bytearray]] | list[bytearray]: ...
    @overload
    def reduce_scatter(
        self,
        array: Array,
        out: Array,
        op: Op = "sum",
        *,
        async_op: Literal[False] = False,
        **options: Unpack[_ReduceScatter],
    ) -> None: ...
    @overload
    def reduce_scatter(
        self,
        array: Array,
        out: Array,
        op: Op = "sum",
        *,
        async_op: Literal[True],
        **options: Unpack[_ReduceScatter],
    ) -> Request[None]: ...
    @overload
    def reduce_scatter(
        self,
        array: Array,
        out: Array,
        op: Op = "sum",
        *,
        async_op: bool,
        **options: Unpack[_ReduceScatter],
    ) -> Request[None] | None: ...
    @overload
    def gather(
        self,
        array: Array,
        out: Array | None = None,
        root: int = 0,
        *,
        async_op: Literal[False] = False,
        **options: Unpack[_Blocks],
    ) -> None: ...
    @overload
    def gather(
        self,
        array: Array,
        out: Array | None = None,
        root: int = 0,
        *,
        async_op: Literal[True],
        **options: Unpack[_Blocks],
    ) -> Request[None]: ...
    @overload
    def gather(
        self,
        array: Array,
        out: Array | None = None,
        root: int = 0,
        *,
        async_op: bool,
        **options: Unpack[_Blocks],
    ) -> Request[None] | None: ...
    @overload
    def scatter(
        self,
        array: Array | None,
        out: Array,
        root: int = 0,
        *,
        async_op: Literal[False] = False,
        **options: Unpack[_Blocks],
    ) -> None: ...
    @overload
    def scatter(
        self,
        array: Array | None,
        out: Array,
        root: int = 0,
        *,
        async_op: Literal[True],
        **options: Unpack[_Blocks],
    ) -> Request[None]: ...
    @overload
    def scatter(
        self,
        array: Array | None,
        out: Array,
        root: int = 0,
        *,
        async_op: bool,
        **options: Unpack[_Blocks],
    ) -> Request[None] | None: ...
    @overload
    def alltoall(
        self,
        array: Array,
        out: Array | None = None,
        *,
        async_op: Literal[False] = False,
        **options: Unpack[_Alltoall],
    ) -> None: ...
    @overload
    def alltoall(
        self,
        array: Array,
        out: Array | None = None,
        *,
        async_op: Literal[True],
        **options: Unpack[_Alltoall],
    ) -> Request[None]: ...
    @overload
    def alltoall(
        self,
        array: Array,
        out: Array | None = None,
        *,
        async_op: bool,
        **options: Unpack[_Alltoall],
    ) -> Request[None] | None: ...
    @overload
    def send(
        self,
        array: Array,
        destination: int,
        tag: int = 0,
        *,
        async_op: Literal[False] = False,
        **options: Unpack[_Message],
    ) -> None: ...
    @overload
    def send(
        self,
        array: Array,
        destination: int,
        tag: int = 0,
        *,
        async_op: Literal[True],
        **options: Unpack[_Message],
    ) -> Request[None]: ...
    @overload
    def send(
        self,
        array: Array,
        destination: int,
        tag: int = 0,
        *,
        async_op: bool,
        **options: Unpack[_Message],
    ) -> Request[None] | None: ...
    @overload
    def recv(
        self,
        array: Array,
        source: int | None = None,
        tag: int = 0,
        *,
        async_op: Literal[False] = False,
        **options: Unpack[_Message],
    ) -> int: ...
    @overload
    def recv(
        self,
        array: Array,
        source: int | None = None,
        tag: int = 0,
        *,
        async_op: Literal[True],
        **options: Unpack[_Message],
    ) -> Request[int]: ...
    @overload
    def recv(
        self,
        array: Array,
        source: int | None = None,
        tag: int = 0,
        *,
        async_op: bool,
        **options: Unpack[_Message],
    ) -> Request[int] | int: ...
