"""What the Python benchmarks share: the timing and the JSON of `zcoll bench`."""

import argparse
import json
import math
import platform
import sys
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

ROUNDS = 5
MAX_GROWTH = 16

Loop = Callable[[int], None]  # makes so many calls, with nothing between them


@dataclass(frozen=True)
class Library:
    name: str
    rank: int
    size: int
    barrier: Callable[[], object]
    maximum: Callable[[float], float]
    allreduce_loop: Callable[[Any], Loop]  # in place, on the memory of this NumPy array


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--sizes", type=int, nargs="+", help="bytes")
    parser.add_argument("--time", type=float, required=True, help="seconds a size")
    parser.add_argument("--json", action="store_true", help="(the only format)")
    return parser


def seconds_a_call(library: Library, loop: Loop, seconds: float) -> float:
    def timed(calls: int) -> float:
        library.barrier()
        start = perf_counter()
        loop(calls)
        return library.maximum(perf_counter() - start)

    # Long enough twice running, so that one stall cannot end the search. It warms up too.
    wanted, calls, long_enough = seconds / ROUNDS, 1, 0
    while long_enough < 2:
        if (took := timed(calls)) >= 0.7 * wanted:
            long_enough += 1
        else:
            calls, long_enough = math.ceil(calls * min(wanted / took, MAX_GROWTH)), 0
    return median(timed(calls) for _ in range(ROUNDS)) / calls


def time_allreduce(library: Library, size: int, seconds: float) -> float:
    pattern = (np.arange(max(size // 4, 1)) % 1021).astype(np.float32)
    array = pattern + library.rank
    loop = library.allreduce_loop(array)
    loop(1)
    if not np.array_equal(array, pattern * library.size + sum(range(library.size))):
        sys.exit(f"{library.name} summed {size} bytes wrongly")
    array[:] = 0  # fed its own output, any other sum would reach infinity
    return seconds_a_call(library, loop, seconds)


def report(library: Library, collective: str, times: dict[int, float]) -> None:
    work = {
        "collective": collective,
        "type": "float32",
        "op": "sum",
        "tensors": 1,
        "in_place": True,
    }
    results = [
        {**work, "size": size, "time_us": 1e6 * seconds}
        for size, seconds in times.items()
    ]
    name = f"{library.name}, Python {platform.python_version()}"
    if library.rank == 0:
        print(json.dumps({"library": name, "results": results}))


def sweep(library: Library, options: argparse.Namespace) -> None:
    times = {
        size: time_allreduce(library, size, options.time) for size in options.sizes
    }
    report(library, "allreduce", times)
