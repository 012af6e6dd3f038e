"""The command line of compare.py."""

import argparse
import math
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import cases
from cases import Call, Job, Series, make_series, parse_sizes
from contestants import PEERS
from installing import DEFAULT_PEER_DIR, ROOT, CompareError
from race import Rules, Variant
from scores import SILENT, SUBJECT
from suites import GROUPS, SUITES

EPILOG = f"""suites:
  targets  {" ".join(GROUPS["targets"])}
  surveys  {" ".join(GROUPS["surveys"])}
  all      both

examples:
  compare.py targets --output results.json
  compare.py --document results.json
  compare.py -c broadcast,alltoall -n 3,8 --in-place both -s 1K:16M:4
  compare.py -i torch -t bfloat16 --in-place --link tcp --encrypt on
  compare.py --peers --also 'old=zcoll ../old/build/bin/zcoll'
  compare.py --also 'copying=openmpi OMPI_MCA_smsc=^cma'
  compare.py --in-place --program 'loop=./loop {{ranks}} {{bytes}}'
"""

FLAGS = {"no": [False], "yes": [True], "both": [False, True]}
# What chooses the work where no suite does, and its defaults.
WORK: dict[str, Any] = {
    "interface": ["c"],
    "ranks": [2],
    "link": ["shm"],
    "encrypt": "off",
    "alloc": "no",
    "collective": ["allreduce"],
    "type": ["float32"],
    "op": ["sum"],
    "in_place": "no",
    "async": "no",
    "fresh": "no",
    "root": 0,
    "tensors": 0,
}


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def positives(text: str) -> list[int]:
    return [*map(positive, text.split(","))]


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive time")
    return float(text)


