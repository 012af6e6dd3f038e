"""The libraries that can be compared: how each is built, set up and started.

A contestant's ranks take `--serve SOCKET`, and then answer as tools/cli/bench_serve.h says.
To add a peer, write a function like `mpich` and list it in PEERS.
"""

import json
import os
import shlex
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from cases import Job
from installing import ROOT, CompareError, install, run

HERE = Path(__file__).resolve().parent
BENCH_PARTS = "names options values work timing report serve sweep".split()
MPI_BENCH_SOURCES = (
    HERE / "bench_mpi.c",
    ROOT / "tools/cli/arguments.c",
    *(ROOT / f"tools/cli/bench_{part}.c" for part in BENCH_PARTS),
)


@dataclass(frozen=True)
class Places:
    zcoll: Path  # the program
    python: Path  # which can import zcoll, NumPy and torch
    peer_dir: Path
    scratch_dir: Path


@dataclass(frozen=True)
class Contestant:
    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    # The command is run once with each of these: once in all, if it is a launcher.
    processes: Sequence[Mapping[str, str]] = ({},)


@dataclass(frozen=True)
class Peer:
    prepare: Callable[[Job, Places], Contestant]
    fits: Callable[[Job], bool]
    package: str | None  # what must be installed for it


def existing(path: Path, option: str) -> str:
    if not path.is_file():
        raise CompareError(f"{path} does not exist: build it, or name it with {option}")
    return str(path.absolute())


@cache
def mpi_program(name: str, places: Places) -> str:
    """Not built by mpicc, which wants a compiler of its own: all get the system's."""
    prefix = install(name, places.peer_dir)
    program = str(places.scratch_dir / f"bench_{name}")
    run(
        [
            *shlex.split(os.environ.get("CC", "cc")),
            *("-std=c11", "-O3", "-D_GNU_SOURCE"),
            *(f"-I{ROOT}/include", f"-I{prefix}/include"),
            *map(str, MPI_BENCH_SOURCES),
            *("-o", program, "-ljansson", "-lm", str(prefix / "lib/libmpi.so")),
            *(f"-Wl,-rpath,{prefix}/lib", "-Wl,--allow-shlib-undefined"),
        ]
    )
    return program


def mpiexec(name: str, job: Job, places: Places, *options: str) -> list[str]:
    programs = install(name, places.peer_dir) / "bin"
    if job.interface == "c":
        rank = [mpi_program(name, places)]
    else:
        rank = [str(programs / "python"), str(HERE / "bench_numpy.py"), "mpi4py"]
    return [str(programs / "mpiexec"), *options, "-n", str(job.ranks), *rank]


def binding(ranks: int) -> str:
    """What each rank can have to itself, as Open MPI and MPICH name it."""
    cpus = os.sched_getaffinity(0)
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = {Path(topology.format(cpu)).read_text() for cpu in cpus}
    if ranks <= len(cores):
        return "core"
    return "hwthread" if ranks <= len(cpus) else "none"


def open_mpi(job: Job, places: Places) -> Contestant:
    bind_to = binding(job.ranks)
    options = ["--allow-run-as-root", "--bind-to", bind_to]
    settings = {"pml": "ob1", "btl": "sm,self"}
    if job.link == "tcp":
        settings |= {"btl": "tcp,self", "btl_tcp_if_include": "lo"}
    if bind_to == "hwthread":
        options.append("--use-hwthread-cpus")
    if bind_to == "none":
        options.append("--oversubscribe")
        settings["mpi_yield_when_idle"] = "1"
    return Contestant(
        mpiexec("openmpi", job, places, *options),
        {f"OMPI_MCA_{name}": value for name, value in settings.items()},
    )


def mpich(job: Job, places: Places) -> Contestant:
    bind_to = binding(job.ranks)
    settings = {"UCX_TLS": "self,sm"}
    if job.link == "tcp":
        settings = {
            "UCX_TLS": "self,tcp",
            "UCX_NET_DEVICES": "lo",
            "MPIR_CVAR_NOLOCAL": "1",
        }
    if bind_to == "none":
        # Its yield settings have no effect. Without these a small call takes milliseconds.
        settings["MPIR_CVAR_CH4_PROGRESS_THROTTLE"] = "1"
        settings["MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT"] = "1"
    options = ("-iface", "lo", "-bind-to", bind_to)
    return Contestant(mpiexec("mpich", job, places, *options), settings)


