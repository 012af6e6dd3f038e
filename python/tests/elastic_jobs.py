"""Elastic jobs of real processes, under `zcoll run`."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from thread_ranks import PATIENCE

ZCOLL = Path(sys.executable).with_name("zcoll")

# `first` is the rank that a process began with, and None in any that came later.
PRELUDE = """
import json, os, signal, sys, time, zcoll, zcoll.elastic
from array import array
began = os.environ.get("ZCOLL_RESTARTS", "0") == "0" and "ZCOLL_RANK" in os.environ
first = int(os.environ["ZCOLL_RANK"]) if began else None
def die(): os.kill(os.getpid(), signal.SIGKILL)
def report(**facts): print("report", json.dumps({"first": first, **facts}), flush=True)
"""


def launch(flags, *program, **variables):
    return subprocess.run(
        [ZCOLL, "run", "--elastic", *flags.split(), "--", sys.executable, *program],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
    )


def reports_of(flags, source, status=0, **variables):
    """What the ranks reported, by the rank that they began with."""
    ended = launch(flags, "-c", PRELUDE + textwrap.dedent(source), **variables)
    assert ended.returncode == status, ended.stdout + ended.stderr
    lines = [line.partition("report ")[2] for line in ended.stdout.splitlines()]
    return {
        report.pop("first"): report for report in map(json.loads, filter(None, lines))
    }