def sizes(text: str) -> str:
    try:
        parse_sizes(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return text


def some_of(choices: Sequence[str], *more: str) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [name.strip().lower() for name in text.split(",")]
        for name in set(names) - {*choices, *more, "all"}:
            known = ", ".join([*choices, *more, "all"])
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {known}")
        return list(choices) if "all" in names else names

    return parse


def named(text: str) -> tuple[str, str]:
    name, _, rest = text.partition("=")
    if not name.isidentifier() or not shlex.split(rest):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=...")
    return name, rest


def add_places(add: Callable[..., object]) -> None:
    """Where the contestants are installed."""
    add("--zcoll", type=Path, default=ROOT / "build/bin/zcoll", help="the program")
    add(
        "--python", type=Path, default=ROOT / "build/venv/bin/python", help="with zcoll"
    )
    add("--peer-dir", type=Path, default=DEFAULT_PEER_DIR, help="(default build/peers)")


def parse_options(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=description,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="see below")

    title = "the work, without a suite (values with commas give every combination)"
    add = parser.add_argument_group(title).add_argument
    add("-c", "--collective", type=some_of(cases.COLLECTIVES, cases.DDP), help="or all")
    add("-t", "--type", type=some_of(cases.TYPES), help="(default float32)")
    add("-o", "--op", type=some_of(cases.OPS), help="(default sum)")
    add("-n", "--ranks", type=positives, help="(default 2)")
    add("-i", "--interface", type=some_of(cases.INTERFACES), help="c, python or torch")
    add("--link", type=some_of(cases.LINKS), help="shm (default) or tcp")
    add("--encrypt", choices=("off", "on"), help="zcoll's tcp link (default off)")
    add("-r", "--root", type=int, help="(default 0)")
    add("--tensors", type=positive, help="in a grouped call")
    for flag in ("--in-place", "--async", "--fresh", "--alloc"):
        add(flag, nargs="?", const="yes", choices=FLAGS)

    add = parser.add_argument_group("measuring").add_argument
    add("-s", "--sizes", type=sizes, help=f"(default {cases.ALL_SIZES})")
    add("--only", metavar="TEXT", default="", help="the series whose title has TEXT")
    add("--rounds", type=positive, default=5, help="turns for each (default 5)")
    add("--time", type=seconds, default=0.009, help="seconds a turn (default 0.009)")

    add = parser.add_argument_group("contestants").add_argument
    add("--peers", nargs="*", choices=PEERS, help="(default: all that fit)")
    add(
        "--also",
        type=named,
        action="append",
        metavar="'NAME=BASE [PATH] [VARIABLE=VALUE]...'",
        help="zcoll or a peer again, with other settings; PATH is another build's "
        "program, or its Python for the other interfaces",
    )
    add(
        "--program",
        type=named,
        action="append",
        metavar="'NAME=COMMAND'",
        help="a command that times an in-place float32 all-reduce on one host, of {bytes} "
        "on {ranks}, and prints microseconds last; it joins the series that do just that",
    )
    add_places(add)

    add = parser.add_argument_group("results").add_argument
    add("--output", type=Path, metavar="FILE", help="add them to this JSON file")
    add("--json", action="store_true", help="print that JSON, and the tables to stderr")
    add("--show", type=Path, metavar="FILE", help="only print a file's verdicts")
    add("--document", type=Path, metavar="FILE", help="only write docs/performance.*")
    return parser.parse_args()


def series_of_suites(options: argparse.Namespace) -> list[tuple[str, Series]]:
    for name in WORK:
        if vars(options)[name] is not None:
            option = name.replace("_", "-")
            raise CompareError(f"a suite sets --{option} itself; narrow it with --only")
    names = [name for given in options.suites for name in GROUPS.get(given, [given])]
    for name in set(names) - set(SUITES):
        known = ", ".join([*GROUPS, *SUITES])
        raise CompareError(f"{name!r} is not one of the suites: {known}")
    found = [(name, series) for name in dict.fromkeys(names) for series in SUITES[name]]
    if not options.sizes:
        return found
    # A target holds for the suite's own sizes.
    return [
        ("custom", replace(make_series(s.job, s.call, options.sizes), peers=s.peers))
        for _, s in found
    ]


def series_of_options(options: argparse.Namespace) -> list[tuple[str, Series]]:
    work = {name: vars(options)[name] or default for name, default in WORK.items()}
    if not 0 <= work["root"] < min(work["ranks"]):
        raise CompareError(f"--root {work['root']} is not one of the ranks")
    if cases.DDP in work["collective"] and work["interface"] != ["torch"]:
        raise CompareError("ddp needs --interface torch")
    encrypt, alloc = [work["encrypt"] == "on"], FLAGS[work["alloc"]]
    jobs = product(work["interface"], work["ranks"], work["link"], encrypt, alloc)
    calls = product(
        *(work[name] for name in ("collective", "type", "op")),
        *(FLAGS[work[name]] for name in ("in_place", "async", "fresh")),
        *([work[name]] for name in ("root", "tensors")),
    )
    wanted_sizes = options.sizes or cases.ALL_SIZES
    return [
        ("custom", make_series(Job(*job), Call(*call), wanted_sizes))
        for job, call in product(jobs, calls)
    ]


def chosen_series(options: argparse.Namespace) -> list[tuple[str, Series]]:
    found = (series_of_suites if options.suites else series_of_options)(options)
    kept = [entry for entry in dict.fromkeys(found) if options.only in str(entry[1])]
    if not kept:
        raise CompareError(f"no series has {options.only!r} in its title")
    return kept


def parse_variant(text: str) -> Variant:
    base, *words = shlex.split(text)
    paths = [Path(word).expanduser() for word in words if "=" not in word]
    if base not in (SUBJECT, *PEERS) or len(paths) > (base == SUBJECT):
        raise CompareError(
            f"--also: {text!r} is not zcoll [PATH] or a peer, and settings"
        )
    settings = dict(word.split("=", 1) for word in words if "=" in word)
    return Variant(base, settings, *paths)


def chosen_rules(options: argparse.Namespace) -> Rules:
    also, programs = options.also or [], options.program or []
    names = [SUBJECT, SILENT, *PEERS, *(name for name, _ in also + programs)]
    for name in names:
        if names.count(name) > 1:
            raise CompareError(f"the name {name!r} is taken")
    variants = {name: parse_variant(text) for name, text in also}
    peers = options.peers and [*dict.fromkeys(options.peers)]
    return Rules(options.rounds, options.time, peers, variants, dict(programs))