def intel_mpi(job: Job, places: Places) -> Contestant:
    prefix = install("intelmpi", places.peer_dir)
    settings = {
        "I_MPI_ROOT": str(prefix),
        "I_MPI_FABRICS": "shm",
        "FI_PROVIDER": "tcp",
        "FI_PROVIDER_PATH": str(prefix / "lib"),
        "FI_TCP_IFACE": "lo",
        "LD_LIBRARY_PATH": str(prefix / "lib"),
    }
    if job.link == "tcp":
        settings["I_MPI_FABRICS"] = "ofi"
        settings["I_MPI_COLL_INTRANODE"] = (
            "pt2pt"  # else collectives still share memory
        )
    if job.alloc:
        settings["I_MPI_SHM_HEAP"] = "1"  # MPI_Alloc_mem then gives shared memory
    if binding(job.ranks) == "none":
        settings["I_MPI_WAIT_MODE"] = settings["I_MPI_SPIN_COUNT"] = "1"
        settings["I_MPI_THREAD_YIELD"] = "2"  # sched_yield()
    options = ("-launcher", "fork", "-iface", "lo")
    return Contestant(mpiexec("intelmpi", job, places, *options), settings)


def torch_backend(backend: str, job: Job, places: Places) -> Contestant:
    store = Path(mkdtemp(dir=places.scratch_dir)) / "store"
    python = existing(places.python, "--python")
    return Contestant(
        [python, str(HERE / "bench_torch.py"), backend, str(store)],
        {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", **zcoll_settings(job)},
        [{"RANK": str(n), "WORLD_SIZE": str(job.ranks)} for n in range(job.ranks)],
    )


def gloo(job: Job, places: Places) -> Contestant:
    return torch_backend("gloo", job, places)


def tensorflow(job: Job, places: Places) -> Contestant:
    with ExitStack() as held:
        servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(job.ranks)]
        ports = [held.enter_context(server).getsockname()[1] for server in servers]
    cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
    tasks = [{"type": "worker", "index": rank} for rank in range(job.ranks)]
    python = install("tensorflow", places.peer_dir) / "bin/python"
    return Contestant(
        [str(python), str(HERE / "bench_tensorflow.py")],
        {"TF_CPP_MIN_LOG_LEVEL": "3", "NO_GCE_CHECK": "true"},
        [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": t})} for t in tasks],
    )


def zcoll_settings(job: Job) -> dict[str, str]:
    return {"ZCOLL_LINK": job.link, "ZCOLL_ENCRYPT": "on" if job.encrypt else "off"}


def zcoll(job: Job, places: Places) -> Contestant:
    if job.interface == "torch":
        return torch_backend("zcoll", job, places)
    program, ranks = existing(places.zcoll, "--zcoll"), str(job.ranks)
    if job.interface == "c":
        return Contestant([program, "bench", "-n", ranks], zcoll_settings(job))
    rank = [existing(places.python, "--python"), str(HERE / "bench_numpy.py"), "zcoll"]
    return Contestant(
        [program, "run", "--raw", "-n", ranks, "--", *rank], zcoll_settings(job)
    )


def with_settings(contestant: Contestant, settings: Mapping[str, str]) -> Contestant:
    return replace(contestant, environment={**contestant.environment, **settings})


# Whether one copy by the kernel (CMA) beats two through shared memory depends on the size and the
# call, so these two MPIs also enter with the opposite of their default.
def open_mpi_copying(job: Job, places: Places) -> Contestant:
    return with_settings(open_mpi(job, places), {"OMPI_MCA_smsc": "^cma"})


def mpich_cma(job: Job, places: Places) -> Contestant:
    return with_settings(mpich(job, places), {"MPIR_CVAR_CH4_CMA_ENABLE": "1"})


def fits_mpi(job: Job) -> bool:
    return job.interface != "torch"


def fits_shm(job: Job) -> bool:
    return fits_mpi(job) and job.link == "shm"


def fits_uncrowded_shm(job: Job) -> bool:
    return fits_shm(job) and binding(job.ranks) != "none"


PEERS = {
    "openmpi": Peer(open_mpi, fits_mpi, "openmpi"),
    "ompi_nocma": Peer(open_mpi_copying, fits_shm, "openmpi"),
    "mpich": Peer(mpich, fits_mpi, "mpich"),
    "mpich_cma": Peer(mpich_cma, fits_uncrowded_shm, "mpich"),
    "intelmpi": Peer(intel_mpi, fits_mpi, "intelmpi"),
    "tensorflow": Peer(tensorflow, lambda job: job.interface == "python", "tensorflow"),
    "gloo": Peer(gloo, lambda job: job.interface == "torch", None),
}
