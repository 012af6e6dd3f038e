"""The libraries that can be compared: how each is installed, built and started.

A contestant is any command that takes the options of `zcoll bench` and prints its JSON.
To add one, write a function like `open_mpi` and list it in PEERS.
"""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

BENCH_PARTS = ("names", "options", "values", "work", "timing", "report", "sweep")
MPI_BENCH_SOURCES = (
    ROOT / "tools/compare/bench_mpi.c",
    ROOT / "tools/cli/arguments.c",
    *(ROOT / f"tools/cli/bench_{part}.c" for part in BENCH_PARTS),
)


class CompareError(Exception):
    """The comparison cannot go on, for a reason that the user should read."""


@dataclass(frozen=True)
class Setup:
    ranks: int
    link: str
    encrypt: str
    peer_dir: Path
    scratch_dir: Path


@dataclass(frozen=True)
class Contestant:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)


# Installs the named peer, and returns the command that each of its ranks runs.
Benchmark = Callable[[str, Setup], list[str]]


@dataclass(frozen=True)
class Peer:
    prepare: Callable[[Setup, Benchmark], Contestant]
    links: tuple[str, ...]


def run(command: Sequence[str], environment: Mapping[str, str] | None = None) -> str:
    """Return the command's output. Its stderr is ours."""
    try:
        finished = subprocess.run(
            command,
            env={**os.environ, **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
    except OSError as error:
        raise CompareError(f"cannot run {command[0]}: {error.strerror}") from error
    if finished.returncode != 0:
        raise CompareError(
            f"exit status {finished.returncode} from: {shlex.join(command)}"
        )
    return finished.stdout


def install(prefix: Path, *packages: str, proof: str) -> None:
    """Make an environment with these packages, unless a file in it matches `proof`."""
    if any(prefix.glob(proof)):
        return
    package = " ".join(packages)
    if shutil.which("micromamba") is None:
        raise CompareError(
            f"{prefix} has no {package}, and micromamba, which installs it, is not on PATH. "
            "Install micromamba, or name a folder of ready peers with --peer-dir."
        )
    print(f"Installing {package} into {prefix}", file=sys.stderr)
    channel = ["--override-channels", "--channel", "conda-forge"]
    run(
        [
            "micromamba",
            "create",
            "--yes",
            "--quiet",
            "--prefix",
            str(prefix),
            *channel,
            *packages,
        ]
    )


def c_benchmark(name: str, setup: Setup) -> list[str]:
    """Install an MPI, build the benchmark against it, and return that as a command."""
    prefix = setup.peer_dir / name
    install(prefix, f"{name}=5", proof="bin/mpiexec")
    program = setup.scratch_dir / f"bench_{name}"
    # Not mpicc, which wants conda's compiler: all contestants get the system's.
    run(
        [
            *shlex.split(os.environ.get("CC", "cc")),
            *(
                "-std=c11",
                "-O3",
                "-D_GNU_SOURCE",
                f"-I{ROOT}/include",
                f"-I{prefix}/include",
            ),
            *map(str, MPI_BENCH_SOURCES),
            *("-o", str(program), "-ljansson", "-lm", str(prefix / "lib/libmpi.so")),
            *(f"-Wl,-rpath,{prefix}/lib", "-Wl,--allow-shlib-undefined"),
        ]
    )
    return [str(program)]


def binding(ranks: int) -> str:
    """What each rank can have to itself, as both MPIs name it."""
    cpus = os.sched_getaffinity(0)
    cores = {
        Path(
            f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
        ).read_text()
        for cpu in cpus
    }
    if ranks <= len(cores):
        return "core"
    return "hwthread" if ranks <= len(cpus) else "none"


def open_mpi(setup: Setup, benchmark: Benchmark) -> Contestant:
    program = benchmark("openmpi", setup)
    mpiexec = setup.peer_dir / "openmpi/bin/mpiexec"
    bind_to = binding(setup.ranks)
    settings = {"pml": "ob1", "btl": "sm,self"}
    if setup.link == "tcp":
        settings |= {"btl": "tcp,self", "btl_tcp_if_include": "lo"}
    command = [
        str(mpiexec),
        "--allow-run-as-root",
        "-n",
        str(setup.ranks),
        "--bind-to",
        bind_to,
    ]
    if bind_to == "hwthread":
        command.append("--use-hwthread-cpus")
    if bind_to == "none":
        command.append("--oversubscribe")
        settings["mpi_yield_when_idle"] = "1"
    for name, value in settings.items():
        command += ["--mca", name, value]
    return Contestant("openmpi", [*command, *program])


def mpich(setup: Setup, benchmark: Benchmark) -> Contestant:
    program = benchmark("mpich", setup)
    mpiexec = setup.peer_dir / "mpich/bin/mpiexec"
    bind_to = binding(setup.ranks)
    environment = {"UCX_TLS": "self,sm"}
    if bind_to == "none":
        # Its yield settings have no effect. Without these a small call takes milliseconds.
        environment["MPIR_CVAR_CH4_PROGRESS_THROTTLE"] = "1"
        environment["MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT"] = "1"
    command = [
        str(mpiexec),
        "-iface",
        "lo",
        "-n",
        str(setup.ranks),
        "-bind-to",
        bind_to,
    ]
    return Contestant("mpich", [*command, *program], environment)


def zcoll(setup: Setup, program: Path) -> Contestant:
    if not program.is_file():
        raise CompareError(
            f"{program} does not exist: build zcoll, or name it with --zcoll"
        )
    return Contestant(
        "zcoll",
        [str(program.resolve()), "bench", "-n", str(setup.ranks)],
        {"ZCOLL_LINK": setup.link, "ZCOLL_ENCRYPT": setup.encrypt},
    )


PEERS = {
    "openmpi": Peer(open_mpi, links=("shm", "tcp")),
    "mpich": Peer(mpich, links=("shm",)),
}
