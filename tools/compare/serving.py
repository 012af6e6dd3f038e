"""A Python rank's side of tools/cli/bench_serve.h: buffers, checks and timing for any library."""

import platform
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Protocol

import numpy as np

PERIOD = 4093  # a prime, so that no misplaced chunk lands on its own values
SPOILED = 77777  # no result has this value, and float32 holds it exactly

# bfloat16 is held as its bits.
DTYPES = {"float32": "f4", "float64": "f8", "bfloat16": "u2", "int64": "i8"}
REDUCING = ("allreduce", "reduce", "reduce_scatter")
INPUT_BLOCKS = ("reduce_scatter", "scatter", "alltoall")
OUTPUT_BLOCKS = ("allgather", "gather", "alltoall")
KNOWN = (*REDUCING, *INPUT_BLOCKS, *OUTPUT_BLOCKS, "broadcast", "barrier", "sendrecv")

Action = Callable[[], object]


class Refused(Exception):
    """The library, or this benchmark of it, has no such call."""


@dataclass(frozen=True)
class Case:
    collective: str
    type: str
    size: int
    root: int
    in_place: bool
    asynchronous: bool
    fresh: bool
    alloc: bool

    @classmethod
    def parse(cls, words: list[str]) -> "Case":
        given = dict(word[2:].partition("=")[::2] for word in words)
        collective = given["collective"]
        if given["op"] != "sum" or given["type"] not in DTYPES or "tensors" in given:
            raise Refused("timed in C only")
        return cls(
            collective,
            given["type"],
            int(given["sizes"]),
            int(given["root"]),
            "in-place" in given or collective == "broadcast",
            *(flag in given for flag in ("async", "fresh", "alloc")),
        )


class Work(Protocol):
    def call(self) -> object: ...
    def refresh(self) -> None: ...
    def count_wrong(self) -> int: ...


class Library:
    name: str
    rank: int
    size: int

    def barrier(self) -> None:
        raise NotImplementedError

    def bind(self, case: Case, send: Any, recv: Any) -> Action:
        """What makes the call on the memory of these NumPy arrays, and waits for it."""
        raise NotImplementedError

    def empty(self, count: int, dtype: str, alloc: bool) -> Any:
        return np.empty(count, dtype)

    def collect(self, recv: Any) -> None:
        """Copy out what the last call left in memory of its own."""

    def prepare(self, case: Case) -> tuple[Work, int]:
        """The work, ready for timing, and the wrong elements of a first call."""
        work = Collective(self, case)
        return work, work.check_first_call()


def tile(array: Any, period: Any) -> list[tuple[Any, Any]]:
    """The array's parts, each with what it holds if the period repeats through it."""
    whole = len(array) // PERIOD * PERIOD
    parts = [
        (array[:whole].reshape(-1, PERIOD), period),
        (array[whole:], period[: len(array) - whole]),
    ]
    return [part for part in parts if part[0].size]


class Collective:
    def __init__(self, library: Library, case: Case) -> None:
        name, ranks = case.collective, library.size
        if name not in KNOWN or (
            case.in_place and name in INPUT_BLOCKS + OUTPUT_BLOCKS
        ):
            raise Refused("timed in C only")
        self._library, self._case = library, case
        dtype = DTYPES[case.type]
        blocks = ranks if name in INPUT_BLOCKS + OUTPUT_BLOCKS else 1
        self._block = case.size and max(case.size // int(dtype[1]) // blocks, 1)

        def buffer(has_blocks: bool) -> Any:
            count = self._block * (ranks if has_blocks else 1)
            return library.empty(count, dtype, case.alloc)

        self._send = buffer(name in INPUT_BLOCKS)
        shared = case.in_place and name != "sendrecv"
        self._recv = self._send if shared else buffer(name in OUTPUT_BLOCKS)
        # Whole numbers whose sum even bfloat16 holds exactly.
        limit = max(256 // ranks, 2)
        self._values = np.random.default_rng(0).integers(limit, size=(ranks, PERIOD))
        self._input: list[tuple[Any, Any]] = []
        self.call = library.bind(case, self._send, self._recv)

    def check_first_call(self) -> int:
        self._fill()
        self.call()
        wrong = self.count_wrong()
        case = self._case
        if case.in_place and case.collective in REDUCING and not case.fresh:
            self._values[:] = 0  # fed its own output, any other sum would overflow
        self._fill()
        return wrong

    def refresh(self) -> None:
        for part, values in self._input:
            part[...] = values

    def count_wrong(self) -> int:
        library, name, root = self._library, self._case.collective, self._case.root
        if name in ("reduce", "gather") and library.rank != root:
            return 0
        library.collect(self._recv)
        if name in OUTPUT_BLOCKS:
            sources = list(self._values)
        elif name in REDUCING:
            sources = [self._values.sum(axis=0)]
        else:
            sources = [self._values[library.rank - 1 if name == "sendrecv" else root]]
        first = library.rank * self._block if name in INPUT_BLOCKS else 0
        blocks = np.split(self._recv, len(sources))
        return sum(
            int(np.count_nonzero(part != expected))
            for block, source in zip(blocks, sources, strict=True)
            for part, expected in tile(block, self._encode(np.roll(source, -first)))
        )

    def _encode(self, values: Any) -> Any:
        if self._case.type == "bfloat16":
            return (values.astype("f4").view("u4") >> 16).astype("u2")
        return values.astype(self._send.dtype)

    def _fill(self) -> None:
        rank, case = self._library.rank, self._case
        self._recv[:] = self._encode(np.array([SPOILED]))
        if case.collective not in ("broadcast", "scatter") or rank == case.root:
            self._input = tile(self._send, self._encode(self._values[rank]))
        self.refresh()


def time_calls(library: Library, work: Work, calls: int, fresh: bool) -> float:
    call = work.call
    if not fresh:
        library.barrier()
        start = perf_counter()
        for _ in range(calls):
            call()
        return perf_counter() - start
    total = 0.0
    for _ in range(calls):
        work.refresh()
        library.barrier()  # keeps a slower rank's writing out of the others' time
        start = perf_counter()
        call()
        total += perf_counter() - start
    return total


def serve(library: Library) -> None:
    """The last argument of the command line is --serve=SOCKET."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(sys.argv[-1].removeprefix("--serve="))

        def answer(*words: object) -> None:
            connection.sendall(" ".join(map(str, words)).encode() + b"\n")

        library.barrier()
        answer(f"{library.name} (Python {platform.python_version()})")
        for request, *words in map(str.split, connection.makefile()):
            if request == "prepare":
                try:
                    case = Case.parse(words)
                    work, wrong = library.prepare(case)
                    answer("wrong", wrong)
                except Refused as reason:
                    answer("refused", reason)
            elif request == "time":
                times = []
                for _ in range(int(words[1])):
                    start = perf_counter()
                    in_calls = time_calls(library, work, int(words[0]), case.fresh)
                    times += [perf_counter() - start, in_calls]
                library.barrier()
                answer(*times)
            else:
                wrong = work.count_wrong()
                del work
                answer("wrong", wrong)
