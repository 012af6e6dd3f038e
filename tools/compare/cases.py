"""What is measured: a kind of call, in a kind of job, at several sizes."""

import re
from dataclasses import dataclass, replace

KIB, MIB = 1 << 10, 1 << 20

COLLECTIVES = (
    *("allreduce", "reduce", "broadcast", "barrier"),
    *("allgather", "allgatherv", "allgather_discover"),
    *("reduce_scatter", "reduce_scatterv", "gather", "gatherv", "scatter", "scatterv"),
    *("alltoall", "alltoallv", "sendrecv", "allreduce_grouped", "broadcast_grouped"),
)
DDP = "ddp"  # a training step, in place of a collective
TYPES = (
    *("float32", "float64", "bfloat16", "float16", "int64", "uint64"),
    *("int32", "uint32", "int16", "uint16", "int8", "uint8", "bool"),
)
OPS = ("sum", "prod", "min", "max", "avg", "and", "or", "xor")
INTERFACES = ("c", "python", "torch")
LINKS = ("shm", "tcp")

# 8 B times each power of 4, the largest, and three sizes that hold an odd number of float32.
ALL_SIZES = "8:32M:4,256M,1004,50004,3000004"


def parse_size(text: str) -> int:
    match = re.fullmatch(r"\s*(\d+)\s*(?:([KMG])I?)?B?\s*", text.upper())
    if not match:
        raise ValueError(f"{text!r} is not a size like 1004, 64K or 16M")
    return int(match[1]) << 10 * ("", "K", "M", "G").index(match[2] or "")


def parse_sizes(text: str) -> tuple[int, ...]:
    """Sizes and ranges FROM:TO[:FACTOR], with commas, as `zcoll bench` takes them."""
    sizes = set()
    for part in text.split(","):
        size, *rest = map(parse_size, part.split(":"))
        last, factor = rest[0] if rest else size, rest[1] if rest[1:] else 2
        if last < size or factor < 2 or len(rest) > 2:
            raise ValueError(f"{part!r} is not a range like 8:64M or 1K:16M:4")
        while size <= last:
            sizes.add(size)
            size = size * factor or 1
    return tuple(sorted(sizes))


def format_size(size: int) -> str:
    for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size > 0 and size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


@dataclass(frozen=True)
class Job:
    """What is fixed when a contestant's ranks start."""

    interface: str = "c"
    ranks: int = 2
    link: str = "shm"
    encrypt: bool = False
    alloc: bool = False

    def __str__(self) -> str:
        parts = [f"{self.ranks} ranks", self.link + " under TLS" * self.encrypt]
        parts += [self.interface] * (self.interface != "c")
        return ", ".join(parts + ["zcoll_alloc"] * self.alloc)


@dataclass(frozen=True)
class Call:
    collective: str = "allreduce"
    type: str = "float32"
    op: str = "sum"
    in_place: bool = False
    asynchronous: bool = False
    fresh: bool = False
    root: int = 0
    tensors: int = 0  # 0: as many as `zcoll bench` chooses, if the call is grouped

    def __str__(self) -> str:
        details = {
            self.type: self.type != "float32",
            self.op: self.op != "sum",
            f"root {self.root}": self.root,
            f"{self.tensors} tensors": self.tensors,
            "in place": self.in_place,
            "asynchronous": self.asynchronous,
            "fresh input": self.fresh,
        }
        return ", ".join([self.collective, *filter(details.get, details)])

    def options(self, job: Job, size: int) -> list[str]:
        """As `zcoll bench` takes them."""
        options = {
            f"--collective={self.collective}": True,
            f"--type={self.type}": True,
            f"--op={self.op}": True,
            f"--sizes={size}": True,
            f"--root={self.root}": True,
            f"--tensors={self.tensors}": self.tensors,
            "--in-place": self.in_place,
            "--async": self.asynchronous,
            "--fresh": self.fresh,
            "--alloc": job.alloc,
        }
        return list(filter(options.get, options))


@dataclass(frozen=True)
class Target:
    mean: float | None = None  # the least geometric mean of the ratios
    worst: float | None = None  # the least ratio
    slowdown: float | None = None  # the most time a byte, over that at the first size
    growth_mib: float | None = None  # the most memory beyond that at the first size


@dataclass(frozen=True)
class Series:
    job: Job
    call: Call
    sizes: tuple[int, ...]
    target: Target = Target()
    peers: tuple[str, ...] | None = None  # None: all that can run the job

    def __str__(self) -> str:
        return f"{self.call}; {self.job}"


def make_series(
    job: Job,
    call: Call,
    sizes: str = ALL_SIZES,
    target: Target = Target(),
    peers: tuple[str, ...] | None = None,
) -> Series:
    if job.interface == "torch" and call.collective in ("allreduce", "reduce"):
        call = replace(call, in_place=True)  # torch has no other form
    sizeless = call.collective in ("barrier", DDP)
    return Series(job, call, (0,) if sizeless else parse_sizes(sizes), target, peers)
