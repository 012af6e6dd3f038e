#!/usr/bin/env python3
"""Run zcoll and its peers in turn on the same work, with results checked, and print ratios."""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from contestants import (
    PEERS,
    ROOT,
    CompareError,
    Contestant,
    Setup,
    c_benchmark,
    run,
    zcoll,
)
from scores import Scores

EXAMPLES = """examples:
  tools/compare/compare.py
  tools/compare/compare.py -n 4 -c broadcast,alltoall -s 1K:16M:4 --in-place
  tools/compare/compare.py --link tcp --encrypt on --json
"""

BENCH_OPTIONS = ("collective", "type", "op", "sizes", "root", "tensors", "time")
BENCH_FLAGS = ("in-place", "async", "fresh")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("-n", "--ranks", type=positive, default=2, help="processes (default 2)")
    add("--link", choices=("shm", "tcp"), default="shm", help="(default shm)")
    add(
        "--encrypt",
        choices=("off", "on"),
        default="off",
        help="zcoll's tcp link (default off)",
    )
    add("--peers", nargs="+", choices=PEERS, help="(default: all that have the link)")
    add(
        "--rounds", type=positive, default=5, help="runs of each contestant (default 5)"
    )
    add(
        "--peer-dir",
        type=Path,
        default=ROOT / "build/peers",
        help="(default build/peers)",
    )
    add(
        "--zcoll",
        type=Path,
        default=ROOT / "build/bin/zcoll",
        help="(default build/bin/zcoll)",
    )
    add("--json", action="store_true", help="print JSON, with the time of every round")

    add = parser.add_argument_group("the work, as for `zcoll bench`").add_argument
    add("-c", "--collective", default="allreduce", help="(default allreduce)")
    add("-t", "--type", default="float32", help="(default float32)")
    add("-o", "--op", default="sum", help="(default sum)")
    add("-s", "--sizes", default="8:64M", help="(default 8:64M)")
    add("-r", "--root")
    add("--tensors")
    add("--time", help="seconds for each size, in each run")
    for flag in BENCH_FLAGS:
        add(f"--{flag}", dest=flag, action="store_true")
    return parser


def bench_arguments(options: argparse.Namespace) -> list[str]:
    given = vars(options)
    values = [
        f"--{name}={given[name]}" for name in BENCH_OPTIONS if given[name] is not None
    ]
    return values + [f"--{flag}" for flag in BENCH_FLAGS if given[flag]]


def prepare(options: argparse.Namespace, scratch_dir: Path) -> list[Contestant]:
    capable = [name for name, peer in PEERS.items() if options.link in peer.links]
    chosen = dict.fromkeys(options.peers or capable)
    for name in chosen:
        if name not in capable:
            raise CompareError(f"{name} is not compared over {options.link}")
    peer_dir = options.peer_dir.resolve()
    setup = Setup(options.ranks, options.link, options.encrypt, peer_dir, scratch_dir)
    return [
        zcoll(setup, options.zcoll),
        *(PEERS[name].prepare(setup, c_benchmark) for name in chosen),
    ]


def race(contestants: list[Contestant], arguments: list[str], rounds: int) -> Scores:
    """A machine's speed drifts, so all run in every round, and take turns at going first."""
    scores = Scores()
    for number in range(rounds):
        first = number % len(contestants)
        for contestant in contestants[first:] + contestants[:first]:
            print(f"Round {number + 1} of {rounds}: {contestant.name}", file=sys.stderr)
            # A wrong element makes the benchmark fail, and so ends the comparison.
            output = run(
                [*contestant.command, *arguments, "--json"], contestant.environment
            )
            try:
                scores.add(contestant.name, json.loads(output))
            except json.JSONDecodeError as error:
                raise CompareError(
                    f"{contestant.name} printed no JSON:\n{output}"
                ) from error
    return scores


def main() -> None:
    options = make_parser().parse_args()
    arguments = bench_arguments(options)
    with TemporaryDirectory() as scratch_dir:
        scores = race(prepare(options, Path(scratch_dir)), arguments, options.rounds)

    settings = {
        name: vars(options)[name] for name in ("ranks", "link", "encrypt", "rounds")
    }
    if options.json:
        print(
            json.dumps(
                {**settings, "arguments": arguments, **scores.as_json()}, indent=2
            )
        )
    else:
        print(*(f"--{name}={value}" for name, value in settings.items()), *arguments)
        print(scores.as_text())


if __name__ == "__main__":
    try:
        main()
    except CompareError as failure:
        sys.exit(f"compare: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
