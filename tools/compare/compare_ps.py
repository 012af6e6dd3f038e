#!/usr/bin/env python3
"""Time push-then-pull steps on zcoll's parameter server and on TensorFlow's, in turn."""

import argparse
import json
import re
import signal
import socket
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from contestants import HERE, Contestant, existing
from installing import CompareError, install
from isolation import leave_the_network
from options import add_places, positive
from scores import describe_machine
from sessions import Session, WrongResult

PEER = "tensorflow"
# The bytes that a step pushes, and pulls. Sparse steps move 256 of a table's 100,000 rows.
WORKS = {
    "1K": ("dense", 1 << 10),
    "4M": ("dense", 4 << 20),
    "64M": ("dense", 64 << 20),
    "sparse": ("sparse", 256 * 64 * 4),
}


def steps_a_call(size: int) -> int:
    """Enough that TensorFlow's coordinator costs next to nothing."""
    return min(max((256 << 20) // size, 9), 500) | 1


def zcoll(options: argparse.Namespace, link: str) -> Contestant:
    roles = ["--workers", str(options.workers), "--ps", str(options.ps)]
    trainer = [existing(options.python, "--python"), str(HERE / "bench_ps_zcoll.py")]
    return Contestant(
        [existing(options.zcoll, "--zcoll"), "run", "--raw", *roles, "--", *trainer],
        {"ZCOLL_LINK": link, "ZCOLL_ENCRYPT": "off"},
    )


def tensorflow(options: argparse.Namespace, python: Path) -> Contestant:
    counts = {"chief": 1, "worker": options.workers, "ps": options.ps}
    tasks = [(job, index) for job, count in counts.items() for index in range(count)]
    cluster: dict[str, list[str]] = {job: [] for job in counts}
    with ExitStack() as held:
        for job, _ in tasks:
            server = held.enter_context(socket.create_server(("127.0.0.1", 0)))
            cluster[job].append(f"127.0.0.1:{server.getsockname()[1]}")
    configs = [
        {"cluster": cluster, "task": {"type": job, "index": index}}
        for job, index in tasks
    ]
    return Contestant(
        [str(python), str(HERE / "bench_ps_tensorflow.py")],
        {
            "TF_CPP_MIN_LOG_LEVEL": "3",
            "NO_GCE_CHECK": "true",
            "GRPC_FAIL_FAST": "use_caller",
        },
        [{"TF_CONFIG": json.dumps(config)} for config in configs],
    )


def loopback_bytes() -> int:
    return int(re.findall(r"\blo:\s*(\d+)", Path("/proc/self/net/dev").read_text())[0])


def measure(
    sessions: list[Session], work: str, options: argparse.Namespace
) -> dict[str, list[float]]:
    """Steps a second of all workers together, for each contestant and round."""
    kind, size = WORKS[work]
    steps = steps_a_call(size) * options.workers
    case = f"--collective={kind} --sizes={size} --op=sum --type=float32 --root=0"
    for session in sessions:
        session.prepare(case.split())
        before = loopback_bytes()
        session.microseconds_a_call(0, 1)  # one call
        # A graph optimiser that kept the values on the server would time no push or pull.
        if session.name == PEER and loopback_bytes() - before < 2 * size * steps:
            raise CompareError(f"{PEER} did not send every step of {work}")
    rates: dict[str, list[float]] = {session.name: [] for session in sessions}
    for turn in range(options.rounds):
        first = turn % len(sessions)
        for session in sessions[first:] + sessions[:first]:
            microseconds = session.microseconds_a_call(options.time / 1000, 1)
            rates[session.name].append(1e6 * steps / microseconds)
    for session in sessions:
        session.finish()
    return rates


def print_row(work: str, *cells: str) -> None:
    print(f"{work:<8}", *(f"{cell:>20}" for cell in cells), flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", choices=WORKS, action="append", help="this work (default: all)")
    add("--workers", type=positive, default=1, help="(default 1)")
    add("--ps", type=positive, default=1, help="(default 1)")
    add("--rounds", type=positive, default=5, help="(default 5)")
    add("--time", type=positive, default=500, help="milliseconds a turn (default 500)")
    add_places(add)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    peer_python = install(PEER, options.peer_dir) / "bin/python"
    if not leave_the_network():
        raise CompareError(
            "no private network namespace is allowed here, "
            "and TensorFlow's servers would listen on every interface"
        )
    contestants = {
        PEER: (tensorflow(options, peer_python), 1),
        "zcoll": (zcoll(options, "auto"), options.workers),
        "zcoll on tcp": (zcoll(options, "tcp"), options.workers),
    }
    with ExitStack() as stack:
        sessions = [Session(name) for name in contestants]
        for session in sessions:
            stack.callback(session.close)
            session.start(*contestants[session.name])
        print(f"{sessions[1].library} and {sessions[0].library}, {describe_machine()}")
        print(
            f"Steps a second, with {options.workers} worker and {options.ps} ps tasks"
        )
        print_row("", *contestants)
        for work in dict.fromkeys(options.only or WORKS):
            rates = measure(sessions, work, options)
            peer = rates.pop(PEER)
            cells = [
                f"{median(own):,.1f} ({median(a / b for a, b in zip(own, peer)):.1f}x)"
                for own in rates.values()
            ]
            print_row(work, f"{median(peer):,.1f}", *cells)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except (CompareError, WrongResult, OSError) as failure:
        sys.exit(f"compare_ps: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
