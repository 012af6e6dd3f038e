#!/usr/bin/env python3
"""Run zcoll and its peers in turn from Python, with results checked, and print ratios."""

import argparse
import json
import re
import sys
from pathlib import Path

from compare import positive, race
from contestants import PEERS, ROOT, CompareError, Contestant, Setup, install
from scores import Scores

HERE = Path(__file__).resolve().parent
SILENT = "silent"

EXAMPLES = """comparisons:
  numpy   an in-place float32 sum of NumPy arrays, against mpi4py on each MPI
  torch   the same through torch.distributed, against Gloo
  ddp     a DDP step (six 1024x1024 layers, batch 16), against Gloo and no communication

examples:
  tools/dev test torch    # installs zcoll and torch into build/venv
  tools/compare/compare_python.py numpy
  tools/compare/compare_python.py torch --link tcp --encrypt on
"""


def sizes(text: str) -> list[int]:
    match = re.fullmatch(
        r"([1-9]\d*)([KMG]?):([1-9]\d*)([KMG]?)(?::([1-9]\d+|[2-9]))?", text
    )
    if not match:
        raise argparse.ArgumentTypeError(f"'{text}' is not like 8:64M or 1K:16M:4")
    size, last = (
        int(match[n]) * 1024 ** ("", "K", "M", "G").index(match[n + 1]) for n in (1, 3)
    )
    found = [size]
    while (size := size * int(match[5] or 2)) <= last:
        found.append(size)
    return found


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("comparison", choices=("numpy", "torch", "ddp"))
    add("-n", "--ranks", type=positive, default=2, help="processes (default 2)")
    add("--link", choices=("shm", "tcp"), default="shm", help="(default shm)")
    add("--encrypt", choices=("off", "on"), default="off", help="zcoll's tcp link")
    add("--rounds", type=positive, default=5, help="runs of each (default 5)")
    add("-s", "--sizes", type=sizes, default="8:64M", help="(default 8:64M)")
    add("--time", type=float, help="seconds a size (default 0.1), or for ddp (3)")
    add("--peer-dir", type=Path, default=ROOT / "build/peers", help="the MPIs' folder")
    add("--venv", type=Path, default=ROOT / "build/venv", help="holds zcoll and torch")
    add("--json", action="store_true", help="print JSON, with the time of every round")
    return parser


def zcoll_settings(options: argparse.Namespace) -> dict[str, str]:
    return {"ZCOLL_LINK": options.link, "ZCOLL_ENCRYPT": options.encrypt}


def mpi4py_benchmark(name: str, setup: Setup) -> list[str]:
    prefix = setup.peer_dir / name
    proof = "lib/python3*/site-packages/mpi4py"
    install(prefix, f"{name}=5", "mpi4py", "numpy", proof=proof)
    return [str(prefix / "bin/python"), str(HERE / "bench_numpy.py"), "mpi4py"]


def numpy_contestants(options: argparse.Namespace) -> list[Contestant]:
    programs, peer_dir = options.venv / "bin", options.peer_dir.resolve()
    setup = Setup(options.ranks, options.link, options.encrypt, peer_dir, peer_dir)
    launcher = [str(programs / "zcoll"), "run", "--raw", "-n", str(options.ranks), "--"]
    benchmark = [str(programs / "python"), str(HERE / "bench_numpy.py"), "zcoll"]
    peers = (peer for peer in PEERS.values() if options.link in peer.links)
    return [
        Contestant("zcoll", launcher + benchmark, zcoll_settings(options)),
        *(peer.prepare(setup, mpi4py_benchmark) for peer in peers),
    ]


def torch_contestants(options: argparse.Namespace) -> list[Contestant]:
    launcher = [
        str(options.venv / "bin/torchrun"),
        *(
            "--standalone",
            "--local-addr=127.0.0.1",
            f"--nproc-per-node={options.ranks}",
        ),
        str(HERE / "bench_torch.py"),
    ]
    settings = {
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        **zcoll_settings(options),
    }
    work = "ddp" if options.comparison == "ddp" else "allreduce"
    entries = {"zcoll": ["zcoll", work], "gloo": ["gloo", work]}
    if work == "ddp":
        entries[SILENT] = ["gloo", "ddp-silent"]
    return [
        Contestant(name, launcher + entry, settings) for name, entry in entries.items()
    ]


def print_ddp(scores: Scores, as_json: bool) -> None:
    row = scores.tables()[0].rows[0]
    added = {name: time - row.median_us[SILENT] for name, time in row.median_us.items()}
    share = added["zcoll"] / added["gloo"]
    if as_json:
        times = {"median_us": row.median_us, "rounds_us": row.rounds_us}
        print(
            json.dumps(
                {"libraries": scores.libraries, **times, "share": share}, indent=2
            )
        )
        return
    print(f"Median milliseconds a step, of {scores.libraries['zcoll']}")
    for name, time in row.median_us.items():
        print(f"{name:>8} {time / 1000:8.2f} {added[name] / 1000:+8.2f}")
    print(f"zcoll adds {share:.0%} of what Gloo adds to a step with no communication.")


def main() -> None:
    options = make_parser().parse_args()
    is_ddp = options.comparison == "ddp"
    seconds = options.time or (3 if is_ddp else 0.1)
    arguments = [f"--time={seconds}", "--sizes", *map(str, options.sizes)]
    contestants = (
        numpy_contestants if options.comparison == "numpy" else torch_contestants
    )
    scores = race(contestants(options), arguments, options.rounds)
    if is_ddp:
        print_ddp(scores, options.json)
    else:
        print(
            json.dumps(scores.as_json(), indent=2) if options.json else scores.as_text()
        )


if __name__ == "__main__":
    try:
        main()
    except CompareError as failure:
        sys.exit(f"compare: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
